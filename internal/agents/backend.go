// Package agents defines the backends that carry out turns. A backend sits
// above the providers, and turns what happens in a sandbox into canonical events.
package agents

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
)

// Turn is a turn and the sandbox that it runs in.
type Turn struct {
	Ref       contract.ControlRef
	SandboxID string
	Input     contract.TurnInput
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
	// and returns its outcome. The caller fills in the text, and why it cancelled.
	Stream(ctx context.Context, turn Turn, offset string, emit Emit) (contract.Result, error)
	// Release frees what the sandbox keeps for a turn whose log has ended.
	Release(ctx context.Context, turn Turn) error
}
