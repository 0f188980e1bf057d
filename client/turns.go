package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// turns holds Client's methods for turns, their attachments and their events.
type turns struct{ caller *caller }

// StartTurn returns once the turn is admitted; it then runs whether or not
// anybody reads it. Without a TurnID it makes one up, so that its own retries are safe.
// If the files in its parts are too large for a message, it uploads them as attachments.
func (c *turns) StartTurn(ctx context.Context, environmentID string, turn contract.TurnInput) (contract.StartTurnReply, error) {
	return c.Start(ctx, contract.StartTurnRequest{EnvironmentID: environmentID, Turn: turn})
}

// Start is StartTurn with the members that stand beside the turn, such as Interrupt.
func (c *turns) Start(ctx context.Context, request contract.StartTurnRequest) (contract.StartTurnReply, error) {
	parts, err := c.fitParts(ctx, request.EnvironmentID, request.Turn)
	if err != nil {
		return contract.StartTurnReply{}, err
	}
	request.Turn.Parts = parts
	unnamed := request.Turn.TurnID == "" && request.Turn.ControlRef == nil
	if unnamed {
		request.Turn.TurnID = rand.Text()
	}
	reply, err := call[contract.StartTurnReply](ctx, c.caller, events.TurnStart, request)
	if err == nil && unnamed {
		reply.Creation = contract.Created // Whichever attempt got through, it was this call's.
	}
	return reply, err
}

// Stream starts a turn, or finds it by its TurnID, and yields all its events.
func (c *turns) Stream(ctx context.Context, environmentID string, turn contract.TurnInput) iter.Seq2[contract.Event, error] {
	return func(yield func(contract.Event, error) bool) {
		started, err := c.StartTurn(ctx, environmentID, turn)
		if err != nil {
			yield(contract.Event{}, err)
			return
		}
		c.Events(ctx, started.ControlRef.RunID, turn.LastEventID)(yield)
	}
}

// Events yields a turn's events after lastEventID, or all of them if it is
// empty, through the terminal one. It resumes by itself after any temporary
// failure, with no gap or repeat. An error is its last item. Leaving the loop
// does not cancel the turn.
func (c *turns) Events(ctx context.Context, runID, lastEventID string) iter.Seq2[contract.Event, error] {
	return func(yield func(contract.Event, error) bool) {
		request := contract.FollowRequest{RunID: runID, LastEventID: lastEventID}
		f := follower{request: request, yield: yield, retry: newRetrier(c.caller)}
		for {
			err := c.caller.transport.follow(ctx, f.request, f.receive)
			if f.finished {
				return
			}
			if err == nil {
				err = ctx.Err()
			}
			if err == nil {
				continue
			}
			if err := f.retry.failed(ctx, err); err != nil {
				yield(contract.Event{}, err)
				return
			}
		}
	}
}

// follower is the state of one Events iterator.
type follower struct {
	request  contract.FollowRequest
	yield    func(contract.Event, error) bool
	retry    *retrier
	finished bool
}

// receive yields a page's events, and reports whether to go on reading the same stream.
func (f *follower) receive(page contract.EventPage) bool {
	f.retry.succeeded()
	_, last, _ := contract.ParseEventID(f.request.LastEventID)
	for _, encoded := range page.Events {
		var event contract.Event
		if err := jsonx.Unmarshal(encoded, &event); err != nil {
			f.yield(contract.Event{}, fmt.Errorf("the mesh sent a malformed event: %w", err))
			f.finished = true
			return false
		}
		if _, n, _ := contract.ParseEventID(event.ID); n != last+1 {
			return false // A page was lost on the way: ask again.
		}
		last, f.request.LastEventID = last+1, event.ID
		if !f.yield(event, nil) || event.Type == contract.EventResult {
			f.finished = true
			return false
		}
	}
	f.finished = page.Done
	return !page.Done
}

// Turn returns a turn's status, and its result once it has one.
func (c *turns) Turn(ctx context.Context, runID string) (contract.Turn, error) {
	return call[contract.Turn](ctx, c.caller, events.TurnGet, contract.GetTurnRequest{RunID: runID})
}

// Turns yields the turns that match, oldest first unless filter.NewestFirst is set. filter.Limit sets the page size.
func (c *turns) Turns(ctx context.Context, filter contract.ListTurnsRequest) iter.Seq2[contract.Turn, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.Turn, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListTurnsReply](ctx, c.caller, events.TurnList, request)
		return reply.Turns, reply.NextCursor, err
	})
}

// Cancel asks for a turn to stop. Its log says how it ended.
func (c *turns) Cancel(ctx context.Context, request contract.CancelRequest) (contract.CancelReply, error) {
	return call[contract.CancelReply](ctx, c.caller, events.TurnCancel, request)
}

// Respond answers an agent's request. The reply's status says whether the answer was taken.
func (c *turns) Respond(ctx context.Context, request contract.RespondRequest) (contract.RespondReply, error) {
	retry := newRetrier(c.caller)
	for {
		reply, err := call[contract.RespondReply](ctx, c.caller, events.InteractionRespond, request)
		if err != nil || reply.Retryable == nil || !*reply.Retryable {
			return reply, err
		}
		if retry.failed(ctx, contract.Errorf(contract.Unavailable, "%s", reply.Message)) != nil {
			return reply, nil //nolint:nilerr // The reply's status says that the answer was not taken.
		}
	}
}

// Usage yields what turns have spent, in the order in which they ended. filter.Limit sets the page size.
func (c *turns) Usage(ctx context.Context, filter contract.ListUsageRequest) iter.Seq2[contract.TurnUsage, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.TurnUsage, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListUsageReply](ctx, c.caller, events.UsageList, request)
		return reply.Usage, reply.NextCursor, err
	})
}
