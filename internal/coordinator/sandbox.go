package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// sandboxHandlers pass the operations that run in a sandbox through the gate, and on to a worker.
type sandboxHandlers struct {
	gate    workflow.Gate
	workers workercall.Caller
}

// addRoutes passes on every operation that the table marks as InSandbox. A few of them need more than that.
func (h sandboxHandlers) addRoutes(r routes) {
	for _, op := range events.Operations() {
		if op.InSandbox {
			r[op.Name] = h.passOn(op.Request)
		}
	}
	r[events.EnvExec] = decoded(h.exec)
	r[events.ProcessSpawn] = decoded(h.spawn)
	for _, name := range []string{events.TerminalAttach, events.TerminalDetach, events.TerminalClose} {
		r[name] = withUnknownStatus(r[name])
	}
}

// passOn returns a handler that validates a request of the given type, and leaves the rest to a worker.
func (h sandboxHandlers) passOn(request reflect.Type) handler {
	return func(ctx context.Context, cmd command) ([]byte, error) {
		if err := contract.Decode(cmd.Data, reflect.New(request).Interface()); err != nil {
			return nil, err
		}
		target, err := workercall.TargetOf(cmd.Data)
		if err != nil {
			return nil, err
		}
		return h.call(ctx, cmd, target.EnvironmentID, pollWait(target.Wait), cmd.Data)
	}
}

func (h sandboxHandlers) call(
	ctx context.Context, cmd command, environmentID string, runTime time.Duration, request []byte,
) ([]byte, error) {
	env, err := h.gate.UseByID(ctx, cmd.Tenant, environmentID)
	if err != nil {
		return nil, err
	}
	return h.workers.Call(ctx, env, cmd.Op, runTime, request)
}

func (h sandboxHandlers) exec(ctx context.Context, cmd command, request contract.ExecRequest) (_ json.RawMessage, err error) {
	if request.OperationID, err = cmd.key(request.OperationID); err != nil {
		return nil, err
	}
	reply, err := h.call(ctx, cmd, request.EnvironmentID, request.TimeLimit(), jsonx.MustMarshal(request))
	return reply, unsafeToRepeat(err, request.OperationID)
}

func (h sandboxHandlers) spawn(ctx context.Context, cmd command, request contract.SpawnRequest) (_ json.RawMessage, err error) {
	if request.OperationID, err = cmd.key(request.OperationID); err != nil {
		return nil, err
	}
	reply, err := h.call(ctx, cmd, request.EnvironmentID, 0, jsonx.MustMarshal(request))
	return reply, unsafeToRepeat(err, request.OperationID)
}

// unsafeToRepeat keeps a client from sending again a command that may have run, and that has no operation id.
func unsafeToRepeat(err error, operationID string) error {
	if errors.Is(err, workercall.ErrNoReply) && operationID == "" {
		return natsio.ErrExecUnanswered
	}
	return err
}

// withUnknownStatus is for the operations on a terminal whose reply has a status for an outcome that is not known.
func withUnknownStatus(next handler) handler {
	return func(ctx context.Context, cmd command) ([]byte, error) {
		reply, err := next(ctx, cmd)
		if contract.CodeOf(err) != contract.Unavailable {
			return reply, err
		}
		return jsonx.Marshal(contract.TerminalReply{
			Status: contract.TerminalUnknown, Message: contract.Public(err).Message, Retryable: new(true),
		})
	}
}
