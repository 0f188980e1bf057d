package tangle

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/wait"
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
	options.Type, options.Profile, options.Interactions = turn.Backend, cmp.Or(options.Profile, turn.Environment.Profile.Inline), nil
	run := runRequest{Agent: "default", SessionID: ref.SessionID, TurnID: ref.RunID, Backend: options, Ref: ref}
	for _, text := range rest.Texts(turn.Input) {
		run.Parts = append(run.Parts, contract.Part{Type: "text", Text: base64.StdEncoding.EncodeToString([]byte(text))})
	}
	request := rest.Request{Method: http.MethodPost, Path: runtimePath(turn.SandboxID, "/agents/run/stream"), Header: http.Header{"X-Execution-Id": {ref.ExecutionID}}, JSON: run}
	for frame, err := range p.api.Frames(ctx, request) {
		switch {
		case err != nil:
			return rest.OrRefused(rest.FromProxy(ctx, afterPause(ctx, err), p, turn.SandboxID), p.config.Name, rest.Secrets(turn))
		case frame.Event == "error":
			return contract.Errorf(contract.ProviderFailed, "provider %s did not start the turn: %s", p.config.Name, rest.Explain(frame.Data, rest.Secrets(turn)))
		case frame.Event == "execution.started" || frame.ID != "":
			return nil
		}
	}
	return io.ErrUnexpectedEOF
}

// TurnOutput implements [providers.TurnRunner]. How Tangle takes a cursor is not published, so each connection replays from the start.
func (p *Provider) TurnOutput(ctx context.Context, turn providers.Turn, offset string) iter.Seq2[providers.TurnOutput, error] {
	return func(yield func(providers.TurnOutput, error) bool) {
		deliver := func(output providers.TurnOutput) bool {
			offset = output.Offset
			return yield(output, nil) && output.Result == nil
		}
		// A stream may end with no result. The session's status then counts only if
		// it was known before a replay began, since only then was that replay whole.
		var outcome *contract.Result
		for pause := (wait.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}); ; {
			more, err := p.replay(ctx, turn, offset, deliver)
			if !more {
				return
			}
			if err == nil && outcome != nil {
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

// replay delivers what one connection has after an offset, and reports whether more is wanted.
func (p *Provider) replay(ctx context.Context, turn providers.Turn, offset string, deliver func(providers.TurnOutput) bool) (more bool, _ error) {
	reader, reached := newReader(turn), offset == ""
	path := runtimePath(turn.SandboxID, "/agents/run/"+rest.Ref(turn).ExecutionID+"/events")
	for frame, err := range p.api.Frames(ctx, rest.Request{Method: http.MethodGet, Path: path}) {
		if errors.Is(err, rest.ErrSilent) {
			break
		}
		if err != nil {
			return true, aboutRun(rest.FromProxy(ctx, afterPause(ctx, err), p, turn.SandboxID))
		}
		if frame.Event == "done" && reached {
			break
		}
		switch output := reader.read(frame); {
		case !reached && (output.Result != nil || frame.Event == "done"): // The replay no longer holds the offset.
			return true, providers.ErrNoProcess
		case !reached:
			reached = output.Offset == offset
		case !deliver(output):
			return false, nil
		}
	}
	return true, nil
}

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
	switch err := p.inside(ctx, turn.SandboxID, "/agents/sessions/"+ref.SessionID, nil, &session); {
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
	err := p.inside(ctx, turn.SandboxID, "/agents/run/cancel", contract.NewCancelRequest("cancel-"+ref.RunID, ref, ""), &reply)
	switch {
	case errors.Is(aboutRun(err), providers.ErrNoProcess):
		return nil
	case err == nil && reply.Effect == "unknown":
		if outcome, err := p.outcome(ctx, turn); outcome == nil && !errors.Is(err, providers.ErrNoProcess) {
			return cmp.Or(err, fmt.Errorf("provider %s could not tell whether it stopped the turn", p.config.Name))
		}
	}
	return err
}
