package workflow

import (
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// All yields an environment's turns in the order of their admission. Each has its outcome if its log has.
func (s Turns) All(ctx context.Context, env model.Environment) iter.Seq2[model.Turn, error] {
	return func(yield func(model.Turn, error) bool) {
		for entry, err := range s.db.Index.Turns(ctx, env.Tenant, env.ID, 0) {
			var row store.TurnRow
			if err == nil {
				row, err = s.db.Turns.Get(ctx, env.Tenant, entry.ID)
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
