package clibridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

type chatRequest struct {
	Model         string            `json:"model"`
	Messages      []message         `json:"messages"`
	Stream        bool              `json:"stream"`
	RunID         string            `json:"run_id"`
	Provider      string            `json:"provider"`
	EnvironmentID string            `json:"environment_id"`
	SessionID     string            `json:"session_id"`
	ExecutionID   string            `json:"execution_id"`
	Profile       *contract.Profile `json:"agent_profile,omitzero"`
	Cwd           string            `json:"cwd,omitzero"`
	Env           map[string]string `json:"env,omitzero"`
	Execution     execution         `json:"execution"`
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type execution struct {
	// Kind is always "host": "sandbox" would make a sandbox of which the mesh has no record.
	Kind    string          `json:"kind"`
	Timeout contract.Millis `json:"timeoutMs,omitzero"`
}

func requestFor(turn providers.Turn) chatRequest {
	ref, options := rest.Ref(turn), turn.Input.Options()
	request := chatRequest{
		Model: turn.Backend, Messages: []message{{"user", strings.Join(rest.Texts(turn.Input), "\n")}}, Stream: true,
		RunID: ref.RunID, Provider: ref.Provider, EnvironmentID: ref.EnvironmentID, SessionID: ref.SessionID, ExecutionID: ref.ExecutionID,
		Profile: cmp.Or(options.Profile, turn.Environment.Profile.Inline), Env: turn.Environment.Env, Execution: execution{Kind: "host"},
	}
	if model := cmp.Or(options.Model.Model, cmp.Or(request.Profile, &contract.Profile{}).Model.Default); model != "" {
		request.Model += "/" + strings.TrimPrefix(model, turn.Backend+"/")
	}
	if cwd := turn.Environment.Workspace.Cwd; cwd != nil {
		request.Cwd = cwd.Path
	}
	if turn.Input.Timeout > 0 { // The mesh's own timeout comes first, and this one holds if the mesh is gone.
		request.Execution.Timeout = turn.Input.Timeout + contract.ToMillis(time.Minute)
	}
	return request
}

// StartTurn implements [providers.TurnRunner]. The run outlives the connection, and a repeat attaches to it.
func (p *Provider) StartTurn(ctx context.Context, turn providers.Turn) error {
	response, err := p.api.Send(ctx, rest.Request{Method: http.MethodPost, Path: "/v1/chat/completions", JSON: requestFor(turn)})
	if err == nil {
		response.Body.Close()
	}
	if failed, ok := errors.AsType[*rest.StatusError](err); ok {
		switch body, _ := jsonx.Parse(failed.Body); {
		case body.Get("error").Get("type").Text == "admission_rejected":
			return failed.Throttled()
		case failed.Status == http.StatusNotImplemented:
			return failed.Refusal(p.config.Name, nil)
		}
	}
	return rest.OrRefused(err, p.config.Name, nil)
}

func runPath(turn providers.Turn) string { return "/v1/runs/" + rest.Ref(turn).RunID }

// TurnOutput implements [providers.TurnRunner].
func (p *Provider) TurnOutput(ctx context.Context, turn providers.Turn, offset string) iter.Seq2[providers.TurnOutput, error] {
	return func(yield func(providers.TurnOutput, error) bool) {
		var at progress
		err := jsonx.Unmarshal([]byte(cmp.Or(offset, "{}")), &at)
		for err == nil {
			var more bool
			if more, err = p.follow(ctx, turn, &at, yield); !more {
				return
			}
		}
		if status := rest.StatusOf(err); status == http.StatusNotFound || status == http.StatusGone || status == http.StatusConflict {
			err = providers.ErrNoProcess // The bridge has forgotten the run, or that part of it.
		}
		yield(providers.TurnOutput{}, rest.OrThrottled(err))
	}
}

// follow yields what one connection has. Frames without an id belong to the next id, so they are held until it comes.
func (p *Provider) follow(ctx context.Context, turn providers.Turn, at *progress, yield func(providers.TurnOutput, error) bool) (more bool, _ error) {
	request := rest.Request{Method: http.MethodGet, Path: runPath(turn) + "/events"}
	if at.LastID != "" {
		request.Header = http.Header{"Last-Event-Id": {at.LastID}}
	}
	var held []contract.Event
	next := *at
	for frame, err := range p.api.Frames(ctx, request) {
		switch {
		case errors.Is(err, rest.ErrSilent):
			return true, nil
		case err != nil:
			return true, err
		case string(frame.Data) == "[DONE]":
			result, err := p.outcome(ctx, turn, next)
			if err == nil {
				yield(providers.TurnOutput{Events: held, Result: result}, nil)
			}
			return err != nil, err
		}
		if held = append(held, next.read(turn, frame.Data)...); frame.ID == "" {
			continue
		}
		next.LastID = frame.ID
		if *at = next; !yield(providers.TurnOutput{Events: held, Offset: string(jsonx.MustMarshal(next))}, nil) {
			return false, nil
		}
		held = nil
	}
	return true, io.ErrUnexpectedEOF
}

// outcome asks how a run ended. Its stream ends in [DONE] even if the bridge crashed in the middle of it.
func (p *Provider) outcome(ctx context.Context, turn providers.Turn, at progress) (result *contract.Result, _ error) {
	var run struct {
		Status string `json:"status"`
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: runPath(turn) + "?wait_ms=30000"}, &run); err != nil {
		return nil, err
	}
	switch run.Status {
	case "done":
		result = &contract.Result{Status: contract.TurnCompleted}
	case "cancelled":
		result = &contract.Result{Status: contract.TurnCancelled}
	case "error":
		result = rest.AgentFailure(cmp.Or(at.Error, "no reason was given"))
	case "unknown":
		return nil, providers.ErrNoProcess
	default:
		return nil, fmt.Errorf("the run's stream has ended, and its status is %.32q", run.Status)
	}
	if at.Usage != (contract.Usage{}) {
		result.Usage = &at.Usage
	}
	return result, nil
}

// CancelTurn implements [providers.TurnRunner].
func (p *Provider) CancelTurn(ctx context.Context, turn providers.Turn) error {
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: runPath(turn) + "/cancel"}, nil)
	return rest.UnlessGone(rest.AboutSandbox(err))
}
