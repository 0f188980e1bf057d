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
	if !env.Status().Ended() {
		lost, err := r.hosts.lost(ctx, env.Route())
		if err != nil {
			return never, err
		}
		if lost {
			return never, r.abandonEnvironment(ctx, env.Route(), store.RecordID{Tenant: env.Tenant, ID: env.ID})
		}
	}
	if !env.CountsAsLive() {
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
	if env.Status().Ended() {
		return r.retainEnvironment(ctx, env)
	}
	if recheck := r.recheckAt(env.Route()); plan.Work != model.NoWork && recheck.Before(plan.ReviewAt) {
		return recheck, nil
	}
	if env.Ready() && env.Instance.Host != "" {
		// An environment at rest has no timer but its expiry. If its host is lost, reconcileHosts finds it in this list.
		return plan.ReviewAt, r.db.Live.Add(ctx, env)
	}
	return plan.ReviewAt, nil
}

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

// retainEnvironment keeps the key of an environment that has ended bound for a while, and then frees it.
func (r *Reconciler) retainEnvironment(ctx context.Context, env model.Environment) (time.Time, error) {
	if until := env.History.Current().At.Add(r.config.KeyRetention); r.now().Before(until) {
		return until, nil
	}
	return never, r.steps.Environments.Forget(ctx, env)
}

// abandonEnvironment ends an environment whose host is lost, unless it has ended or has left that host.
func (r *Reconciler) abandonEnvironment(ctx context.Context, host model.Route, id store.RecordID) error {
	if err := r.db.Jobs.Drop(ctx, host, id.Tenant, id.ID); err != nil {
		return err
	}
	var abandoned bool
	_, err := r.db.Environments.Update(ctx, id.Tenant, id.ID, func(env *model.Environment) error {
		abandoned = env.Route() == host && !env.Status().Ended()
		if !abandoned {
			return kv.ErrUnchanged
		}
		return env.Abandon(contract.ReasonHostLost, "its host has not come back", r.now())
	})
	if err == nil && abandoned {
		telemetry.Abandoned.WithLabelValues(string(contract.ReasonHostLost)).Inc()
		zerolog.Ctx(ctx).Error().Str("tenant", id.Tenant).Str("environment", id.ID).Str("host", host.Host).
			Msg("gave up an environment whose host has no worker")
	}
	return err
}
