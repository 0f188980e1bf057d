// Package agents defines the backends that carry out turns. A backend sits
// above the providers, and turns what happens in a sandbox into canonical events.
package agents

import (
	"context"
	"path"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/providers"
)

// Turn is a turn and the sandbox that it runs in.
type Turn struct {
	Ref       contract.ControlRef
	SandboxID string
	// Generation is that of the instance which the turn runs in. No command of the turn starts in a later one.
	Generation int
	Input      contract.TurnInput
	// Environment is the input of the environment's create, with its profile resolved and without secret values.
	Environment contract.CreateInput
	// Secrets holds the stored secrets that the turn needs, as they were at its admission.
	Secrets map[string]string
	// KnownSecrets are the values that the worker masks in all events and in the result.
	// A backend that shortens a text must mask it first, since half of a secret is not recognised.
	KnownSecrets []string
	// StartedAt is when the first worker took the turn, and FirstWorker says that no other has had it.
	StartedAt   time.Time
	FirstWorker bool
	// Asker reaches whoever answers the agent.
	Asker Asker
	// Attachments has the uploaded files that the input's parts refer to.
	Attachments Attachments
	// Gateway, if there is one, keeps the model's key out of the sandbox.
	Gateway Gateway
	// Warm reaches the record of the sandbox's warm agents.
	Warm Warm
	// Stopping is closed when the turn must stop. See [Graceful].
	Stopping <-chan struct{}
}

// IsStopping reports whether Stopping is closed.
func (t Turn) IsStopping() bool {
	select {
	case <-t.Stopping:
		return true
	default:
		return false
	}
}

// Emit stores events together with the offset from which to go on after them.
type Emit func(offset string, events ...contract.Event) error

// Backend runs turns. It keeps no state: any worker may make any call, and
// every call may be repeated. Errors are classed as the providers package says.
type Backend interface {
	// Start starts the turn, unless it was ever started or cancelled.
	Start(ctx context.Context, turn Turn) error
	// Cancel stops the turn, or keeps it from ever starting.
	Cancel(ctx context.Context, turn Turn) error
	// Stream emits the turn's events after an offset, or from the start for "",
	// and returns its outcome. The caller fills in the result's text, and the reason if it cancelled the turn.
	Stream(ctx context.Context, turn Turn, offset string, emit Emit) (contract.Result, error)
	// Release frees what the sandbox keeps for a turn whose log has ended. The turn names no generation,
	// so this also cleans up in a sandbox that has been woken since.
	Release(ctx context.Context, turn Turn) error
}

// Graceful is a backend whose Stream winds a turn down once Turn.Stopping is closed.
type Graceful interface {
	// Grace is how long that may take before Cancel is called.
	Grace() time.Duration
}

// Asker keeps one turn's interactions where they outlive the worker. Each ends
// once: every later call reports that same end.
type Asker interface {
	// Ask opens a request, unless its id is known. It returns the request bound to
	// the turn, with its time-out and digest, and its end if it already has one.
	Ask(ctx context.Context, request contract.InteractionRequest) (contract.InteractionRequest, *contract.InteractionEnd, error)
	// Await returns when the request has ended, at the latest by expiring.
	Await(ctx context.Context, id string) (contract.InteractionEnd, error)
	// Withdraw ends a request that is still open.
	Withdraw(ctx context.Context, id string) (contract.InteractionEnd, error)
}

// Gateway has one turn's route to its model.
type Gateway interface {
	// Open opens the route, unless it was ever closed, and says how the sandbox reaches it.
	Open(ctx context.Context, route providers.Route) (Endpoint, error)
	Close(ctx context.Context) error
	// Location tells this gateway from any other that the same sandbox may be sent to.
	Location() string
}

// Endpoint is a route as a sandbox sees it.
type Endpoint struct {
	// URL has no final slash.
	URL string
	// Token, if set, must be sent in the place of a credential.
	Token string
}

// A process's route has an alias that stays the same for as long as the process runs.
const aliasPrefix = "agent-"

// AliasOf returns the alias of a process's route.
func AliasOf(process string) string { return aliasPrefix + process }

// ProcessOf undoes [AliasOf].
func ProcessOf(alias string) string { return strings.TrimPrefix(alias, aliasPrefix) }

// Warm is the record of one sandbox's agents that outlive their turns. A change function may run several times.
type Warm interface {
	// Keeper returns the terms on which an agent would be kept from now on, and false if this worker keeps none.
	Keeper() (model.Keeper, bool)
	Get(ctx context.Context) (model.Agents, error)
	// Change changes the record by compare-and-swap, and returns it as it then is.
	Change(ctx context.Context, change func(*model.Agents) error) (model.Agents, error)
	// Claim is Change for what only the turn's present worker may do. It fails if another worker has taken the turn over.
	Claim(ctx context.Context, change func(*model.Agents) error) (model.Agents, error)
}

// WorkingDir returns where an environment's turns start, relative to its workspace.
func WorkingDir(in contract.CreateInput) string {
	if in.Workspace.Cwd == nil {
		return ""
	}
	return path.Clean(in.Workspace.Cwd.Path)
}
