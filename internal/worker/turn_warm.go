package worker

import (
	"context"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// turnWarm is the [agents.Warm] of one turn.
type turnWarm struct {
	*worker
	turn model.Turn
}

// Keeper implements [agents.Warm].
func (t turnWarm) Keeper() (model.Keeper, bool) { return t.warm.keeper() }

// Get implements [agents.Warm].
func (t turnWarm) Get(ctx context.Context) (model.Agents, error) {
	return t.warm.records.Get(ctx, t.turn.SandboxID)
}

// Change implements [agents.Warm].
func (t turnWarm) Change(ctx context.Context, change func(*model.Agents) error) (model.Agents, error) {
	return t.warm.records.Change(ctx, t.turn.SandboxID, func(listed *model.Agents) error {
		listed.Tenant, listed.EnvironmentID, listed.SandboxID = t.turn.Tenant, t.turn.Ref.EnvironmentID, t.turn.SandboxID
		return change(listed)
	})
}

// Claim implements [agents.Warm]. The lease is checked between the read and the write of the record. So if a later turn has
// changed the record, either the check fails or the write does.
func (t turnWarm) Claim(ctx context.Context, change func(*model.Agents) error) (model.Agents, error) {
	return t.Change(ctx, func(listed *model.Agents) error {
		if err := change(listed); err != nil {
			return err
		}
		row, err := t.db.Turns.Get(ctx, t.turn.Tenant, t.turn.Ref.RunID)
		if err == nil && row.Value.Lease != t.turn.Lease {
			return kv.ErrLeaseLost
		}
		return err
	})
}
