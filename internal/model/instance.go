package model

import (
	"cmp"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// Instance is one stretch in which an environment has a sandbox that runs. Each create and each wake begins a new one.
// A stopped environment keeps its last instance for as long as that has a sandbox in which it can wake.
type Instance struct {
	// Generation rises with each instance of a record, from 1.
	Generation int `json:"number"`
	// Origin, if set, is the earlier generation for which the sandbox was created.
	Origin int `json:"origin,omitzero"`
	// Host is where a host-bound sandbox lives. It is set together with Sent, unless a fork or a move has chosen it.
	Host string `json:"host,omitzero"`
	// SandboxID is the provider's id. It is empty until the provider has given it.
	SandboxID string `json:"sandboxId,omitzero"`
	// StartedAt is when the instance's clock began. It is zero until a worker has taken up a wake.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// Deadline is the latest time until which the sandbox runs.
	Deadline time.Time `json:"deadline"`
	// Margin is how much longer the provider is asked to keep the sandbox, so that the mesh ends it first and can say why.
	Margin contract.Millis `json:"marginMs,omitzero"`
	// HeldUntil is when the provider ends the sandbox. It is zero if the provider cannot extend that time.
	HeldUntil time.Time `json:"heldUntil,omitzero"`
	// Inspectable says that a worker can ask the provider for the sandbox's state.
	Inspectable bool `json:"inspectable,omitzero"`
	// Can is what the provider claimed when it was asked for the sandbox.
	Can Abilities `json:"can,omitzero"`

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
	// Filled says that the sandbox has the files of its template.
	Filled bool `json:"filled,omitzero"`
	// Doubted says that the outcome of a wake's create is open. For a first create the status unknown says so.
	Doubted bool `json:"doubted,omitzero"`
	// Failure says that the instance will never be ready, and only its clean-up remains.
	Failure *contract.Error `json:"failure,omitzero"`

	// Retiring says that the host is being drained. The environment leaves it as soon as no turn is running.
	Retiring bool `json:"retiring,omitzero"`
	// Restless says that the environment is stopped, but its provider has not confirmed that the sandbox is.
	Restless bool `json:"restless,omitzero"`
	// Unclean says that the sandbox stopped unasked, so that a turn may have left processes and credentials in it.
	Unclean bool `json:"unclean,omitzero"`
	// HostLost says that the host has been given up, and has not been heard from since.
	HostLost bool `json:"hostLost,omitzero"`
	// Adrift says that any host may take up the wake. On another one than Host, the environment gets a new sandbox.
	Adrift bool `json:"adrift,omitzero"`
}

// Abilities are the ways in which a provider lets work outlive a sandbox.
type Abilities struct {
	Stop     bool `json:"stop,omitzero"`
	Snapshot bool `json:"snapshot,omitzero"`
	// ReadAtRest says that a snapshot can also be taken of a sandbox that has stopped.
	ReadAtRest bool `json:"readAtRest,omitzero"`
}

// AbilitiesOf returns those that a provider claims.
func AbilitiesOf(provider providers.Descriptor) Abilities {
	claims := provider.Capabilities
	return Abilities{Stop: claims.Stops(), Snapshot: claims.HasSnapshots(), ReadAtRest: provider.FilesAtRest}
}

// Any reports whether an environment can outlive its sandbox.
func (a Abilities) Any() bool { return a.Stop || a.Snapshot }

// CreatedIn returns the generation for which the sandbox was created. The provider's idempotency token is derived from it.
func (i Instance) CreatedIn() int { return cmp.Or(i.Origin, i.Generation) }

// StartClock sets the times that bound the instance's life.
func (i *Instance) StartClock(lifetime Lifetime, now time.Time) {
	i.StartedAt, i.Deadline, i.Margin = now, now.Add(lifetime.stretch()), contract.ToMillis(lifetime.margin())
}

// Binding names the instance in which a turn runs, or from which a checkpoint is taken.
type Binding struct {
	// Generation is 0 in records that the first release wrote.
	Generation int    `json:"generation,omitzero"`
	Host       string `json:"host,omitzero"`
	SandboxID  string `json:"sandboxId"`
}

// AtProvider returns the name by which the provider knows the instance.
func (b Binding) AtProvider() providers.Instance {
	return providers.Instance{SandboxID: b.SandboxID, Generation: b.Generation}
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

// A provider is asked to hold a sandbox for holdAhead past the time for which it is wanted, and is asked again once less than
// holdAtLeast is left. That is longer than an open turn's extensions, and than a worker's restart.
const (
	holdAhead   = 5 * time.Minute
	holdAtLeast = 2 * time.Minute
)

// WantedUntil returns how long a provider that can extend should hold a sandbox that is needed until the horizon.
func (i Instance) WantedUntil(horizon time.Time) time.Time {
	return earlier(horizon.Add(holdAhead), i.ProviderDeadline())
}

// NeedsExtension reports whether the provider must be asked to hold the sandbox for longer.
func (i Instance) NeedsExtension(horizon time.Time) bool {
	if i.HeldUntil.IsZero() {
		return false
	}
	return i.HeldUntil.Before(horizon.Add(holdAtLeast)) && i.HeldUntil.Before(i.WantedUntil(horizon))
}

// Lifetime says how long an instance may live.
type Lifetime struct {
	// TTL counts from when the environment is ready. Only an environment that outlives its sandbox may have none.
	TTL time.Duration
	// Startup is how much longer the environment is kept if it never gets ready.
	Startup time.Duration
	// Max counts from the beginning of the instance, and bounds every extension.
	Max time.Duration
	// ProviderMax, if set, is the provider's own limit.
	ProviderMax time.Duration
	// Can is set for an environment that outlives its sandbox.
	Can Abilities
}

// stretch returns how long one instance may run. One that can be stopped in place is given twice the maximum,
// so that a turn which starts just before the instance is due to stop still gets all of its time.
func (l Lifetime) stretch() time.Duration {
	longest := l.Max
	if l.Can.Stop {
		longest *= 2
	}
	if l.ProviderMax == 0 {
		return longest
	}
	return min(longest, l.ProviderMax-l.margin())
}

func (l Lifetime) margin() time.Duration {
	margin := time.Minute
	if l.Can.Snapshot && !l.Can.Stop {
		margin = 5 * time.Minute // The provider deletes the sandbox afterwards, so the last snapshot must fit in.
	}
	if l.ProviderMax == 0 {
		return margin
	}
	return min(margin, l.ProviderMax/4)
}

// Longest returns the longest TTL that both the mesh and the provider allow.
func (l Lifetime) Longest() time.Duration {
	if l.Can.Any() {
		return l.Max
	}
	return l.stretch()
}
