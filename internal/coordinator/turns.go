package coordinator

import (
	"context"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// followBudget is the number of bytes after which a turn.follow ends. NATS has no flow control for replies,
// so this is what keeps a long log from overrunning a slow client.
const followBudget = 4 << 20

// turnHandlers read turns, their logs and their usage. startHandler admits turns, and cancelHandler stops them.
type turnHandlers struct {
	records      store.Records[model.Turn]
	environments store.Records[model.Environment]
	interactions store.Interactions
	index        store.Index
	steps        workflow.Turns
}

func (h turnHandlers) addRoutes(r routes) {
	r[events.TurnGet] = decoded(h.get)
	r[events.TurnList] = decoded(h.list)
	r[events.TurnEvents] = decoded(h.readLog)
	r[events.TurnFollow] = decoded(h.followLog)
	r[events.UsageList] = decoded(h.listUsage)
}

func (h turnHandlers) get(ctx context.Context, cmd command, request contract.GetTurnRequest) (contract.Turn, error) {
	row, err := h.records.Get(ctx, cmd.Tenant, request.RunID)
	if err != nil {
		return contract.Turn{}, err
	}
	return h.view(ctx, row)
}

// view returns a turn with the outcome in its log, or else with its pending interactions, as far as they fit in a reply.
func (h turnHandlers) view(ctx context.Context, row store.TurnRow) (contract.Turn, error) {
	row, result, err := h.steps.Settle(ctx, row)
	if err != nil {
		return contract.Turn{}, err
	}
	turn, view := row.Value, row.Value.View()
	if result != nil {
		view.Result = new(result.WithText(result.Text, contract.MaxPayloadBytes-jsonSize(view)))
		return view, nil
	}
	if !turn.MayAsk || turn.Stop != nil {
		return view, nil
	}
	pending, err := h.interactions.Pending(ctx, turn.Ref)
	room := contract.MaxPayloadBytes - jsonSize(view)
	for _, request := range pending {
		room -= jsonSize(request) + len(",")
		if room < 0 {
			break
		}
		view.PendingInteractions = append(view.PendingInteractions, request)
	}
	return view, err
}

func (h turnHandlers) list(ctx context.Context, cmd command, request contract.ListTurnsRequest) (reply contract.ListTurnsReply, err error) {
	var firstPage bool
	reply.Turns, reply.NextCursor, err = listing[contract.Turn]{
		entries: func(after uint64) iter.Seq2[store.Entry, error] {
			firstPage = after == 0
			return h.index.Turns(ctx, cmd.Tenant, request.EnvironmentID, after)
		},
		load: func(id string) (contract.Turn, bool, error) {
			row, err := h.records.Get(ctx, cmd.Tenant, id)
			if err != nil || (request.SessionID != "" && request.SessionID != row.Value.Ref.SessionID) {
				return contract.Turn{}, false, err
			}
			view, err := h.view(ctx, row)
			return view, true, err
		},
	}.page(request.Cursor, request.Limit)
	if err == nil && firstPage && len(reply.Turns) == 0 {
		// Turns outlive their environment's record, so the environment has to exist only if there are none.
		_, err = h.environments.Get(ctx, cmd.Tenant, request.EnvironmentID)
	}
	return reply, err
}

func (h turnHandlers) listUsage(
	ctx context.Context, cmd command, request contract.ListUsageRequest,
) (reply contract.ListUsageReply, err error) {
	reply.Usage, reply.NextCursor, err = listing[contract.TurnUsage]{
		entries: func(after uint64) iter.Seq2[store.Entry, error] {
			return h.index.Usage(ctx, cmd.Tenant, request.BillingOwner, request.EnvironmentID, after)
		},
		load: func(id string) (contract.TurnUsage, bool, error) {
			row, err := h.records.Get(ctx, cmd.Tenant, id)
			if err == nil && !row.Value.Status().Ended() {
				row, _, err = h.steps.Settle(ctx, row)
			}
			if err != nil || !row.Value.Status().Ended() {
				return contract.TurnUsage{}, false, err
			}
			return row.Value.Usage(), true, nil
		},
	}.page(request.Cursor, request.Limit)
	return reply, err
}

func (h turnHandlers) readLog(ctx context.Context, cmd command, request contract.TurnEventsRequest) (contract.EventPage, error) {
	reader, err := h.steps.Read(ctx, cmd.Tenant, request.RunID, request.LastEventID)
	if err != nil {
		return contract.EventPage{}, err
	}
	defer reader.Close()
	return reader.Next(ctx, eventLimit(request.Limit), pollWait(request.Wait))
}

// followLog sends pages as they come, and returns the last one.
func (h turnHandlers) followLog(ctx context.Context, cmd command, request contract.FollowRequest) (contract.EventPage, error) {
	reader, err := h.steps.Read(ctx, cmd.Tenant, request.RunID, request.LastEventID)
	if err != nil {
		return contract.EventPage{}, err
	}
	defer reader.Close()
	end, budget := time.Now().Add(events.FollowWindow), followBudget
	for {
		page, err := reader.Next(ctx, defaultEventLimit, min(events.FollowHeartbeat, time.Until(end)))
		if err != nil || page.Done {
			return page, err
		}
		data := jsonx.MustMarshal(page)
		budget -= len(data)
		if budget < 0 || !time.Now().Before(end) {
			page.Again = true
			return page, nil
		}
		if err := cmd.send(data); err != nil {
			return contract.EventPage{}, err
		}
	}
}
