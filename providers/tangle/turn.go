package tangle

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

type runRequest struct {
	Agent     string                  `json:"id"`
	SessionID string                  `json:"sessionId"`
	TurnID    string                  `json:"turnId"`
	Parts     []contract.Part         `json:"parts"`
	Backend   contract.BackendOptions `json:"backend"`
	Ref       contract.ControlRef     `json:"runControlRef"`
}

// StartTurn implements [providers.TurnRunner]. The run outlives the connection, and a repeat attaches to it.
func (p *Provider) StartTurn(ctx context.Context, turn providers.Turn) error {
	ref, options := rest.Ref(turn), turn.Input.Options()
	if err := p.checkModelEndpoint(turn.Environment.Egress, options.Model.BaseURL); err != nil {
		return err
	}
	options.Type = turn.Backend
	options.Profile = cmp.Or(options.Profile, turn.Environment.Profile.Inline)
	options.Interactions = nil
	run := runRequest{Agent: "default", SessionID: ref.SessionID, TurnID: ref.RunID, Backend: options, Ref: ref}
	for _, text := range rest.Texts(turn.Input) {
		run.Parts = append(run.Parts, contract.Part{Type: "text", Text: base64.StdEncoding.EncodeToString([]byte(text))})
	}
	request := rest.Request{
		Method: http.MethodPost,
		Path:   runtimePath(turn.SandboxID, "/agents/run/stream"),
		Header: http.Header{"X-Execution-Id": {ref.ExecutionID}},
		JSON:   run,
	}
	for frame, err := range p.api.Frames(ctx, request) {
		switch {
		case err != nil:
			err = rest.FromProxy(ctx, waitIfUnavailable(ctx, err), p, turn.SandboxID)
			return rest.OrRefused(err, p.config.Name, rest.Secrets(turn))
		case frame.Event == "error":
			return contract.Errorf(contract.ProviderFailed, "provider %s did not start the turn: %s",
				p.config.Name, rest.Explain(frame.Data, rest.Secrets(turn)))
		case frame.Event == "execution.started" || frame.ID != "":
			return nil
		}
	}
	return io.ErrUnexpectedEOF
}

// checkModelEndpoint refuses a turn whose own endpoint its sandbox cannot reach. The policy is fixed at the create.
func (p *Provider) checkModelEndpoint(egress *contract.Egress, baseURL string) error {
	if baseURL == "" || egress == nil || egress.Mode != contract.EgressStrict {
		return nil
	}
	endpoint, err := url.Parse(baseURL)
	if err == nil && (egress.Lists(endpoint.Hostname()) || endpoint.Hostname() == p.config.ModelHost) {
		return nil
	}
	return contract.Errorf(contract.FailedPrecondition,
		"strict egress does not allow the model's baseUrl; list its host in allowDomains").
		WithField("turn.providerOptions.backend.model.baseUrl")
}

// TurnOutput implements [providers.TurnRunner].
// How Tangle takes a cursor is not published, so each connection replays from the start.
func (p *Provider) TurnOutput(ctx context.Context, turn providers.Turn, offset string) iter.Seq2[providers.TurnOutput, error] {
	return func(yield func(providers.TurnOutput, error) bool) {
		deliver := func(output providers.TurnOutput) bool {
			offset = output.Offset
			return yield(output, nil) && output.Result == nil
		}
		// A stream may end with no result, and then the session's status gives it. That status is used only after one more
		// replay, since only a replay that began after the run had ended is sure to have all its events.
		var outcome *contract.Result
		pause := wait.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}
		for {
			reader := newReader(turn)
			more, err := p.replay(ctx, reader, offset, deliver)
			if !more {
				return
			}
			if err == nil && outcome != nil {
				outcome.Usage = reader.usage
				deliver(providers.TurnOutput{Offset: offset, Result: outcome})
				return
			}
			if err == nil {
				outcome, err = p.outcome(ctx, turn)
			}
			if err == nil {
				err = pause.Wait(ctx)
			}
			if err != nil {
				yield(providers.TurnOutput{}, err)
				return
			}
		}
	}
}

// usageWait bounds the wait for the frame "done" after a result that has no usage.
const usageWait = 5 * time.Second

// replay delivers what one connection has after an offset, and reports whether more is wanted.
// It holds a result back until the usage has come, for at most usageWait.
func (p *Provider) replay(
	ctx context.Context, r *reader, offset string, deliver func(providers.TurnOutput) bool,
) (more bool, _ error) {
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	giveUp := time.AfterFunc(math.MaxInt64, func() { stop(rest.ErrSilent) }) // It is set once there is a result.
	defer giveUp.Stop()

	var last providers.TurnOutput
	reached := offset == ""
	path := runtimePath(r.turn.SandboxID, "/agents/run/"+rest.Ref(r.turn).ExecutionID+"/events")
	for frame, err := range p.api.Frames(reading, rest.Request{Method: http.MethodGet, Path: path}) {
		if errors.Is(err, rest.ErrSilent) {
			break
		}
		if err != nil {
			return true, aboutRun(rest.FromProxy(ctx, waitIfUnavailable(ctx, err), p, r.turn.SandboxID))
		}
		output, done := r.read(frame), frame.Event == "done"
		switch {
		case !reached && (output.Result != nil || done): // The replay no longer holds the offset.
			return true, providers.ErrNoProcess
		case !reached:
			reached = output.Offset == offset
		case done || last.Result != nil: // After the result, frames matter only for their usage.
		case output.Result != nil:
			last = output
			giveUp.Reset(usageWait)
		case !deliver(output):
			return false, nil
		}
		if done || r.usage != nil {
			break
		}
	}
	if last.Result == nil {
		return true, nil
	}
	last.Result.Usage = r.usage
	return deliver(last), nil
}

// aboutRun classes the error of a call whose path names a run.
func aboutRun(err error) error {
	if status := rest.StatusOf(err); status == http.StatusNotFound || status == http.StatusGone {
		return providers.ErrNoProcess
	}
	return err
}

// outcome returns a turn's result by its session's status, or nil while it runs.
func (p *Provider) outcome(ctx context.Context, turn providers.Turn) (*contract.Result, error) {
	var session struct {
		Status string `json:"status"`
		Active string `json:"activeExecutionId"`
		Latest string `json:"latestExecutionId"`
	}
	ref := rest.Ref(turn)
	err := p.callRuntime(ctx, turn.SandboxID, "/agents/sessions/"+ref.SessionID, nil, &session)
	switch {
	case err != nil || session.Active == ref.ExecutionID:
		return nil, aboutRun(err)
	case session.Latest != ref.ExecutionID:
		return nil, providers.ErrNoProcess
	case session.Status == "queued" || session.Status == "running":
		return nil, nil
	}
	switch status := contract.TurnStatus(session.Status); status {
	case contract.TurnCompleted, contract.TurnCancelled:
		return &contract.Result{Status: status}, nil
	case contract.TurnFailed:
		return rest.AgentFailure("no reason was given"), nil
	}
	return nil, providers.ErrNoProcess
}

// CancelTurn implements [providers.TurnRunner].
func (p *Provider) CancelTurn(ctx context.Context, turn providers.Turn) error {
	ref := rest.Ref(turn)
	var reply struct {
		Effect string `json:"effect"`
	}
	request := contract.NewCancelRequest("cancel-"+ref.RunID, ref, "")
	err := p.callRuntime(ctx, turn.SandboxID, "/agents/run/cancel", request, &reply)
	switch {
	case errors.Is(aboutRun(err), providers.ErrNoProcess):
		return nil
	case err == nil && reply.Effect == "unknown":
		outcome, err := p.outcome(ctx, turn)
		if outcome != nil || errors.Is(err, providers.ErrNoProcess) {
			return nil
		}
		return errors.Join(fmt.Errorf("provider %s could not tell whether it stopped the turn", p.config.Name), err)
	}
	return err
}
