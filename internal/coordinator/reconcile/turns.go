package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/kv"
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

// Interaction implements [store.Reconciler]. Only the reconciler announces requests, so the worker that stored one may die at once.
func (r *Reconciler) Interaction(ctx context.Context, row kv.Row[model.Interaction]) (time.Time, error) {
	runID := row.Value.Request.Binding.RunID
	turn, err := r.db.Turns.AtKey(ctx, model.RecordKey(runID))
	if err != nil || turn.Value.Ref.RunID != runID {
		return never, store.IgnoreMissing(err)
	}
	return never, r.steps.Turns.AnnounceRequest(ctx, turn.Value, row.Value)
}

// watchOpenTurn ends a turn whose host is lost, or that has run for the maximum lifetime.
func (r *Reconciler) watchOpenTurn(ctx context.Context, turn model.Turn) (time.Time, error) {
	// If the environment is missing, the turn is cancelled when it comes first in its session.
	route, err := r.steps.Turns.Route(ctx, turn)
	if store.IgnoreMissing(err) != nil {
		return never, err
	}
	lost, err := r.hosts.lost(ctx, route)
	if err != nil {
		return never, err
	}
	recheck := r.recheckAt(route)
	if lost {
		return recheck, r.loseTurn(ctx, route, turn)
	}
	if turn.StartedAt().IsZero() || turn.Stop != nil {
		return recheck, nil
	}
	if limit := turn.StartedAt().Add(r.config.MaxLifetime); r.now().Before(limit) {
		return slices.MinFunc([]time.Time{limit, recheck}, time.Time.Compare), nil
	}
	note := fmt.Sprintf("the turn has run for the maximum lifetime of %v", r.config.MaxLifetime)
	_, _, err = r.steps.Turns.Stop(ctx, turn.Tenant, turn.Ref.RunID, model.Stop{Reason: contract.ReasonTimeout, Note: note})
	return never, err
}

// loseTurn ends a turn that has started on a lost host. One that is queued goes wherever its environment does, or ends with it.
func (r *Reconciler) loseTurn(ctx context.Context, host model.Route, turn model.Turn) error {
	if turn.Status() != contract.TurnQueued && turn.Route() == host {
		if err := r.steps.Turns.Abandon(ctx, turn, model.Stop{Reason: contract.ReasonHostLost}.Result()); err != nil {
			return err
		}
	}
	return r.db.Jobs.Drop(ctx, host, turn.Tenant, turn.Ref.RunID)
}

// beginRetention records the time from which the retention of a turn's log counts, if the turn has ended.
func (r *Reconciler) beginRetention(ctx context.Context, tenant, runID string, environmentEndedAt time.Time) error {
	_, err := r.db.Turns.Update(ctx, tenant, runID, func(turn *model.Turn) error {
		if !turn.Status().Ended() || !turn.RetainFrom.IsZero() {
			return kv.ErrUnchanged
		}
		turn.RetainFrom = slices.MaxFunc([]time.Time{turn.EndedAt(), environmentEndedAt}, time.Time.Compare)
		return nil
	})
	return err
}

// retainTurn keeps a turn that has ended for as long as its environment, without a timer. After that it removes its log,
// and later its record, each when its retention is over.
func (r *Reconciler) retainTurn(ctx context.Context, turn model.Turn) (time.Time, error) {
	if turn.RetainFrom.IsZero() {
		env, err := r.db.Environments.Get(ctx, turn.Tenant, turn.Ref.EnvironmentID)
		if store.IgnoreMissing(err) != nil || (err == nil && !env.Value.Status().Ended()) {
			return never, err
		}
		return never, r.beginRetention(ctx, turn.Tenant, turn.Ref.RunID, env.Value.History.Current().At)
	}

	now, logEnds := r.now(), turn.RetainFrom.Add(r.config.LogRetention)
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
	return never, r.steps.Turns.Forget(ctx, turn)
}
