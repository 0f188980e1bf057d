package daytona

import (
	"net/http"
	"strings"

	"github.com/agentmesh/agentmesh/internal/standin"
)

// snapshotID differs from the name, since a delete takes only the id.
func snapshotID(idOrName string) string { return "id-" + strings.TrimPrefix(idOrName, "id-") }

func (s *server) snapshotRoutes(mux *http.ServeMux) {
	mux.HandleFunc("POST /sandbox/{sandboxIdOrName}/snapshot", s.about(s.snapshot))
	mux.HandleFunc("GET /snapshots/{id}", s.guard(func(w http.ResponseWriter, r *http.Request) {
		if id := snapshotID(r.PathValue("id")); s.HasSnapshot(id) {
			standin.Reply(w, http.StatusOK, standin.Object{"id": id, "state": "active"})
			return
		}
		fail(w, http.StatusNotFound, "Snapshot not found")
	}))
	mux.HandleFunc("DELETE /snapshots/{id}", s.guard(func(w http.ResponseWriter, r *http.Request) {
		if !s.DeleteSnapshot(r.PathValue("id")) {
			fail(w, http.StatusNotFound, "Snapshot not found")
		}
	}))
}

// snapshot only begins one. It is taken, and shows, after the next look at its sandbox.
func (s *server) snapshot(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request struct {
		Name   string `json:"name"`
		Memory bool   `json:"includeMemory"`
	}
	switch standin.Read(r, &request); {
	case request.Memory:
		fail(w, http.StatusBadRequest, "Container sandboxes do not support memory snapshots")
	case s.HasSnapshot(snapshotID(request.Name)) || s.detailsOf(sandbox).state != "started":
		fail(w, http.StatusConflict, "Snapshot exists, or a state change is in progress")
	default:
		s.change(sandbox, func(d *details) { d.state, d.snapshot = "snapshotting", request.Name })
		s.AfterSnapshot()
		standin.Reply(w, http.StatusOK, s.describe(sandbox))
	}
}
