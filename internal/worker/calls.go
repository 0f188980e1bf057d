package worker

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// maxCalls bounds the calls that a worker has in progress for one tenant.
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
		answer := func() {
			ctx, stop := ctx, func() {}
			if call.Op == state.OpUpload || call.Op == state.OpDownload {
				ctx, stop = w.store.WhileCalled(ctx, msg)
			}
			defer stop()
			respond(w.answer(ctx, call))
		}
		if !calls.Of(call.Tenant).TryGo(answer) {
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
	target, err := state.TargetOf(call.Data)
	if err != nil {
		return nil, err
	}
	row, err := w.store.Environments(call.Tenant).Get(ctx, target.EnvironmentID)
	if err != nil {
		return nil, err
	}
	if time.Now().After(call.StartBy) {
		return nil, contract.Errorf(contract.Unavailable, "the request reached its worker too late and was dropped; send it again, and check that the machines' clocks agree")
	}
	env := row.Value
	ctx = redact.With(ctx, env.KnownSecrets()...)
	if err := env.RequireRunning(); err != nil {
		return nil, err
	}
	method, offered := w.methods[call.Op]
	switch {
	case !offered:
		return nil, contract.Errorf(contract.Unsupported, "provider %s does not offer %s; see provider.list", w.descriptor.Name, call.Op)
	case method.of == ordinary && env.Exact != nil:
		return nil, env.RequireOrdinary(call.Op)
	case method.of == exact && env.Exact == nil:
		return nil, contract.Errorf(contract.Unsupported, "%s is for an environment from exact.create; in this one, use env.exec, env.read and env.write", call.Op).WithEnvironment(env.ID)
	}
	if !method.lasting {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, call.StartBy.Add(min(target.Wait.Duration(), contract.MaxPollWait)))
		defer cancel()
	}
	if target.Wait > 0 { // A reader need not hold up a drain: it asks another worker.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(w.serving, cancel)()
	}
	return method.handle(ctx, env, call.Data)
}

var errCallFailed = contract.Errorf(contract.Unavailable, "the sandbox did not answer; send the request again")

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
	if !errors.Is(ctx.Err(), context.Canceled) {
		zerolog.Ctx(ctx).Warn().Err(err).Str("tenant", env.Tenant).Str("environment", env.ID).Msg("a call to the sandbox failed")
		_ = w.store.SuspectOutage(ctx, env.Tenant, env.ID) // If this fails, the next failed call tries again.
	}
	return unclear
}
