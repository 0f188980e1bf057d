package providers

import (
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
)

// TurnRunner is a provider with agents of its own, which are its descriptor's
// backends. Their turns outlive the worker that started them. The mesh enforces a turn's timeout.
type TurnRunner interface {
	// StartTurn returns once the turn is admitted. It may be called again, and must not run the turn twice.
	// A refusal fails the turn as one that did not run.
	StartTurn(ctx context.Context, turn Turn) error
	// TurnOutput yields a turn's output after an offset that it yielded earlier, or
	// from the start for "". Its last item has a result or is an error: ErrNoProcess
	// if the turn is unknown or cannot be followed any further. The same offset always gives the same items.
	TurnOutput(ctx context.Context, turn Turn, offset string) iter.Seq2[TurnOutput, error]
	// CancelTurn stops a turn. One that is unknown or has ended is no error.
	CancelTurn(ctx context.Context, turn Turn) error
}

// Turn is a turn for one of a provider's own agents.
type Turn struct {
	SandboxID string
	Ref       contract.ControlRef
	Backend   string
	Input     contract.TurnInput
	// Environment is the input of the create, with its profile inline and without secret values.
	Environment contract.CreateInput
}

// TurnOutput is what one message from a provider means for a turn's log.
type TurnOutput struct {
	// Events have no ids. The mesh wraps as raw any that could pass for terminal, and leaves out any of over 128 KiB.
	Events []contract.Event
	// Offset is where the item after this one begins. It is at most 4 KiB.
	Offset string
	// Result ends the turn. Its text counts only if no event had any.
	Result *contract.Result
}
