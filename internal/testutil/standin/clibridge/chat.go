package clibridge

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The bridge's default limits.
const (
	maxActive   = 8
	maxQueued   = 16
	runLifetime = 6 * time.Hour
)

var (
	runID      = regexp.MustCompile(`^[A-Za-z0-9][\w.:-]{0,127}$`)
	credential = regexp.MustCompile(`(?i)key|token|secret|password`)
)

type chatRequest struct {
	Model    string `json:"model"`
	Messages []struct {
		Content string `json:"content"`
	} `json:"messages"`
	RunID         string            `json:"run_id"`
	Provider      string            `json:"provider"`
	EnvironmentID string            `json:"environment_id"`
	SessionID     string            `json:"session_id"`
	ExecutionID   string            `json:"execution_id"`
	Cwd           string            `json:"cwd"`
	Env           map[string]string `json:"env"`
	Profile       *contract.Profile `json:"agent_profile"`
}

func (c chatRequest) problem() string {
	for name := range c.Env {
		if credential.MatchString(name) {
			return "env must not hold " + name
		}
	}
	ids := []string{c.Provider, c.EnvironmentID, c.SessionID, c.ExecutionID}
	if !runID.MatchString(c.RunID) || slices.Contains(ids, "") || len(c.Messages) == 0 {
		return "a run needs a message and all five ids"
	}
	return ""
}

// agreesWithProfile reports whether the request's model is the one that its profile asks for.
func (c chatRequest) agreesWithProfile() bool {
	harness, model, _ := strings.Cut(c.Model, "/")
	wanted := cmp.Or(c.Profile, &contract.Profile{}).Model
	if wanted.Default == "" {
		return wanted.Provider == "" || strings.HasPrefix(model, wanted.Provider+"/")
	}
	name := strings.TrimPrefix(wanted.Default, harness+"/")
	if wanted.Provider != "" && !strings.HasPrefix(name, wanted.Provider+"/") {
		name = wanted.Provider + "/" + name
	}
	return model == name
}

func (s *server) chat(w http.ResponseWriter, r *http.Request) {
	var request chatRequest
	body := standin.Read(r, &request)
	if problem := request.problem(); problem != "" {
		fail(w, http.StatusBadRequest, "invalid_request_error", problem)
		return
	}
	if harness, _, _ := strings.Cut(request.Model, "/"); !slices.Contains(harnesses, harness) {
		fail(w, http.StatusNotFound, "not_found_error", "no backend matches "+request.Model)
		return
	}
	s.BeforeCreate()
	run, first, created := s.claim(request, body)
	if !bytes.Equal(body, run.Request) {
		fail(w, http.StatusConflict, "run_identity_conflict", "the run has another request")
		return
	}
	request.Model, request.Profile = first.Model, cmp.Or(request.Profile, first.Profile)
	if created && !reflect.DeepEqual(request.Profile, first.Profile) {
		failRun(run, "session_binding_conflict", "the session is bound to another profile")
		fail(w, http.StatusConflict, "session_binding_conflict", "the session is bound to another profile")
		return
	}
	if created {
		if refusal := s.admit(run); refusal != "" {
			failRun(run, "server_error", refusal) // Only the reply has the refusal's own type.
			s.TurnedAway.Add(1)
			w.Header().Set("Retry-After", s.RetryAfter())
			fail(w, http.StatusServiceUnavailable, "admission_rejected", refusal)
			return
		}
		s.launch(run, request)
	}
	s.AfterCreate()
	s.replay(w, r, run)
}

// claim binds a run id for good, whatever becomes of the run. It also returns the first request of the session.
func (s *server) claim(request chatRequest, body []byte) (_ *standin.Run, first chatRequest, created bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.sessions[request.SessionID]; !known {
		s.sessions[request.SessionID] = request
	}
	created = s.runs[request.RunID] == nil
	if created {
		s.runs[request.RunID] = s.Runs.New(body)
	}
	return s.runs[request.RunID], s.sessions[request.SessionID], created
}

// admit waits for a slot, also after the client has left. It returns why there is none, or "".
func (s *server) admit(run *standin.Run) (refusal string) {
	const aborted = "cli-bridge admission aborted while queued"
	defer s.waiting.Add(-1)
	if s.waiting.Add(1)+int64(len(s.slots)) > maxActive+maxQueued {
		return "cli-bridge is saturated: bulk admission queue is full (16/16)"
	}
	if s.WaitWhile(run.Context(), func(traps standin.Traps) bool { return traps.HoldQueue }) != nil {
		return aborted
	}
	if s.Throttles() {
		return "cli-bridge admission timed out after 240000ms in the bulk lane"
	}
	select {
	case s.slots <- struct{}{}:
		context.AfterFunc(run.Context(), func() { <-s.slots })
		return ""
	case <-run.Context().Done():
		return aborted
	}
}

func (s *server) launch(run *standin.Run, request chatRequest) {
	if !request.agreesWithProfile() {
		failRun(run, "parse_error", "request model conflicts with agent_profile.model")
		return
	}
	limit := time.AfterFunc(cmp.Or(s.Traps().RunLifetime, runLifetime), func() {
		failRun(run, "run_lifetime_exceeded", "the run did not reach a terminal state in time")
	})
	context.AfterFunc(run.Context(), func() { limit.Stop() })
	cmd := s.machine.Command(request.Env, "/bin/sh", "-c", request.Messages[0].Content)
	cmd.Dir, cmd.Env = s.machine.Path(request.Cwd), append(cmd.Env, "MODEL="+request.Model)
	s.Runs.Launch(run, s.machine, cmd, standin.Script{Line: say, End: func(run *standin.Run, code int, cancelled bool) {
		s.end(run, code, cancelled, strings.HasPrefix(request.Model, "gemini"))
	}})
}

// frame encodes a server-sent event as the bridge does: the data, if there is any, and then the id.
func frame(data standin.Object) func(int) string {
	return func(number int) string {
		if data == nil {
			return fmt.Sprintf("id: %d\n\n", number)
		}
		return fmt.Sprintf("data: %s\nid: %d\n\n", jsonx.MustMarshal(data), number)
	}
}

func say(run *standin.Run, line string) {
	delta := standin.Object{"content": strings.ToValidUTF8(line, "\uFFFD")}
	run.Add(frame(standin.Object{"choices": []standin.Object{{"delta": delta}}}))
}

func failRun(run *standin.Run, kind, message string) {
	defer run.Cancel()
	run.Add(frame(standin.Object{"error": standin.Object{"type": kind, "message": message}}))
	if run.Context().Err() != nil {
		run.End("cancelled")
	}
	run.End("error")
}

func (s *server) end(run *standin.Run, code int, cancelled, estimated bool) {
	switch {
	case cancelled:
		run.End("cancelled")
	case s.Traps().NoOutcome:
		run.End("unknown")
	case code != 0:
		failRun(run, "upstream", fmt.Sprint("the agent exited with status ", code))
	default:
		frames, _, _ := run.State()
		run.Add(frame(standin.Object{
			"choices": []standin.Object{{"delta": standin.Object{}, "finish_reason": "stop"}},
			"usage":   standin.Object{"prompt_tokens": 7, "completion_tokens": len(frames), "estimated": estimated, "cost": 0.25},
		}))
		run.Add(frame(standin.Object{"choices": nil, "usage": standin.Object{"cost": 0.5, "cost_scope": "total"}}))
		run.Add(frame(nil))
		run.End("done")
	}
}
