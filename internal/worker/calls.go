package worker

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// maxCalls bounds the execs, reads and writes that a worker has in progress for one tenant.
const maxCalls = 256

// serveCalls answers the requests that coordinators pass on, until ctx ends. Stop waits for those in progress.
func (w *Worker) serveCalls(ctx context.Context) (stop func(), err error) {
	serving := ctx
	ctx, cancel := wait.Outlive(ctx, w.config.DrainTimeout)
	calls := wait.NewPools[string](maxCalls)
	conn := w.store.JetStream.Conn()
	subscription, err := conn.QueueSubscribe(w.route.Calls(), "workers", func(msg *nats.Msg) {
		call := state.DecodeCall(msg)
		respond := func(data []byte, err error) {
			_ = msg.Respond(events.Command{Op: call.Op}.Reply(data, err).Encode()) // The coordinator handles silence.
		}
		if !calls.Of(call.Tenant).TryGo(func() { respond(w.answer(ctx, call)) }) {
			respond(nil, contract.Errorf(contract.ResourceExhausted, "the worker has %d calls in progress; send the request again shortly", maxCalls))
		}
	})
	if err != nil {
		cancel()
		return nil, err
	}
	leave := func() { _ = subscription.Unsubscribe() } // It fails only if it is done already.
	unwatch := context.AfterFunc(serving, leave)
	return func() {
		unwatch()
		leave()
		calls.Close()
		cancel()
		_ = conn.FlushTimeout(farewellTimeout) // For the last replies.
	}, nil
}

func (w *Worker) answer(ctx context.Context, call state.Call) ([]byte, error) {
	op, data := call.Op, call.Data
	var target struct {
		EnvironmentID string `json:"environmentId"`
	}
	if err := jsonx.Unmarshal(jsonx.TrimSpace(data), &target); err != nil {
		return nil, err
	}
	row, err := w.store.Environments(call.Tenant).Get(ctx, target.EnvironmentID)
	if err != nil {
		return nil, err
	}
	if time.Now().After(call.StartBy) {
		return nil, contract.Errorf(contract.Unavailable, "the request reached its worker too late and was dropped; send it again, and check that the machines' clocks agree")
	}
	timely, cancel := context.WithDeadline(ctx, call.StartBy)
	defer cancel()
	env := row.Value
	if err := env.RequireRunning(); err != nil {
		return nil, err
	}
	executor, _ := w.provider.(providers.Executor)
	files, _ := w.provider.(providers.FileSystem)
	switch {
	case op == state.OpInspect:
		if err := w.inspect(timely, env); err != nil {
			return nil, w.explain(ctx, env, err, errFileCallFailed)
		}
		return jsonx.Marshal(contract.Empty{})
	case op == events.EnvExec && executor != nil:
		return withRequest(data, func(r contract.ExecRequest) (contract.ExecReply, error) { return w.exec(ctx, executor, env, r) })
	case op == events.EnvRead && files != nil:
		return withRequest(data, func(r contract.ReadRequest) (contract.ReadReply, error) { return w.read(timely, files, env, r) })
	case op == events.EnvWrite && files != nil:
		return withRequest(data, func(r contract.WriteRequest) (contract.Empty, error) {
			return contract.Empty{}, w.write(timely, files, env, r)
		})
	default:
		return nil, contract.Errorf(contract.Unsupported, "provider %s does not offer %s; see provider.list", w.descriptor.Name, op)
	}
}

func withRequest[Request, Reply any](data []byte, handle func(Request) (Reply, error)) ([]byte, error) {
	var request Request
	if err := contract.Decode(data, &request); err != nil {
		return nil, err
	}
	reply, err := handle(request)
	if err != nil {
		return nil, err
	}
	return jsonx.Marshal(reply)
}

var errFileCallFailed = contract.Errorf(contract.Unavailable, "the sandbox did not answer; send the request again")

func (w *Worker) read(ctx context.Context, files providers.FileSystem, env state.Environment, request contract.ReadRequest) (contract.ReadReply, error) {
	var content []byte
	err := w.calls.do(ctx, "read", providerTimeout, func(ctx context.Context) (err error) {
		content, err = files.ReadFile(ctx, env.Attempt.SandboxID, request.Path)
		return err
	})
	if err != nil {
		return contract.ReadReply{}, w.explain(ctx, env, err, errFileCallFailed)
	}
	return request.Reply(content)
}

func (w *Worker) write(ctx context.Context, files providers.FileSystem, env state.Environment, request contract.WriteRequest) error {
	content, err := request.Bytes()
	if err != nil {
		return err
	}
	err = w.calls.do(ctx, "write", providerTimeout, func(ctx context.Context) error {
		return files.WriteFile(ctx, env.Attempt.SandboxID, request.Path, content)
	})
	if err != nil {
		return w.explain(ctx, env, err, errFileCallFailed)
	}
	return nil
}

// explain turns a provider's error into the caller's, which is unclear if the
// outcome is open. A sandbox that has vanished ends its environment.
func (w *Worker) explain(ctx context.Context, env state.Environment, err error, unclear *contract.Error) *contract.Error {
	if refusal := refusalIn(err); refusal != nil {
		return refusal
	}
	if _, throttled := errors.AsType[*providers.Throttled](err); throttled {
		return contract.Errorf(contract.ResourceExhausted, "provider %s is at its rate limit; send the request again shortly", w.descriptor.Name)
	}
	if errors.Is(err, providers.ErrNotFound) {
		var row state.EnvironmentRow
		if row, err = w.store.EndEnvironment(ctx, env.Tenant, env.ID, contract.ReasonSandboxLost); err == nil {
			return contract.Public(row.Value.RequireLive())
		}
	}
	zerolog.Ctx(ctx).Warn().Err(err).Str("tenant", env.Tenant).Str("environment", env.ID).Msg("a call to the sandbox failed")
	return unclear
}
