package model

import (
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Environment is the record of one idempotency key. It is what a tenant names and keeps.
// The sandbox that it runs in is its Instance.
type Environment struct {
	Tenant string `json:"tenant"`
	ID     string `json:"id"`
	// Key is the idempotency key of the create, if it had one.
	Key      string `json:"key,omitzero"`
	Provider string `json:"provider"`
	// FirstProvider is the provider of the create. It is set once the environment has moved.
	FirstProvider string `json:"firstProvider,omitzero"`
	// Identity holds keyed digests of the first request, with which later requests under the key are compared.
	Identity contract.Identity `json:"identity"`
	// ProviderDefaulted and BackendDefaulted say that the first request named no provider, or no backend.
	ProviderDefaulted bool   `json:"providerDefaulted,omitzero"`
	BackendDefaulted  bool   `json:"backendDefaulted,omitzero"`
	TraceParent       string `json:"traceparent,omitzero"`
	Spec

	History History[contract.EnvironmentStatus] `json:"history"`
	// Reason says why the environment is to end. It is empty until then.
	Reason    contract.Reason `json:"reason,omitzero"`
	CreatedAt time.Time       `json:"createdAt"`
	// TTL is 0 for an environment that lasts until it is destroyed. That has an ExpiresAt only until it is first ready.
	TTL       contract.Millis `json:"ttlMs"`
	ExpiresAt time.Time       `json:"expiresAt,omitzero"`
	// UsedAt is when work was last let into the sandbox. It lags by up to UseInterval.
	UsedAt time.Time `json:"usedAt,omitzero"`
	// BusyUntil puts off an expiry or a stop that falls due while a call is in flight.
	BusyUntil time.Time `json:"busyUntil,omitzero"`

	// Keeping is nil for an environment that ends with its sandbox.
	Keeping *Keeping `json:"keeping,omitzero"`
	Saved   Saved    `json:"saved,omitzero"`
	// Order is the latest stop, move or restore, and Restore says more about the latest restore.
	Order   Order   `json:"order,omitzero"`
	Restore Restore `json:"restore,omitzero"`
	// Budget limits all the turns that are admitted while it is set.
	Budget contract.Budget `json:"budget,omitzero"`
	// GatewayHost is the host of the bridges' gateway when the sandbox was made, which strict egress then allowed.
	GatewayHost string `json:"gatewayHost,omitzero"`
	// LogBytes is the size of the turns' logs. It is counted only for a tenant that has a limit on stored bytes.
	LogBytes int64 `json:"logBytes,omitzero"`
	// Metered is the number of the last [Stretch] that the tally of usage has.
	Metered uint64 `json:"metered,omitzero"`

	Instance Instance `json:"attempt"`
	Outage   Outage   `json:"outage,omitzero"`
	Captures Captures `json:"captures,omitzero"`
	JobState
}

// Status returns the current status.
func (e Environment) Status() contract.EnvironmentStatus { return e.History.Current().Status }

// Route returns the workers that can reach the environment's instance.
func (e Environment) Route() Route {
	if e.Instance.Adrift {
		return Route{Provider: e.Provider}
	}
	return Route{Provider: e.Provider, Host: e.Instance.Host}
}

// Settled reports whether an environment is neither stopping nor waking.
func Settled(e Environment) bool {
	return e.Status() != contract.EnvironmentStopping && e.Status() != contract.EnvironmentWaking
}

// Ready reports whether the environment has a sandbox in use, even if that sandbox does not answer just now.
func (e Environment) Ready() bool {
	return e.Status() == contract.EnvironmentRunning || e.Unreachable()
}

// Unreachable reports whether the environment has been running, and its sandbox does not answer.
func (e Environment) Unreachable() bool {
	return e.Status() == contract.EnvironmentUnknown && e.Outage.Suspected
}

// CountsAsLive reports whether the environment has a sandbox, or may still get one.
func (e Environment) CountsAsLive() bool {
	return !e.Status().Ended() && e.Status() != contract.EnvironmentFailed
}

// Awake reports whether the environment counts against its tenant's limit on environments.
func (e Environment) Awake() bool {
	return e.CountsAsLive() && e.Status() != contract.EnvironmentStopped
}

// FailedAt reports whether the environment failed without ever being ready, and when.
// That also holds if it has expired or been destroyed since.
func (e Environment) FailedAt() (at time.Time, failed bool) {
	if e.CountsAsLive() {
		return time.Time{}, false
	}
	for _, transition := range slices.Backward(e.History) {
		if !transition.Status.Gone() {
			return transition.At, transition.Status == contract.EnvironmentFailed
		}
	}
	return time.Time{}, false
}

// View returns the environment as its tenant sees it.
func (e Environment) View() contract.Environment { return e.ViewAt(e.History.Current()) }

// ViewAt returns the view with the status of one of the environment's transitions.
func (e Environment) ViewAt(t Transition[contract.EnvironmentStatus]) contract.Environment {
	view := contract.Environment{
		ID: e.ID, Provider: e.Provider, Status: t.Status, Error: t.Error, Reason: t.Reason, CreatedAt: e.CreatedAt,
		LastUsedAt: e.UsedAt, SnapshotID: e.Saved.SnapshotID, RestoredFrom: e.Saved.RestoredFrom,
		Backend: e.Input.Backend, Name: e.Input.Name, Metadata: e.Input.Metadata, BillingOwner: e.Input.BillingOwner,
		Evaluation: e.Evaluation, Exact: e.Exact != nil,
	}
	if e.TTL > 0 {
		view.ExpiresAt = e.ExpiresAt
	}
	if e.Keeping != nil {
		view.Idle = e.Keeping.Idle
	}
	if e.Fork != nil {
		view.SourceCheckpointID = e.Fork.Ref.SourceCheckpointID
	}
	if t.Status.Gone() {
		view.Reason = e.Reason
	}
	if t.Status == contract.EnvironmentDestroying && e.Failures.Reportable() {
		view.Error = contract.Errorf(contract.ProviderFailed,
			"deleting the sandbox has failed %d times, and is still tried; the worker's log has the cause", e.Failures.Count)
	}
	if t.Status.Ended() {
		view.EndedAt = t.At
	}
	return view
}

// RequireOrdinary refuses an operation that an exact environment does not have.
func (e Environment) RequireOrdinary(op string) error {
	if e.Exact == nil {
		return nil
	}
	return contract.Errorf(contract.Unsupported,
		"environment %s is exact, and has no %s; use process.spawn, exact.read and exact.write, or create an ordinary one", e.ID, op).
		WithEnvironment(e.ID)
}

// RequireLive returns a gone error if the environment has ended or is being destroyed.
func (e Environment) RequireLive() error {
	if !e.Status().Gone() {
		return nil
	}
	return contract.Errorf(contract.Gone, "environment %s is %s (%s); create another under a new key", e.ID, e.Status(), e.Reason).
		WithEnvironment(e.ID)
}

// RequireRunning returns an error that says why the environment is not running, if it is not.
// It only looks. Work enters a sandbox through [Environment.Use].
func (e Environment) RequireRunning() error {
	refuse := func(format string, args ...any) *contract.Error {
		return contract.Errorf(contract.FailedPrecondition, format, args...).WithEnvironment(e.ID)
	}
	switch status := e.Status(); {
	case status == contract.EnvironmentRunning:
		return nil
	case status.Gone():
		return e.RequireLive()
	case e.Unreachable():
		return refuse("the sandbox of environment %s does not answer; wait until it is running again", e.ID).WithRetry()
	case status.Asleep():
		return refuse("environment %s is %s, and its processes have ended; use it or send env.wake to wake it", e.ID, status)
	case status.Starting():
		return refuse("environment %s is still %s; wait until it is running", e.ID, status).WithRetry()
	default:
		return refuse("environment %s is %s; send env.retry, or its env.create again", e.ID, status)
	}
}
