package workflow

import (
	"context"
	"iter"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// Heads yields the turns of an environment that are first in their sessions. Only these can be running.
func (s Turns) Heads(ctx context.Context, env model.Environment) iter.Seq2[store.TurnRow, error] {
	return func(yield func(store.TurnRow, error) bool) {
		for session, err := range s.db.Sessions.Of(ctx, env.ID) {
			var head store.TurnRow
			if err == nil {
				head, err = s.db.Turns.Get(ctx, env.Tenant, session.Value.Head())
			}
			if !store.IsMissing(err) && !yield(head, err) {
				return
			}
		}
	}
}

// Running returns the turns that have started in an environment's present instance, and have no outcome yet.
func (s Turns) Running(ctx context.Context, env model.Environment) (running []model.Turn, _ error) {
	for head, err := range s.Heads(ctx, env) {
		if err != nil {
			return nil, err
		}
		if status := head.Value.Status(); status == contract.TurnQueued || status.Ended() || !head.Value.IsTo(env.Instance) {
			continue
		}
		// A caller who has seen the result may be ahead of the record.
		result, err := s.outcome(ctx, head.Value)
		if err != nil {
			return nil, err
		}
		if result == nil {
			running = append(running, head.Value)
		}
	}
	return running, nil
}

// AnyOpen reports whether an environment has a turn that has no outcome yet. It goes by the logs, so a caller who has seen
// the result of the last turn is never told that it is still open.
func (s Turns) AnyOpen(ctx context.Context, env model.Environment) (bool, error) {
	for session, err := range s.db.Sessions.Of(ctx, env.ID) {
		if err != nil {
			return false, err
		}
		for _, runID := range slices.Backward(session.Value.Queue) {
			row, err := s.db.Turns.Get(ctx, env.Tenant, runID)
			if store.IsMissing(err) || (err == nil && row.Value.Status().Ended()) {
				continue
			}
			if err != nil {
				return false, err
			}
			if result, err := s.outcome(ctx, row.Value); result == nil {
				return err == nil, err
			}
		}
	}
	return false, nil
}
