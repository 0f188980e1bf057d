package coordinator

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/kv"
)

const (
	// recheck is how often an unfinished record is queued again if nobody holds
	// it. The queue itself redelivers sooner; this is for a lost queue item.
	recheck = time.Minute
	// turnGrace is the most by which an open turn pushes its environment's expiry ahead.
	turnGrace = time.Minute
)

// ReconcileEnvironment implements [state.Reconciler]. A change that it makes
// brings the record back to it, so each pass takes one step.
func (c *Coordinator) ReconcileEnvironment(ctx context.Context, row state.EnvironmentRow) (next time.Time, err error) {
	env, now := row.Value, state.Now()
	if route := (state.Route{Provider: env.Provider, Host: env.Attempt.Host}); !env.Status().Ended() && c.hostLost(route) {
		return next, ignoreMissing(c.abandonEnvironment(ctx, env, route))
	}
	if !env.CountsAsLive() {
		if err := c.release(ctx, env.Tenant, env.ID, env.Attempt.Number, c.store.Tenants.Get(env.Tenant).Limits.Environments); err != nil {
			return next, err
		}
	}
	if !env.Status().Gone() && !now.Before(env.ExpiresAt) {
		return next, ignoreMissing(c.expire(ctx, env))
	}
	if err := c.store.DriveEnvironment(ctx, row); err != nil {
		return next, err
	}
	if err := c.store.AnnounceEnvironment(ctx, env); err != nil {
		return next, err
	}
	switch status := env.Status(); {
	case status.Ended():
		if next = env.History.Current().At.Add(c.config.KeyRetention); now.Before(next) {
			return next, nil
		}
		return time.Time{}, ignoreMissing(c.store.ForgetEnvironment(ctx, env))
	case status.Gone() || (env.NeedsWorker() && env.ExpiresAt.Sub(now) > recheck):
		return c.nextHostCheck(env.Attempt.Host, now.Add(recheck)), nil
	default:
		return c.nextHostCheck(env.Attempt.Host, env.ExpiresAt), nil
	}
}

// expire ends an environment whose lifetime has run out, or extends it for an open turn.
func (c *Coordinator) expire(ctx context.Context, env state.Environment) error {
	busy, err := c.store.HasOpenTurns(ctx, env.ID)
	if err != nil {
		return err
	}
	_, err = c.store.Environments(env.Tenant).Update(ctx, env.ID, func(env *state.Environment) error {
		switch now := state.Now(); {
		case now.Before(env.ExpiresAt):
			return kv.ErrUnchanged
		case busy && now.Before(env.Attempt.Deadline):
			env.ExtendTo(now.Add(min(max(env.TTL.Duration(), time.Second), turnGrace)))
			return nil
		default:
			return env.BeginEnding(contract.ReasonExpired)
		}
	})
	return err
}

// ReconcileTurn implements [state.Reconciler].
func (c *Coordinator) ReconcileTurn(ctx context.Context, row state.TurnRow) (next time.Time, err error) {
	if row, err = c.store.DriveTurn(ctx, row); err != nil {
		return next, ignoreMissing(err)
	}
	turn, now := row.Value, state.Now()
	if err := c.store.AnnounceTurn(ctx, turn); err != nil {
		return next, err
	}
	if !turn.Status().Ended() {
		if route := (state.Route{Provider: turn.Ref.Provider, Host: turn.Host}); c.hostLost(route) {
			return next, ignoreMissing(c.abandonTurn(ctx, row, route))
		}
		return c.nextHostCheck(turn.Host, now.Add(recheck)), nil
	}
	if err := c.release(ctx, turn.Tenant, turn.Ref.RunID, 0, c.store.Tenants.Get(turn.Tenant).Limits.Turns); err != nil {
		return next, err
	}
	logEnds := turn.EndedAt().Add(c.config.LogRetention)
	if !turn.LogExpired {
		if now.Before(logEnds) {
			return logEnds, nil
		}
		// Marked first, so that no reader mistakes a purged log for one that is yet to begin.
		_, err := c.store.Turns(turn.Tenant).Update(ctx, turn.Ref.RunID, func(turn *state.Turn) error {
			turn.LogExpired = true
			return nil
		})
		return next, ignoreMissing(err)
	}
	if err := c.store.Log.Purge(ctx, turn.Run()); err != nil {
		return next, err
	}

	// The claim outlasts the log, so that an old cursor is known as expired, and
	// the environment, so that the turn id cannot run again.
	if next = logEnds.Add(c.config.KeyRetention); now.Before(next) {
		return next, nil
	}
	env, err := c.store.Environments(turn.Tenant).Get(ctx, turn.Ref.EnvironmentID)
	switch {
	case err == nil && !env.Value.Status().Gone():
		return now.Add(max(c.config.KeyRetention, time.Second)), nil
	case ignoreMissing(err) != nil:
		return next, err
	default:
		return time.Time{}, ignoreMissing(c.store.ForgetTurn(ctx, turn))
	}
}

// ignoreMissing drops the error for a record that another reconciler has just deleted.
func ignoreMissing(err error) error {
	if contract.CodeOf(err) == contract.NotFound {
		return nil
	}
	return err
}
