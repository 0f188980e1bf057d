package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/natsio"
	"github.com/agentmesh/agentmesh/internal/state"
)

// workerGrace is how long a worker may take besides running a command.
const workerGrace = 15 * time.Second

var errWorkerSilent = contract.Errorf(contract.Unavailable, "the worker did not answer; send the request again")

func (c *Coordinator) exec(ctx context.Context, cmd call, request contract.ExecRequest) (reply json.RawMessage, err error) {
	if request.OperationID, err = cmd.key("operationId", request.OperationID); err != nil {
		return nil, err
	}
	reply, err = c.callWorker(ctx, cmd, request.EnvironmentID, request.TimeLimit(), jsonx.MustMarshal(request))
	if errors.Is(err, errWorkerSilent) && request.OperationID == "" {
		err = natsio.ErrExecUnanswered
	}
	return reply, err
}

func (c *Coordinator) read(ctx context.Context, cmd call, request contract.ReadRequest) (json.RawMessage, error) {
	return c.callWorker(ctx, cmd, request.EnvironmentID, 0, cmd.Data)
}

func (c *Coordinator) write(ctx context.Context, cmd call, request contract.WriteRequest) (json.RawMessage, error) {
	return c.callWorker(ctx, cmd, request.EnvironmentID, 0, cmd.Data)
}

// callWorker passes a valid request to a worker that can reach the sandbox.
// These are not queued: nobody wants a read to happen after they gave up on it.
func (c *Coordinator) callWorker(ctx context.Context, cmd call, environmentID string, runTime time.Duration, request []byte) (json.RawMessage, error) {
	row, err := c.store.Environments(cmd.Tenant).Get(ctx, environmentID)
	if err != nil {
		return nil, err
	}
	env := row.Value
	if err := env.RequireRunning(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, runTime+workerGrace)
	defer cancel()
	passed := state.Call{Tenant: cmd.Tenant, Op: cmd.Op, StartBy: time.Now().Add(workerGrace), Data: request}
	reply, err := c.store.JetStream.Conn().RequestMsgWithContext(ctx, passed.Message(state.Route{Provider: env.Provider, Host: env.Attempt.Host}))
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, contract.Errorf(contract.Unavailable, "no worker that can reach environment %s is running; start one, and send the request again", env.ID).
			WithEnvironment(env.ID)
	}
	if err != nil {
		return nil, errWorkerSilent
	}
	return events.DecodeReply(reply.Data)
}
