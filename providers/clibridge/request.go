package clibridge

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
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

// runID names one attempt at a turn. The bridge never runs an id that it has once rejected, so each attempt needs its own.
func runID(turn providers.Turn, attempt int) string {
	if attempt == 0 {
		return rest.Ref(turn).RunID
	}
	return fmt.Sprint(rest.Ref(turn).RunID, ".", attempt)
}

func runPath(turn providers.Turn, attempt int) string { return "/v1/runs/" + runID(turn, attempt) }

func requestFor(turn providers.Turn, attempt int) chatRequest {
	ref, id := rest.Ref(turn), runID(turn, attempt)
	request := chatRequest{
		Messages: []message{{"user", strings.Join(rest.Texts(turn.Input), "\n")}}, Stream: true,
		RunID: id, Provider: ref.Provider, EnvironmentID: ref.EnvironmentID, SessionID: ref.SessionID, ExecutionID: id,
		Env: turn.Environment.Env, Execution: execution{Kind: "host"},
	}
	request.Model, request.Profile = modelAndProfile(turn)
	if cwd := turn.Environment.Workspace.Cwd; cwd != nil {
		request.Cwd = cwd.Path
	}
	if turn.Input.Timeout > 0 { // The mesh's own timeout comes first, and this one holds if the mesh is gone.
		request.Execution.Timeout = turn.Input.Timeout + contract.ToMillis(time.Minute)
	}
	return request
}

// modelAndProfile returns "harness[/provider][/model]", and a profile that agrees with it, as the bridge requires.
// A turn's own model takes the place of its profile's default.
func modelAndProfile(turn providers.Turn) (string, *contract.Profile) {
	options := turn.Input.Options()
	profile := cmp.Or(options.Profile, turn.Environment.Profile.Inline)
	wanted := cmp.Or(profile, &contract.Profile{}).Model
	model := strings.TrimPrefix(cmp.Or(options.Model.Model, wanted.Default), turn.Backend+"/")
	if model == "" {
		return turn.Backend, profile
	}
	if wanted.Provider != "" && !strings.HasPrefix(model, wanted.Provider+"/") {
		model = wanted.Provider + "/" + model
	}
	if wanted.Default != "" && options.Model.Model != "" && options.Model.Model != wanted.Default {
		agreeing := *profile
		agreeing.Model.Default = model
		profile = &agreeing
	}
	return turn.Backend + "/" + model, profile
}

// checkSessionModel refuses a model other than the session's first, since the bridge would silently use the first instead.
func (p *Provider) checkSessionModel(ctx context.Context, turn providers.Turn) error {
	model, _ := modelAndProfile(turn)
	if model == turn.Backend {
		return nil
	}
	var sessions struct {
		Data []struct {
			ID       string `json:"externalId"`
			Metadata struct {
				Model string `json:"model"`
			} `json:"metadata"`
		} `json:"data"`
	}
	// The bridge has no look-up of one such session, and lists only the 500 that were last used.
	if _, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: "/v1/sessions?limit=500"}, &sessions); err != nil {
		return rest.OrRefused(err, p.config.Name, nil)
	}
	id := rest.Ref(turn).SessionID
	for _, session := range sessions.Data {
		if session.ID == id && cmp.Or(session.Metadata.Model, model) != model {
			const message = "the bridge keeps a session's first model; use that one, or give the turn a new sessionId"
			return contract.Errorf(contract.FailedPrecondition, message).WithField("turn.model")
		}
	}
	return nil
}
