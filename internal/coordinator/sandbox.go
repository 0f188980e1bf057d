package coordinator

import (
	"context"
	"errors"
	"reflect"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// sandboxHandlers pass the operations that run in a sandbox through the gate, and on to a worker.
type sandboxHandlers struct {
	environments store.Records[model.Environment]
	gate         workflow.Gate
	workers      workercall.Caller
}

// addRoutes passes on every operation that the table marks as InSandbox.
func (h sandboxHandlers) addRoutes(r routes) {
	for _, op := range events.Operations() {
		if op.InSandbox {
			r[op.Name] = h.passOn(op)
		}
	}
	for _, name := range []string{events.TerminalAttach, events.TerminalDetach, events.TerminalClose} {
		r[name] = withUnknownStatus(r[name])
	}
}

// passOn returns a handler that validates a request, and leaves the rest to a worker.
func (h sandboxHandlers) passOn(op events.Operation) handler {
	return func(ctx context.Context, cmd command) ([]byte, error) {
		if err := contract.Decode(cmd.Data, reflect.New(op.Request).Interface()); err != nil {
			return nil, err
		}
		request, key, err := withKey(cmd)
		if err != nil {
			return nil, err
		}
		target, err := workercall.TargetOf(request)
		if err != nil {
			return nil, err
		}
		reply, err := h.call(ctx, cmd.Tenant, target.EnvironmentID, op, request)
		if errors.Is(err, workercall.ErrNoReply) && op.Key.UnsafeWithout && key == "" {
			return nil, natsio.ErrExecUnanswered // Unlike the worker's silence, this does not make a client send it again.
		}
		return reply, err
	}
}

// call sends a request to a worker of the environment. It sends it again if the environment has stopped just before it arrived.
func (h sandboxHandlers) call(ctx context.Context, tenant, id string, op events.Operation, request []byte) ([]byte, error) {
	const maxSends = 3
	for range maxSends {
		row, err := h.environments.Get(ctx, tenant, id)
		env := row.Value
		switch {
		case err != nil:
		case op.Wakes:
			env, err = h.gate.Use(ctx, env)
		case op.Name == events.TerminalList && env.Status().Asleep():
			return jsonx.Marshal(contract.ListTerminalsReply{})
		default:
			err = env.RequireRunning()
		}
		if err != nil {
			return nil, err
		}
		if reply, err := h.workers.Call(ctx, env, op.Name, op.WaitOf(request, 0), request); !workercall.IsAsleep(err) {
			return reply, err
		}
	}
	return nil, workercall.Asleep(id)
}

// withKey returns a command's request and its idempotency key. A worker sees no envelope, so the key is put in the request.
func withKey(cmd command) (request []byte, key string, _ error) {
	if cmd.keyField == "" {
		return cmd.Data, "", nil
	}
	data, err := jsonx.Parse(cmd.Data)
	if err != nil {
		return nil, "", contract.Refusal(err)
	}
	if given := data.Get(cmd.keyField); given.Kind == jsonx.String {
		key = given.Text
	}
	key, err = cmd.key(key)
	if err != nil || key == "" {
		return cmd.Data, "", err
	}
	return data.With(cmd.keyField, jsonx.NewString(key)).JSON(), key, nil
}

// withUnknownStatus is for the operations on a terminal whose reply has a status for an outcome that is not known.
func withUnknownStatus(next handler) handler {
	return func(ctx context.Context, cmd command) ([]byte, error) {
		reply, err := next(ctx, cmd)
		if contract.CodeOf(err) != contract.Unavailable {
			return reply, err
		}
		cause := contract.Public(err)
		return jsonx.Marshal(contract.TerminalReply{
			Status: contract.TerminalUnknown, Reason: string(cause.Details.Reason), Message: cause.Message, Retryable: new(true),
		})
	}
}
