package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/streaming"
)

// A turn survives an outage of its sandbox: its job fails, and is tried again until the sandbox answers.
// But a turn that is cancelled or past its timeout must end even so. This file decides when it does.

const (
	// answerTimeout is how long a turn that must end waits for each sign of life from its sandbox.
	answerTimeout = 5 * time.Second
	// minAttachment is how long a stream without any output must have lasted to count as progress.
	minAttachment = time.Second
)

var errNoAnswer = errors.New("the turn must end, and its sandbox does not answer")

// attendUnlessSilent attends to the turn. It returns errNoAnswer if the turn must end while the calls to its sandbox hang.
func (j *turnJob) attendUnlessSilent(ctx context.Context, env model.Environment) (contract.Result, error) {
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	stop := wait.Go(ctx, func(ctx context.Context) { abandon(j.awaitSilence(ctx)) })
	defer stop()
	result, err := j.attend(ctx, env)
	if err != nil && errors.Is(context.Cause(ctx), errNoAnswer) {
		return result, errNoAnswer
	}
	return result, err
}

// awaitSilence returns errNoAnswer once the turn is cancelled or past its timeout, and the sandbox has then failed two checks in a row.
func (j *turnJob) awaitSilence(ctx context.Context) error {
	const maxFailures = 2
	// Most turns are over within a second, and so never need this second watch on their record.
	if err := wait.Sleep(ctx, time.Second); err != nil {
		return err
	}
	cancelled := j.awaitCancelOrTimeout(ctx)
	for failures := 0; failures < maxFailures; {
		checked := time.Now()
		answered := j.execution.sandboxAnswers(ctx)
		if err := wait.Sleep(ctx, answerTimeout-time.Since(checked)); err != nil {
			return err
		}
		if answered && (!cancelled || j.cancelConfirmed.Load()) {
			failures = 0
		} else {
			failures++
		}
	}
	return errNoAnswer
}

// awaitCancelOrTimeout returns true when the turn is cancelled, and false when it is past its timeout or ctx ends.
func (j *turnJob) awaitCancelOrTimeout(ctx context.Context) (cancelled bool) {
	if deadline := j.record.Deadline(); !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	for {
		if _, err := j.await(ctx, func(turn model.Turn) bool { return turn.Stop != nil }); err == nil {
			return true
		}
		if wait.Sleep(ctx, time.Second) != nil {
			return false
		}
	}
}

// isProviderFailure tells a failure of the provider or the sandbox from one of the mesh itself.
func isProviderFailure(ctx context.Context, err error) bool {
	for _, own := range []error{kv.ErrLeaseLost, streaming.ErrFenced, streaming.ErrEnded, jsio.ErrLater} {
		if errors.Is(err, own) {
			return false
		}
	}
	return ctx.Err() == nil && contract.CodeOf(err) != contract.Unavailable
}

// afterFailure decides what the job's failure means. If the turn must end and its sandbox has not answered for a while,
// it ends the log. Otherwise it returns the failure, and the job is tried again.
func (j *turnJob) afterFailure(ctx context.Context, cause error) error {
	if !isProviderFailure(ctx, cause) {
		return cause
	}
	stop, err := j.currentStop(ctx)
	if err != nil {
		return err
	}
	silent, timedOut := errors.Is(cause, errNoAnswer), errors.Is(cause, context.DeadlineExceeded)
	// A stream that keeps dropping may never last until watchRecord has passed the cancel on.
	stopped := stop != nil && j.execution.tryCancel(ctx)
	if !j.progressed && !silent && !timedOut && j.attachedFor >= minAttachment && (stop == nil || stopped) {
		j.progressed = j.execution.sandboxAnswers(ctx)
	}
	// This is the streak as the runner will record it, with this failure.
	failures := j.record.Failures
	if j.progressed {
		failures = model.FailureStreak{}
	}
	failures.Add(store.Now())
	j.outageUnreported = !failures.Reported && (failures.Reportable() || timedOut)

	lasting := silent || (failures.Reportable() && time.Since(failures.Since) >= answerTimeout)
	switch {
	case lasting && stop != nil:
		return j.endWithoutSandbox(ctx, stop.Result(), stopped)
	case lasting && j.record.Overdue(time.Now()):
		message := fmt.Sprintf("the turn's timeoutMs of %d passed while its sandbox did not answer", j.record.Input.Timeout)
		result := contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonTimeout, Error: message}
		return j.endWithoutSandbox(ctx, result, j.execution.tryCancel(ctx))
	default:
		return cause
	}
}

// endWithoutSandbox ends the log of a turn whose remaining output cannot be read. stopped says that the turn is known to have stopped.
func (j *turnJob) endWithoutSandbox(ctx context.Context, result contract.Result, stopped bool) error {
	var warnings []contract.Event
	if !j.record.Failures.Reported || j.progressed {
		warnings = append(warnings, outageWarning())
	}
	if !stopped {
		if err := j.steps.Environments.LeaveUnstopped(ctx, j.record); err != nil {
			return err
		}
		j.leftUnstopped = true
		warnings = append(warnings, contract.WarningEvent(contract.Warning{
			Code: contract.WarningNotKilled, Message: "the turn may still be running in its sandbox; it is stopped as soon as that answers",
		}))
	}
	return j.finish(ctx, result, warnings...)
}

func outageWarning() contract.Event {
	return contract.WarningEvent(contract.Warning{
		Code:    contract.WarningSandboxUnreachable,
		Message: "the sandbox does not answer, so the turn's output is delayed; the worker's log has the cause",
	})
}

// reportOutage warns the turn's readers, and has the environment's sandbox probed. It reports whether both were done.
// The job must still hold the lease, and must have closed its writer.
func (j *turnJob) reportOutage(ctx context.Context) bool {
	err := j.steps.Environments.SuspectOutage(ctx, j.record.Tenant, j.record.Ref.EnvironmentID)
	if err == nil {
		err = j.db.Log.Interject(ctx, workflow.LogOf(j.record), j.writerConfig(), outageWarning())
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not report that the sandbox does not answer")
	}
	return err == nil
}
