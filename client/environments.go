package client

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
)

// pollWait keeps each wait short, so that a coordinator's death is soon noticed.
const pollWait = 5 * time.Second

// Create returns a running environment, or an admitted one if request.Wait is
// false. Without an idempotency key it makes one up, so that its own retries are safe.
func (c *Client) Create(ctx context.Context, request contract.CreateRequest) (contract.CreateReply, error) {
	keyed := request.Input.IdempotencyKey != ""
	if !keyed {
		request.Input.IdempotencyKey = rand.Text()
	}
	// Waiting apart from creating means that no retry can start a new attempt after a failure.
	wait := request.Wait == nil || *request.Wait
	request.Wait = new(false)
	reply, err := call[contract.CreateReply](ctx, c, events.EnvCreate, request)
	if err != nil {
		return reply, err
	}
	if !keyed {
		reply.Creation = contract.Created // Whichever attempt got through, it was this call's.
	}
	if wait && reply.Environment.Status != contract.EnvironmentRunning {
		reply.Environment, err = c.AwaitRunning(ctx, reply.Environment.ID)
	}
	return reply, err
}

// AwaitRunning returns an environment once it is running, or else why it is not.
func (c *Client) AwaitRunning(ctx context.Context, id string) (contract.Environment, error) {
	for giveUp := time.Now().Add(c.patience); ; {
		request := contract.GetEnvironmentRequest{EnvironmentID: id, Wait: contract.ToMillis(max(0, min(pollWait, time.Until(giveUp))))}
		env, err := c.environment(ctx, events.EnvGet, request)
		switch {
		case err != nil || env.Status == contract.EnvironmentRunning:
			return env, err
		case env.Error != nil:
			return env, env.Error.WithEnvironment(id)
		case !env.Status.Starting():
			return env, contract.Errorf(contract.Gone, "environment %s is %s; create another under a new key", id, env.Status).WithEnvironment(id)
		case time.Now().After(giveUp):
			return env, contract.Errorf(contract.DeadlineExceeded, "environment %s is still %s after %v; check that provider %s has a worker", id, env.Status, c.patience, env.Provider).
				WithEnvironment(id)
		}
	}
}

func (c *Client) environment(ctx context.Context, op string, request any) (contract.Environment, error) {
	reply, err := call[contract.EnvironmentReply](ctx, c, op, request)
	return reply.Environment, err
}

// Environment returns an environment as it is now.
func (c *Client) Environment(ctx context.Context, id string) (contract.Environment, error) {
	return c.environment(ctx, events.EnvGet, contract.GetEnvironmentRequest{EnvironmentID: id})
}

// EnvironmentByKey returns the environment that an idempotency key has claimed.
func (c *Client) EnvironmentByKey(ctx context.Context, key string) (contract.Environment, error) {
	return c.environment(ctx, events.EnvGet, contract.GetEnvironmentRequest{IdempotencyKey: key})
}

// Environments yields the environments that match, oldest first. filter.Limit sets the page size.
func (c *Client) Environments(ctx context.Context, filter contract.ListEnvironmentsRequest) iter.Seq2[contract.Environment, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.Environment, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListEnvironmentsReply](ctx, c, events.EnvList, request)
		return reply.Environments, reply.NextCursor, err
	})
}

func paged[T any](start string, fetch func(cursor string) (page []T, next string, err error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for cursor := start; ; {
			page, next, err := fetch(cursor)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range page {
				if !yield(item, nil) {
					return
				}
			}
			if cursor = next; cursor == "" {
				return
			}
		}
	}
}

// Observe says what is known of an environment, and what is not.
func (c *Client) Observe(ctx context.Context, id string) (contract.Observation, error) {
	return call[contract.Observation](ctx, c, events.EnvObserve, contract.EnvironmentRequest{EnvironmentID: id})
}

// Placement says where an environment runs.
func (c *Client) Placement(ctx context.Context, id string) (contract.Placement, error) {
	return call[contract.Placement](ctx, c, events.EnvPlacement, contract.EnvironmentRequest{EnvironmentID: id})
}

// Extend keeps an environment for at least ttl from now.
func (c *Client) Extend(ctx context.Context, id string, ttl time.Duration) (contract.Environment, error) {
	return c.environment(ctx, events.EnvExtend, contract.ExtendRequest{EnvironmentID: id, TTL: contract.ToMillis(ttl)})
}

// Destroy ends an environment. The status is still destroying if no worker
// has confirmed that within seconds; it then completes without the caller.
func (c *Client) Destroy(ctx context.Context, id string) (contract.Environment, error) {
	return c.environment(ctx, events.EnvDestroy, contract.DestroyRequest{EnvironmentID: id})
}

// Exec runs a short command. It is retried only if it has an OperationID.
func (c *Client) Exec(ctx context.Context, request contract.ExecRequest) (contract.ExecReply, error) {
	if request.OperationID != "" {
		return call[contract.ExecReply](ctx, c, events.EnvExec, request)
	}
	reply, err := callOnce[contract.ExecReply](ctx, c, events.EnvExec, request)
	if errors.Is(err, natsio.ErrNoReply) {
		err = natsio.ErrExecUnanswered
	}
	return reply, err
}

// ReadFile returns a file of up to contract.MaxBulkBytes from the workspace.
func (c *Client) ReadFile(ctx context.Context, id, path string) ([]byte, error) {
	reply, err := call[contract.ReadReply](ctx, c, events.EnvRead, contract.ReadRequest{EnvironmentID: id, Path: path, Encoding: contract.Base64})
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(reply.Content)
}

// WriteFile writes a file of up to contract.MaxBulkBytes to the workspace, with any missing directories.
func (c *Client) WriteFile(ctx context.Context, id, path string, content []byte) error {
	request := contract.WriteRequest{EnvironmentID: id, Path: path, Content: base64.StdEncoding.EncodeToString(content), Encoding: contract.Base64}
	if err := request.Check(); err != nil {
		return contract.Refusal(err)
	}
	return c.do(ctx, events.EnvWrite, request)
}
