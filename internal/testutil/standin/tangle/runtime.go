package tangle

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
)

func (s *server) routeRuntime(mux *http.ServeMux) {
	for pattern, handler := range map[string]func(http.ResponseWriter, *http.Request, *standin.Sandbox){
		"GET /capabilities": capabilities, "POST /process/spawn": s.spawn, "POST /files/read": readFile, "POST /files/write": writeFile,
		"POST /agents/run/stream": s.startRun, "GET /agents/run/{execution}/events": s.replay, "POST /agents/run/cancel": s.cancel,
		"GET /agents/sessions/{session}": s.session, "POST /preview-links": s.createLink, "GET /preview-links/{link}": s.getLink,
	} {
		mux.HandleFunc(strings.Replace(pattern, " ", " /v1/sandboxes/{id}/runtime", 1), s.guard(s.inside(handler)))
	}
}

// inside acts as the vendor's proxy, which passes a request to its sandbox's runtime.
// Each request counts as activity, but an open stream does not.
func (s *server) inside(next func(http.ResponseWriter, *http.Request, *standin.Sandbox)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		sandbox := s.Get(r.PathValue("id"))
		if sandbox == nil {
			fail(w, http.StatusNotFound, "NOT_FOUND", "no such sandbox")
			return
		}
		if described := s.describe(sandbox); described["status"] != "running" || described["filesystemIncarnationReadiness"] != "ready" {
			fail(w, http.StatusConflict, "NOT_READY", "the sandbox is not ready")
			return
		}
		s.with(sandbox, func(d *details) { sandbox.StopAfter(d.idleFor) })
		next(w, r, sandbox)
	}
}

func capabilities(w http.ResponseWriter, _ *http.Request, sandbox *standin.Sandbox) {
	standin.Reply(w, http.StatusOK, standin.Object{
		"dispatch": standin.Object{"runControlRef": true, "executionIdOnAdmission": true},
		"cancel":   standin.Object{"canonicalRunCancellation": true, "digestBound": true, "idempotent": true},
		"runs": standin.Object{
			"executionScopedStatus": true, "eventReplay": !bytes.Contains(sandbox.Request, []byte(`"environment":"old"`)),
		},
	})
}

func (s *server) spawn(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request struct {
		Executable string            `json:"executable"`
		Args       []string          `json:"args"`
		Env        map[string]string `json:"env"`
		Timeout    int               `json:"timeoutMs"`
		Blocking   bool              `json:"blocking"`
	}
	standin.Read(r, &request)
	if !request.Blocking || request.Timeout < 100 || request.Timeout > 600_000 {
		fail(w, http.StatusBadRequest, "VALIDATION_ERROR", "a blocking spawn takes a timeout from 100 to 600000")
		return
	}
	s.AwaitReady(r.Context())
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), time.Duration(request.Timeout)*time.Millisecond)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := sandbox.Command(request.Env, request.Executable, request.Args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	code, err := sandbox.Run(ctx, cmd)
	switch {
	case sandbox.Down():
		http.Error(w, "bad gateway", http.StatusBadGateway)
	case err != nil:
		fail(w, http.StatusBadRequest, "SPAWN_FAILED", err.Error())
	default:
		standin.Reply(w, http.StatusOK, standin.Object{
			"data": standin.Object{"stdout": asText(stdout.String()), "stderr": asText(stderr.String()), "exitCode": code},
		})
	}
}

func asText(data string) string { return strings.ToValidUTF8(data, "\uFFFD") }

type fileRequest struct {
	Path    string `json:"path"`
	Content string `json:"content"`
}

func readFile(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request fileRequest
	standin.Read(r, &request)
	content, err := os.ReadFile(sandbox.Path(request.Path))
	if err != nil {
		fail(w, http.StatusNotFound, "NOT_FOUND", "no such file")
		return
	}
	standin.Reply(w, http.StatusOK, standin.Object{"data": standin.Object{"content": asText(string(content))}})
}

func writeFile(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request fileRequest
	standin.Read(r, &request)
	if !filepath.IsLocal(request.Path) {
		fail(w, http.StatusBadRequest, "VALIDATION_ERROR", "the path must be in the workspace")
		return
	}
	if err := sandbox.Write(request.Path, strings.NewReader(request.Content)); err != nil {
		fail(w, http.StatusBadRequest, "WRITE_FAILED", err.Error())
		return
	}
	standin.Reply(w, http.StatusOK, standin.Object{"success": true})
}
