package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"iter"
	"slices"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// terminals holds Client's methods for terminals.
type terminals struct{ caller *caller }

// Terminal is one attachment to a terminal. It is safe for concurrent use.
type Terminal struct {
	// Ref describes the terminal as it was when Attach returned.
	Ref contract.Terminal

	caller        *caller
	environmentID string

	// typing keeps input in the order of its numbers.
	typing sync.Mutex
	typed  int64
}

// Attach opens a terminal or, given its id, joins one. One that is missing or has ended is refused as gone.
// A ConnectionID must be new, and is made up if there is none.
func (c *terminals) Attach(ctx context.Context, request contract.AttachRequest) (*Terminal, error) {
	request.ConnectionID = cmp.Or(request.ConnectionID, rand.Text())
	reply, err := callTerminal(ctx, c.caller, events.TerminalAttach, request)
	if err != nil {
		return nil, err
	}
	if reply.Ref == nil {
		return nil, contract.Errorf(contract.Gone, "%s", reply.Reason).WithEnvironment(request.EnvironmentID)
	}
	return &Terminal{Ref: *reply.Ref, caller: c.caller, environmentID: request.EnvironmentID}, nil
}

func callTerminal(ctx context.Context, c *caller, op string, request any) (contract.TerminalReply, error) {
	return persist(ctx, c, func() (contract.TerminalReply, error) {
		reply, err := callOnce[contract.TerminalReply](ctx, c, op, request)
		if reply.Status == contract.TerminalUnknown {
			err = contract.Errorf(contract.Unavailable, "%s", reply.Message).WithReason(contract.Reason(reply.Reason))
		}
		return reply, err
	})
}

// Terminals lists an environment's terminals, oldest first.
func (c *terminals) Terminals(ctx context.Context, environmentID string) ([]contract.Terminal, error) {
	request := contract.EnvironmentRequest{EnvironmentID: environmentID}
	reply, err := call[contract.ListTerminalsReply](ctx, c.caller, events.TerminalList, request)
	return reply.Terminals, err
}

// CloseTerminal ends a terminal and what runs in it.
func (c *terminals) CloseTerminal(ctx context.Context, environmentID, terminalID string) error {
	request := contract.TerminalRequest{EnvironmentID: environmentID, TerminalSessionID: terminalID}
	_, err := callTerminal(ctx, c.caller, events.TerminalClose, request)
	return err
}

// Input types into the terminal. The data is typed once, even if the request is retried.
func (t *Terminal) Input(ctx context.Context, data []byte) error {
	const piece = 32 << 10
	t.typing.Lock()
	defer t.typing.Unlock()
	for data := range slices.Chunk(data, piece) {
		t.typed++
		if err := t.caller.do(ctx, events.TerminalInput, contract.TerminalInputRequest{
			EnvironmentID: t.environmentID, TerminalSessionID: t.Ref.TerminalSessionID, ConnectionID: t.Ref.ConnectionID,
			Seq: t.typed, Data: base64.StdEncoding.EncodeToString(data), Encoding: contract.Base64,
		}); err != nil {
			return err
		}
	}
	return nil
}

// Resize sets the terminal's size, for all who are attached. It holds until another is set, or this attachment leaves.
func (t *Terminal) Resize(ctx context.Context, cols, rows int) error {
	return t.caller.do(ctx, events.TerminalResize, contract.ResizeRequest{
		EnvironmentID: t.environmentID, TerminalSessionID: t.Ref.TerminalSessionID, ConnectionID: t.Ref.ConnectionID,
		Cols: cols, Rows: rows,
	})
}

// Frames yields the frames after the one numbered since, through the exit. If since is nil, the mode of the attach
// decides where they begin. An error is its last item.
func (t *Terminal) Frames(ctx context.Context, since *int64) iter.Seq2[contract.TerminalFrame, error] {
	return func(yield func(contract.TerminalFrame, error) bool) {
		request := contract.TerminalEventsRequest{
			EnvironmentID: t.environmentID, TerminalSessionID: t.Ref.TerminalSessionID, ConnectionID: t.Ref.ConnectionID,
			Since: since, Wait: contract.ToMillis(pollWait),
		}
		for {
			reply, err := call[contract.TerminalEventsReply](ctx, t.caller, events.TerminalEvents, request)
			if err != nil {
				yield(contract.TerminalFrame{}, err)
				return
			}
			for _, frame := range reply.Frames {
				request.Since = &frame.Seq
				if !yield(frame, nil) {
					return
				}
			}
			if reply.Done {
				return
			}
		}
	}
}

// Detach leaves the terminal running.
func (t *Terminal) Detach(ctx context.Context) error {
	_, err := callTerminal(ctx, t.caller, events.TerminalDetach, contract.TerminalRequest{
		EnvironmentID: t.environmentID, TerminalSessionID: t.Ref.TerminalSessionID, ConnectionID: t.Ref.ConnectionID,
	})
	return err
}

// Close ends the terminal and what runs in it.
func (t *Terminal) Close(ctx context.Context) error {
	request := contract.TerminalRequest{EnvironmentID: t.environmentID, TerminalSessionID: t.Ref.TerminalSessionID}
	_, err := callTerminal(ctx, t.caller, events.TerminalClose, request)
	return err
}
