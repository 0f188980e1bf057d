// Package tangle stands in for Tangle Sandbox's control API, and for the runtime in its sandboxes.
package tangle

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

type server struct {
	*standin.Fleet

	mu      sync.Mutex
	byKey   map[string]*standin.Sandbox
	details map[*standin.Sandbox]*details
}

// details are what Tangle knows of a sandbox besides the fleet.
type details struct {
	// looks counts the GETs. The first finds it provisioning, and the second running without its filesystem.
	looks    int
	deleting bool
	failed   bool
	// stopping says that the sandbox stops after the next GET.
	stopping bool
	idleFor  time.Duration
	// endsAt is the end of its lifetime, which it does not reach if it stays stopped for too long.
	endsAt time.Time
	// runs is by execution id, and latest by session id.
	runs   map[string]*standin.Run
	latest map[string]string
	links  map[string]*link
}

const looksUntilReady = 2

// keptByDefault is how long a stopped sandbox is kept unless its create says otherwise. The real default is not published.
const keptByDefault = 24 * time.Hour

// implicitDomains are some of the hosts that a strict policy allows unless it is told not to.
var implicitDomains = []string{"router.tangle.tools", "github.com", "codeload.github.com"}

// Start serves until the test ends. Its environments are "universal", and "old", whose runtime cannot replay.
func Start(t testing.TB, changes ...func(*tangle.Config)) standin.Service {
	s := &server{Fleet: standin.NewFleet(t), byKey: map[string]*standin.Sandbox{}, details: map[*standin.Sandbox]*details{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/sandboxes", s.guard(s.create))
	mux.HandleFunc("GET /v1/sandboxes", s.guard(s.list))
	mux.HandleFunc("GET /v1/sandboxes/{id}", s.guard(s.get))
	mux.HandleFunc("DELETE /v1/sandboxes/{id}", s.guard(s.remove))
	mux.HandleFunc("POST /v1/sandboxes/{id}/{change}", s.guard(s.stopOrResume))
	s.routeRuntime(mux)
	config := tangle.Config{APIKey: standin.APIKey, APIURL: standin.Serve(t, mux), Settle: standin.Settle}
	return standin.NewService(s.Fleet, tangle.Name, tangle.New, config, changes)
}

func fail(w http.ResponseWriter, status int, code, message string) {
	standin.Reply(w, status, standin.Object{"error": standin.Object{"code": code, "message": message}})
}

func (s *server) guard(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !standin.HasBearer(r):
			fail(w, http.StatusUnauthorized, "UNAUTHORIZED", "invalid API key")
		case s.Throttles():
			w.Header().Set("Retry-After", s.RetryAfter())
			fail(w, http.StatusTooManyRequests, "RATE_LIMITED", "too many requests")
		default:
			next(w, r)
		}
	}
}

// with calls a function on a sandbox's details, under the lock.
func (s *server) with(sandbox *standin.Sandbox, use func(*details)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.details[sandbox] == nil {
		s.details[sandbox] = &details{runs: map[string]*standin.Run{}, latest: map[string]string{}, links: map[string]*link{}}
	}
	use(s.details[sandbox])
}

func (s *server) describe(sandbox *standin.Sandbox) standin.Object {
	status, filesystem := "running", "ready"
	s.with(sandbox, func(d *details) {
		switch {
		case !sandbox.Exists():
			status = "deleted"
		case d.failed:
			status = "failed"
		case sandbox.Stopped() || d.deleting:
			status = "stopped"
		case d.looks == 0:
			status, filesystem = "provisioning", "transitioning"
		case d.looks < looksUntilReady:
			filesystem = "transitioning"
		}
	})
	described := standin.Object{
		"id": sandbox.ID, "status": status, "filesystemIncarnationReadiness": filesystem,
		"metadata": sandbox.Labels, "createdAt": sandbox.CreatedAt,
	}
	if ends := sandbox.EndsAt(); !ends.IsZero() {
		described["expiresAt"] = ends
	}
	return described
}

type createRequest struct {
	Key         string                     `json:"idempotencyKey"`
	Environment string                     `json:"environment"`
	Env         map[string]string          `json:"env"`
	Metadata    map[string]json.RawMessage `json:"metadata"`
	MaxSeconds  int                        `json:"maxLifetimeSeconds"`
	IdleSeconds int                        `json:"idleTimeoutSeconds"`
	KeptSeconds int                        `json:"deleteAfterStoppedSeconds"`
	Backend     contract.BackendOptions    `json:"backend"`
	Egress      struct {
		Mode     string   `json:"mode"`
		Domains  []string `json:"allowDomains"`
		Implicit *bool    `json:"includeImplicitDomains"`
	} `json:"egressPolicy"`
	Git struct {
		URL string `json:"url"`
	} `json:"git"`
}

func (s *server) create(w http.ResponseWriter, r *http.Request) {
	var request createRequest
	body := standin.Read(r, &request)
	if request.Key != r.Header.Get("Idempotency-Key") || request.MaxSeconds == 0 {
		fail(w, http.StatusBadRequest, "VALIDATION_ERROR", "the key must be in the header and the body, and there must be a lifetime")
		return
	}
	labels := map[string]string{}
	for name, value := range request.Metadata {
		parsed, _ := jsonx.Parse(value)
		labels[name] = parsed.Text
	}
	s.BeforeCreate()
	s.mu.Lock()
	sandbox, outcome := s.byKey[request.Key], "idempotent_replay"
	if sandbox == nil || s.Traps().IgnoreKeys {
		sandbox, outcome = s.Add(labels, request.Env, body), "created"
		s.byKey[request.Key] = sandbox
	}
	s.mu.Unlock()
	if !bytes.Equal(body, sandbox.Request) {
		fail(w, http.StatusConflict, "IDEMPOTENCY_CONFLICT", "the key has another request")
		return
	}
	if outcome == "created" {
		lifetime := time.Duration(request.MaxSeconds) * time.Second
		sandbox.EndAfter(min(lifetime, cmp.Or(s.Traps().LifetimeCap, lifetime)))
		s.with(sandbox, func(d *details) { d.provision(sandbox, request) })
	}
	s.AfterCreate()
	described := s.describe(sandbox)
	described["createReceipt"] = standin.Object{"outcome": outcome, "idempotencyKeyApplied": !s.Traps().IgnoreKeys}
	standin.Reply(w, http.StatusCreated, described)
}

func (d *details) provision(sandbox *standin.Sandbox, request createRequest) {
	d.endsAt = sandbox.EndsAt()
	kept := cmp.Or(time.Duration(request.KeptSeconds)*time.Second, keptByDefault)
	sandbox.OnStop(func() { sandbox.EndAfter(min(kept, time.Until(d.endsAt))) })
	if egress := request.Egress; egress.Mode == "strict" {
		if *cmp.Or(egress.Implicit, new(true)) {
			egress.Domains = append(egress.Domains, implicitDomains...)
		}
		sandbox.SetNetwork(standin.Network{Allowed: egress.Domains})
	}
	d.idleFor = time.Duration(request.IdleSeconds) * time.Second
	sandbox.StopAfter(d.idleFor)
	if request.Git.URL != "" {
		code, err := sandbox.Run(context.Background(), sandbox.Command(nil, "git", "clone", "-q", "--", request.Git.URL, "."))
		d.failed = code != 0 || err != nil
	}
	for _, file := range cmp.Or(request.Backend.Profile, &contract.Profile{}).Resources.Files {
		d.failed = sandbox.Write(file.Path, strings.NewReader(file.Resource.Content)) != nil || d.failed
	}
}

// get describes a sandbox, even one that has been deleted.
func (s *server) get(w http.ResponseWriter, r *http.Request) {
	for _, sandbox := range s.Made() {
		if sandbox.ID == r.PathValue("id") {
			described := s.describe(sandbox)
			s.with(sandbox, func(d *details) {
				d.looks++
				if d.stopping {
					d.stopping = false
					sandbox.Stop()
				}
				if d.deleting {
					sandbox.Remove()
				}
			})
			standin.Reply(w, http.StatusOK, described)
			return
		}
	}
	fail(w, http.StatusNotFound, "NOT_FOUND", "no such sandbox")
}

// remove only marks a sandbox as deleted. It is torn down after the next GET of it.
func (s *server) remove(w http.ResponseWriter, r *http.Request) {
	sandbox := s.Get(r.PathValue("id"))
	if sandbox == nil {
		fail(w, http.StatusNotFound, "NOT_FOUND", "no such sandbox")
		return
	}
	s.with(sandbox, func(d *details) { d.deleting = true })
	w.WriteHeader(http.StatusNoContent)
}

// stopOrResume only begins the change. A sandbox that resumes is provisioned again, and its sessions have forgotten their runs.
func (s *server) stopOrResume(w http.ResponseWriter, r *http.Request) {
	sandbox, change := s.Get(r.PathValue("id")), r.PathValue("change")
	switch {
	case sandbox == nil || (change != "stop" && change != "resume"):
		fail(w, http.StatusNotFound, "NOT_FOUND", "no such sandbox")
	case s.IsBusy() || sandbox.Stopped() == (change == "stop"):
		fail(w, http.StatusConflict, "INVALID_STATE", "the sandbox cannot do that now")
	case change == "stop":
		s.with(sandbox, func(d *details) { d.stopping = true })
		w.WriteHeader(http.StatusAccepted)
	case s.LacksCapacity():
		fail(w, http.StatusTooManyRequests, "QUOTA_EXCEEDED", "too many sandboxes are running")
	default:
		s.with(sandbox, func(d *details) {
			d.looks = 0
			clear(d.runs)
			clear(d.latest)
			clear(d.links)
			sandbox.Resume()
			sandbox.EndAfter(time.Until(d.endsAt))
			sandbox.StopAfter(d.idleFor)
		})
		w.WriteHeader(http.StatusAccepted)
	}
}

func (s *server) list(w http.ResponseWriter, r *http.Request) {
	if s.Traps().FailLookups {
		fail(w, http.StatusInternalServerError, "INTERNAL", "the list is unavailable")
		return
	}
	all, partial := s.Listed(), s.Traps().PartialLists
	if partial {
		all = nil
	}
	page, _ := s.Page(all, r.URL.Query().Get("offset"), r.URL.Query().Get("limit"))
	standin.Reply(w, http.StatusOK, standin.Object{
		"sandboxes": standin.Each(page, s.describe), "total": len(all), "listingComplete": !partial,
	})
}
