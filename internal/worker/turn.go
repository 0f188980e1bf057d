package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/shell"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/streaming"
)

// turnJob is a worker's hold on one turn.
type turnJob struct {
	*Worker
	// record is the turn as it was when the lease was taken.
	record  state.Turn
	turn    agents.Turn
	backend agents.Backend
	output  turnOutput
	// progressed says that this job has added to the log, or has been attached to a sandbox that answers.
	progressed bool
	// attachedFor is how long the backend's stream lasted.
	attachedFor time.Duration
	// cancelConfirmed says that the provider has carried out the turn's cancel.
	cancelConfirmed atomic.Bool
	// outageUnreported says that the log should be warned of this job's failure.
	outageUnreported bool
	// leftUnstopped says that the turn has ended without its sandbox, so that its environment's job must release it.
	leftUnstopped bool
	// announceStop closes turn.Stopping.
	announceStop func()
}

// driveTurn starts a turn or takes it over, and follows it to its end.
func (w *Worker) driveTurn(ctx context.Context, tenant, runID string) error {
	turns := w.store.Turns(tenant)
	row, err := turns.Update(ctx, runID, func(turn *state.Turn) error { return w.acquireTurn(ctx, turn) })
	var ran *turnJob
	if err == nil {
		ran = w.newTurnJob(row.Value)
		err = ran.runWhileServing(ctx)
	}
	if err != nil && !errors.Is(err, errNothingToDo) {
		return err
	}
	if row, err = turns.Get(ctx, runID); err != nil {
		return err
	}
	// A predecessor may have died between ending the log and releasing the turn.
	inherited := ran == nil && row.Value.Status().Ended() && row.Value.Lease.Epoch > 0
	if inherited || (ran != nil && !ran.leftUnstopped) {
		w.newTurnJob(row.Value).release(ctx)
	}
	_, err = w.store.DriveTurn(ctx, row)
	return err
}

func (j *turnJob) release(ctx context.Context) {
	if j.backend == nil {
		return
	}
	if err := j.call(ctx, "release", j.backend.Release); err != nil && !errors.Is(err, providers.ErrNotFound) && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("the turn's spool stays until its sandbox ends")
	}
}

// runWhileServing leaves the turn to the next worker as soon as this one is told to stop, unless no other could take it over.
func (j *turnJob) runWhileServing(ctx context.Context) error {
	turn := j.record
	ctx = zerolog.Ctx(ctx).With().Str("environment", turn.Ref.EnvironmentID).Logger().WithContext(ctx)
	ctx, span := telemetry.Start(telemetry.Continue(ctx, turn.TraceParent), "job.turn",
		"tenant", turn.Tenant, "environment", turn.Ref.EnvironmentID, "run", turn.Ref.RunID)
	defer span.End("")
	if _, attached := j.backend.(shell.Attached); !attached {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(j.serving, cancel)()
	}
	switch err := j.run(ctx); {
	case err == nil || errors.Is(err, streaming.ErrEnded):
		return nil
	case errors.Is(err, streaming.ErrFenced):
		return kv.ErrLeaseLost
	default:
		return attemptError{error: err, progressed: j.progressed, reported: j.outageUnreported && j.reportOutage(ctx)}
	}
}

func (w *Worker) newTurnJob(turn state.Turn) *turnJob {
	asks, stopping := w.store.Asks(turn), make(chan struct{})
	asks.Timeout = w.config.InteractionTimeout
	return &turnJob{
		Worker: w, record: turn, backend: w.backends[turn.Backend], announceStop: sync.OnceFunc(func() { close(stopping) }),
		turn: agents.Turn{
			Ref: turn.Ref, SandboxID: turn.SandboxID, Input: turn.Input, Secrets: turn.Secrets, Asker: asks, Stopping: stopping,
			StartedAt: turn.StartedAt(), FirstWorker: turn.Lease.Epoch == 1,
		},
	}
}

// acquireTurn takes the lease. For a queued turn the same write is its start,
// so it is the one that races with a cancel.
func (w *Worker) acquireTurn(ctx context.Context, turn *state.Turn) error {
	if turn.Status().Ended() {
		return errNothingToDo
	}
	if rest := turn.Rest(); rest > 0 {
		return jsio.Later(rest)
	}
	if w.backends[turn.Backend] == nil {
		return fmt.Errorf("this worker has no backend %q", turn.Backend)
	}
	if turn.Status() == contract.TurnQueued {
		open, err := w.store.OpenTurns(ctx, turn.Ref)
		if err != nil {
			return err
		}
		if turn.Stop != nil || len(open) == 0 || open[0] != turn.Ref.RunID {
			return errNothingToDo // It is woken again when it comes first.
		}
		if err := turn.Become(contract.TurnStarting); err != nil {
			return err
		}
	}
	return turn.Lease.Acquire(ctx, w.id, w.store.WorkerAlive)
}

// run returns nil once the log has its terminal event.
func (j *turnJob) run(ctx context.Context) error {
	writer, err := j.store.Log.NewWriter(ctx, j.record.Run(), j.writerConfig(), contract.StartedEvent())
	if err != nil {
		return err
	}
	defer writer.Close()
	j.output = turnOutput{writer: writer, keyring: j.store.Keyring, run: j.record.Run()}
	if err := j.output.resume(ctx, j.store.Log); err != nil {
		return err
	}
	env, err := j.store.Environments(j.record.Tenant).Get(ctx, j.record.Ref.EnvironmentID)
	if contract.CodeOf(err) == contract.NotFound {
		return j.finish(ctx, state.Interrupted()) // Its sandbox ended long ago.
	}
	if err != nil {
		return err
	}
	// Both records keep the values that they began with, so every worker masks alike.
	ctx = redact.With(ctx, append(env.Value.KnownSecrets(), j.record.KnownSecrets()...)...)
	j.turn.Environment, j.turn.KnownSecrets = env.Value.Input, redact.Known(ctx)
	j.output.masker = redact.New(j.turn.KnownSecrets...)

	result, err := j.conclude(ctx, env.Value)
	if err != nil {
		return j.afterFailure(ctx, redact.Error(ctx, err))
	}
	return j.finish(ctx, result)
}

func (j *turnJob) finish(ctx context.Context, result contract.Result, last ...contract.Event) error {
	err := j.output.finish(ctx, result, last...)
	zerolog.Ctx(ctx).Info().Err(err).Msg("turn " + string(result.Status))
	return err
}

func (j *turnJob) writerConfig() streaming.WriterConfig {
	return streaming.WriterConfig{Epoch: j.record.Lease.Epoch, MaxBytes: j.maxLogBytes(), TraceParent: j.record.TraceParent}
}

func (j *turnJob) maxLogBytes() int64 {
	return min(j.config.MaxLogBytes, cmp.Or(j.record.LogBudget, j.config.MaxLogBytes))
}

// conclude returns the turn's outcome, or an error if it must be taken up again.
func (j *turnJob) conclude(ctx context.Context, env state.Environment) (contract.Result, error) {
	if j.record.Status() == contract.TurnStarting {
		stopped := func() bool { stop, _ := j.currentStop(ctx); return stop != nil }
		if err := j.store.AwaitCaptures(ctx, env, stopped); err != nil {
			return contract.Result{}, err
		}
	}
	result, err := j.attend(ctx, env)
	switch {
	case errors.Is(err, streaming.ErrFull):
		if err = j.call(ctx, "cancel", j.backend.Cancel); errors.Is(err, providers.ErrNotFound) {
			err = nil
		}
		message := fmt.Sprintf("the turn's log reached its limit of %d bytes; write large output to a file", j.maxLogBytes())
		return contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonLogLimit, Error: message}, err
	case errors.Is(err, providers.ErrNotFound):
		env, err := j.store.EndEnvironment(ctx, j.record.Tenant, j.record.Ref.EnvironmentID, contract.ReasonSandboxLost)
		if contract.CodeOf(err) == contract.NotFound {
			return state.Interrupted(), nil
		}
		return env.Value.TurnStop().Result(), err
	case errors.Is(err, providers.ErrNoProcess) || (err == nil && result.Status == contract.TurnCancelled):
		stop, err := j.currentStop(ctx)
		if stop == nil {
			return state.Interrupted(), err
		}
		stopped := stop.Result()
		stopped.Usage = result.Usage
		return stopped, err
	default:
		return result, err
	}
}

// attend starts the turn if need be and follows it, unless it must end while its sandbox does not answer.
func (j *turnJob) attend(ctx context.Context, env state.Environment) (result contract.Result, err error) {
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	defer wait.Go(ctx, func(ctx context.Context) { abandon(j.awaitSilence(ctx)) })()

	if env.Status().Ended() { // Its secrets are erased, so what a provider still has of the output could not be masked.
		result, err = contract.Result{Status: contract.TurnCancelled}, j.call(ctx, "cancel", j.backend.Cancel)
	} else if result, err = j.begin(ctx, env); err == nil && result.Status == "" {
		result, err = j.follow(ctx)
	}
	if err != nil && errors.Is(context.Cause(ctx), errNoAnswer) {
		return result, errNoAnswer
	}
	return result, err
}

// currentStop returns why the turn must stop, if it must.
func (j *turnJob) currentStop(ctx context.Context) (*state.Stop, error) {
	row, err := j.store.Turns(j.record.Tenant).Get(ctx, j.record.Ref.RunID)
	if err != nil || row.Value.Stop != nil {
		return row.Value.Stop, err
	}
	// A turn admitted just as its environment ended was not there to be told.
	env, err := j.store.Environments(j.record.Tenant).Get(ctx, j.record.Ref.EnvironmentID)
	switch {
	case contract.CodeOf(err) == contract.NotFound:
		return &state.Stop{Reason: contract.ReasonDestroyed}, nil
	case err == nil && env.Value.Status().Gone():
		return new(env.Value.TurnStop()), nil
	default:
		return nil, err
	}
}

// begin takes a starting turn to running. It returns a result only if the turn
// could not start. A predecessor may have started it: the backend dedupes.
func (j *turnJob) begin(ctx context.Context, env state.Environment) (result contract.Result, _ error) {
	if j.record.Status() != contract.TurnStarting {
		return result, nil
	}
	stop, err := j.currentStop(ctx)
	if err != nil {
		return result, err
	}
	name, step := "start", j.backend.Start
	if stop != nil {
		j.announceStop()
		name, step = "cancel", j.backend.Cancel
	} else if err := j.stopTurns(ctx, env.Tenant, env.Outage.Unstopped); err != nil {
		return result, err // This turn must not run beside the one that came before it in its session.
	}
	if err := j.call(ctx, name, step); contract.CodeOf(err) != "" {
		result = contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonStartFailed, Error: contract.Public(err).Message}
		if !j.turn.FirstWorker { // A predecessor's start may not have been refused.
			result.Reason = contract.ReasonInterrupted
			_ = j.call(ctx, "cancel", j.backend.Cancel)
		}
		return result, nil
	} else if err != nil {
		return result, err
	}
	_, err = j.store.Turns(j.record.Tenant).Update(ctx, j.record.Ref.RunID, func(turn *state.Turn) error {
		if turn.Lease != j.record.Lease {
			return kv.ErrLeaseLost
		}
		if turn.Status() == contract.TurnRunning {
			return kv.ErrUnchanged
		}
		return turn.Become(contract.TurnRunning)
	})
	return result, err
}

// follow copies the turn's events to its log, while watching its record.
func (j *turnJob) follow(ctx context.Context) (contract.Result, error) {
	streamCtx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	stop := wait.Go(streamCtx, func(ctx context.Context) { abandon(j.watch(ctx)) })
	defer stop()
	defer j.keepAlive(streamCtx)()

	if j.record.Stop != nil {
		j.announceStop() // Before the backend can read an outcome that a predecessor's cancel has caused.
	}
	attached := time.Now()
	result, err := j.backend.Stream(streamCtx, j.turn, j.output.at.Backend, func(offset string, events ...contract.Event) error {
		if err := j.output.emit(streamCtx, offset, events...); err != nil {
			return err
		}
		j.progressed = true
		return nil
	})
	j.attachedFor = time.Since(attached)
	if err != nil && streamCtx.Err() != nil {
		err = context.Cause(streamCtx)
	}
	if j.calls.note(err) {
		_ = j.calls.wait(ctx) // The job is then taken up again, which must not come sooner.
	}
	return result, err
}

// watch cancels the turn when its record says so. It returns when the job must be abandoned.
func (j *turnJob) watch(ctx context.Context) error {
	// A writer that has stopped is otherwise only noticed at the turn's next output.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	writing := j.output.writer.Context()
	defer context.AfterFunc(writing, func() { cancel(context.Cause(writing)) })()

	for backoff := (wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}); ; {
		row, err := j.store.Turns(j.record.Tenant).Await(ctx, j.record.Ref.RunID, func(turn state.Turn) bool {
			return turn.Lease != j.record.Lease || (turn.Stop != nil && !j.cancelConfirmed.Load())
		})
		if contract.CodeOf(err) == contract.NotFound || (err == nil && row.Value.Lease != j.record.Lease) {
			return kv.ErrLeaseLost
		}
		if err == nil {
			j.announceStop()
			if graceful, ok := j.backend.(agents.Graceful); ok {
				_ = wait.Sleep(ctx, graceful.Grace()) // If the turn ends meanwhile, so does ctx.
			}
			j.cancelConfirmed.Store(j.call(ctx, "cancel", j.backend.Cancel) == nil)
		}
		if backoff.Wait(ctx) != nil {
			return context.Cause(ctx)
		}
	}
}

func (j *turnJob) call(ctx context.Context, name string, step func(context.Context, agents.Turn) error) error {
	return j.calls.do(ctx, name, providerTimeout, func(ctx context.Context) error { return step(ctx, j.turn) })
}

// keepAlive keeps a provider from taking a silent turn's sandbox for idle, until stop is called.
func (j *turnJob) keepAlive(ctx context.Context) (stop func()) {
	period := j.descriptor.IdleLimit.Duration() / 4
	if period == 0 {
		return func() {}
	}
	return wait.Go(ctx, func(ctx context.Context) {
		for ctx.Err() == nil {
			err := j.calls.do(ctx, "keepalive", 2*period, func(ctx context.Context) error {
				return j.provider.(providers.Idler).KeepAlive(ctx, j.record.SandboxID)
			})
			if wait.Sleep(ctx, period) == nil && err != nil {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("could not keep the sandbox alive")
			}
		}
	})
}
