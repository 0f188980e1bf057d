package state

import (
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/kv"
)

// Environment is the record of one idempotency key and its sandbox. Its
// methods are its transitions, and do no I/O.
type Environment struct {
	Tenant   string `json:"tenant"`
	ID       string `json:"id"`
	Provider string `json:"provider"`
	// Input has its backend and profile resolved. Its secret values are erased once no attempt can need them.
	Input contract.CreateInput `json:"input"`
	// SecretsByName says that those values come from the tenant's store, afresh for each attempt.
	SecretsByName bool `json:"secretsByName,omitzero"`
	// GitPassword is the value of the secret that the clone needs, and is erased with the others.
	GitPassword string               `json:"gitPassword,omitzero"`
	Evaluation  *contract.Evaluation `json:"evaluation,omitzero"`
	// Masked keeps the secret values that the sandbox may hold, until it has ended, so that they can be masked in its output.
	Masked []string `json:"masked,omitzero"`
	// Fork and Exact are set for those kinds of environment.
	Fork  *Fork  `json:"fork,omitzero"`
	Exact *Exact `json:"exact,omitzero"`
	// Image is the tarball of an imported image, afresh for each attempt.
	Image objects.Ref `json:"image,omitzero"`
	// Captures are the checkpoints that are being taken of it, or just were.
	Captures []Capture `json:"captures,omitzero"`
	// Identity is keyed. The two flags say that the first request named no provider or no backend.
	Identity          contract.Identity `json:"identity"`
	ProviderDefaulted bool              `json:"providerDefaulted,omitzero"`
	BackendDefaulted  bool              `json:"backendDefaulted,omitzero"`
	TraceParent       string            `json:"traceparent,omitzero"`

	History   History[contract.EnvironmentStatus] `json:"history"`
	Reason    contract.Reason                     `json:"reason,omitzero"`
	CreatedAt time.Time                           `json:"createdAt"`
	TTL       contract.Millis                     `json:"ttlMs"`
	ExpiresAt time.Time                           `json:"expiresAt"`

	Attempt Attempt  `json:"attempt"`
	Lease   kv.Lease `json:"lease,omitzero"`
	Trouble Trouble  `json:"trouble,omitzero"`
	Outage  Outage   `json:"outage,omitzero"`
}

// Exact is what an exact environment has besides its input.
type Exact struct {
	Resources contract.ExactResources `json:"resources"`
	// ProvisionTimeout, if set, takes the place of the worker's own.
	ProvisionTimeout contract.Millis `json:"provisionTimeoutMs,omitzero"`
}

// LoadTime is how much longer a start may take for the image and the checkpoint that it reads.
func (e Environment) LoadTime() time.Duration {
	const bytesPerSecond = 2 << 20
	bytes := e.Image.Bytes
	if e.Fork != nil {
		bytes += e.Fork.Content.Object.Bytes
	}
	return time.Duration(bytes/bytesPerSecond) * time.Second
}

// RequireOrdinary refuses an operation that an exact environment does not have.
func (e Environment) RequireOrdinary(op string) error {
	if e.Exact != nil {
		return contract.Errorf(contract.Unsupported, "environment %s is exact, and has no %s; use process.spawn, exact.read and exact.write, or create an ordinary one", e.ID, op).WithEnvironment(e.ID)
	}
	return nil
}

// Attempt is one try at making the sandbox. A new one begins only when the
// last is proven to have left nothing.
type Attempt struct {
	Number int `json:"number"`
	// Deadline is the limit to which the lifetime can be extended.
	Deadline time.Time `json:"deadline"`
	// Margin is how much longer the provider is asked to keep the sandbox, so that the mesh ends it first and can say why.
	Margin contract.Millis `json:"marginMs,omitzero"`
	// Sent is set before the provider is first called.
	Sent bool `json:"sent,omitzero"`
	// Host is where a host-bound sandbox lives. It is set along with Sent, unless a fork has chosen it.
	Host      string `json:"host,omitzero"`
	SandboxID string `json:"sandboxId,omitzero"`
	// Lifetime is what every send of the create asks for.
	Lifetime contract.Millis `json:"lifetimeMs,omitzero"`
	// SettlesAt is when the last send can no longer lead to a sandbox that a look-up misses.
	SettlesAt time.Time `json:"settlesAt,omitzero"`
	// MayHaveExtras says that the create was sent again to a provider that may not dedupe it.
	MayHaveExtras bool `json:"mayHaveExtras,omitzero"`
	// HeldUntil is when the provider ends the sandbox, if that can be extended.
	HeldUntil time.Time `json:"heldUntil,omitzero"`
	// Inspectable says that a worker can ask the provider whether the sandbox lives.
	Inspectable bool `json:"inspectable,omitzero"`
	// Failure says that the attempt is lost, and only its clean-up remains.
	Failure *contract.Error `json:"failure,omitzero"`
}

// ProviderDeadline is the latest that the provider need keep the sandbox.
func (a Attempt) ProviderDeadline() time.Time { return a.Deadline.Add(a.Margin.Duration()) }

// MayStillAppear reports whether an empty look-up that began at a time proves nothing.
func (a Attempt) MayStillAppear(at time.Time) bool {
	return a.SandboxID == "" && at.Before(a.SettlesAt)
}

// Lifetime is how long an environment may live.
type Lifetime struct {
	// TTL counts from when the environment is ready.
	TTL time.Duration
	// Startup is how much longer it is kept if it never gets ready.
	Startup time.Duration
	// Max counts from the start of the attempt, and bounds every extension.
	Max time.Duration
	// ProviderMax, if set, is the provider's own limit.
	ProviderMax time.Duration
}

func (l Lifetime) margin() time.Duration {
	if l.ProviderMax == 0 {
		return time.Minute
	}
	return min(time.Minute, l.ProviderMax/4)
}

// Longest is the most that the mesh and the provider both allow.
func (l Lifetime) Longest() time.Duration {
	if l.ProviderMax == 0 {
		return l.Max
	}
	return min(l.Max, l.ProviderMax-l.margin())
}

// A provider holds a sandbox for holdAhead past its expiry, and is asked again
// once less than holdAtLeast is left. That outlasts an open turn's extensions and a worker's restart.
const holdAhead, holdAtLeast = 5 * time.Minute, 2 * time.Minute

// WantedUntil is how long a provider that can extend should hold the sandbox.
func (e Environment) WantedUntil() time.Time {
	if wanted := e.ExpiresAt.Add(holdAhead); wanted.Before(e.Attempt.ProviderDeadline()) {
		return wanted
	}
	return e.Attempt.ProviderDeadline()
}

// NeedsExtension reports whether the provider must be asked to hold the sandbox for longer.
func (e Environment) NeedsExtension() bool {
	held := e.Attempt.HeldUntil
	return e.Ready() && !held.IsZero() && held.Before(e.ExpiresAt.Add(holdAtLeast)) && held.Before(e.WantedUntil())
}

// MarkHeld notes how long the provider holds the sandbox. If that is final, the environment must end before it.
func (e *Environment) MarkHeld(until time.Time, final bool) {
	e.Lease.Release()
	if e.Attempt.HeldUntil = until; final {
		e.Attempt.Deadline = until.Add(-e.Attempt.Margin.Duration())
		wanted := e.ExpiresAt
		e.ExpiresAt = time.Time{}
		e.ExtendTo(wanted)
	}
}

// Status returns the current status.
func (e Environment) Status() contract.EnvironmentStatus { return e.History.Current().Status }

// NeedsWorker reports whether a provider has to be called before the record can rest.
func (e Environment) NeedsWorker() bool {
	status := e.Status()
	return status.Starting() || status == contract.EnvironmentUnknown || status == contract.EnvironmentDestroying ||
		e.NeedsExtension() || (e.Ready() && e.Outage.Suspected)
}

// View returns the environment as its tenant sees it.
func (e Environment) View() contract.Environment { return e.viewAt(e.History.Current()) }

func (e Environment) viewAt(t Transition[contract.EnvironmentStatus]) contract.Environment {
	view := contract.Environment{
		ID: e.ID, Provider: e.Provider, Backend: e.Input.Backend, Name: e.Input.Name, Metadata: e.Input.Metadata, BillingOwner: e.Input.BillingOwner,
		Status: t.Status, Error: t.Error, CreatedAt: e.CreatedAt, ExpiresAt: e.ExpiresAt, Evaluation: e.Evaluation, Exact: e.Exact != nil,
	}
	if e.Fork != nil {
		view.SourceCheckpointID = e.Fork.Ref.SourceCheckpointID
	}
	if t.Status.Gone() {
		view.Reason = e.Reason
	}
	if t.Status == contract.EnvironmentDestroying && e.Trouble.Count >= visibleTrouble {
		view.Error = contract.Errorf(contract.ProviderFailed, "deleting the sandbox has failed %d times, and is still tried; the worker's log has the cause", e.Trouble.Count)
	}
	if t.Status.Ended() {
		view.EndedAt = t.At
	}
	return view
}

// BeginAttempt queues a new record, or a failed one again.
func (e *Environment) BeginAttempt(lifetime Lifetime) error {
	now := Now()
	e.Attempt = Attempt{Number: e.Attempt.Number + 1, Deadline: now.Add(lifetime.Longest()), Margin: contract.ToMillis(lifetime.margin())}
	e.TTL, e.ExpiresAt = contract.ToMillis(lifetime.TTL), now
	e.ExtendTo(now.Add(lifetime.Startup + e.LoadTime() + lifetime.TTL))
	if e.Fork != nil {
		e.Attempt.Host, e.Fork.Ref.ConfidentialAttestation = e.Fork.Ref.Placement.MachineID, nil
	}
	return e.History.advance(contract.EnvironmentPending, nil)
}

// MarkSent notes that the provider is about to be called, from the given host if that matters.
func (e *Environment) MarkSent(host string) error {
	e.Attempt.Sent, e.Attempt.Host = true, host
	return e.History.advance(contract.EnvironmentProvisioning, nil)
}

// MarkUnknown notes that the provider may or may not have made a sandbox.
func (e *Environment) MarkUnknown(cause *contract.Error) error {
	e.Lease.Release()
	if e.Status() == contract.EnvironmentUnknown {
		return nil
	}
	return e.History.advance(contract.EnvironmentUnknown, cause)
}

// Adopt notes the sandbox that the attempt has made.
func (e *Environment) Adopt(sandboxID string) error {
	e.Attempt.SandboxID = sandboxID
	if e.Status() == contract.EnvironmentUnknown {
		return e.History.advance(contract.EnvironmentProvisioning, nil)
	}
	return nil
}

// MarkRunning notes that the sandbox has passed its probe, and starts its lifetime.
func (e *Environment) MarkRunning() error {
	e.Lease.Release()
	e.Masked = e.KnownSecrets()
	e.eraseSecrets()
	e.ExpiresAt = time.Time{}
	e.ExtendTo(Now().Add(e.TTL.Duration()))
	return e.History.advance(contract.EnvironmentRunning, nil)
}

// MarkFailed notes that a lost attempt has left nothing behind.
func (e *Environment) MarkFailed() error {
	e.Lease.Release()
	failure := e.Attempt.Failure
	e.Attempt = Attempt{Number: e.Attempt.Number, Deadline: e.Attempt.Deadline}
	return e.History.advance(contract.EnvironmentFailed, failure)
}

// BeginEnding dooms the environment. One that has no sandbox ends at once.
func (e *Environment) BeginEnding(reason contract.Reason) error {
	if e.Status().Gone() {
		return kv.ErrUnchanged
	}
	e.Reason, e.Trouble = reason, Trouble{}
	e.eraseSecrets()
	err := e.History.advance(contract.EnvironmentDestroying, nil)
	if !e.Attempt.Sent {
		err = errors.Join(err, e.MarkEnded())
	}
	return err
}

// MarkEnded notes that the sandbox is confirmed absent.
func (e *Environment) MarkEnded() error { return e.end(nil) }

// Abandon ends an environment whose sandbox cannot be confirmed absent. Its error says so.
func (e *Environment) Abandon(reason contract.Reason, why string) error {
	if e.Status().Ended() {
		return kv.ErrUnchanged
	}
	if err := e.BeginEnding(reason); (err != nil && !errors.Is(err, kv.ErrUnchanged)) || e.Status().Ended() {
		return err
	}
	e.Lease.Epoch++
	return e.end(contract.Errorf(contract.OutcomeUnknown, "%s, so the sandbox is not confirmed absent; it ends with its lifetime, or when a sweep finds it", why))
}

func (e *Environment) end(doubt *contract.Error) error {
	e.Lease.Release()
	e.Masked = nil
	if e.Reason == contract.ReasonExpired {
		return e.History.advance(contract.EnvironmentExpired, doubt)
	}
	return e.History.advance(contract.EnvironmentDestroyed, doubt)
}

// ExtendTo moves the expiry later, as far as the attempt's deadline.
func (e *Environment) ExtendTo(expiry time.Time) {
	if expiry.After(e.Attempt.Deadline) {
		expiry = e.Attempt.Deadline
	}
	if expiry.After(e.ExpiresAt) {
		e.ExpiresAt = expiry
	}
}

func (e *Environment) eraseSecrets() {
	e.GitPassword = ""
	if e.Input.Secrets.Values != nil {
		e.Input.Secrets = e.Input.Secrets.WithoutValues()
	}
}

// RequireLive returns a gone error if the environment has ended or is bound to.
func (e Environment) RequireLive() error {
	if status := e.Status(); status.Gone() {
		return contract.Errorf(contract.Gone, "environment %s is %s (%s); create another under a new key", e.ID, status, e.Reason).WithEnvironment(e.ID)
	}
	return nil
}

// RequireRunning returns an error unless the environment accepts work.
func (e Environment) RequireRunning() error {
	status := e.Status()
	switch {
	case status == contract.EnvironmentRunning:
		return nil
	case status.Gone():
		return e.RequireLive()
	case e.Unreachable():
		return contract.Errorf(contract.FailedPrecondition, "the sandbox of environment %s does not answer; wait until it is running again", e.ID).
			WithEnvironment(e.ID).WithRetry()
	case status.Starting():
		return contract.Errorf(contract.FailedPrecondition, "environment %s is still %s; wait until it is running", e.ID, status).WithEnvironment(e.ID).WithRetry()
	default:
		return contract.Errorf(contract.FailedPrecondition, "environment %s is %s; send its env.create again", e.ID, status).WithEnvironment(e.ID)
	}
}

// TurnStop returns why the turns of an environment that is gone must stop.
func (e Environment) TurnStop() Stop {
	if e.Reason == contract.ReasonRequested {
		return Stop{Reason: contract.ReasonDestroyed}
	}
	return Stop{Reason: e.Reason}
}
