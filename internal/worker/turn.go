package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/shell"
	"github.com/agentmesh/agentmesh/internal/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/telemetry"
	"github.com/agentmesh/agentmesh/internal/wait"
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
	writer  *streaming.Writer
	text    transcript
	// progressed says that this job has added to the log.
	progressed bool
	// announceStop closes turn.Stopping.
	announceStop func()
}

// driveTurn starts a turn or takes it over, and follows it to its end.
func (w *Worker) driveTurn(ctx context.Context, tenant, runID string) error {
	turns := w.store.Turns(tenant)
	row, err := turns.Update(ctx, runID, func(turn *state.Turn) error { return w.acquireTurn(ctx, turn) })
	ran := err == nil
	if ran {
		err = w.runTurn(ctx, row.Value)
	}
	if err != nil && !errors.Is(err, errNothingToDo) {
		return err
	}
	if row, err = turns.Get(ctx, runID); err != nil {
		return err
	}
	// A predecessor may have died between ending the log and doing this.
	if job := w.newTurnJob(row.Value); job.backend != nil && (ran || (row.Value.Status().Ended() && row.Value.Lease.Epoch > 0)) {
		if err := job.call(ctx, "release", job.backend.Release); err != nil && !errors.Is(err, providers.ErrNotFound) && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("the turn's spool stays until its sandbox ends")
		}
	}
	_, err = w.store.DriveTurn(ctx, row)
	return err
}

// runTurn leaves a turn to the next worker as soon as this one is told to stop, unless no other could take it over.
func (w *Worker) runTurn(ctx context.Context, turn state.Turn) error {
	ctx = zerolog.Ctx(ctx).With().Str("environment", turn.Ref.EnvironmentID).Logger().WithContext(ctx)
	ctx, span := telemetry.Start(telemetry.Continue(ctx, turn.TraceParent), "job.turn", "tenant", turn.Tenant, "environment", turn.Ref.EnvironmentID, "run", turn.Ref.RunID)
	defer span.End("")
	job := w.newTurnJob(turn)
	if _, attached := job.backend.(shell.Attached); !attached {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(w.serving, cancel)()
	}
	err := job.run(ctx)
	if err != nil && job.progressed {
		return progressError{err}
	}
	return err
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
	if rest := turn.Trouble.Rest(); rest > 0 && turn.Stop == nil {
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
func (j *turnJob) run(ctx context.Context) (err error) {
	config := streaming.WriterConfig{Epoch: j.record.Lease.Epoch, MaxBytes: j.maxLogBytes(), TraceParent: j.record.TraceParent}
	j.writer, err = j.store.Log.NewWriter(ctx, j.record.Run(), config, contract.StartedEvent())
	if err == nil {
		defer j.writer.Close()
		var result contract.Result
		if result, err = j.conclude(ctx); err == nil {
			err = j.writer.Finish(ctx, j.text.into(result))
			zerolog.Ctx(ctx).Info().Err(err).Msg("turn " + string(result.Status))
		}
	}
	switch {
	case errors.Is(err, streaming.ErrFenced):
		return kv.ErrLeaseLost
	case errors.Is(err, streaming.ErrEnded):
		return nil
	default:
		return err
	}
}

func (j *turnJob) maxLogBytes() int64 {
	return min(j.config.MaxLogBytes, cmp.Or(j.record.LogBudget, j.config.MaxLogBytes))
}

// conclude returns the turn's outcome, or an error if it must be taken up again.
func (j *turnJob) conclude(ctx context.Context) (contract.Result, error) {
	if j.writer.Offset() != "" {
		if err := j.text.recover(ctx, j.store.Log, j.record.Run()); err != nil {
			return contract.Result{}, err
		}
	}
	env, err := j.store.Environments(j.record.Tenant).Get(ctx, j.record.Ref.EnvironmentID)
	if contract.CodeOf(err) == contract.NotFound {
		return state.Interrupted(), nil // Its sandbox ended long ago.
	}
	if err != nil {
		return contract.Result{}, err
	}
	if j.record.Status() == contract.TurnStarting {
		stopped := func() bool { stop, _ := j.currentStop(ctx); return stop != nil }
		if err := j.store.AwaitCaptures(ctx, env.Value, stopped); err != nil {
			return contract.Result{}, err
		}
	}
	j.turn.Environment = env.Value.Input
	result, err := j.begin(ctx)
	if err == nil && result.Status == "" {
		result, err = j.follow(ctx)
	}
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
func (j *turnJob) begin(ctx context.Context) (result contract.Result, _ error) {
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

	result, err := j.backend.Stream(streamCtx, j.turn, j.writer.Offset(), func(offset string, events ...contract.Event) error {
		if err := j.writer.Append(streamCtx, offset, events...); err != nil {
			return err
		}
		j.text.add(events...)
		j.progressed = true
		return nil
	})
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
	defer context.AfterFunc(j.writer.Context(), func() { cancel(context.Cause(j.writer.Context())) })()

	cancelled := false
	for backoff := (wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}); ; {
		row, err := j.store.Turns(j.record.Tenant).Await(ctx, j.record.Ref.RunID, func(turn state.Turn) bool {
			return turn.Lease != j.record.Lease || (turn.Stop != nil && !cancelled)
		})
		if contract.CodeOf(err) == contract.NotFound || (err == nil && row.Value.Lease != j.record.Lease) {
			return kv.ErrLeaseLost
		}
		if err == nil {
			j.announceStop()
			if graceful, ok := j.backend.(agents.Graceful); ok {
				_ = wait.Sleep(ctx, graceful.Grace()) // If the turn ends meanwhile, so does ctx.
			}
			cancelled = j.call(ctx, "cancel", j.backend.Cancel) == nil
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
