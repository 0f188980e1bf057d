package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/shell"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/streaming"
)

// turnJob is a worker's work on one turn: it starts the turn in its sandbox if need be, copies its output to the log,
// and ends the log with the outcome. Several goroutines read its record, which stays as it was when the lease was taken.
type turnJob struct {
	*worker
	*leased[model.Turn]
	execution *execution
	output    turnOutput
	ports     *portWatch

	// progressed says that this job has added to the log, or has been attached to a sandbox that answers.
	progressed bool
	// attachedFor is how long the backend's stream lasted.
	attachedFor time.Duration
	// cancelConfirmed says that the provider has carried out the turn's cancel.
	cancelConfirmed atomic.Bool
	// outageUnreported says that the log should get a warning about this job's failure.
	outageUnreported bool
	// leftUnstopped says that the turn has ended without its sandbox's answer. The environment's job then releases it.
	leftUnstopped bool
}

// runWhileServing returns nil once the log has its terminal event.
// If the worker is told to stop it leaves the turn to the next one at once, unless no other worker could reattach.
func (j *turnJob) runWhileServing(ctx context.Context) error {
	ref := j.record.Ref
	ctx = zerolog.Ctx(ctx).With().Str("environment", ref.EnvironmentID).Logger().WithContext(ctx)
	ctx, span := telemetry.Start(telemetry.Continue(ctx, j.record.TraceParent), "job.turn",
		"tenant", j.record.Tenant, "environment", ref.EnvironmentID, "run", ref.RunID)
	defer span.End("")
	if _, attached := j.execution.backend.(shell.Attached); !attached {
		var cancel context.CancelFunc
		ctx, cancel = untilStopping(ctx, j.worker)
		defer cancel()
	}
	err := j.run(ctx)
	switch {
	case err == nil || errors.Is(err, streaming.ErrEnded):
		return nil
	case errors.Is(err, streaming.ErrFenced):
		return kv.ErrLeaseLost
	default:
		return attemptError{error: err, progressed: j.progressed, reported: j.outageUnreported && j.reportOutage(ctx)}
	}
}

// untilStopping returns a context that ends as soon as the worker is told to stop. It is for work that need not drain.
func untilStopping(ctx context.Context, w *worker) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unregister := context.AfterFunc(w.serving, cancel)
	return ctx, func() {
		unregister()
		cancel()
	}
}

func (j *turnJob) run(ctx context.Context) error {
	// Opening the writer fences any earlier worker out of the log.
	writer, err := j.db.Log.NewWriter(ctx, workflow.LogOf(j.record), j.writerConfig(), contract.StartedEvent())
	if err != nil {
		return err
	}
	defer writer.Close()
	j.output = turnOutput{writer: writer, keyring: j.db.Keyring, run: workflow.LogOf(j.record)}
	if err := j.output.resume(ctx, j.db.Log); err != nil {
		return err
	}
	// A stop looks for running turns once it has marked the record, and this one was starting before it read that.
	// So a stop that is not yet committed is about to be called off.
	row, err := j.db.Environments.Await(ctx, j.record.Tenant, j.record.Ref.EnvironmentID, func(env model.Environment) bool {
		return env.Status() != contract.EnvironmentStopping || env.Order.Committed
	})
	if store.IsMissing(err) || (err == nil && (!j.record.IsTo(row.Value.Instance) || row.Value.Status().Asleep())) {
		// Its instance has ended, and a turn never moves to another.
		if err := j.refuseAnswers(ctx); err != nil {
			return err
		}
		return j.finish(ctx, model.Interrupted())
	}
	if err != nil {
		return err
	}

	// Both records keep the secret values that they began with, so every worker masks the same ones.
	env := row.Value
	tokens, err := routeTokens(ctx, j.worker, env, j.record.Ref.RunID)
	if err != nil {
		return err
	}
	ctx = redact.With(ctx, slices.Concat(env.KnownSecrets(), j.record.KnownSecrets(), tokens)...)
	if j.record.Terms != nil {
		j.execution.turn.Gateway = routeOf(j.worker, env, j.record.Ref.RunID, j.record.Terms)
	}
	j.execution.turn.Environment, j.execution.turn.KnownSecrets = env.Input, redact.Known(ctx)
	j.output.masker = redact.New(redact.Known(ctx)...)

	defer func() { j.ports.finish(ctx) }()
	result, err := j.outcome(ctx, env)
	if err == nil && result.Reason == contract.ReasonInterrupted {
		err = j.refuseAnswers(ctx)
	}
	if err != nil {
		return j.afterFailure(ctx, redact.Error(ctx, err))
	}
	if result.Reason != contract.ReasonInterrupted && result.Reason != contract.ReasonStartFailed {
		j.ports.beginLastLook()
	}
	if env.Keeping == nil {
		return j.finish(ctx, result)
	}
	return turnSnapshots{j}.saveAndFinish(ctx, result)
}

// refuseAnswers tells the record that the turn is interrupted before the log does, so that no answer is accepted for an agent
// that is gone.
func (j *turnJob) refuseAnswers(ctx context.Context) error {
	_, err := j.write(ctx, func(turn *model.Turn) error { return turn.RequestStop(model.Stop{Reason: contract.ReasonSandboxLost}) })
	return err
}

// finish is where a turn ends: it writes the terminal event, which decides the outcome.
func (j *turnJob) finish(ctx context.Context, result contract.Result, last ...contract.Event) error {
	j.ports.finish(ctx)
	result, err := turnCalls{j}.finish(ctx, result)
	if err != nil {
		return err
	}
	err = j.output.finish(ctx, result, last...)
	zerolog.Ctx(ctx).Info().Err(err).Msg("turn " + string(result.Status))
	return err
}

func (j *turnJob) writerConfig() streaming.WriterConfig {
	maxBytes := min(j.config.MaxLogBytes, cmp.Or(j.record.LogBudget, j.config.MaxLogBytes))
	return streaming.WriterConfig{Epoch: j.lease.Epoch, MaxBytes: maxBytes, TraceParent: j.record.TraceParent}
}

// outcome runs the turn to its end. An error means that a worker must take the turn up again.
func (j *turnJob) outcome(ctx context.Context, env model.Environment) (contract.Result, error) {
	if j.record.Status() == contract.TurnStarting {
		stopped := func() bool {
			stop, _ := j.currentStop(ctx)
			return stop != nil
		}
		if err := j.steps.Checkpoints.AwaitCaptures(ctx, env, stopped); err != nil {
			return contract.Result{}, err
		}
	}
	j.ports = watchPorts(ctx, j)
	result, err := j.attendUnlessSilent(ctx, env)
	switch {
	case errors.Is(err, streaming.ErrFull):
		return j.logLimitOutcome(ctx)
	case errors.Is(err, providers.ErrNotFound):
		return j.lostSandboxOutcome(ctx)
	case errors.Is(err, providers.ErrNoProcess) || (err == nil && result.Status == contract.TurnCancelled):
		return j.stoppedOutcome(ctx, result.Usage)
	default:
		return result, err
	}
}

func (j *turnJob) logLimitOutcome(ctx context.Context) (contract.Result, error) {
	if err := j.execution.cancel(ctx); err != nil && !errors.Is(err, providers.ErrNotFound) {
		return contract.Result{}, err
	}
	message := fmt.Sprintf("the turn's log reached its limit of %d bytes; write large output to a file", j.writerConfig().MaxBytes)
	return contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonLogLimit, Error: message}, nil
}

// lostSandboxOutcome is for a turn whose sandbox no longer runs. If its environment was ending anyway, that is the reason.
func (j *turnJob) lostSandboxOutcome(ctx context.Context) (contract.Result, error) {
	turn := j.record
	state, err := j.sandboxes.fate(ctx, turn.SandboxID)
	if err != nil {
		return contract.Result{}, err
	}
	env, err := j.steps.Environments.ReportSandbox(ctx, turn.Tenant, turn.Ref.EnvironmentID, turn.Binding, state)
	if err == nil && env.Status().Gone() {
		return model.StopFor(env.Reason).Result(), nil
	}
	return model.Interrupted(), store.IgnoreMissing(err)
}

// stoppedOutcome is for a turn whose process was killed or is unknown to its sandbox. If nobody asked for that, it was interrupted.
func (j *turnJob) stoppedOutcome(ctx context.Context, usage *contract.Usage) (contract.Result, error) {
	stop, err := j.currentStop(ctx)
	if stop == nil {
		return model.Interrupted(), err
	}
	result := stop.Result()
	result.Usage = usage
	return result, err
}

// currentStop returns why the turn must stop, or nil.
func (j *turnJob) currentStop(ctx context.Context) (*model.Stop, error) {
	row, err := j.db.Turns.Get(ctx, j.record.Tenant, j.record.Ref.RunID)
	if err != nil || row.Value.Stop != nil {
		return row.Value.Stop, err
	}
	// A turn that was admitted just as its environment ended was missed when the others were stopped.
	env, err := j.db.Environments.Get(ctx, j.record.Tenant, j.record.Ref.EnvironmentID)
	switch {
	case store.IsMissing(err):
		return &model.Stop{Reason: contract.ReasonDestroyed}, nil
	case err == nil && env.Value.Status().Gone():
		return new(model.StopFor(env.Value.Reason)), nil
	default:
		return nil, err
	}
}

// attend starts the turn in its sandbox if need be, and follows it.
func (j *turnJob) attend(ctx context.Context, env model.Environment) (contract.Result, error) {
	if env.Status().Ended() {
		// The environment's secrets are erased, so any output that a provider still has could not be masked.
		return contract.Result{Status: contract.TurnCancelled}, j.execution.cancel(ctx)
	}
	stopRefreshing := keepGitRouteFresh(ctx, j.worker, env)
	defer stopRefreshing()
	if j.record.Status() == contract.TurnStarting {
		refusal, err := j.start(ctx, env)
		if err != nil {
			return contract.Result{}, err
		}
		if refusal != nil {
			return j.refusedOutcome(ctx, refusal), nil
		}
	}
	return j.follow(ctx)
}

// start takes a starting turn to running, or returns the sandbox's refusal. A predecessor may have started it already.
// A turn that must stop is cancelled instead, so that a predecessor's late start cannot take effect.
func (j *turnJob) start(ctx context.Context, env model.Environment) (refusal *contract.Error, _ error) {
	stop, err := j.currentStop(ctx)
	if err != nil {
		return nil, err
	}
	wanted := stop == nil
	if wanted && !(turnCalls{j}).enforceable(env) {
		return errGatewayChanged, nil
	}
	if wanted {
		// This turn must not run beside the one that came before it in its session.
		if err := stopLeftoverTurns(ctx, j.worker, env); err != nil {
			return nil, err
		}
		refusal, err := turnSnapshots{j}.prepare(ctx, env)
		wanted = !errors.Is(err, errUnwanted)
		if wanted && (refusal != nil || err != nil) {
			return refusal, err
		}
	}

	var listening []int
	send := j.execution.start
	if wanted {
		listening = j.ports.awaitBaseline(ctx)
	} else {
		j.execution.announceStop()
		send = j.execution.cancel
	}
	if err := send(ctx); err != nil {
		return refusalIn(err), ignoreRefusal(err)
	}
	_, err = j.write(ctx, func(turn *model.Turn) error {
		turn.Listening = listening
		return turn.MarkRunning(store.Now())
	})
	return nil, err
}

func (j *turnJob) refusedOutcome(ctx context.Context, refusal *contract.Error) contract.Result {
	result := contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonStartFailed, Error: refusal.Message}
	if !j.execution.turn.FirstWorker {
		// A predecessor's start may have been accepted, so the turn may have run.
		result.Reason = contract.ReasonInterrupted
		_ = j.execution.cancel(ctx)
	}
	return result
}

// follow copies the turn's events to its log, while it watches the turn's record.
func (j *turnJob) follow(ctx context.Context) (contract.Result, error) {
	following, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	stopWatching := wait.Go(following, func(ctx context.Context) { abandon(j.watchRecord(ctx)) })
	defer stopWatching()
	stopKeepingAlive := j.execution.keepAlive(following)
	defer stopKeepingAlive()
	stopMetering := turnCalls{j}.follow(following)
	defer stopMetering()

	if j.record.Stop != nil {
		j.execution.announceStop() // The backend must know before it reads an outcome that a predecessor's cancel has caused.
	}
	emit := func(offset string, batch ...contract.Event) error {
		if err := j.output.emit(following, offset, batch...); err != nil {
			return err
		}
		j.progressed = true
		return nil
	}
	attached := time.Now()
	result, err := j.execution.backend.Stream(following, j.execution.turn, j.output.at.Backend, emit)
	j.attachedFor = time.Since(attached)
	if err != nil && following.Err() != nil {
		err = context.Cause(following)
	}
	if j.sandboxes.calls.note(err) {
		_ = j.sandboxes.calls.wait(ctx) // The job is tried again when this returns, which must not be sooner than the provider asked.
	}
	return result, err
}

// watchRecord cancels the turn in its sandbox when its record has a stop. It returns when the job must be abandoned.
func (j *turnJob) watchRecord(ctx context.Context) error {
	// Without this, a writer that has been fenced would only be noticed at the turn's next output.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	writing := j.output.writer.Context()
	unregister := context.AfterFunc(writing, func() { cancel(context.Cause(writing)) })
	defer unregister()

	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		turn, err := j.await(ctx, func(turn model.Turn) bool {
			return !j.holds(turn) || (turn.Stop != nil && !j.cancelConfirmed.Load())
		})
		if store.IsMissing(err) || (err == nil && !j.holds(turn)) {
			return kv.ErrLeaseLost
		}
		if err == nil {
			j.execution.announceStop()
			if graceful, ok := j.execution.backend.(agents.Graceful); ok {
				_ = wait.Sleep(ctx, graceful.Grace()) // If the turn ends meanwhile, so does ctx.
			}
			j.cancelConfirmed.Store(j.execution.cancel(ctx) == nil)
		}
		if backoff.Wait(ctx) != nil {
			return context.Cause(ctx)
		}
	}
}
