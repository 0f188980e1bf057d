package daytona

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/standin"
	"github.com/agentmesh/agentmesh/internal/standin/wire"
)

func (s *server) toolbox() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{sandbox}/process/execute", s.inside(execute))
	mux.HandleFunc("POST /{sandbox}/files/bulk-upload", s.inside(upload))
	return mux
}

// inside is the proxy before the daemons.
func (s *server) inside(next func(http.ResponseWriter, *http.Request, *standin.Sandbox)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.Check(wire.DaytonaToolbox, r, strings.TrimPrefix(standin.Route(r), "/{sandbox}"))
		switch sandbox := s.Get(r.PathValue("sandbox")); {
		case !standin.HasBearer(r):
			fail(w, http.StatusUnauthorized, "unauthorized")
		case sandbox == nil || s.describe(sandbox)["state"] != "started":
			fail(w, http.StatusBadRequest, "failed to resolve container IP. Is the Sandbox started?")
		default:
			s.AwaitReady(r.Context())
			next(w, r, sandbox)
		}
	}
}

func execute(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request struct {
		Command string            `json:"command"`
		Cwd     string            `json:"cwd"`
		Env     map[string]string `json:"envs"`
		Seconds int               `json:"timeout"`
	}
	standin.Read(r, &request)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), time.Duration(cmp.Or(request.Seconds, 10))*time.Second)
	defer cancel()
	var output bytes.Buffer
	cmd := sandbox.Command(request.Env, "/bin/sh", "-c", request.Command)
	cmd.Dir, cmd.Stdout, cmd.Stderr = sandbox.Path(request.Cwd), &output, &output
	switch code, err := sandbox.Run(ctx, cmd); {
	case !sandbox.Exists():
		http.Error(w, "bad gateway", http.StatusBadGateway)
	case ctx.Err() != nil:
		fail(w, http.StatusRequestTimeout, "command execution timeout")
	case err != nil:
		fail(w, http.StatusBadRequest, err.Error())
	default:
		standin.Reply(w, http.StatusOK, standin.Object{"exitCode": code, "result": strings.ToValidUTF8(output.String(), "\uFFFD")})
	}
}

// upload reads the parts in order, as the daemon does: each path, and then its file.
func upload(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	parts, err := r.MultipartReader()
	var path bytes.Buffer
	for i := 0; err == nil; i++ {
		part, end := parts.NextPart()
		switch {
		case end != nil && i > 0 && i%2 == 0:
			standin.Reply(w, http.StatusOK, standin.Object{})
			return
		case end == nil && i%2 == 0 && part.FormName() == fmt.Sprintf("files[%d].path", i/2):
			path.Reset()
			_, err = path.ReadFrom(part)
		case end == nil && i%2 == 1 && part.FormName() == fmt.Sprintf("files[%d].file", i/2):
			err = sandbox.Write(path.String(), part)
		default:
			err = fmt.Errorf("part %d is missing or out of order", i)
		}
	}
	fail(w, http.StatusBadRequest, err.Error())
}
