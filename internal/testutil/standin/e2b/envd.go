package e2b

import (
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"path/filepath"
	"sync"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/wire"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const envdPort = 49983

func (s *server) envd() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /process.Process/Start", s.inside(s.start))
	mux.HandleFunc("POST /files", s.inside(s.upload))
	mux.HandleFunc("GET /files", s.inside(s.download))
	mux.HandleFunc("GET /health", s.inside(func(w http.ResponseWriter, _ *http.Request, _ *standin.Sandbox) {
		w.WriteHeader(http.StatusNoContent)
	}))
	return mux
}

// inside acts as the vendor's proxy, which finds the sandbox of a request and passes it to that sandbox's daemon.
func (s *server) inside(next func(http.ResponseWriter, *http.Request, *standin.Sandbox)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if standin.FromAdapter(r) && r.Header.Get("X-API-Key") != "" {
			s.t.Error("the account's key was sent into a sandbox")
		}
		sandbox := s.Get(r.Header.Get("E2b-Sandbox-Id"))
		switch {
		case sandbox == nil || sandbox.Stopped():
			http.Error(w, "bad gateway", http.StatusBadGateway)
		case r.Header.Get("X-Access-Token") != accessToken(sandbox):
			fail(w, http.StatusUnauthorized, "invalid access token")
		case s.BadGateway(w):
		default:
			s.AwaitReady(r.Context())
			next(w, r, sandbox)
		}
	}
}

// stream writes Connect frames.
type stream struct {
	mu sync.Mutex
	w  http.ResponseWriter
}

func (s *stream) send(flags byte, message standin.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	body := jsonx.MustMarshal(message)
	_, _ = s.w.Write(append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(body))), body...))
	_ = http.NewResponseController(s.w).Flush()
}

func (s *stream) event(kind string, body standin.Object) {
	s.send(0, standin.Object{"event": standin.Object{kind: body}})
}

// pipe sends what is written as one of a process's streams.
type pipe struct {
	*stream
	name string
}

func (p pipe) Write(data []byte) (int, error) {
	p.event("data", standin.Object{p.name: data})
	return len(data), nil
}

func (s *server) start(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request struct {
		Process struct {
			Cmd  string            `json:"cmd"`
			Args []string          `json:"args"`
			Envs map[string]string `json:"envs"`
			Cwd  string            `json:"cwd"`
		} `json:"process"`
	}
	framed, err := io.ReadAll(r.Body)
	isOneFrame := len(framed) >= 5 && int(binary.BigEndian.Uint32(framed[1:])) == len(framed)-5
	if err != nil || !isOneFrame || jsonx.Unmarshal(framed[5:], &request) != nil {
		fail(w, http.StatusBadRequest, "not one frame")
		return
	}
	if err := wire.CheckEnvdMessage("StartRequest", framed[5:]); err != nil && standin.FromAdapter(r) {
		s.t.Errorf("Start does not fit process.proto: %v", err)
	}
	cmd := sandbox.Command(request.Process.Envs, request.Process.Cmd, request.Process.Args...)
	if s.BeforeCommand(cmd.String()) {
		_, _ = sandbox.Run(context.WithoutCancel(r.Context()), cmd)
		http.Error(w, "bad gateway", http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/connect+json")
	out := &stream{w: w}
	cmd.Dir, cmd.Stdout, cmd.Stderr = sandbox.Path(request.Process.Cwd), pipe{out, "stdout"}, pipe{out, "stderr"}
	out.event("start", standin.Object{"pid": 1})
	out.event("keepalive", nil)
	// A disconnect does not end a process.
	code, err := sandbox.Run(context.WithoutCancel(r.Context()), cmd)
	const trailer = 2
	switch {
	case sandbox.Down():
		panic(http.ErrAbortHandler)
	case err != nil:
		out.send(trailer, standin.Object{"error": standin.Object{"code": "invalid_argument", "message": err.Error()}})
		return
	case code == 0:
		out.event("end", standin.Object{"exited": true, "status": "exit status 0"})
	default:
		out.event("end", standin.Object{"exitCode": code, "exited": code > 0, "status": cmd.ProcessState.String()})
	}
	out.send(trailer, nil)
}

func (s *server) upload(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	s.Check(wire.Envd, r, "/files")
	path := r.URL.Query().Get("path")
	file, _, err := r.FormFile("file")
	if err == nil {
		defer file.Close()
		err = sandbox.Write(path, file)
	}
	if err != nil {
		fail(w, http.StatusBadRequest, err.Error())
		return
	}
	standin.Reply(w, http.StatusOK, []standin.Object{{"name": filepath.Base(path), "path": sandbox.Path(path), "type": "file"}})
}

func (s *server) download(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	s.Check(wire.Envd, r, "/files")
	sandbox.Serve(w, r.URL.Query().Get("path"))
}
