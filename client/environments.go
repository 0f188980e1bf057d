package client

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
)

// environments holds Client's methods for the life of an environment.
type environments struct{ caller *caller }

// Create returns a running environment, or an admitted one if request.Wait is
// false. Without an idempotency key it makes one up, so that its own retries are safe.
func (c *environments) Create(ctx context.Context, request contract.CreateRequest) (contract.CreateReply, error) {
	keyed := request.Input.IdempotencyKey != ""
	if !keyed {
		request.Input.IdempotencyKey = rand.Text()
	}
	// Wait by polling, not in the create: a create that was retried after a failure would start a new attempt.
	wait := request.Wait == nil || *request.Wait
	request.Wait = new(false)
	reply, err := call[contract.CreateReply](ctx, c.caller, events.EnvCreate, request)
	if err != nil {
		return reply, err
	}
	if !keyed {
		reply.Creation = contract.Created // Whichever attempt got through, it was this call's.
	}
	if wait && reply.Environment.Status != contract.EnvironmentRunning {
		reply.Environment, err = awaitRunning(ctx, c.caller, reply.Environment.ID)
	}
	return reply, err
}

// Retry makes a new attempt at a create that has failed, with the input that the mesh has kept, and returns at admission.
// An environment that has not failed is returned as it is. Follow it with AwaitRunning.
func (c *environments) Retry(ctx context.Context, id string) (contract.Environment, error) {
	return callEnvironment(ctx, c.caller, events.EnvRetry, contract.EnvironmentRequest{EnvironmentID: id})
}

// AwaitRunning returns an environment once it is running, and wakes one that is stopped. If it fails, ends,
// or is still starting after Config.Patience, the error says so.
func (c *environments) AwaitRunning(ctx context.Context, id string) (contract.Environment, error) {
	return awaitRunning(ctx, c.caller, id)
}

func awaitRunning(ctx context.Context, c *caller, id string) (contract.Environment, error) {
	deadline := time.Now().Add(c.patience)
	for {
		request := contract.GetEnvironmentRequest{EnvironmentID: id, Wait: pollWaitUntil(deadline)}
		env, err := callEnvironment(ctx, c, events.EnvGet, request)
		switch {
		case err != nil || env.Status == contract.EnvironmentRunning:
			return env, err
		case env.Status.Asleep():
			return wake(ctx, c, id)
		case env.Error != nil:
			return env, env.Error.WithEnvironment(id)
		case !env.Status.Starting():
			const message = "environment %s is %s; create another under a new key"
			return env, contract.Errorf(contract.Gone, message, id, env.Status).WithEnvironment(id)
		case time.Now().After(deadline):
			return env, errStill(env, c.patience)
		}
	}
}

func errStill(env contract.Environment, waited time.Duration) error {
	const message = "environment %s is still %s after %v; check that provider %s has a worker"
	return contract.Errorf(contract.DeadlineExceeded, message, env.ID, env.Status, waited, env.Provider).WithEnvironment(env.ID)
}

func callEnvironment(ctx context.Context, c *caller, op string, request any) (contract.Environment, error) {
	reply, err := call[contract.EnvironmentReply](ctx, c, op, request)
	return reply.Environment, err
}

// Environment returns an environment as it is now.
func (c *environments) Environment(ctx context.Context, id string) (contract.Environment, error) {
	return callEnvironment(ctx, c.caller, events.EnvGet, contract.GetEnvironmentRequest{EnvironmentID: id})
}

// EnvironmentByKey returns the environment that an idempotency key has claimed.
func (c *environments) EnvironmentByKey(ctx context.Context, key string) (contract.Environment, error) {
	return callEnvironment(ctx, c.caller, events.EnvGet, contract.GetEnvironmentRequest{IdempotencyKey: key})
}

// Environments yields the environments that match, oldest first unless filter.NewestFirst is set. filter.Limit sets the page size.
func (c *environments) Environments(
	ctx context.Context, filter contract.ListEnvironmentsRequest,
) iter.Seq2[contract.Environment, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.Environment, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListEnvironmentsReply](ctx, c.caller, events.EnvList, request)
		return reply.Environments, reply.NextCursor, err
	})
}

// Settings says what an environment was created with, without the values of its variables and secrets.
func (c *environments) Settings(ctx context.Context, id string) (contract.EnvironmentSettings, error) {
	return call[contract.EnvironmentSettings](ctx, c.caller, events.EnvSettings, contract.EnvironmentRequest{EnvironmentID: id})
}

// Observe says what is known of an environment, and what is not.
func (c *environments) Observe(ctx context.Context, id string) (contract.Observation, error) {
	return call[contract.Observation](ctx, c.caller, events.EnvObserve, contract.EnvironmentRequest{EnvironmentID: id})
}

// Placement says where an environment runs.
func (c *environments) Placement(ctx context.Context, id string) (contract.Placement, error) {
	return call[contract.Placement](ctx, c.caller, events.EnvPlacement, contract.EnvironmentRequest{EnvironmentID: id})
}

// Extend keeps an environment for at least ttl from now. One that has no expiry is kept awake for that long.
func (c *environments) Extend(ctx context.Context, id string, ttl time.Duration) (contract.Environment, error) {
	return callEnvironment(ctx, c.caller, events.EnvExtend, contract.ExtendRequest{EnvironmentID: id, TTL: contract.ToMillis(ttl)})
}

// Destroy ends an environment. The status is still destroying if no worker
// has confirmed that within seconds; it then completes without the caller.
func (c *environments) Destroy(ctx context.Context, id string) (contract.Environment, error) {
	return callEnvironment(ctx, c.caller, events.EnvDestroy, contract.DestroyRequest{EnvironmentID: id})
}

// Exec runs a short command. It is retried only if it has an OperationID.
func (c *environments) Exec(ctx context.Context, request contract.ExecRequest) (contract.ExecReply, error) {
	if request.OperationID != "" {
		return call[contract.ExecReply](ctx, c.caller, events.EnvExec, request)
	}
	reply, err := callOnce[contract.ExecReply](ctx, c.caller, events.EnvExec, request)
	if errors.Is(err, natsio.ErrNoReply) {
		err = natsio.ErrExecUnanswered
	}
	return reply, err
}
