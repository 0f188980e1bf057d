package e2b

import (
	"net/http"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
)

func snapshotID(name string) string { return "team/" + name + ":default" }

func describeSnapshot(name string) standin.Object {
	return standin.Object{"snapshotID": snapshotID(name), "names": []string{snapshotID(name)}}
}

func (s *server) snapshotRoutes(mux *http.ServeMux) {
	mux.HandleFunc("POST /sandboxes/{sandboxID}/snapshots", s.about(func(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
		var request struct {
			Name string `json:"name"`
		}
		standin.Read(r, &request)
		s.Snapshots.Take(sandbox, snapshotID(request.Name))
		s.AfterSnapshot()
		standin.Reply(w, http.StatusCreated, describeSnapshot(request.Name))
	}))
	mux.HandleFunc("GET /snapshots", s.guard(func(w http.ResponseWriter, r *http.Request) {
		var found []standin.Object
		if name := r.URL.Query().Get("name"); s.Snapshots.Has(snapshotID(name)) {
			found = append(found, describeSnapshot(name))
		}
		standin.Reply(w, http.StatusOK, found)
	}))
	mux.HandleFunc("DELETE /templates/{templateID}", s.guard(func(w http.ResponseWriter, r *http.Request) {
		if !s.Snapshots.Delete(r.PathValue("templateID")) {
			fail(w, http.StatusNotFound, "template not found")
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}))
}
