package tangle

import (
	"crypto/rand"
	"net/http"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
)

// link is a preview link. It is ready from the second GET of it, and is forgotten when its sandbox resumes.
type link struct{ port, looks int }

// createLink makes a new link each time, since the service does not promise to reuse one.
func (s *server) createLink(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request struct {
		Port     int    `json:"port"`
		Protocol string `json:"protocol"`
	}
	standin.Read(r, &request)
	if request.Port < 1 || request.Port > 65535 || request.Protocol != "tcp" {
		fail(w, http.StatusBadRequest, "VALIDATION_ERROR", "a preview link takes a port and the protocol tcp")
		return
	}
	id := rand.Text()
	s.with(sandbox, func(d *details) { d.links[id] = &link{port: request.Port} })
	network := sandbox.Network()
	network.Links++
	sandbox.SetNetwork(network)
	standin.Reply(w, http.StatusCreated, standin.Object{"previewLink": standin.Object{"previewId": id, "status": "provisioning"}})
}

func (s *server) getLink(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	id, found := r.PathValue("link"), link{}
	s.with(sandbox, func(d *details) {
		if known := d.links[id]; known != nil {
			known.looks++
			found = *known
		}
	})
	described := standin.Object{"previewId": id, "status": "provisioning"}
	switch {
	case found.looks == 0:
		fail(w, http.StatusNotFound, "NOT_FOUND", "no such preview link")
		return
	case s.Spring(func(t *standin.Traps) *int { return &t.FailLinks }):
		s.with(sandbox, func(d *details) { delete(d.links, id) })
		described["status"] = "error"
	case found.looks > 1:
		described["status"], described["url"] = "ready", s.PortURL(sandbox, found.port, proxy(sandbox, found.port))
	}
	standin.Reply(w, http.StatusOK, standin.Object{"previewLink": described})
}

// proxy is in front of one port, and asks for no token. What the real one answers for a closed port is not published.
func proxy(sandbox *standin.Sandbox, port int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		sandbox.Relay(w, r, port, r.Host, func() { http.Error(w, "bad gateway", http.StatusBadGateway) })
	}
}
