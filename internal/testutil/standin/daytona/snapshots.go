package daytona

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
)

// snapshotID differs from the name, since a delete takes only the id.
func snapshotID(idOrName string) string { return "id-" + strings.TrimPrefix(idOrName, "id-") }

func (s *server) snapshotRoutes(mux *http.ServeMux) {
	mux.HandleFunc("POST /sandbox/{sandboxIdOrName}/snapshot", s.about(s.snapshot))
	mux.HandleFunc("GET /snapshots/{id}", s.guard(func(w http.ResponseWriter, r *http.Request) {
		if id := snapshotID(r.PathValue("id")); s.Snapshots.Has(id) {
			standin.Reply(w, http.StatusOK, standin.Object{"id": id, "state": s.advanceSnapshot(id, "pending", "active")})
			return
		}
		fail(w, http.StatusNotFound, "Snapshot not found")
	}))
	mux.HandleFunc("POST /snapshots/{id}/activate", s.guard(func(w http.ResponseWriter, r *http.Request) {
		if state := s.advanceSnapshot(r.PathValue("id"), "inactive", "pending"); state != "inactive" {
			fail(w, http.StatusBadRequest, "Snapshot cannot be activated - it is in "+state+" state")
			return
		}
		standin.Reply(w, http.StatusOK, standin.Object{"id": r.PathValue("id"), "state": "pending"})
	}))
	mux.HandleFunc("DELETE /snapshots/{id}", s.guard(func(w http.ResponseWriter, r *http.Request) {
		if !s.Snapshots.Delete(r.PathValue("id")) {
			fail(w, http.StatusNotFound, "Snapshot not found")
		}
	}))
}

// advanceSnapshot returns a snapshot's state, and changes it afterwards if it is the given one.
func (s *server) advanceSnapshot(id, from, to string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := cmp.Or(s.snapshotStates[id], "active")
	if state == from {
		s.snapshotStates[id] = to
	}
	return state
}

// stateForCreate returns the state in which a create finds its snapshot. One that is pending is active for the next.
func (s *server) stateForCreate(name string) string {
	id := snapshotID(name)
	if s.Snapshots.Has(id) && s.Spring(func(t *standin.Traps) *int { return &t.InactiveSnapshots }) {
		s.advanceSnapshot(id, "active", "inactive")
	}
	return s.advanceSnapshot(id, "pending", "active")
}

// snapshot only begins a snapshot. It is taken, and can be found, after the next GET of its sandbox.
func (s *server) snapshot(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request struct {
		Name   string `json:"name"`
		Memory bool   `json:"includeMemory"`
	}
	standin.Read(r, &request)
	switch {
	case request.Memory:
		fail(w, http.StatusBadRequest, "Container sandboxes do not support memory snapshots")
	case s.Snapshots.Has(snapshotID(request.Name)) || s.detailsOf(sandbox).state != "started":
		fail(w, http.StatusConflict, "Snapshot exists, or a state change is in progress")
	default:
		s.change(sandbox, func(d *details) { d.state, d.snapshot = "snapshotting", request.Name })
		s.AfterSnapshot()
		standin.Reply(w, http.StatusOK, s.describe(sandbox))
	}
}
