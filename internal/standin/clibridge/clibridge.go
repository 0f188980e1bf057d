// Package clibridge stands in for CLI Bridge. Its one sandbox is the bridge's machine, and is no part of any count.
package clibridge

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/standin"
	"github.com/agentmesh/agentmesh/providers/clibridge"
)

type server struct {
	*standin.Fleet
	machine *standin.Sandbox

	mu   sync.Mutex
	runs map[string]*standin.Run
}

// Start serves until the test ends. Its harness is opencode. The traps of a create apply to the start of a run.
func Start(t testing.TB, changes ...func(*clibridge.Config)) standin.Service {
	s := &server{Fleet: standin.NewFleet(t), machine: standin.NewFleet(t).Add(nil, nil, nil), runs: map[string]*standin.Run{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, r *http.Request) {
		s.AwaitReady(r.Context())
		standin.Reply(w, http.StatusOK, standin.Object{"status": "ok"})
	})
	mux.HandleFunc("POST /v1/chat/completions", s.chat)
	mux.HandleFunc("GET /v1/runs/{id}", s.about(report))
	mux.HandleFunc("GET /v1/runs/{id}/events", s.about(s.replay))
	mux.HandleFunc("POST /v1/runs/{id}/cancel", s.about(func(w http.ResponseWriter, _ *http.Request, run *standin.Run) {
		run.Cancel()
		standin.Reply(w, http.StatusAccepted, standin.Object{"cancelled": true})
	}))
	url := standin.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !standin.HasBearer(r) {
			fail(w, http.StatusUnauthorized, "invalid_authentication_error", "invalid bearer")
			return
		}
		mux.ServeHTTP(w, r)
	}))
	return standin.NewService(s.Fleet, clibridge.Name, clibridge.New, clibridge.Config{APIKey: standin.APIKey, APIURL: url}, changes)
}

func fail(w http.ResponseWriter, status int, kind, message string) {
	standin.Reply(w, status, standin.Object{"error": standin.Object{"type": kind, "message": message}})
}

func (s *server) about(next func(http.ResponseWriter, *http.Request, *standin.Run)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		run := s.runs[r.PathValue("id")]
		s.mu.Unlock()
		if run == nil {
			fail(w, http.StatusNotFound, "not_found_error", "run not found")
			return
		}
		next(w, r, run)
	}
}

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
}

func (c chatRequest) problem() string {
	for name := range c.Env {
		if credential.MatchString(name) {
			return "env must not hold " + name
		}
	}
	if harness, _, _ := strings.Cut(c.Model, "/"); harness != "opencode" {
		return "no backend matches " + c.Model
	}
	if !runID.MatchString(c.RunID) || c.Provider == "" || c.EnvironmentID == "" || c.SessionID == "" || c.ExecutionID == "" || len(c.Messages) == 0 {
		return "a run needs a message and all five ids"
	}
	return ""
}

func (s *server) chat(w http.ResponseWriter, r *http.Request) {
	var request chatRequest
	body := standin.Read(r, &request)
	if problem := request.problem(); problem != "" {
		fail(w, http.StatusBadRequest, "invalid_request_error", problem)
		return
	}
	if s.Throttles() {
		w.Header().Set("Retry-After", s.RetryAfter())
		fail(w, http.StatusServiceUnavailable, "admission_rejected", "the queue is full")
		return
	}
	s.BeforeCreate()
	s.mu.Lock()
	run := s.runs[request.RunID]
	if run == nil {
		cmd := s.machine.Command(request.Env, "/bin/sh", "-c", request.Messages[0].Content)
		cmd.Dir = s.machine.Path(request.Cwd)
		run = s.StartRun(s.machine, cmd, body, standin.Script{Line: say, End: s.end})
		s.runs[request.RunID] = run
	}
	s.mu.Unlock()
	if !bytes.Equal(body, run.Request) {
		fail(w, http.StatusConflict, "run_identity_conflict", "the run has another request")
		return
	}
	s.AfterCreate()
	s.replay(w, r, run)
}

// frame has its id after its data. Without data it is an id alone.
func frame(data standin.Object) func(int) string {
	return func(number int) string {
		if data == nil {
			return fmt.Sprintf("id: %d\n\n", number)
		}
		return fmt.Sprintf("data: %s\nid: %d\n\n", jsonx.MustMarshal(data), number)
	}
}

func say(run *standin.Run, line string) {
	run.Add(frame(standin.Object{"choices": []standin.Object{{"delta": standin.Object{"content": strings.ToValidUTF8(line, "\uFFFD")}}}}))
}

func (s *server) end(run *standin.Run, code int, cancelled bool) {
	switch {
	case cancelled:
		run.End("cancelled")
	case s.Traps().NoOutcome:
		run.End("unknown")
	case code != 0:
		run.Add(frame(standin.Object{"error": standin.Object{"type": "upstream", "message": fmt.Sprint("the agent exited with status ", code)}}))
		run.End("error")
	default:
		frames, _, _ := run.State()
		run.Add(frame(standin.Object{
			"choices": []standin.Object{{"delta": standin.Object{}, "finish_reason": "stop"}},
			"usage":   standin.Object{"prompt_tokens": 7, "completion_tokens": len(frames)},
		}))
		run.Add(frame(nil))
		run.End("done")
	}
}

func (s *server) replay(w http.ResponseWriter, r *http.Request, run *standin.Run) {
	cursor, _ := strconv.Atoi(r.Header.Get("Last-Event-ID"))
	if frames, _, _ := run.State(); cursor > len(frames) {
		fail(w, http.StatusConflict, "invalid_replay_cursor", "the cursor is ahead of the run")
		return
	}
	s.Stream(w, r, run, cursor)
	fmt.Fprint(w, "data: [DONE]\n\n")
}

func report(w http.ResponseWriter, _ *http.Request, run *standin.Run) {
	_, status, _ := run.State()
	standin.Reply(w, http.StatusOK, standin.Object{"status": cmp.Or(status, "running"), "terminal": status != ""})
}
