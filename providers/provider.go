// Package providers defines what the mesh needs from a source of sandboxes.
//
// A provider is thin. It knows nothing of NATS, keys, retries, readiness or
// leases: the worker does all of that, once, for every provider. It implements
// [Provider], and whichever optional interfaces its [Descriptor] claims.
//
// Every method may be called concurrently, and by several processes.
//
// Errors fall into four classes. [ErrNotFound] says that the sandbox does not
// exist. A [*contract.Error] is a definite refusal that had no effect, and is
// shown to the caller. A [*Throttled] had no effect either, and is tried again
// when it says. Any other error leaves the outcome open; it is logged, and the
// worker looks again or retries. No error may hold a secret.
package providers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

var (
	// ErrNotFound means that the sandbox is known not to exist or, from a call that needs it to run, that it has stopped.
	ErrNotFound = errors.New("the sandbox does not exist")
	// ErrNoProcess means that the sandbox exists but has no record of the process or turn.
	ErrNoProcess = errors.New("the sandbox has no such process")
)

// Throttled is a provider's refusal to take a request just now. The worker then
// holds back all its creates, or else all its other calls, to that provider.
type Throttled struct {
	// After is the wait that the provider asked for, or 0 if it did not say.
	After time.Duration
	// Reason, if set, says what the provider is waiting for, such as room in a quota. It is logged.
	Reason string
}

func (t *Throttled) Error() string {
	if t.Reason != "" {
		return "the provider cannot take the request yet: " + t.Reason
	}
	return fmt.Sprintf("the provider asks for a pause of %v", t.After)
}

// Provider creates and destroys sandboxes.
type Provider interface {
	// Describe returns the same descriptor every time.
	Describe() Descriptor
	// Create asks once for a sandbox and returns the provider's id for it, without
	// waiting until it is ready. Unless the guarantee is contract.AtMostOnce it may be called
	// again with the same spec, and under contract.ExactlyOne must then return the same sandbox.
	Create(ctx context.Context, spec Spec) (sandboxID string, err error)
	// Lookup returns a sandbox that was made under a token, in whatever state, or
	// ErrNotFound if none shows. See [Descriptor.Settle] for what that proves.
	Lookup(ctx context.Context, token string) (sandboxID string, err error)
	// Probe returns nil if the sandbox can take work right now, and a refusal if it never will.
	Probe(ctx context.Context, sandboxID string) error
	// Destroy returns nil once the sandbox is confirmed absent, also if it already was.
	Destroy(ctx context.Context, sandboxID string) error
}

// Spec describes a sandbox to create. A create that is sent again has the same Spec.
type Spec struct {
	// Token is 40 hex digits that name this attempt at this environment.
	Token string
	// Installation is 40 hex digits that name this mesh among others that share the provider's account.
	Installation  string
	Tenant        string
	EnvironmentID string
	// Generation names the environment's instance. It rises by one or more with each wake, also if the sandbox stays the same.
	Generation int
	// Input has its profile inline and its secrets as values, also where the caller
	// gave names. It still has the members that the mesh carries out itself.
	Input contract.CreateInput
	// Deadline is the latest that the mesh can want the sandbox. The provider
	// should end it by then even if the mesh is gone.
	Deadline time.Time
	// Lifetime is for a provider that takes a duration instead of a time. It is in whole seconds.
	// It lasts until Deadline, unless the provider is an [Extender].
	Lifetime time.Duration
	// Lasting says that the environment outlives its sandbox's deadline. A [Stopper] must then stop the sandbox
	// where it would otherwise delete it, and must never delete it for being stopped.
	Lasting bool
	// Snapshot, from a [Snapshotter], takes the place of the input's template, image and resources.
	Snapshot string
	// Confidential is only for an [Attester].
	Confidential *contract.ConfidentialRequest
	// Exact is only for an [ExactRunner]. The input then has no more than an image, egress and metadata.
	Exact *contract.ExactResources
}

// HostBound is a provider whose sandboxes can be reached from one place only.
// Workers that report the same host share its sandboxes and their jobs.
type HostBound interface {
	// Host returns a lasting id made of lowercase letters and digits.
	Host() string
}

// Extender is a provider that can move the end of a sandbox's life.
type Extender interface {
	// Extend keeps a sandbox until at least the given time. After a refusal the
	// mesh lets the environment expire before the sandbox does.
	Extend(ctx context.Context, sandboxID string, until time.Time) error
}

// Idler is a provider that stops a quiet sandbox after [Descriptor.IdleLimit].
type Idler interface {
	// KeepAlive counts as activity. It is called for as long as a turn runs.
	KeepAlive(ctx context.Context, sandboxID string) error
}
