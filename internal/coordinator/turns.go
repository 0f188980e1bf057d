package coordinator

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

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

// parallelReads bounds the reads that one list of open turns has in flight.
const parallelReads = 16

// turnHandlers read turns, their logs and their usage. startHandler admits turns, and cancelHandler stops them.
type turnHandlers struct {
	records      store.Records[model.Turn]
	environments store.Records[model.Environment]
	interactions store.Interactions
	sessions     store.Sessions
	index        store.Index
	lineages     store.Lineages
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
	return h.view(ctx, row, map[string]model.Lineage{})
}

// view returns a turn with the outcome in its log, or else with its pending interactions, as far as they fit in a reply.
// lineages holds those that the same request has read before, by environment.
func (h turnHandlers) view(ctx context.Context, row store.TurnRow, lineages map[string]model.Lineage) (contract.Turn, error) {
	row, result, err := h.steps.Settle(ctx, row)
	if err != nil {
		return contract.Turn{}, err
	}
	turn, view := row.Value, row.Value.View()
	if result != nil {
		lineage, known := lineages[turn.Ref.EnvironmentID]
		if !known {
			if lineage, err = h.lineages.OfTurn(ctx, turn); err != nil {
				return contract.Turn{}, err
			}
			lineages[turn.Ref.EnvironmentID] = lineage
		}
		if lineage.Undone(turn) {
			view.Undone, view.UndoneBy = true, lineage.Redo(turn)
		}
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
	lineages := map[string]model.Lineage{}
	reply.Turns, reply.NextCursor, err = listing[contract.Turn]{
		entries: func(after uint64) iter.Seq2[store.Entry, error] {
			firstPage = after == 0
			return h.candidates(ctx, cmd.Tenant, request, store.Walk{Past: after, NewestFirst: request.NewestFirst})
		},
		load: func(id string) (contract.Turn, bool, error) {
			row, err := h.records.Get(ctx, cmd.Tenant, id)
			if err != nil || (request.SessionID != "" && request.SessionID != row.Value.Ref.SessionID) {
				return contract.Turn{}, false, err
			}
			if status := row.Value.Status(); status.Ended() && cmp.Or(request.Status, status) != status {
				return contract.Turn{}, false, nil
			}
			view, err := h.view(ctx, row, lineages) // A turn that is open by its record may turn out to have ended.
			return view, cmp.Or(request.Status, view.Status) == view.Status, err
		},
	}.page(request.Cursor, request.Limit)
	if err != nil || !firstPage || len(reply.Turns) > 0 || request.EnvironmentID == "" {
		return reply, err
	}
	// Turns outlive their environment's record, so the environment has to exist only if there are none.
	if has, err := h.hasTurns(ctx, cmd.Tenant, request.EnvironmentID); has || err != nil {
		return reply, err
	}
	_, err = h.environments.Get(ctx, cmd.Tenant, request.EnvironmentID)
	return reply, err
}

func (h turnHandlers) hasTurns(ctx context.Context, tenant, environmentID string) (bool, error) {
	for _, err := range h.index.Turns(ctx, tenant, store.TurnFilter{EnvironmentID: environmentID}, store.Walk{}) {
		return err == nil, err
	}
	return false, nil
}

// candidates yields the turns that may match a request.
func (h turnHandlers) candidates(
	ctx context.Context, tenant string, request contract.ListTurnsRequest, walk store.Walk,
) iter.Seq2[store.Entry, error] {
	if request.Status != "" && !request.Status.Ended() {
		open, err := h.openTurns(ctx, tenant, request.EnvironmentID)
		return walkEntries(open, walk, err)
	}
	if request.Status == contract.TurnFailed && walk.Past == 0 {
		if err := h.settleOpenTurns(ctx, tenant, request.EnvironmentID); err != nil {
			return walkEntries(nil, walk, err)
		}
	}
	return h.index.Turns(ctx, tenant, store.TurnFilter{
		EnvironmentID: request.EnvironmentID, SessionID: request.SessionID, Failed: request.Status == contract.TurnFailed,
	}, walk)
}

// settleOpenTurns ends the records of the turns whose logs have ended. A turn is indexed as failed only then, and a caller
// that has just read its result expects to find it.
func (h turnHandlers) settleOpenTurns(ctx context.Context, tenant, environmentID string) error {
	return h.forOpenTurns(ctx, tenant, environmentID, func(ctx context.Context, row store.TurnRow) error {
		_, _, err := h.steps.Settle(ctx, row)
		return err
	})
}

// openTurns returns the entries of the open turns, in order.
func (h turnHandlers) openTurns(ctx context.Context, tenant, environmentID string) (entries []store.Entry, _ error) {
	var adding sync.Mutex
	err := h.forOpenTurns(ctx, tenant, environmentID, func(ctx context.Context, row store.TurnRow) error {
		position, err := h.index.Position(ctx, store.TurnEntry(row.Value))
		adding.Lock()
		defer adding.Unlock()
		entries = append(entries, store.Entry{ID: row.Value.Ref.RunID, Position: position})
		return err
	})
	slices.SortFunc(entries, func(a, b store.Entry) int { return cmp.Compare(a.Position, b.Position) })
	return entries, err
}

// forOpenTurns visits the open turns, several at a time. It finds them in their sessions, so turns that have ended cost nothing.
func (h turnHandlers) forOpenTurns(
	ctx context.Context, tenant, environmentID string, visit func(context.Context, store.TurnRow) error,
) error {
	runIDs, err := h.sessions.OpenTurns(ctx, tenant, environmentID)
	if err != nil {
		return err
	}
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(parallelReads)
	for _, runID := range runIDs {
		visits.Go(func() error {
			row, err := h.records.Get(ctx, tenant, runID)
			if err == nil {
				err = visit(ctx, row)
			}
			return store.IgnoreMissing(err)
		})
	}
	return visits.Wait()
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
