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

// Terminal is one attachment to a terminal. It is safe for concurrent use.
type Terminal struct {
	// Ref is as it was at the attach.
	Ref contract.Terminal

	client        *Client
	environmentID string

	// typing keeps input in the order of its numbers.
	typing sync.Mutex
	typed  int64
}

// Attach opens a terminal or, given its id, joins one. One that is missing or has ended is refused as gone.
// A ConnectionID must be new, and is made up if there is none.
func (c *Client) Attach(ctx context.Context, request contract.AttachRequest) (*Terminal, error) {
	request.ConnectionID = cmp.Or(request.ConnectionID, rand.Text())
	reply, err := c.callTerminal(ctx, events.TerminalAttach, request)
	if err != nil {
		return nil, err
	}
	if reply.Ref == nil {
		return nil, contract.Errorf(contract.Gone, "%s", reply.Reason).WithEnvironment(request.EnvironmentID)
	}
	return &Terminal{Ref: *reply.Ref, client: c, environmentID: request.EnvironmentID}, nil
}

func (c *Client) callTerminal(ctx context.Context, op string, request any) (contract.TerminalReply, error) {
	return persist(ctx, c, func() (contract.TerminalReply, error) {
		reply, err := callOnce[contract.TerminalReply](ctx, c, op, request)
		if reply.Status == contract.TerminalUnknown {
			err = contract.Errorf(contract.Unavailable, "%s", reply.Message)
		}
		return reply, err
	})
}

// Terminals lists an environment's terminals, oldest first.
func (c *Client) Terminals(ctx context.Context, environmentID string) ([]contract.Terminal, error) {
	reply, err := call[contract.ListTerminalsReply](ctx, c, events.TerminalList, contract.EnvironmentRequest{EnvironmentID: environmentID})
	return reply.Terminals, err
}

// CloseTerminal ends a terminal and what runs in it.
func (c *Client) CloseTerminal(ctx context.Context, environmentID, terminalID string) error {
	_, err := c.callTerminal(ctx, events.TerminalClose, contract.TerminalRequest{EnvironmentID: environmentID, TerminalSessionID: terminalID})
	return err
}

// Input types into the terminal, once however often it is retried.
func (t *Terminal) Input(ctx context.Context, data []byte) error {
	const piece = 32 << 10
	t.typing.Lock()
	defer t.typing.Unlock()
	for data := range slices.Chunk(data, piece) {
		t.typed++
		if err := t.client.do(ctx, events.TerminalInput, contract.TerminalInputRequest{
			EnvironmentID: t.environmentID, TerminalSessionID: t.Ref.TerminalSessionID, ConnectionID: t.Ref.ConnectionID,
			Seq: t.typed, Data: base64.StdEncoding.EncodeToString(data), Encoding: contract.Base64,
		}); err != nil {
			return err
		}
	}
	return nil
}

// Resize sets the terminal's size, for all who are attached.
func (t *Terminal) Resize(ctx context.Context, cols, rows int) error {
	return t.client.do(ctx, events.TerminalResize, contract.ResizeRequest{EnvironmentID: t.environmentID, TerminalSessionID: t.Ref.TerminalSessionID, Cols: cols, Rows: rows})
}

// Frames yields the frames after since, through the exit. With nil it begins where the attach's mode says. An error is its last item.
func (t *Terminal) Frames(ctx context.Context, since *int64) iter.Seq2[contract.TerminalFrame, error] {
	return func(yield func(contract.TerminalFrame, error) bool) {
		request := contract.TerminalEventsRequest{
			EnvironmentID: t.environmentID, TerminalSessionID: t.Ref.TerminalSessionID, ConnectionID: t.Ref.ConnectionID, Since: since, Wait: contract.ToMillis(pollWait),
		}
		for done := false; !done; {
			reply, err := call[contract.TerminalEventsReply](ctx, t.client, events.TerminalEvents, request)
			if err != nil {
				yield(contract.TerminalFrame{}, err)
				return
			}
			for _, frame := range reply.Frames {
				if request.Since = &frame.Seq; !yield(frame, nil) {
					return
				}
			}
			done = reply.Done
		}
	}
}

// Detach leaves the terminal running.
func (t *Terminal) Detach(ctx context.Context) error {
	_, err := t.client.callTerminal(ctx, events.TerminalDetach, contract.TerminalRequest{
		EnvironmentID: t.environmentID, TerminalSessionID: t.Ref.TerminalSessionID, ConnectionID: t.Ref.ConnectionID,
	})
	return err
}

// Close ends the terminal and what runs in it.
func (t *Terminal) Close(ctx context.Context) error {
	return t.client.CloseTerminal(ctx, t.environmentID, t.Ref.TerminalSessionID)
}
