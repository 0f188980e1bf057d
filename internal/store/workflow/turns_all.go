package workflow

import (
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// All yields an environment's turns in the order of their admission. Each has its outcome if its log has.
// If a session's id is given, it yields only that session's.
func (s Turns) All(ctx context.Context, env model.Environment, sessionID string) iter.Seq2[model.Turn, error] {
	return func(yield func(model.Turn, error) bool) {
		entries, err := s.db.Index.NotedTurns(ctx, env.Tenant, env.ID)
		if err != nil {
			yield(model.Turn{}, err)
			return
		}
		for _, entry := range entries {
			if sessionID != "" && !entry.MayBeOf(env.ID, sessionID) {
				continue
			}
			row, err := s.db.Turns.Get(ctx, env.Tenant, entry.ID)
			if err == nil && sessionID != "" && row.Value.Ref.SessionID != sessionID {
				continue
			}
			if err == nil && !row.Value.Status().Ended() {
				row, _, err = s.Settle(ctx, row)
			}
			if !store.IsMissing(err) && !yield(row.Value, err) {
				return
			}
		}
	}
}
