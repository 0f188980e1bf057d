package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// maxCalls bounds the calls that a worker has in progress for one tenant.
const maxCalls = 256

// callServer answers the calls that coordinators and bridges pass on. They have validated the request, and passed the gate.
type callServer struct {
	*worker
	methods map[string]method
}

func newCallServer(w *worker) *callServer { return &callServer{worker: w, methods: offeredMethods(w)} }

// serve takes calls until ctx ends. Calling stop waits for those in progress.
func (s *callServer) serve(ctx context.Context) (stop func(), _ error) {
	work, cancel := wait.Outlive(ctx, s.config.DrainTimeout)
	running := wait.NewPools[string](maxCalls)
	conn := s.db.JetStream.Conn()
	subscription, err := conn.QueueSubscribe(workercall.Subjects(s.sandboxes.route), "workers", func(msg *nats.Msg) {
		call := workercall.Decode(msg)
		if !running.Of(call.Tenant).TryGo(func() { s.answer(work, msg, call) }) {
			respond(msg, call, nil, contract.Errorf(contract.ResourceExhausted,
				"the worker has %d calls in progress; send the request again shortly", maxCalls))
		}
	})
	if err != nil {
		cancel()
		return nil, err
	}
	unsubscribe := func() { _ = subscription.Unsubscribe() } // It fails only if it has been done already.
	unregister := context.AfterFunc(ctx, unsubscribe)
	return func() {
		unregister()
		unsubscribe()
		running.Close()
		cancel()
		_ = conn.FlushTimeout(shutdownTimeout) // This sends the last replies.
	}, nil
}

func respond(msg *nats.Msg, call workercall.Call, data []byte, err error) {
	_ = msg.Respond(events.Command{Op: call.Op}.Reply(data, err).Encode()) // A caller that gets no reply reports that.
}

func (s *callServer) answer(ctx context.Context, msg *nats.Msg, call workercall.Call) {
	if call.Op == workercall.Upload || call.Op == workercall.Download {
		var stop func()
		ctx, stop = workercall.WhileAwaited(ctx, s.db.JetStream.Conn(), msg)
		defer stop()
	}
	data, err := s.execute(ctx, call)
	respond(msg, call, data, err)
}

func (s *callServer) execute(ctx context.Context, call workercall.Call) ([]byte, error) {
	target, err := workercall.TargetOf(call.Data)
	if err != nil {
		return nil, err
	}
	row, err := s.db.Environments.Get(ctx, call.Tenant, target.EnvironmentID)
	if err != nil {
		return nil, err
	}
	env := row.Value
	method, err := s.accept(call, env)
	if err != nil {
		return nil, err
	}
	ctx = redact.With(ctx, env.KnownSecrets()...)
	if !method.ownDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, call.StartBy.Add(min(target.Wait.Duration(), contract.MaxPollWait)))
		defer cancel()
	}
	if target.Wait > 0 {
		// A reader that only waits need not hold up a drain, because it can ask another worker.
		var cancel context.CancelFunc
		ctx, cancel = untilStopping(ctx, s.worker)
		defer cancel()
	}
	if !method.passive {
		defer s.stayBusy(ctx, env)()
		refreshGitRoute(ctx, s.worker, env)
	}
	return method.handle(ctx, env, call.Data)
}

// stayBusy records the use of an environment, and keeps it from stopping or expiring until done is called.
// It writes only when that is about to happen, or when the last use on record is old.
func (w *worker) stayBusy(ctx context.Context, env model.Environment) (done func()) {
	began := store.Now()
	beat := func(ctx context.Context) {
		if trial := env; model.StayBusy(&trial, began, store.Now()) != nil || w.db.Space.Check() != nil {
			return
		}
		row, err := w.db.Environments.Update(ctx, env.Tenant, env.ID, func(current *model.Environment) error {
			return model.StayBusy(current, began, store.Now())
		})
		if err == nil {
			env = row.Value
		}
	}
	beat(ctx)
	return wait.Every(ctx, env.Keeping.Pulse(), beat)
}

// accept returns the method for a call, unless the call is overdue or does not suit the environment as it is now.
func (s *callServer) accept(call workercall.Call, env model.Environment) (method, error) {
	if time.Now().After(call.StartBy) {
		return method{}, contract.Errorf(contract.Unavailable,
			"the request reached its worker too late and was dropped; send it again, and check that the machines' clocks agree")
	}
	if err := s.requireReachable(env); err != nil {
		return method{}, err
	}
	m, offered := s.methods[call.Op]
	switch {
	case !offered:
		return m, contract.Errorf(contract.Unsupported,
			"provider %s does not offer %s; see provider.list", s.sandboxes.descriptor.Name, call.Op)
	case m.in == ordinaryOnly:
		return m, env.RequireOrdinary(call.Op)
	case m.in == exactOnly && env.Exact == nil:
		return m, contract.Errorf(contract.Unsupported,
			"%s is for an environment from exact.create; in this one, use env.exec, env.read and env.write", call.Op).
			WithEnvironment(env.ID)
	default:
		return m, nil
	}
}

// requireReachable refuses an environment that has stopped or moved since a request passed the gate.
func (w *worker) requireReachable(env model.Environment) error {
	if !w.sandboxes.reaches(env.Route()) || env.Status().Asleep() {
		return workercall.Asleep(env.ID)
	}
	return env.RequireRunning()
}

var errCallFailed = contract.Errorf(contract.Unavailable, "the sandbox did not answer; send the request again")

// explain turns a provider's error into one for the tenant. If the outcome is open it returns unclear, and has the sandbox probed.
func (w *worker) explain(ctx context.Context, env model.Environment, err error, unclear *contract.Error) *contract.Error {
	if refusal := refusalIn(err); refusal != nil {
		return refusal
	}
	if isThrottled(err) {
		return contract.Errorf(contract.ResourceExhausted,
			"provider %s is at its rate limit; send the request again shortly", w.sandboxes.descriptor.Name)
	}
	if errors.Is(err, providers.ErrNotFound) {
		var state providers.State
		if state, err = w.sandboxes.fate(ctx, env.Instance.SandboxID); err == nil {
			return w.explainLoss(ctx, env, state, unclear)
		}
	}
	w.suspectOutage(ctx, env, err)
	return unclear
}

// explainLoss reports a sandbox that no longer runs, and returns the error that says what has become of its environment.
func (w *worker) explainLoss(ctx context.Context, env model.Environment, state providers.State, unclear *contract.Error) *contract.Error {
	after, err := w.steps.Environments.ReportSandbox(ctx, env.Tenant, env.ID, env.Instance.Binding(), state)
	if err != nil {
		w.suspectOutage(ctx, env, err)
		return unclear
	}
	if after.Status().Asleep() && unclear.Code == contract.Unavailable {
		return workercall.Asleep(env.ID)
	}
	return cmp.Or(refusalIn(after.RequireLive()), unclear)
}

// noticeLoss asks whether a sandbox has stopped by itself. If so, it tells the environment, and returns ifStopped.
func (w *worker) noticeLoss(ctx context.Context, env model.Environment, ifStopped error) error {
	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	state, problem := w.sandboxes.state(asking, env.Instance.SandboxID)
	unknown := problem != nil || env.Captures.Active(time.Now()) // This is left to the call that follows.
	if unknown || state == providers.Running {
		return nil
	}
	if _, err := w.steps.Environments.ReportSandbox(ctx, env.Tenant, env.ID, env.Instance.Binding(), state); err != nil {
		return err
	}
	return ifStopped
}

// outlasted reports whether what a call has just done to the files counts. It may not if they were being replaced,
// or saved for the last time, meanwhile.
func (w *worker) outlasted(ctx context.Context, env model.Environment) bool {
	if env.Keeping == nil {
		return true
	}
	row, err := w.db.Environments.Get(ctx, env.Tenant, env.ID)
	after := row.Value
	if err != nil || after.Status().Gone() {
		return true
	}
	replaces := after.Order.Discard || after.Order.Reason == contract.ReasonRestoring
	return after.Instance.SandboxID == env.Instance.SandboxID && (after.Order.Number == env.Order.Number || !replaces)
}

func (w *worker) suspectOutage(ctx context.Context, env model.Environment, cause error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return // The caller left or the worker is stopping, which says nothing about the sandbox.
	}
	zerolog.Ctx(ctx).Warn().Err(cause).Str("tenant", env.Tenant).Str("environment", env.ID).Msg("a call to the sandbox failed")
	_ = w.steps.Environments.SuspectOutage(ctx, env.Tenant, env.ID) // If this fails, the next failed call tries again.
}
