package daytona

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
)

// previewToken is for all of a sandbox's ports, and changes with each start.
func previewToken(sandbox *standin.Sandbox) string {
	return fmt.Sprint("preview-", sandbox.ID, "-", sandbox.Stretch().Number)
}

// previewURL answers whatever the sandbox's state is.
func (s *server) previewURL(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	port, err := strconv.Atoi(r.PathValue("port"))
	if err != nil || port < 1 || port > 65535 {
		fail(w, http.StatusBadRequest, "Invalid port")
		return
	}
	url := s.PortURL(sandbox, port, func(w http.ResponseWriter, r *http.Request) { s.proxy(w, r, sandbox, port) })
	standin.Reply(w, http.StatusOK, standin.Object{"sandboxId": sandbox.ID, "url": url, "token": previewToken(sandbox)})
}

// proxy is in front of one port. Unless it is told not to, it allows every origin, warns browsers, and counts as activity.
func (s *server) proxy(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox, port int) {
	told := func(name string) bool { return r.Header.Get(name) == "true" }
	if origin := r.Header.Get("Origin"); origin != "" && !told("X-Daytona-Disable-CORS") {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Allow-Credentials", "true")
	}
	switch {
	case strings.Contains(r.UserAgent(), "Mozilla") && !told("X-Daytona-Skip-Preview-Warning"):
		fmt.Fprint(w, "<title>Daytona Preview - Warning</title>")
	case r.Header.Get("X-Daytona-Preview-Token") != previewToken(sandbox):
		http.Redirect(w, r, "https://login.daytona.invalid/authorize?state="+sandbox.ID, http.StatusTemporaryRedirect)
	case sandbox.Down():
		fail(w, http.StatusBadRequest, "no IP address found. Is the Sandbox started?")
	default:
		if !told("X-Daytona-Skip-Last-Activity-Update") {
			s.noteActivity(sandbox)
		}
		r = r.Clone(r.Context())
		r.Header.Del("X-Daytona-Preview-Token")
		r.Header.Del("X-Daytona-Disable-CORS")
		sandbox.Relay(w, r, port, fmt.Sprint("localhost:", port), func() { w.WriteHeader(http.StatusBadGateway) })
	}
}
