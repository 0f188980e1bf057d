package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func (c *Coordinator) exec(ctx context.Context, cmd call, request contract.ExecRequest) (reply json.RawMessage, err error) {
	if request.OperationID, err = cmd.key("operationId", request.OperationID); err != nil {
		return nil, err
	}
	return c.run(ctx, cmd, request.EnvironmentID, request.OperationID, request.TimeLimit(), jsonx.MustMarshal(request))
}

func (c *Coordinator) spawn(ctx context.Context, cmd call, request contract.SpawnRequest) (reply json.RawMessage, err error) {
	if request.OperationID, err = cmd.key("operationId", request.OperationID); err != nil {
		return nil, err
	}
	return c.run(ctx, cmd, request.EnvironmentID, request.OperationID, 0, jsonx.MustMarshal(request))
}

// run is callWorker for a request that is safe to repeat only with an operation id.
func (c *Coordinator) run(ctx context.Context, cmd call, environmentID, operationID string, runTime time.Duration, request []byte) (json.RawMessage, error) {
	reply, err := c.callWorker(ctx, cmd, environmentID, runTime, request)
	if errors.Is(err, state.ErrWorkerSilent) && operationID == "" {
		err = natsio.ErrExecUnanswered
	}
	return reply, err
}

// passedOn makes a handler that validates a request, and leaves the rest to a worker.
func passedOn[Request any](c *Coordinator) handler {
	return decoded(func(ctx context.Context, cmd call, _ Request) (json.RawMessage, error) {
		target, err := state.TargetOf(cmd.Data)
		if err != nil {
			return nil, err
		}
		return c.callWorker(ctx, cmd, target.EnvironmentID, pollWait(target.Wait), cmd.Data)
	})
}

// changeTerminal is passedOn for the operations whose status can say that the outcome is unknown.
func changeTerminal[Request any](c *Coordinator) handler {
	pass := passedOn[Request](c)
	return func(ctx context.Context, cmd call) (json.RawMessage, error) {
		reply, err := pass(ctx, cmd)
		if contract.CodeOf(err) == contract.Unavailable {
			return jsonx.Marshal(contract.TerminalReply{Status: contract.TerminalUnknown, Message: contract.Public(err).Message, Retryable: new(true)})
		}
		return reply, err
	}
}

func (c *Coordinator) callWorker(ctx context.Context, cmd call, environmentID string, runTime time.Duration, request []byte) (json.RawMessage, error) {
	row, err := c.store.Environments(cmd.Tenant).Get(ctx, environmentID)
	if err != nil {
		return nil, err
	}
	return c.store.Call(ctx, row.Value, cmd.Op, runTime, request)
}
