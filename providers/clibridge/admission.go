package clibridge

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// A full bridge either queues a run or rejects it, and a rejected run's id stays failed permanently. So a turn is a
// series of attempts, each with its own id. Attempt n+1 is sent only after the bridge has said that attempt n never began.
// All the waiting is done while the turn's output is followed, where a cancel and the turn's timeout can end it.

const (
	// retryPause is what the bridge asks for in Retry-After. A rejection in a run's stream does not carry that header.
	retryPause = 5 * time.Second
	// queuePoll is how often a start that has no answer yet checks whether its run is queued.
	queuePoll  = time.Second
	cancelPoll = 50 * time.Millisecond
	// attemptTimeout bounds the calls that begin a later attempt.
	attemptTimeout = 30 * time.Second
)

var errRejected = errors.New("the bridge had no room for the run")

// admissionRefusal matches the messages by which the bridge's queue rejects a run.
// In a run's stream they have only the general type server_error.
var admissionRefusal = regexp.MustCompile(`^cli-bridge (is saturated: |admission timed out after )`)

// isRejection reports whether an error document says that a run never began, because the bridge was full.
func isRejection(document []byte) bool {
	root, _ := jsonx.Parse(document)
	failure := root.Get("error")
	switch failure.Get("type").Text {
	case "admission_rejected", "executor_saturated":
		return true
	case "server_error":
		return admissionRefusal.MatchString(failure.Get("message").Text)
	}
	return false
}

// StartTurn implements [providers.TurnRunner]. The run outlives the connection, and a repeat attaches to it.
func (p *Provider) StartTurn(ctx context.Context, turn providers.Turn) error {
	if err := p.checkSessionModel(ctx, turn); err != nil {
		return err
	}
	return p.submit(ctx, turn, 0)
}

// submit returns nil once the bridge knows an attempt, whether that runs, is queued or was rejected.
func (p *Provider) submit(ctx context.Context, turn providers.Turn, attempt int) error {
	// The bridge does not answer while a run is queued, which can take minutes.
	errQueued := errors.New("the run is queued")
	sending, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stopPolling := wait.Every(sending, queuePoll, func(ctx context.Context) {
		if known, _ := p.knows(ctx, turn, attempt); known {
			stop(errQueued)
		}
	})
	defer stopPolling()

	request := rest.Request{Method: http.MethodPost, Path: "/v1/chat/completions", JSON: requestFor(turn, attempt)}
	response, err := p.api.Send(sending, request)
	if err == nil {
		response.Body.Close()
		return nil
	}
	failed, answered := errors.AsType[*rest.StatusError](err)
	switch {
	case !answered && errors.Is(context.Cause(sending), errQueued), answered && isRejection(failed.Body):
		return nil
	case answered && failed.Status == http.StatusNotImplemented:
		return failed.Refusal(p.config.Name, nil)
	}
	return rest.OrRefused(err, p.config.Name, nil)
}

// knows reports whether the bridge has a record of an attempt.
func (p *Provider) knows(ctx context.Context, turn providers.Turn, attempt int) (bool, error) {
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: runPath(turn, attempt)}, nil)
	return err == nil, rest.UnlessGone(rest.AboutSandbox(err))
}

// nextAttempt moves on from an attempt that was rejected, or whose output has expired, as cause says.
// An expired attempt is known to have been rejected only if the bridge has the next one. Otherwise cause is returned.
// more is false once the turn has a result, or the reader has stopped.
func (p *Provider) nextAttempt(
	ctx context.Context, turn providers.Turn, at *progress, cause error, yield func(providers.TurnOutput, error) bool,
) (more bool, _ error) {
	calls, cancel := context.WithTimeout(ctx, retryPause+attemptTimeout)
	defer cancel()
	sent, err := p.knows(calls, turn, at.Attempt+1)
	if err != nil {
		return true, err
	}
	if !sent && !errors.Is(cause, errRejected) {
		return true, cause
	}

	*at = progress{Attempt: at.Attempt + 1}
	output := providers.TurnOutput{Offset: string(jsonx.MustMarshal(at))}
	if at.Attempt == 1 {
		warning := contract.Warning{Code: "provider_busy", Message: "the bridge is full, and the turn waits for room"}
		output.Events = []contract.Event{contract.WarningEvent(warning)}
	}
	if !yield(output, nil) {
		return false, nil
	}
	if sent {
		return true, nil
	}
	result, err := p.resubmit(calls, turn, at.Attempt)
	if result != nil {
		yield(providers.TurnOutput{Result: result}, nil)
	}
	return result == nil, err
}

// resubmit sends an attempt after a pause. It returns a result if the turn ends without that attempt.
func (p *Provider) resubmit(ctx context.Context, turn providers.Turn, attempt int) (*contract.Result, error) {
	due := time.Now().Add(retryPause)
	for time.Now().Before(due) {
		if err := wait.Sleep(ctx, cancelPoll); err != nil {
			return nil, err
		}
		if p.isCancelled(turn) {
			return &contract.Result{Status: contract.TurnCancelled}, nil
		}
	}
	err := p.submit(ctx, turn, attempt)
	if refusal, refused := errors.AsType[*contract.Error](err); refused {
		return &contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonStartFailed, Error: refusal.Message}, nil
	}
	if err != nil || !p.isCancelled(turn) {
		return nil, err
	}
	return nil, p.CancelTurn(ctx, turn) // The first cancel may have come before the bridge knew this attempt.
}

func (p *Provider) isCancelled(turn providers.Turn) bool {
	_, cancelled := p.cancelled.Get(runID(turn, 0))
	return cancelled
}

// CancelTurn implements [providers.TurnRunner]. It cancels each attempt in turn, until the bridge knows no more.
func (p *Provider) CancelTurn(ctx context.Context, turn providers.Turn) error {
	p.cancelled.Put(runID(turn, 0), struct{}{})
	for attempt := 0; ; attempt++ {
		_, err := p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: runPath(turn, attempt) + "/cancel"}, nil)
		if err != nil {
			return rest.UnlessGone(rest.AboutSandbox(err))
		}
	}
}
