package model

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Instance is one sandbox of an environment, from the decision to make it until it is confirmed absent.
// An environment gets a new instance only when the last one is proven to have left nothing.
type Instance struct {
	// Generation counts the instances of a record from 1. The provider's idempotency token is derived from it.
	Generation int `json:"number"`
	// Host is where a host-bound sandbox lives. It is set together with Sent, unless a fork has chosen it.
	Host string `json:"host,omitzero"`
	// SandboxID is the provider's id. It is empty until the provider has given it.
	SandboxID string `json:"sandboxId,omitzero"`
	// Deadline is the limit to which the environment's expiry can be extended.
	Deadline time.Time `json:"deadline"`
	// Margin is how much longer the provider is asked to keep the sandbox, so that the mesh ends it first and can say why.
	Margin contract.Millis `json:"marginMs,omitzero"`
	// HeldUntil is when the provider ends the sandbox. It is zero if the provider cannot extend that time.
	HeldUntil time.Time `json:"heldUntil,omitzero"`
	// Inspectable says that a worker can ask the provider for the sandbox's state.
	Inspectable bool `json:"inspectable,omitzero"`

	// Sent is written before the provider is first asked to create the sandbox.
	Sent bool `json:"sent,omitzero"`
	// Lifetime is the duration that every send of the create asks for.
	Lifetime contract.Millis `json:"lifetimeMs,omitzero"`
	// SettlesAt is the time by which a sandbox from the last send must show in a look-up, if there is one.
	SettlesAt time.Time `json:"settlesAt,omitzero"`
	// MayHaveExtras says that the create was sent again to a provider that may not deduplicate it.
	MayHaveExtras bool `json:"mayHaveExtras,omitzero"`
	// NothingMade says that the create was given up before any send of it could have had an effect.
	NothingMade bool `json:"nothingMade,omitzero"`
	// Failure says that the instance will never be ready, and only its clean-up remains.
	Failure *contract.Error `json:"failure,omitzero"`
}

// Binding names the instance in which a turn runs, or from which a checkpoint is taken.
type Binding struct {
	// Generation is 0 in records that the first release wrote.
	Generation int    `json:"generation,omitzero"`
	Host       string `json:"host,omitzero"`
	SandboxID  string `json:"sandboxId"`
}

// IsTo reports whether the binding names an instance. In the first release an environment that had turns had only one.
func (b Binding) IsTo(instance Instance) bool {
	return b.Generation == 0 || b.Generation == instance.Generation
}

// Binding returns the name of this instance.
func (i Instance) Binding() Binding {
	return Binding{Generation: i.Generation, Host: i.Host, SandboxID: i.SandboxID}
}

// ProviderDeadline returns the latest time until which the provider has to keep the sandbox.
func (i Instance) ProviderDeadline() time.Time { return i.Deadline.Add(i.Margin.Duration()) }

// MayStillAppear reports whether a look-up that began at the given time can miss a sandbox that was created.
func (i Instance) MayStillAppear(at time.Time) bool {
	return i.SandboxID == "" && at.Before(i.SettlesAt)
}

// MarkNothingMade records that no send of the create had an effect, so that nobody waits for a sandbox to appear.
func (i *Instance) MarkNothingMade() {
	i.NothingMade = true
	i.SettlesAt = time.Time{}
}

// A provider is asked to hold a sandbox for holdAhead past its expiry, and is asked again once less than
// holdAtLeast is left. That is longer than an open turn's extensions, and than a worker's restart.
const (
	holdAhead   = 5 * time.Minute
	holdAtLeast = 2 * time.Minute
)

// WantedUntil returns how long a provider that can extend should hold the sandbox of an environment with this expiry.
func (i Instance) WantedUntil(expiry time.Time) time.Time {
	return earlier(expiry.Add(holdAhead), i.ProviderDeadline())
}

// NeedsExtension reports whether the provider must be asked to hold the sandbox for longer.
func (i Instance) NeedsExtension(expiry time.Time) bool {
	if i.HeldUntil.IsZero() {
		return false
	}
	return i.HeldUntil.Before(expiry.Add(holdAtLeast)) && i.HeldUntil.Before(i.WantedUntil(expiry))
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// Lifetime says how long an instance may live.
type Lifetime struct {
	// TTL counts from when the environment is ready.
	TTL time.Duration
	// Startup is how much longer the environment is kept if it never gets ready.
	Startup time.Duration
	// Max counts from the beginning of the instance, and bounds every extension.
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

// Longest returns the longest lifetime that both the mesh and the provider allow.
func (l Lifetime) Longest() time.Duration {
	if l.ProviderMax == 0 {
		return l.Max
	}
	return min(l.Max, l.ProviderMax-l.margin())
}
