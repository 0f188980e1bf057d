// Package daytona stands in for Daytona's control API, and for the toolbox in its sandboxes.
package daytona

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/wire"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/daytona"
)

// BrokenImage is an image whose build fails.
const BrokenImage = "broken:1"

// EphemeralRegion is a target that takes only sandboxes that are deleted when they stop, and has no GPUs.
const EphemeralRegion = "ephemeral-only"

type server struct {
	*standin.Fleet
	proxyURL, firewallFile string

	mu      sync.Mutex
	details map[*standin.Sandbox]*details
	// snapshotStates has the snapshots that are not active, by id.
	snapshotStates map[string]string
}

// details are what Daytona knows of a sandbox besides the fleet.
// A change of state finishes only after one more GET.
type details struct {
	name, state, snapshot string
	blockAll              bool
	commands              int
	// desired is the state that was last asked for, while the sandbox is on its way there.
	desired string
	// autoStop counts from the last activity. An ephemeral sandbox is deleted when it stops.
	autoStop     time.Duration
	lastActivity time.Time
	ephemeral    bool
}

// Start serves until the test ends. Its snapshots are the default and "agents".
func Start(t testing.TB, changes ...func(*daytona.Config)) standin.Service {
	s := &server{Fleet: standin.NewFleet(t), details: map[*standin.Sandbox]*details{}, snapshotStates: map[string]string{}}
	s.firewallFile = filepath.Join(t.TempDir(), "firewall")
	testkit.Must(t, os.WriteFile(s.firewallFile, []byte(firewallScript), 0o600))
	s.proxyURL = standin.Serve(t, s.toolbox())
	mux := http.NewServeMux()
	mux.HandleFunc("POST /sandbox", s.guard(s.create))
	mux.HandleFunc("GET /sandbox", s.guard(s.list))
	mux.HandleFunc("GET /sandbox/{sandboxIdOrName}", s.about(s.get))
	mux.HandleFunc("DELETE /sandbox/{sandboxIdOrName}", s.about(s.remove))
	mux.HandleFunc("GET /sandbox/{sandboxIdOrName}/ports/{port}/preview-url", s.about(s.previewURL))
	s.lifetimeRoutes(mux)
	s.snapshotRoutes(mux)
	config := daytona.Config{APIKey: standin.APIKey, APIURL: standin.Serve(t, mux), Settle: standin.Settle}
	return standin.NewService(s.Fleet, daytona.Name, daytona.New, config, changes)
}

func fail(w http.ResponseWriter, status int, message string) {
	standin.Reply(w, status, standin.Object{"statusCode": status, "error": http.StatusText(status), "message": message})
}

func (s *server) guard(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.Check(wire.Daytona, r, standin.Route(r))
		switch {
		case !standin.HasBearer(r):
			fail(w, http.StatusUnauthorized, "Invalid credentials")
		case s.Throttles():
			w.Header().Set("Retry-After-sandbox-create", s.RetryAfter())
			fail(w, http.StatusTooManyRequests, "ThrottlerException: Too Many Requests")
		default:
			next(w, r)
		}
	}
}

// change returns a sandbox's details after a change to them.
func (s *server) change(sandbox *standin.Sandbox, change func(*details)) details {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.details[sandbox] == nil { // A test has planted it.
		s.details[sandbox] = &details{name: sandbox.ID, state: "started"}
	}
	change(s.details[sandbox])
	return *s.details[sandbox]
}

func (s *server) detailsOf(sandbox *standin.Sandbox) details {
	return s.change(sandbox, func(*details) {})
}

func (s *server) about(next func(http.ResponseWriter, *http.Request, *standin.Sandbox)) http.HandlerFunc {
	return s.guard(func(w http.ResponseWriter, r *http.Request) {
		wanted, listed := cmp.Or(r.PathValue("sandboxIdOrName"), r.PathValue("sandboxId")), s.Listed()
		named := slices.IndexFunc(listed, func(sandbox *standin.Sandbox) bool { return s.detailsOf(sandbox).name == wanted })
		sandbox := s.Get(wanted)
		switch {
		case sandbox != nil:
			next(w, r, sandbox)
		case s.Traps().FailLookups:
			fail(w, http.StatusInternalServerError, "Internal server error")
		case named >= 0:
			next(w, r, listed[named])
		default:
			fail(w, http.StatusNotFound, "Sandbox with ID or name "+wanted+" not found")
		}
	})
}

func (s *server) describe(sandbox *standin.Sandbox) standin.Object {
	details := s.detailsOf(sandbox)
	described := standin.Object{
		"id": sandbox.ID, "name": details.name, "state": details.state,
		"labels": sandbox.Labels, "env": sandbox.Env, "toolboxProxyUrl": s.proxyURL,
		"organizationId": "standin", "user": "daytona", "public": sandbox.Network().PublicPorts, "networkBlockAll": details.blockAll,
		"target": "us", "cpu": 1, "gpu": 0, "memory": 1, "disk": 3,
	}
	if details.state == "build_failed" {
		described["errorReason"] = "pull access denied"
	}
	if details.state == "started" && sandbox.Stopped() {
		described["state"] = stateAtRest(sandbox)
	}
	if desired := details.desired; desired != "" {
		described["desiredState"] = desired
	}
	if described["autoDeleteInterval"] = -1; details.ephemeral {
		described["autoDeleteInterval"] = 0
	}
	if ends := sandbox.EndsAt(); !ends.IsZero() {
		described["autoDestroyAt"] = ends
	}
	return described
}

func (s *server) create(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Name       string            `json:"name"`
		Snapshot   string            `json:"snapshot"`
		Env        map[string]string `json:"env"`
		Labels     map[string]string `json:"labels"`
		CPU        int               `json:"cpu"`
		GPU        int               `json:"gpu"`
		Target     string            `json:"target"`
		AutoDelete *int              `json:"autoDeleteInterval"`
		AutoStop   *int              `json:"autoStopInterval"`
		Public     bool              `json:"public"`
		BlockAll   bool              `json:"networkBlockAll"`
		TTLMinutes int               `json:"ttlMinutes"`
		Build      struct {
			Dockerfile string `json:"dockerfileContent"`
		} `json:"buildInfo"`
	}
	body := standin.Read(r, &request)
	ephemeral := request.AutoDelete != nil && *request.AutoDelete == 0
	state := s.stateForCreate(request.Snapshot)
	switch {
	case request.Snapshot != "" && request.Snapshot != "agents" && !s.Snapshots.Has(request.Snapshot):
		fail(w, http.StatusBadRequest, "Snapshot "+request.Snapshot+" not found")
		return
	case request.CPU > 0 && request.Build.Dockerfile == "":
		fail(w, http.StatusBadRequest, "Cannot specify Sandbox resources when using a snapshot")
		return
	case state != "active":
		fail(w, http.StatusBadRequest, "Snapshot "+request.Snapshot+" is "+state)
		return
	case request.GPU > 0 && !ephemeral:
		fail(w, http.StatusBadRequest, "GPU sandboxes must be ephemeral - set autoDeleteInterval to 0")
		return
	case request.Target == EphemeralRegion && !ephemeral:
		fail(w, http.StatusBadRequest, "Only ephemeral sandboxes are permitted in this region")
		return
	case request.GPU > 0 && request.Target == EphemeralRegion:
		fail(w, http.StatusBadRequest, "Total GPU limit exceeded. Maximum allowed: 0.")
		return
	case s.LacksCapacity():
		fail(w, http.StatusBadRequest, quotaIsFull)
		return
	}
	s.BeforeCreate()
	initial := details{name: request.Name, state: "creating", blockAll: request.BlockAll, ephemeral: ephemeral}
	initial.autoStop = minutes(*cmp.Or(request.AutoStop, new(15)))
	if request.Build.Dockerfile == "FROM "+BrokenImage {
		initial.state = "build_failed"
	}
	sandbox := s.addUnlessNamed(initial, func() *standin.Sandbox {
		return s.Snapshots.Restore(s.Add(request.Labels, request.Env, body), request.Snapshot)
	})
	if sandbox == nil {
		fail(w, http.StatusConflict, "Sandbox with name "+request.Name+" already exists")
		return
	}
	sandbox.SetNetwork(standin.Network{PublicPorts: request.Public})
	s.setTTL(sandbox, minutes(request.TTLMinutes))
	s.noteActivity(sandbox)
	if ephemeral {
		sandbox.OnStop(sandbox.Remove)
	}
	s.AfterCreate()
	standin.Reply(w, http.StatusOK, s.describe(sandbox))
}

func (s *server) addUnlessNamed(initial details, add func() *standin.Sandbox) *standin.Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	for sandbox, details := range s.details {
		if initial.name != "" && details.name == initial.name && sandbox.Exists() {
			return nil
		}
	}
	sandbox := add()
	s.details[sandbox] = &initial
	return sandbox
}

func (s *server) get(w http.ResponseWriter, _ *http.Request, sandbox *standin.Sandbox) {
	described := s.describe(sandbox)
	s.change(sandbox, func(d *details) {
		switch d.state {
		case "creating":
			d.state = "started"
		case "snapshotting":
			s.Snapshots.Take(sandbox, snapshotID(d.snapshot))
			d.state = "started"
		case "destroying":
			sandbox.Remove()
		default:
			d.advance(sandbox)
		}
	})
	standin.Reply(w, http.StatusOK, described)
}

func (s *server) remove(w http.ResponseWriter, _ *http.Request, sandbox *standin.Sandbox) {
	if d := s.detailsOf(sandbox); d.state == "creating" || d.state == "destroying" || d.desired != "" {
		fail(w, http.StatusConflict, "Sandbox state change in progress")
		return
	}
	s.change(sandbox, func(d *details) { d.name, d.state = "DESTROYED_"+d.name, "destroying" })
	standin.Reply(w, http.StatusOK, s.describe(sandbox))
}

func (s *server) list(w http.ResponseWriter, r *http.Request) {
	if s.Traps().FailLookups {
		fail(w, http.StatusInternalServerError, "Internal server error")
		return
	}
	query, labels := r.URL.Query(), map[string]string{}
	if query.Has("labels") && jsonx.Unmarshal([]byte(query.Get("labels")), &labels) != nil {
		fail(w, http.StatusBadRequest, "labels must be a JSON object")
		return
	}
	all := slices.DeleteFunc(s.ListedWith(labels), func(sandbox *standin.Sandbox) bool {
		return query.Has("states") && !slices.Contains(query["states"], fmt.Sprint(s.describe(sandbox)["state"]))
	})
	page, next := s.Page(all, query.Get("cursor"), query.Get("limit"))
	reply := standin.Object{"items": standin.Each(page, s.describe), "nextCursor": nil}
	if next != "" {
		reply["nextCursor"] = next
	}
	standin.Reply(w, http.StatusOK, reply)
}
