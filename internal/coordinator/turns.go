package coordinator

import (
	"cmp"
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	defaultEventLimit = 1000
	maxEventLimit     = 10_000
	// followBudget ends a turn.follow. NATS has no flow control for replies, so
	// this is what keeps a long log from overrunning a slow client.
	followBudget = 4 << 20
)

func eventLimit(limit int) int { return min(cmp.Or(limit, defaultEventLimit), maxEventLimit) }

func (c *Coordinator) getTurn(ctx context.Context, cmd call, request contract.GetTurnRequest) (contract.Turn, error) {
	row, err := c.store.Turns(cmd.Tenant).Get(ctx, request.RunID)
	if err != nil {
		return contract.Turn{}, err
	}
	return c.viewTurn(ctx, row)
}

// viewTurn returns a turn with the outcome in its log, and as much of the text as fits in a reply.
func (c *Coordinator) viewTurn(ctx context.Context, row state.TurnRow) (contract.Turn, error) {
	row, result, err := c.store.SettleTurn(ctx, row)
	if err != nil {
		return contract.Turn{}, err
	}
	view := row.Value.View()
	if result != nil {
		fitted := result.WithText(result.Text, contract.MaxPayloadBytes-len(jsonx.MustMarshal(view)))
		view.Result = &fitted
	}
	if turn := row.Value; !turn.MayAsk || result != nil || turn.Stop != nil {
		return view, nil
	}
	pending, err := c.store.Asks(row.Value).Pending(ctx)
	room := contract.MaxPayloadBytes - len(jsonx.MustMarshal(view))
	for _, request := range pending {
		if room -= len(jsonx.MustMarshal(request)) + len(","); room < 0 {
			break
		}
		view.PendingInteractions = append(view.PendingInteractions, request)
	}
	return view, err
}

func (c *Coordinator) turnEvents(ctx context.Context, cmd call, request contract.TurnEventsRequest) (contract.EventPage, error) {
	reader, err := c.store.ReadTurn(ctx, cmd.Tenant, request.RunID, request.LastEventID)
	if err != nil {
		return contract.EventPage{}, err
	}
	defer reader.Close()
	return reader.Next(ctx, eventLimit(request.Limit), pollWait(request.Wait))
}

// follow sends pages as they come, and returns the last one.
func (c *Coordinator) follow(ctx context.Context, cmd call, request contract.FollowRequest) (contract.EventPage, error) {
	reader, err := c.store.ReadTurn(ctx, cmd.Tenant, request.RunID, request.LastEventID)
	if err != nil {
		return contract.EventPage{}, err
	}
	defer reader.Close()
	end := time.Now().Add(events.FollowWindow)
	for budget := followBudget; ; {
		page, err := reader.Next(ctx, defaultEventLimit, min(events.FollowHeartbeat, time.Until(end)))
		if err != nil || page.Done {
			return page, err
		}
		data := jsonx.MustMarshal(page)
		if budget -= len(data); budget < 0 || !time.Now().Before(end) {
			page.Again = true
			return page, nil
		}
		if err := cmd.send(data); err != nil {
			return contract.EventPage{}, err
		}
	}
}
