package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
)

// orderHandlers stop, wake and move environments.
type orderHandlers struct {
	records      store.Records[model.Environment]
	hosts        store.Hosts
	steps        workflow.Steps
	providers    providerDirectory
	environments environmentHandlers
	// wait is how long a request waits for its outcome.
	wait time.Duration
}

func (h orderHandlers) addRoutes(r routes) {
	r[events.EnvStop] = decoded(h.stop)
	r[events.EnvWake] = decoded(h.wake)
	r[events.EnvMove] = decoded(h.move)
}

// kept returns a live environment that outlives its sandbox.
func (h orderHandlers) kept(ctx context.Context, cmd command, id string) (model.Environment, error) {
	row, err := h.records.Get(ctx, cmd.Tenant, id)
	if err != nil {
		return model.Environment{}, err
	}
	if err := row.Value.RequireLive(); err != nil {
		return row.Value, err
	}
	return row.Value, model.RequireKeeping(row.Value, cmd.Op)
}

func (h orderHandlers) wake(ctx context.Context, cmd command, request contract.EnvironmentRequest) (contract.EnvironmentReply, error) {
	env, err := h.kept(ctx, cmd, request.EnvironmentID)
	if err != nil {
		return contract.EnvironmentReply{}, err
	}
	env, err = h.steps.Gate.UseWithin(ctx, h.environments.refresh(ctx, env), h.wait)
	return contract.EnvironmentReply{Environment: env.View()}, err
}

func (h orderHandlers) stop(ctx context.Context, cmd command, request contract.EnvironmentRequest) (contract.EnvironmentReply, error) {
	env, err := h.kept(ctx, cmd, request.EnvironmentID)
	if err != nil {
		return contract.EnvironmentReply{}, err
	}
	env, err = h.place(ctx, env, placing{
		wanted: func(env model.Environment) (bool, error) { return env.Status() != contract.EnvironmentStopped, nil },
		begin: func(env *model.Environment) error {
			return model.StopOf(env).Begin(model.Order{Reason: contract.ReasonRequested}, store.Now())
		},
	})
	return contract.EnvironmentReply{Environment: env.View()}, err
}

// placing is what differs between a stop, a move and a restore.
type placing struct {
	// wanted reports whether the environment still needs the order. It is asked only while no other is being carried out.
	wanted func(model.Environment) (bool, error)
	begin  func(*model.Environment) error
}

// errUnsteady says that an order cannot be placed until the environment has stopped or woken.
var errUnsteady = errors.New("the environment is stopping or waking")

// place places an order once the environment is steady, and waits for the outcome. A repeat of a request that is still
// being carried out thus waits for that, and then finds nothing left to do.
func (h orderHandlers) place(ctx context.Context, env model.Environment, p placing) (_ model.Environment, err error) {
	deadline := time.Now().Add(h.wait)
	steady := func(env model.Environment) bool { return !env.Status().Asleep() || isSteady(env) }
	for {
		if env, err = h.await(ctx, env, deadline, steady); err != nil {
			return env, err
		}
		if err := env.RequireLive(); err != nil {
			return env, err
		}
		wanted, err := h.admit(ctx, env, p)
		if err != nil && time.Now().Before(deadline) {
			if current, changed := h.changedSince(ctx, env); changed {
				env = current // The cause of the refusal may be the work of another order, even of this request's twin.
				continue
			}
		}
		if !wanted || err != nil {
			return env, err
		}
		if env.Status() == contract.EnvironmentStopped && env.Instance.SandboxID != "" {
			// Only a sandbox that runs is sure to have its files at hand.
			if env, err = h.steps.Gate.UseWithin(ctx, env, time.Until(deadline)); err != nil {
				return env, err
			}
			continue
		}

		placed, err := h.begin(ctx, env, p.begin)
		if errors.Is(err, errUnsteady) {
			env = placed
			continue
		}
		if err != nil {
			return env, err
		}
		return h.awaitOutcome(ctx, placed, deadline)
	}
}

// admit reports whether an order is wanted, and refuses one that cannot be placed now.
func (h orderHandlers) admit(ctx context.Context, env model.Environment, p placing) (wanted bool, _ error) {
	if wanted, err := p.wanted(env); !wanted || err != nil {
		return false, err
	}
	return true, h.requireNoTurns(ctx, env)
}

// changedSince returns the environment if its status has changed since the caller saw it.
func (h orderHandlers) changedSince(ctx context.Context, seen model.Environment) (_ model.Environment, changed bool) {
	row, err := h.records.Get(ctx, seen.Tenant, seen.ID)
	return row.Value, err == nil && statusChanged(seen, row.Value)
}

// statusChanged reports whether an environment has changed its status between two readings, even if only to come back to it.
func statusChanged(seen, current model.Environment) bool {
	return current.History.Current().Number != seen.History.Current().Number
}

func (h orderHandlers) requireNoTurns(ctx context.Context, env model.Environment) error {
	open, err := h.steps.Turns.AnyOpen(ctx, env)
	if open {
		refusal := *model.ErrTurnOpen // A copy, because all requests share the original.
		return refusal.WithEnvironment(env.ID)
	}
	return err
}

// begin applies a transition, provided that the environment is still as the caller has seen it.
func (h orderHandlers) begin(
	ctx context.Context, seen model.Environment, transition func(*model.Environment) error,
) (current model.Environment, _ error) {
	row, err := h.steps.Environments.Change(ctx, seen.Tenant, seen.ID, func(env *model.Environment) error {
		if current = *env; statusChanged(seen, current) {
			return errUnsteady
		}
		return transition(env)
	})
	if err != nil {
		return current, err
	}
	return row.Value, nil
}

func (h orderHandlers) awaitOutcome(ctx context.Context, placed model.Environment, deadline time.Time) (model.Environment, error) {
	env, err := h.await(ctx, placed, deadline, func(env model.Environment) bool {
		return env.Order.Number != placed.Order.Number || !env.Order.Open()
	})
	switch {
	case err != nil:
		return env, err
	case env.Order.Number != placed.Order.Number:
		return env, contract.Errorf(contract.Unavailable, "another request has overtaken this one; send it again")
	case env.Order.Error != nil:
		return env, env.Order.Error.WithEnvironment(env.ID)
	default:
		return env, nil
	}
}

// await returns the environment as soon as done accepts it, or an error at the deadline.
func (h orderHandlers) await(
	ctx context.Context, env model.Environment, deadline time.Time, done func(model.Environment) bool,
) (model.Environment, error) {
	env, err := h.records.AwaitFor(ctx, env, max(time.Until(deadline), 0), done)
	if err != nil || done(env) {
		return env, err
	}
	return env, h.steps.Gate.Overdue(ctx, env, h.wait, "that goes on", "send the request again")
}
