package workflow

import (
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// Gate stands before all work in a sandbox: turns, execs, files, terminals, processes and checkpoints.
// Reading a record or a log, and asking a provider about a sandbox, is not work and does not pass here.
type Gate struct {
	db     *store.Store
	limits *Limits
}

// Use lets work into the sandbox of an environment that the caller has read, or says why it cannot.
// It wakes one that is stopped, and waits for that for up to [events.WakeWait].
// It returns the environment whose instance the work is to go to.
func (g Gate) Use(ctx context.Context, env model.Environment) (model.Environment, error) {
	return g.UseWithin(ctx, env, events.WakeWait)
}

// UseWithin is Use with another bound on the wait.
func (g Gate) UseWithin(ctx context.Context, env model.Environment, timeout time.Duration) (_ model.Environment, err error) {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		if env, err = g.Request(ctx, env); err != nil || !env.Status().Asleep() {
			return env, err
		}
		generation := env.Instance.Generation
		env, err = g.db.Environments.AwaitFor(ctx, env, time.Until(deadline), model.Settled)
		if err != nil {
			return env, err
		}
		if failure := model.WakeOf(&env).Failure(generation); failure != nil {
			return env, failure
		}
	}
	return env, g.Overdue(ctx, env, timeout, "nothing was done in it", "send the request again")
}

// Overdue returns the error for a caller that has waited in vain for a worker to change an environment's status.
// The message gives what became of the request, and what to do next.
func (g Gate) Overdue(ctx context.Context, env model.Environment, waited time.Duration, outcome, next string) error {
	advice, reason := "see provider.list for workers", contract.Reason("")
	if served, err := g.db.Providers.Served(ctx, env.Route()); err == nil && !served {
		advice, reason = "no worker that can reach it is running, so start one", contract.ReasonNoWorker
	}
	return contract.Errorf(contract.DeadlineExceeded, "environment %s is still %s after %v, and %s; %s, and %s",
		env.ID, env.Status(), waited, outcome, advice, next).WithEnvironment(env.ID).WithReason(reason)
}

// UseByID reads an environment, and then does what Use does.
func (g Gate) UseByID(ctx context.Context, tenant, id string) (model.Environment, error) {
	row, err := g.db.Environments.Get(ctx, tenant, id)
	if err != nil {
		return model.Environment{}, err
	}
	return g.Use(ctx, row.Value)
}

// Request is Use without the wait. It returns an environment that is running, or that will wake.
//
// Use is written by compare-and-swap on the environment's record, at most once in [model.UseInterval].
// In between, the gate goes by the record that the caller read, and the worker checks the status again.
func (g Gate) Request(ctx context.Context, env model.Environment) (model.Environment, error) {
	if !env.Status().Asleep() {
		err := env.Use(store.Now())
		if errors.Is(err, kv.ErrUnchanged) {
			return env, nil
		}
		if err != nil {
			return env, err
		}
		// A full store must not keep work out, because deleting files with an exec is one way to make room.
		if g.db.Space.Check() != nil {
			return env, nil //nolint:nilerr // The work may enter unrecorded.
		}
	}
	return g.write(ctx, env, g.admit)
}

// write stores what admit makes of an environment, and queues the work of one that is to wake.
func (g Gate) write(
	ctx context.Context, env model.Environment, admit func(context.Context, *model.Environment) error,
) (model.Environment, error) {
	row, err := g.db.Environments.Update(ctx, env.Tenant, env.ID, func(current *model.Environment) error { return admit(ctx, current) })
	switch {
	case errors.Is(err, jsio.ErrFull) && !env.Status().Asleep():
		return env, nil
	case err != nil || !row.Value.Status().Asleep():
		return row.Value, err
	default:
		return row.Value, Environments(g).Enqueue(ctx, row)
	}
}

// admit records the use of an environment that is running, or the wish that it wake.
func (g Gate) admit(ctx context.Context, env *model.Environment) error {
	switch env.Status() {
	case contract.EnvironmentStopped:
		return g.beginWaking(ctx, env)
	case contract.EnvironmentStopping:
		if env.Order.Wake {
			return kv.ErrUnchanged
		}
		env.Order.Wake = true
		return g.limits.admitWake(ctx, *env, env.Instance.Generation+1)
	case contract.EnvironmentWaking:
		return kv.ErrUnchanged
	default:
		return env.Use(store.Now())
	}
}

func (g Gate) beginWaking(ctx context.Context, env *model.Environment) (err error) {
	hostPresent := true
	if env.Instance.Host != "" {
		if hostPresent, err = g.db.Hosts.Present(ctx, env.Route()); err != nil {
			return err
		}
	}
	if err := model.WakeOf(env).Begin(!hostPresent, store.Now()); err != nil {
		return err
	}
	return g.limits.admitWake(ctx, *env, env.Instance.Generation)
}
