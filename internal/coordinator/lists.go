package coordinator

import (
	"cmp"
	"context"
	"iter"
	"strconv"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	defaultListLimit = 100
	// maxExamined bounds the records that one page reads, whether or not they match its filters.
	maxExamined = 1000
)

func (c *Coordinator) listProviders(ctx context.Context, _ call, _ contract.Empty) (contract.ListProvidersReply, error) {
	list, err := c.store.Providers(ctx, c.config.Providers)
	return contract.ListProvidersReply{Providers: list}, err
}

func (c *Coordinator) listQueues(ctx context.Context, cmd call, _ contract.Empty) (contract.ListQueuesReply, error) {
	providers, err := c.store.Providers(ctx, c.config.Providers)
	if err != nil {
		return contract.ListQueuesReply{}, err
	}
	queues, err := c.store.Queues(ctx, cmd.Tenant, providers)
	return contract.ListQueuesReply{Queues: queues}, err
}

func (c *Coordinator) listEvents(ctx context.Context, cmd call, request contract.ListEventsRequest) (contract.ListEventsReply, error) {
	reader, err := c.store.Events.NewReader(ctx, cmd.Tenant, request)
	if err != nil {
		return contract.ListEventsReply{}, err
	}
	return reader.Next(ctx, eventLimit(request.Limit), pollWait(request.Wait))
}

func (c *Coordinator) listEnvironments(ctx context.Context, cmd call, request contract.ListEnvironmentsRequest) (contract.ListEnvironmentsReply, error) {
	return c.pageOfEnvironments(ctx, cmd, request, func(state.Environment) bool { return true })
}

func (c *Coordinator) pageOfEnvironments(ctx context.Context, cmd call, request contract.ListEnvironmentsRequest, wanted func(state.Environment) bool) (reply contract.ListEnvironmentsReply, err error) {
	after, err := parseListCursor(request.Cursor)
	if err != nil {
		return reply, err
	}
	reply.Environments, reply.NextCursor, err = fillPage(c.store.ListEnvironments(ctx, cmd.Tenant, after), request.Limit,
		func(id string) (contract.Environment, bool, error) {
			row, err := c.store.Environments(cmd.Tenant).Get(ctx, id)
			view := row.Value.View()
			return view, wanted(row.Value) && request.Matches(view), err
		})
	return reply, err
}

func (c *Coordinator) listTurns(ctx context.Context, cmd call, request contract.ListTurnsRequest) (reply contract.ListTurnsReply, err error) {
	after, err := parseListCursor(request.Cursor)
	if err != nil {
		return reply, err
	}
	reply.Turns, reply.NextCursor, err = fillPage(c.store.ListTurns(ctx, cmd.Tenant, request.EnvironmentID, after), request.Limit,
		func(id string) (contract.Turn, bool, error) {
			row, err := c.store.Turns(cmd.Tenant).Get(ctx, id)
			if err != nil || (request.SessionID != "" && request.SessionID != row.Value.Ref.SessionID) {
				return contract.Turn{}, false, err
			}
			view, err := c.viewTurn(ctx, row)
			return view, true, err
		})
	if err == nil && len(reply.Turns) == 0 && after == 0 {
		// Turns outlive their environment's record, so it only has to exist if there are none.
		_, err = c.store.Environments(cmd.Tenant).Get(ctx, request.EnvironmentID)
	}
	return reply, err
}

func (c *Coordinator) listUsage(ctx context.Context, cmd call, request contract.ListUsageRequest) (reply contract.ListUsageReply, err error) {
	after, err := parseListCursor(request.Cursor)
	if err != nil {
		return reply, err
	}
	reply.Usage, reply.NextCursor, err = fillPage(c.store.ListUsage(ctx, cmd.Tenant, request.BillingOwner, request.EnvironmentID, after), request.Limit,
		func(id string) (contract.TurnUsage, bool, error) {
			row, err := c.store.Turns(cmd.Tenant).Get(ctx, id)
			if err == nil && !row.Value.Status().Ended() {
				row, _, err = c.store.SettleTurn(ctx, row)
			}
			if err != nil || !row.Value.Status().Ended() {
				return contract.TurnUsage{}, false, err
			}
			return row.Value.Usage(), true, nil
		})
	return reply, err
}

func parseListCursor(cursor string) (uint64, error) {
	position, err := strconv.ParseUint(cmp.Or(cursor, "0"), 10, 63)
	if err != nil {
		return 0, contract.Errorf(contract.CursorInvalid, "cursor must be the nextCursor of an earlier page").WithField("cursor")
	}
	return position, nil
}

// fillPage loads index entries until the page is full by count or size. It
// returns a cursor only if entries remain.
func fillPage[T any](entries iter.Seq2[state.IndexEntry, error], limit int, load func(id string) (item T, matches bool, err error)) (page []T, cursor string, err error) {
	room, examined := contract.MaxPayloadBytes, 0
	for entry, err := range entries {
		if err != nil {
			return nil, "", err
		}
		if len(page) == cmp.Or(limit, defaultListLimit) || examined == maxExamined {
			return page, cursor, nil
		}
		item, matches, err := load(entry.ID)
		if err != nil && contract.CodeOf(err) != contract.NotFound {
			return nil, "", err
		}
		if matches && err == nil {
			if room -= len(jsonx.MustMarshal(item)) + len(","); room < 0 && len(page) > 0 {
				return page, cursor, nil
			}
			page = append(page, item)
		}
		examined++
		cursor = strconv.FormatUint(entry.Position, 10)
	}
	return page, "", nil
}
