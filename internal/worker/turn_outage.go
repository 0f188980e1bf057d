package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/streaming"
)

const (
	// answerTimeout is how long a turn that must end waits for each sign of life from its sandbox.
	answerTimeout = 5 * time.Second
	// minAttachment is how long an output stream must have lasted to count as progress, even if it brought nothing.
	minAttachment = time.Second
)

var errNoAnswer = errors.New("the turn must end, and its sandbox does not answer")

// awaitSilence returns errNoAnswer once the turn is cancelled or past its timeout, and the sandbox has then failed
// two checks in a row. It is for a provider whose calls hang: one whose calls fail ends the attempt by itself.
func (j *turnJob) awaitSilence(ctx context.Context) error {
	const maxFailures = 2
	// Most turns are over by then, and are spared a second watch on their record.
	if err := wait.Sleep(ctx, time.Second); err != nil {
		return err
	}
	cancelled := j.awaitEndDue(ctx)
	for failures := 0; failures < maxFailures; {
		checked := time.Now()
		answered := j.sandboxAnswers(ctx)
		if err := wait.Sleep(ctx, answerTimeout-time.Since(checked)); err != nil {
			return err
		}
		if failures++; answered && (!cancelled || j.cancelConfirmed.Load()) {
			failures = 0
		}
	}
	return errNoAnswer
}

// awaitEndDue returns when the turn is cancelled, which it reports, or is past its timeout, or ctx ends.
func (j *turnJob) awaitEndDue(ctx context.Context) (cancelled bool) {
	if deadline := j.record.Deadline(); !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	turns := j.store.Turns(j.record.Tenant)
	for {
		if _, err := turns.Await(ctx, j.record.Ref.RunID, func(turn state.Turn) bool { return turn.Stop != nil }); err == nil {
			return true
		}
		if wait.Sleep(ctx, time.Second) != nil {
			return false
		}
	}
}

func (j *turnJob) sandboxAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return j.ping(ctx, j.record.SandboxID) == nil
}

// isProviderFailure tells a failure of the provider or the sandbox from one of the mesh's own.
func isProviderFailure(ctx context.Context, err error) bool {
	for _, own := range []error{kv.ErrLeaseLost, streaming.ErrFenced, streaming.ErrEnded, jsio.ErrLater} {
		if errors.Is(err, own) {
			return false
		}
	}
	return ctx.Err() == nil && contract.CodeOf(err) != contract.Unavailable
}

// afterFailure decides what an attempt's failure means. If the turn must end and its sandbox has
// not answered for a while, it ends the log. Otherwise it returns the failure, and the job is tried again.
func (j *turnJob) afterFailure(ctx context.Context, cause error) error {
	if !isProviderFailure(ctx, cause) {
		return cause
	}
	stop, err := j.currentStop(ctx)
	if err != nil {
		return err
	}
	silent, timedOut := errors.Is(cause, errNoAnswer), errors.Is(cause, context.DeadlineExceeded)
	// A stream that keeps dropping may never last until the watch has passed the cancel on.
	stopped := stop != nil && j.tryCancel(ctx)
	if !j.progressed && !silent && !timedOut && j.attachedFor >= minAttachment && (stop == nil || stopped) {
		j.progressed = j.sandboxAnswers(ctx)
	}
	failures := j.record.Trouble
	if j.progressed {
		failures = state.Trouble{}
	}
	failures.Note()
	j.outageUnreported = !failures.Reported && (failures.Visible() || timedOut)

	lasting := silent || (failures.Visible() && time.Since(failures.Since) >= answerTimeout)
	switch {
	case lasting && stop != nil:
		return j.endWithoutSandbox(ctx, stop.Result(), stopped)
	case lasting && j.record.Overdue():
		message := fmt.Sprintf("the turn's timeoutMs of %d passed while its sandbox did not answer", j.record.Input.Timeout)
		result := contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonTimeout, Error: message}
		return j.endWithoutSandbox(ctx, result, j.tryCancel(ctx))
	default:
		return cause
	}
}

// tryCancel reports whether the turn is known to run no longer.
func (j *turnJob) tryCancel(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	err := j.call(ctx, "cancel", j.backend.Cancel)
	return err == nil || errors.Is(err, providers.ErrNotFound)
}

// endWithoutSandbox ends the log of a turn whose remaining output cannot be read.
func (j *turnJob) endWithoutSandbox(ctx context.Context, result contract.Result, stopped bool) error {
	var warnings []contract.Event
	if !j.record.Trouble.Reported || j.progressed {
		warnings = append(warnings, outageWarning())
	}
	if !stopped {
		if err := j.store.LeaveUnstopped(ctx, j.record); err != nil {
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

// reportOutage warns the turn's readers and has the environment checked. It reports whether that was done.
// The job must still hold the lease, and have closed its writer.
func (j *turnJob) reportOutage(ctx context.Context) bool {
	err := j.store.SuspectOutage(ctx, j.record.Tenant, j.record.Ref.EnvironmentID)
	if err == nil {
		err = j.store.Log.Interject(ctx, j.record.Run(), j.writerConfig(), outageWarning())
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not report that the sandbox does not answer")
	}
	return err == nil
}
