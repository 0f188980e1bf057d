package coordinator

import (
	"context"
	"iter"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/streaming"
)

// titleTurns is how many turns at either end of a session are searched for its title, at the cost of one read each.
const titleTurns = 8

// sessionHandler answers session.list. Nothing is stored about a session without open turns, because that would cost
// every turn a write. The list is derived from the index of the environment's turns instead.
type sessionHandler struct {
	turns        store.Records[model.Turn]
	environments store.Records[model.Environment]
	index        store.Index
	log          *streaming.Log
}

func (h sessionHandler) addRoutes(r routes) {
	r[events.SessionList] = decoded(h.list)
}

func (h sessionHandler) list(
	ctx context.Context, cmd command, request contract.ListSessionsRequest,
) (reply contract.ListSessionsReply, _ error) {
	sessions, turnsOf, err := h.group(ctx, cmd.Tenant, request.EnvironmentID)
	if err == nil && len(sessions) == 0 {
		// Turns outlive their environment's record, so the environment has to exist only if there are none.
		_, err = h.environments.Get(ctx, cmd.Tenant, request.EnvironmentID)
	}
	if err != nil {
		return reply, err
	}
	reply.Sessions, reply.NextCursor, err = listing[contract.Session]{
		entries: func(after uint64) iter.Seq2[store.Entry, error] {
			return walkEntries(sessions, store.Walk{Past: after}, nil)
		},
		load: func(id string) (contract.Session, bool, error) {
			session, err := h.describe(ctx, cmd.Tenant, turnsOf[id])
			return session, true, err
		},
	}.page(request.Cursor, request.Limit)
	return reply, err
}

// group sorts an environment's turns into sessions. A session has the position of its first turn, and its hash as its id.
func (h sessionHandler) group(
	ctx context.Context, tenant, environmentID string,
) (sessions []store.Entry, turnsOf map[string][]store.NotedTurn, _ error) {
	turns, err := h.index.NotedTurns(ctx, tenant, environmentID)
	if err != nil {
		return nil, nil, err
	}
	turnsOf = map[string][]store.NotedTurn{}
	for _, turn := range turns {
		if turn.Session == "" { // The first release has listed this turn.
			row, err := h.turns.Get(ctx, tenant, turn.ID)
			if store.IsMissing(err) {
				continue
			}
			if err != nil {
				return nil, nil, err
			}
			turn.TurnNote = store.NoteOf(row.Value)
		}
		if turnsOf[turn.Session] == nil {
			sessions = append(sessions, store.Entry{ID: turn.Session, Position: turn.Position})
		}
		turnsOf[turn.Session] = append(turnsOf[turn.Session], turn)
	}
	return sessions, turnsOf, nil
}

// describe returns the session that has the given turns, oldest first.
func (h sessionHandler) describe(ctx context.Context, tenant string, turns []store.NotedTurn) (contract.Session, error) {
	latest, err := h.turns.Get(ctx, tenant, turns[len(turns)-1].ID)
	if err != nil {
		return contract.Session{}, err
	}
	session := contract.Session{ID: latest.Value.Ref.SessionID, Turns: len(turns), LastUsedAt: latest.Value.History.Current().At}
	if len(turns) > 2*titleTurns {
		turns = slices.Concat(turns[:titleTurns], turns[len(turns)-titleTurns:])
	}
	for _, turn := range slices.Backward(turns) {
		if turn.Shell {
			continue
		}
		title, found, err := h.log.Title(ctx, streaming.Run{Tenant: tenant, ID: turn.ID})
		if found || err != nil {
			session.Title = title
			return session, err
		}
	}
	return session, nil
}
