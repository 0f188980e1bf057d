// Package clibridge stands in for CLI Bridge. Its one sandbox is the bridge's machine, and is no part of any count.
package clibridge

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/providers/clibridge"
)

type server struct {
	*standin.Fleet
	machine *standin.Sandbox

	// slots has an item for each run that is admitted, and waiting counts those that are not yet.
	slots   chan struct{}
	waiting atomic.Int64

	mu   sync.Mutex
	runs map[string]*standin.Run
	// sessions holds the first request of each.
	sessions map[string]chatRequest
}

// harnesses are those that a bridge has on by default.
var harnesses = []string{"claude-code", "kimi-code", "gemini"}

// Start serves until the test ends. The traps of a create, and Throttle, apply to the start of a run.
// A run has its model in $MODEL. The usage of the harness gemini is an estimate.
func Start(t testing.TB, changes ...func(*clibridge.Config)) standin.Service {
	s := &server{
		Fleet: standin.NewFleet(t), machine: standin.NewFleet(t).Add(nil, nil, nil), slots: make(chan struct{}, maxActive),
		runs: map[string]*standin.Run{}, sessions: map[string]chatRequest{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, r *http.Request) {
		s.AwaitReady(r.Context())
		var backends []standin.Object
		for _, name := range harnesses {
			backends = append(backends, standin.Object{"name": name, "state": "ready"})
		}
		standin.Reply(w, http.StatusOK, standin.Object{"status": "ok", "backends": backends})
	})
	mux.HandleFunc("GET /v1/sessions", s.listSessions)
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

func (s *server) replay(w http.ResponseWriter, r *http.Request, run *standin.Run) {
	cursor, _ := strconv.Atoi(r.Header.Get("Last-Event-ID"))
	if frames, _, _ := run.State(); cursor > len(frames) {
		fail(w, http.StatusConflict, "invalid_replay_cursor", "the cursor is ahead of the run")
		return
	}
	s.Runs.Stream(w, r, run, cursor)
	fmt.Fprint(w, "data: [DONE]\n\n")
}

func report(w http.ResponseWriter, _ *http.Request, run *standin.Run) {
	_, status, _ := run.State()
	standin.Reply(w, http.StatusOK, standin.Object{"status": cmp.Or(status, "running"), "terminal": status != ""})
}

func (s *server) listSessions(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var listed []standin.Object
	for id, first := range s.sessions {
		listed = append(listed, standin.Object{"externalId": id, "metadata": standin.Object{"model": first.Model}})
	}
	standin.Reply(w, http.StatusOK, standin.Object{"object": "list", "data": listed})
}
