package reconcile

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
)

// Turn implements [store.Reconciler].
func (r *Reconciler) Turn(ctx context.Context, row store.TurnRow) (time.Time, error) {
	next, err := r.turn(ctx, row)
	return next, store.IgnoreMissing(err) // Another reconciler may just have deleted the record.
}

func (r *Reconciler) turn(ctx context.Context, row store.TurnRow) (time.Time, error) {
	row, err := r.steps.Turns.Drive(ctx, row)
	if err != nil {
		return never, err
	}
	turn := row.Value
	if err := r.steps.Turns.Announce(ctx, turn); err != nil {
		return never, err
	}
	if !turn.Status().Ended() {
		return r.watchOpenTurn(ctx, turn)
	}
	if err := r.steps.Limits.Release(ctx, turn.Tenant, turn.Ref.RunID, 0); err != nil {
		return never, err
	}
	return r.retainTurn(ctx, turn)
}

// watchOpenTurn ends a turn whose host is lost.
func (r *Reconciler) watchOpenTurn(ctx context.Context, turn model.Turn) (time.Time, error) {
	// If the environment is missing, the turn is cancelled when it comes first in its session.
	route, err := r.steps.Turns.Route(ctx, turn)
	if store.IgnoreMissing(err) != nil {
		return never, err
	}
	lost, err := r.hosts.lost(ctx, route)
	if err != nil || !lost {
		return r.recheckAt(route), err
	}
	if err := r.steps.Turns.Abandon(ctx, turn, model.Stop{Reason: contract.ReasonHostLost}.Result()); err != nil {
		return never, err
	}
	return never, r.db.Jobs.Drop(ctx, route, turn.Tenant, turn.Ref.RunID)
}

// retainTurn removes the log of a turn that has ended, and later its record, each when its retention is over.
func (r *Reconciler) retainTurn(ctx context.Context, turn model.Turn) (time.Time, error) {
	now, logEnds := r.now(), turn.EndedAt().Add(r.config.LogRetention)
	if !turn.LogExpired && now.Before(logEnds) {
		return logEnds, nil
	}
	if !turn.LogExpired {
		// The record is marked first, so that no reader mistakes a purged log for one that has yet to begin.
		_, err := r.db.Turns.Update(ctx, turn.Tenant, turn.Ref.RunID, func(turn *model.Turn) error {
			turn.LogExpired = true
			return nil
		})
		return never, err
	}
	if err := r.db.Log.Purge(ctx, workflow.LogOf(turn)); err != nil {
		return never, err
	}
	// The record outlasts the log, so that an old cursor is known to have expired.
	if recordEnds := logEnds.Add(r.config.KeyRetention); now.Before(recordEnds) {
		return recordEnds, nil
	}
	// It also outlasts the environment, so that the turn id cannot run again.
	env, err := r.db.Environments.Get(ctx, turn.Tenant, turn.Ref.EnvironmentID)
	if store.IgnoreMissing(err) != nil {
		return never, err
	}
	if err == nil && !env.Value.Status().Gone() {
		return now.Add(max(r.config.KeyRetention, time.Second)), nil
	}
	return never, r.steps.Turns.Forget(ctx, turn)
}
