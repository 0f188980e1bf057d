package reconcile

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// Environment implements [store.Reconciler]. [model.Environment.Next] decides what is due.
func (r *Reconciler) Environment(ctx context.Context, row store.EnvironmentRow) (time.Time, error) {
	next, err := r.environment(ctx, row)
	return next, store.IgnoreMissing(err) // Another reconciler may just have deleted the record.
}

func (r *Reconciler) environment(ctx context.Context, row store.EnvironmentRow) (time.Time, error) {
	env := row.Value
	if !env.Status().Ended() && (!env.Instance.HostLost || env.Awake()) {
		lost, err := r.hosts.lost(ctx, env.Route())
		if err != nil {
			return never, err
		}
		if lost {
			return never, r.loseHost(ctx, env.Route(), store.RecordID{Tenant: env.Tenant, ID: env.ID})
		}
	}
	if !env.Awake() {
		if err := r.steps.Limits.Release(ctx, env.Tenant, env.ID, env.Instance.Generation); err != nil {
			return never, err
		}
	}

	plan := env.Next(r.now())
	if plan.Expired {
		return never, r.expire(ctx, env)
	}
	if err := r.steps.Environments.Drive(ctx, row); err != nil {
		return never, err
	}
	if err := r.steps.Environments.Announce(ctx, env); err != nil {
		return never, err
	}
	if err := r.steps.Usage.Meter(ctx, env); err != nil {
		return never, err
	}
	if env.Status().Ended() {
		return r.retainEnvironment(ctx, env)
	}
	r.collect(ctx, env)
	if r.wakeIsUnanswered(env) {
		return never, r.steps.Environments.CallOffWake(ctx, env)
	}
	if plan.Stop != "" {
		return r.stop(ctx, env, plan.Stop)
	}
	if env.Ready() && env.Instance.Host != "" {
		// An environment at rest has no timer but for its expiry and idleness. If its host is lost, reconcileHosts finds it in this list.
		if err := r.db.Live.Add(ctx, env); err != nil {
			return never, err
		}
	}
	if recheck := r.recheckAt(env.Route()); plan.Work != model.NoWork && recheck.Before(plan.ReviewAt) {
		return recheck, nil
	}
	return plan.ReviewAt, nil
}

// collect frees what only pruned snapshots have used, and counts the rest. A store of snapshots that is away must not hold up
// the environment, so a failure waits for its next change.
func (r *Reconciler) collect(ctx context.Context, env model.Environment) {
	if env.Keeping == nil || env.Status().Gone() {
		return
	}
	var size int64
	var err error
	if env.Saved.SnapshotID != "" {
		collecting, cancel := context.WithTimeout(ctx, collectTimeout)
		defer cancel()
		size, err = r.db.Snapshots.Of(env.Tenant, env.ID).Collect(collecting)
	}
	if err == nil {
		err = r.steps.Limits.KeepEnvironment(ctx, env, size)
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Str("environment", env.ID).Msg("could not collect old snapshots")
	}
}

const collectTimeout = 10 * time.Second

// stop stops an environment that is idle or whose instance is old, unless its turns keep it awake.
func (r *Reconciler) stop(ctx context.Context, env model.Environment, reason contract.Reason) (time.Time, error) {
	if reason != contract.ReasonIdle {
		return r.retire(ctx, env)
	}
	hasOpenTurns, err := r.db.Sessions.AnyOpen(ctx, env.ID)
	if err != nil {
		return never, err
	}
	_, err = r.steps.Environments.Change(ctx, env.Tenant, env.ID, func(env *model.Environment) error {
		switch now := r.now(); {
		case env.Next(now).Stop != contract.ReasonIdle:
			return kv.ErrUnchanged
		case hasOpenTurns:
			return env.Use(now)
		default:
			return model.StopOf(env).Begin(model.Order{Reason: contract.ReasonIdle}, now)
		}
	})
	return never, err
}

// wakeIsUnanswered reports whether no worker has taken up a wake, well after a host that it waited for would have been given up.
func (r *Reconciler) wakeIsUnanswered(env model.Environment) bool {
	const grace = 5 * time.Minute
	return model.WakeOf(&env).Unbegun() && r.now().Sub(env.History.Current().At) >= r.config.HostTimeout+grace
}

// retire waits for the turns that are running, and ends those that are still running at the instance's deadline.
func (r *Reconciler) retire(ctx context.Context, env model.Environment) (time.Time, error) {
	if retired, err := r.steps.Environments.Retire(ctx, env); retired || err != nil {
		return never, err
	}
	again := r.now().Add(retireRecheck)
	if r.now().Before(env.Instance.Deadline) {
		return again, nil
	}
	stop := model.Stop{Reason: contract.ReasonTimeout, Note: "the sandbox has run for as long as it may at a stretch; its files are kept"}
	running, err := r.steps.Turns.Running(ctx, env)
	for _, turn := range running {
		if _, _, err := r.steps.Turns.Stop(ctx, turn.Tenant, turn.Ref.RunID, stop); err != nil {
			return never, err
		}
	}
	return again, err
}

// retireRecheck is how often an instance that waits for its turns is looked at. The end of a turn need not change its record.
const retireRecheck = 2 * time.Second

func (r *Reconciler) expire(ctx context.Context, env model.Environment) error {
	hasOpenTurns, err := r.db.Sessions.AnyOpen(ctx, env.ID)
	if err != nil {
		return err
	}
	_, err = r.db.Environments.Update(ctx, env.Tenant, env.ID, func(env *model.Environment) error {
		return env.Expire(hasOpenTurns, r.now())
	})
	return err
}

// retainEnvironment removes the snapshots, attachments and services of an environment that has ended, and begins the retention
// of its logs. It keeps the key bound for a while, and then frees it.
func (r *Reconciler) retainEnvironment(ctx context.Context, env model.Environment) (time.Time, error) {
	if env.Keeping != nil || env.Fork != nil || env.Saved.SnapshotID != "" {
		if err := r.db.Snapshots.Of(env.Tenant, env.ID).Delete(ctx); err != nil {
			return never, err
		}
	}
	if err := r.db.Attachments().Clear(ctx, env); err != nil {
		return never, err
	}
	if err := r.db.Services().Forget(ctx, env.ID); err != nil {
		return never, err
	}
	if err := r.db.Ports().Clear(ctx, env); err != nil {
		return never, err
	}
	if env.Keeping != nil {
		if err := r.steps.Limits.ReleaseEnvironment(ctx, env, r.config.LogRetention); err != nil {
			return never, err
		}
	}
	endedAt := env.History.Current().At
	for entry, err := range r.db.Index.Turns(ctx, env.Tenant, store.TurnFilter{EnvironmentID: env.ID}, store.Walk{}) {
		if err == nil {
			err = store.IgnoreMissing(r.beginRetention(ctx, env.Tenant, entry.ID, endedAt))
		}
		if err != nil {
			return never, err
		}
	}
	if until := endedAt.Add(r.config.KeyRetention); r.now().Before(until) {
		return until, nil
	}
	if err := r.db.Accounts().Delete(ctx, env.Tenant, env.ID); err != nil {
		return never, err
	}
	return never, r.steps.Environments.Forget(ctx, env)
}

// loseHost tells an environment that its host is lost, unless it has ended or has left that host.
func (r *Reconciler) loseHost(ctx context.Context, host model.Route, id store.RecordID) error {
	if err := r.db.Jobs.Drop(ctx, host, id.Tenant, id.ID); err != nil {
		return err
	}
	var lost bool
	row, err := r.db.Environments.Update(ctx, id.Tenant, id.ID, func(env *model.Environment) error {
		if lost = env.Route() == host && !env.Status().Ended(); !lost {
			return kv.ErrUnchanged
		}
		lost = env.Awake()
		return model.LossOf(env).Host(r.now())
	})
	if err != nil || !lost {
		return err
	}
	telemetry.Abandoned.WithLabelValues(string(contract.ReasonHostLost)).Inc()
	zerolog.Ctx(ctx).Error().Str("tenant", id.Tenant).Str("environment", id.ID).Str("host", host.Host).
		Msg("gave up the host of an environment, because it has no worker")

	// Each turn would notice by itself, but only at its next recheck.
	for head, err := range r.steps.Turns.Heads(ctx, row.Value) {
		if err == nil {
			err = r.loseTurn(ctx, host, head.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
