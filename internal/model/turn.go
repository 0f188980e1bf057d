package model

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Turn is the record of one turn id and its run.
type Turn struct {
	Tenant string              `json:"tenant"`
	Ref    contract.ControlRef `json:"ref"`
	// Input loses its provider options when the turn ends, because they can hold credentials.
	Input contract.TurnInput `json:"input"`
	// Secrets holds the stored secrets that the turn needs, until it ends.
	Secrets map[string]string `json:"secrets,omitzero"`
	// Identity holds keyed digests of the first request, with which later requests under the turn id are compared.
	Identity    contract.Identity `json:"identity"`
	TraceParent string            `json:"traceparent,omitzero"`

	// These are fixed at admission.
	Backend      string `json:"backend"`
	Model        string `json:"model,omitzero"`
	BillingOwner string `json:"billingOwner,omitzero"`
	// Terms is set if the turn's calls of its model go through the mesh's gateway.
	Terms *Terms `json:"terms,omitzero"`
	// MayAsk says that the agent may open interactions.
	MayAsk bool `json:"mayAsk,omitzero"`
	// InteractionTimeout, if set, replaces the worker's own.
	InteractionTimeout contract.Millis `json:"interactionTimeoutMs,omitzero"`
	// Interrupts says that the turns before this one in its session are to be stopped.
	Interrupts bool `json:"interrupts,omitzero"`
	// LogBudget, if set, is the number of bytes that the tenant's limit leaves for the log.
	LogBudget int64 `json:"logBudget,omitzero"`
	// ChargeFor is how long the log counts against that limit.
	ChargeFor contract.Millis `json:"chargeForMs,omitzero"`

	// Binding is set when the turn starts, and never changes afterwards. Until then it means nothing.
	Binding
	// Provider is that of the instance. It differs from the ref's only if the environment moved while the turn was queued.
	Provider string `json:"provider,omitzero"`
	// AdmittedIn is the environment's generation at the turn's admission. If a wake for it or a later one fails, so does the turn.
	AdmittedIn int `json:"admittedIn,omitzero"`
	// Prepared is written before the start is first sent, together with the snapshot in which the turn begins, if there is one.
	Prepared bool   `json:"prepared,omitzero"`
	Before   string `json:"before,omitzero"`
	// Listening has the ports that listened before the turn, until it ends. It is nil if they are not known.
	Listening []int `json:"listening,omitzero"`

	History History[contract.TurnStatus] `json:"history"`
	// Stop is never cleared once it is set. A queued turn that has one can never start.
	Stop *Stop `json:"stop,omitzero"`
	// Result is copied from the log's terminal event, without its text.
	Result *contract.Result `json:"result,omitzero"`
	// RetainFrom is when the log's retention began, which is when both the turn and its environment had ended.
	RetainFrom time.Time `json:"retainFrom,omitzero"`
	LogExpired bool      `json:"logExpired,omitzero"`
	JobState
}

// Status returns the current status.
func (t Turn) Status() contract.TurnStatus { return t.History.Current().Status }

// Route returns the workers that can reach a turn that has started.
func (t Turn) Route() Route { return Route{Provider: cmp.Or(t.Provider, t.Ref.Provider), Host: t.Host} }

// StartedAt returns when a worker first took the turn, or the zero time.
func (t Turn) StartedAt() time.Time {
	if len(t.History) > 1 && t.History[1].Status == contract.TurnStarting {
		return t.History[1].At
	}
	return time.Time{}
}

// EndedAt returns when the turn ended, or the zero time.
func (t Turn) EndedAt() time.Time {
	if current := t.History.Current(); current.Status.Ended() {
		return current.At
	}
	return time.Time{}
}

// Deadline returns when the turn's timeout passes. It is zero if the turn has no timeout, or has not started.
func (t Turn) Deadline() time.Time {
	if t.Input.Timeout == 0 || t.StartedAt().IsZero() {
		return time.Time{}
	}
	return t.StartedAt().Add(t.Input.Timeout.Duration())
}

// Overdue reports whether the turn's timeout has passed.
func (t Turn) Overdue(now time.Time) bool { return !t.Deadline().IsZero() && now.After(t.Deadline()) }

// RetryDelay returns how long the turn's job must wait after its failures. It never delays a cancel or a timeout.
func (t Turn) RetryDelay(now time.Time) time.Duration {
	if t.Stop != nil {
		return 0
	}
	delay := t.Failures.RetryDelay(now)
	if t.Deadline().IsZero() {
		return delay
	}
	return max(0, min(delay, t.Deadline().Sub(now)))
}

// KnownSecrets returns the secret values that the turn brings to its sandbox. They are erased when it ends.
func (t Turn) KnownSecrets() []string {
	settings := t.Input.Options().Model
	secrets := append(slices.Collect(maps.Values(t.Secrets)), settings.APIKey)
	for _, file := range settings.AuthFiles {
		secrets = append(secrets, file.Content)
	}
	return distinct(secrets)
}

// View returns the turn as its tenant sees it. Its result has no text.
func (t Turn) View() contract.Turn {
	return contract.Turn{
		ControlRef: t.Ref, TurnID: t.Input.TurnID, Prompt: t.Input.Prompt, Parts: t.Input.Parts, Context: t.Input.Context,
		Status: t.Status(), CreatedAt: t.History[0].At, EndedAt: t.EndedAt(), Result: t.Result,
	}
}

// Usage returns what a turn that has ended spent.
func (t Turn) Usage() contract.TurnUsage {
	return contract.TurnUsage{
		RunID: t.Ref.RunID, EnvironmentID: t.Ref.EnvironmentID, BillingOwner: t.BillingOwner, Backend: t.Backend, Model: t.Model,
		Status: t.Status(), EndedAt: t.EndedAt(), Usage: t.Result.Usage,
		ModelCalls: t.Result.ModelCalls, UsageIncomplete: t.Result.UsageIncomplete,
	}
}

// Admit queues a new turn.
func (t *Turn) Admit(now time.Time) error { return t.History.advance(contract.TurnQueued, nil, now) }

// Start binds a queued turn to the instance in which it will run. It races with [Turn.RequestStop], and only one of them wins.
func (t *Turn) Start(in Environment, now time.Time) error {
	if t.Stop != nil {
		return errors.New("a turn that was stopped while it was queued cannot start")
	}
	if err := t.History.advance(contract.TurnStarting, nil, now); err != nil {
		return err
	}
	t.Binding, t.Provider = in.Instance.Binding(), in.Provider
	return nil
}

// MarkRunning records that the sandbox has accepted the start.
func (t *Turn) MarkRunning(now time.Time) error {
	if t.Status() == contract.TurnRunning {
		return kv.ErrUnchanged
	}
	return t.History.advance(contract.TurnRunning, nil, now)
}

// RequestStop records a demand that the turn end. The first demand wins.
func (t *Turn) RequestStop(stop Stop) error {
	if t.Stop != nil || t.Status().Ended() {
		return kv.ErrUnchanged
	}
	t.Stop = &stop
	return nil
}

// End copies the outcome from the log's terminal event, and erases the turn's secrets.
func (t *Turn) End(result contract.Result, now time.Time) error {
	if t.Status().Ended() {
		return kv.ErrUnchanged
	}
	result = result.WithText(result.Text, 0)
	result.Success = result.Status == contract.TurnCompleted
	t.Result = &result
	t.Input.ProviderOptions = contract.TurnOptions{}
	t.Secrets, t.Listening = nil, nil
	t.Lease.Release()
	return t.History.advance(result.Status, nil, now)
}
