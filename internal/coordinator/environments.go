package coordinator

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func (c *Coordinator) getEnvironment(ctx context.Context, cmd call, request contract.GetEnvironmentRequest) (reply contract.EnvironmentReply, err error) {
	var row state.EnvironmentRow
	if request.EnvironmentID != "" {
		row, err = c.store.Environments(cmd.Tenant).Get(ctx, request.EnvironmentID)
	} else {
		row, err = c.store.EnvironmentByKey(ctx, cmd.Tenant, request.IdempotencyKey)
	}
	if err != nil {
		return reply, err
	}
	env, err := c.awaitStarted(ctx, c.confirm(ctx, row.Value), pollWait(request.Wait))
	return contract.EnvironmentReply{Environment: env.View()}, err
}

// providerPatience is how long a reply waits for a provider whose word it can do without.
const providerPatience = 5 * time.Second

// confirm returns an environment as it stands once its provider has been asked
// whether the sandbox lives. If nobody answers, the record is the best that is known.
func (c *Coordinator) confirm(ctx context.Context, env state.Environment) state.Environment {
	if !env.Ready() || !env.Attempt.Inspectable {
		return env
	}
	asking, cancel := context.WithTimeout(ctx, providerPatience)
	defer cancel()
	if _, err := c.store.Call(asking, env, state.OpInspect, 0, jsonx.MustMarshal(contract.GetEnvironmentRequest{EnvironmentID: env.ID})); contract.CodeOf(err) == contract.Gone {
		if row, err := c.store.Environments(env.Tenant).Get(ctx, env.ID); err == nil {
			return row.Value
		}
	}
	return env
}

func (c *Coordinator) extend(ctx context.Context, cmd call, request contract.ExtendRequest) (contract.EnvironmentReply, error) {
	row, err := c.store.Environments(cmd.Tenant).Update(ctx, request.EnvironmentID, func(env *state.Environment) error {
		if err := env.RequireOrdinary(cmd.Op); err != nil {
			return err
		}
		if !env.Ready() { // One whose sandbox does not answer can be kept from expiring meanwhile.
			return env.RequireRunning()
		}
		now := state.Now()
		if left := env.Attempt.Deadline.Sub(now); request.TTL.Duration() > left {
			return contract.Errorf(contract.InvalidArgument, "ttlMs must be at most %d: the environment's maximum lifetime ends at %s",
				max(0, left.Milliseconds()), env.Attempt.Deadline.Format(time.RFC3339)).WithField("ttlMs").WithEnvironment(env.ID)
		}
		env.ExtendTo(now.Add(request.TTL.Duration()))
		return nil
	})
	if err == nil && row.Value.NeedsWorker() {
		// The provider may grant less, which the reply should show.
		err = c.store.WakeEnvironment(ctx, row)
		waiting, cancel := context.WithTimeout(ctx, providerPatience)
		defer cancel()
		if held, err := c.store.Environments(cmd.Tenant).Await(waiting, request.EnvironmentID, func(env state.Environment) bool { return !env.NeedsWorker() }); err == nil {
			row = held
		}
	}
	return contract.EnvironmentReply{Environment: row.Value.View()}, err
}

func (c *Coordinator) destroy(ctx context.Context, cmd call, request contract.DestroyRequest) (contract.EnvironmentReply, error) {
	row, err := c.store.EndEnvironment(ctx, cmd.Tenant, request.EnvironmentID, contract.ReasonRequested)
	if err != nil {
		return contract.EnvironmentReply{}, err
	}
	env, err := c.awaitStatus(ctx, row.Value, events.DestroyWait, contract.EnvironmentStatus.Ended)
	return contract.EnvironmentReply{Environment: env.View()}, err
}

func (c *Coordinator) awaitStarted(ctx context.Context, env state.Environment, patience time.Duration) (state.Environment, error) {
	return c.awaitStatus(ctx, env, patience, func(status contract.EnvironmentStatus) bool { return !status.Starting() })
}

func (c *Coordinator) awaitStatus(ctx context.Context, env state.Environment, patience time.Duration, reached func(contract.EnvironmentStatus) bool) (state.Environment, error) {
	return awaitRecord(ctx, c.store.Environments(env.Tenant), env.ID, env, patience, func(env state.Environment) bool { return reached(env.Status()) })
}

// awaitRecord returns a record once done accepts it, or as it stands when patience runs out.
func awaitRecord[T any](ctx context.Context, records state.Records[T], id string, record T, patience time.Duration, done func(T) bool) (T, error) {
	if done(record) || patience == 0 {
		return record, nil
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := records.Await(waiting, id, func(current T) bool {
		record = current
		return done(record)
	})
	if waiting.Err() != nil {
		err = ctx.Err()
	}
	return record, err
}

func pollWait(wait contract.Millis) time.Duration { return min(wait.Duration(), contract.MaxPollWait) }
