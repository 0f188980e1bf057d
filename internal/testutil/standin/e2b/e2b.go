// Package e2b stands in for E2B's control API, and for the daemon in its sandboxes.
package e2b

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/wire"
	"github.com/agentmesh/agentmesh/providers/e2b"
)

type server struct {
	*standin.Fleet
	t testing.TB

	mu    sync.Mutex
	byKey map[string]*standin.Sandbox
}

// Start serves until the test ends. Its templates are "base" and "agents".
func Start(t testing.TB, changes ...func(*e2b.Config)) standin.Service {
	s := &server{Fleet: standin.NewFleet(t), t: t, byKey: map[string]*standin.Sandbox{}}
	s.KeepsMemory = true
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v2/sandboxes", s.guard(s.create))
	mux.HandleFunc("GET /v2/sandboxes", s.guard(s.list))
	mux.HandleFunc("GET /sandboxes/{sandboxID}", s.about(func(w http.ResponseWriter, _ *http.Request, sandbox *standin.Sandbox) {
		standin.Reply(w, http.StatusOK, describe(sandbox, true))
	}))
	mux.HandleFunc("DELETE /sandboxes/{sandboxID}", s.about(func(w http.ResponseWriter, _ *http.Request, sandbox *standin.Sandbox) {
		sandbox.Remove()
		w.WriteHeader(http.StatusNoContent)
	}))
	mux.HandleFunc("POST /sandboxes/{sandboxID}/timeout", s.about(s.setTimeout))
	mux.HandleFunc("POST /sandboxes/{sandboxID}/pause", s.about(s.pause))
	mux.HandleFunc("POST /v2/sandboxes/{sandboxID}/connect", s.about(s.connect))
	s.snapshotRoutes(mux)
	config := e2b.Config{
		APIKey: standin.APIKey, APIURL: standin.Serve(t, mux),
		SandboxURL: standin.Serve(t, s.proxy()), Settle: standin.Settle,
	}
	return standin.NewService(s.Fleet, e2b.Name, e2b.New, config, changes)
}

func fail(w http.ResponseWriter, status int, message string) {
	standin.Reply(w, status, standin.Object{"code": status, "message": message})
}

func (s *server) guard(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		route := standin.Route(r)
		if r.Method == http.MethodPost { // The description is older than these routes' second version.
			route = strings.TrimPrefix(route, "/v2")
		}
		s.Check(wire.E2B, r, route)
		switch {
		case r.Header.Get("X-API-Key") != standin.APIKey:
			fail(w, http.StatusUnauthorized, "invalid API key")
		case s.Throttles():
			w.Header().Set("Retry-After", s.RetryAfter())
			fail(w, http.StatusTooManyRequests, "rate limit exceeded")
		default:
			next(w, r)
		}
	}
}

func (s *server) about(next func(http.ResponseWriter, *http.Request, *standin.Sandbox)) http.HandlerFunc {
	return s.guard(func(w http.ResponseWriter, r *http.Request) {
		if sandbox := s.Get(r.PathValue("sandboxID")); sandbox != nil {
			next(w, r, sandbox)
			return
		}
		fail(w, http.StatusNotFound, "sandbox not found")
	})
}

// accessToken changes with each resume.
func accessToken(sandbox *standin.Sandbox) string {
	return fmt.Sprint("access-", sandbox.ID, "-", sandbox.Stretch().Number)
}

func describe(sandbox *standin.Sandbox, withToken bool) standin.Object {
	described := standin.Object{
		"sandboxID": sandbox.ID, "templateID": "base", "clientID": "standin", "envdVersion": "0.6.13", "state": "running", "domain": nil,
		"startedAt": sandbox.Stretch().Began, "endAt": cmp.Or(sandbox.StopsAt(), sandbox.EndsAt()), "cpuCount": 2,
		"memoryMB": 512, "diskSizeMB": 1024, "metadata": sandbox.Labels,
	}
	if sandbox.Stopped() {
		described["state"] = "paused"
	}
	if withToken {
		described["envdAccessToken"] = accessToken(sandbox)
		described["network"] = standin.Object{"allowPublicTraffic": sandbox.Network().PublicPorts, "maskRequestHost": hostMask(sandbox)}
	}
	return described
}

func (s *server) create(w http.ResponseWriter, r *http.Request) {
	var request struct {
		TemplateID string            `json:"templateID"`
		Timeout    int               `json:"timeout"`
		Metadata   map[string]string `json:"metadata"`
		EnvVars    map[string]string `json:"envVars"`
		Network    struct {
			AllowOut []string `json:"allowOut"`
			DenyOut  []string `json:"denyOut"`
			Public   *bool    `json:"allowPublicTraffic"`
		} `json:"network"`
	}
	body, key := standin.Read(r, &request), r.Header.Get("Idempotency-Key")
	switch {
	case request.TemplateID != "base" && request.TemplateID != "agents" && !s.Snapshots.Has(request.TemplateID):
		fail(w, http.StatusNotFound, "template '"+request.TemplateID+"' not found")
		return
	case lifetime(request.Timeout) > s.planLimit():
		fail(w, http.StatusBadRequest, "Timeout cannot be greater than 1 hours")
		return
	case len(request.Network.AllowOut) > 0 && !slices.Contains(request.Network.DenyOut, "0.0.0.0/0"):
		fail(w, http.StatusBadRequest, "domains in allowOut need 0.0.0.0/0 in denyOut")
		return
	case s.LacksCapacity():
		noCapacity(w)
		return
	}
	s.BeforeCreate()
	s.mu.Lock()
	// A key gives its first reply again, even once the sandbox is dead.
	sandbox := s.byKey[key]
	if sandbox == nil || key == "" || s.Traps().IgnoreKeys {
		sandbox = s.Snapshots.Restore(s.Add(request.Metadata, request.EnvVars, body), request.TemplateID)
		s.timeOut(sandbox, request.Timeout)
		sandbox.SetNetwork(standin.Network{PublicPorts: *cmp.Or(request.Network.Public, new(true)), Allowed: request.Network.AllowOut})
		s.byKey[key] = sandbox
	}
	s.mu.Unlock()
	if !bytes.Equal(body, sandbox.Request) {
		standin.Reply(w, http.StatusConflict, standin.Object{
			"code":       http.StatusConflict,
			"message":    "the key has another request",
			"error_code": "idempotency_request_mismatch",
		})
		return
	}
	s.AfterCreate()
	standin.Reply(w, http.StatusCreated, describeConnection(sandbox))
}

func noCapacity(w http.ResponseWriter) {
	w.Header().Set("Should-Retry", "true")
	standin.Reply(w, http.StatusServiceUnavailable, standin.Object{
		"code": http.StatusServiceUnavailable, "message": "not enough capacity", "error_code": "sandbox_capacity_unavailable",
	})
}

func (s *server) list(w http.ResponseWriter, r *http.Request) {
	if s.Traps().FailLookups {
		fail(w, http.StatusInternalServerError, "error when getting the list of sandboxes")
		return
	}
	query, labels := r.URL.Query(), map[string]string{}
	pairs, _ := url.ParseQuery(query.Get("metadata"))
	for name := range pairs {
		labels[name] = pairs.Get(name)
	}
	all := slices.DeleteFunc(s.ListedWith(labels), func(sandbox *standin.Sandbox) bool {
		return query.Has("state") && !strings.Contains(query.Get("state"), fmt.Sprint(describe(sandbox, false)["state"]))
	})
	slices.Reverse(all)
	page, next := s.Page(all, query.Get("nextToken"), query.Get("limit"))
	if next != "" {
		w.Header().Set("X-Next-Token", next)
	}
	standin.Reply(w, http.StatusOK, standin.Each(page, func(sandbox *standin.Sandbox) standin.Object { return describe(sandbox, false) }))
}
