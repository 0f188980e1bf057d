package daytona

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/wire"
)

func (s *server) toolbox() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{sandbox}/process/execute", s.inside(s.execute))
	mux.HandleFunc("POST /{sandbox}/files/bulk-upload", s.inside(upload))
	mux.HandleFunc("GET /{sandbox}/files/download", s.inside(func(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
		sandbox.Serve(w, r.URL.Query().Get("path"))
	}))
	return mux
}

// inside acts as the vendor's proxy, which finds the sandbox of a request and passes it to that sandbox's toolbox.
func (s *server) inside(next func(http.ResponseWriter, *http.Request, *standin.Sandbox)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.Check(wire.DaytonaToolbox, r, strings.TrimPrefix(standin.Route(r), "/{sandbox}"))
		sandbox := s.Get(r.PathValue("sandbox"))
		switch {
		case !standin.HasBearer(r):
			fail(w, http.StatusUnauthorized, "unauthorized")
		case sandbox == nil || s.describe(sandbox)["state"] != "started":
			fail(w, http.StatusBadRequest, "failed to resolve container IP. Is the Sandbox started?")
		case s.BadGateway(w):
		default:
			s.noteActivity(sandbox)
			s.AwaitReady(r.Context())
			next(w, r, sandbox)
		}
	}
}

func (s *server) execute(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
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
	cmd.Env = append(cmd.Env, s.firewall(sandbox)...)
	loseReply := s.BeforeCommand(request.Command)
	code, err := sandbox.Run(ctx, cmd)
	switch {
	case loseReply || sandbox.Down():
		http.Error(w, "bad gateway", http.StatusBadGateway)
	case ctx.Err() != nil:
		fail(w, http.StatusRequestTimeout, "command execution timeout")
	case err != nil:
		fail(w, http.StatusBadRequest, err.Error())
	default:
		standin.Reply(w, http.StatusOK, standin.Object{"exitCode": code, "result": strings.ToValidUTF8(output.String(), "\uFFFD")})
	}
}

// commandsBeforeBlock is how many commands a sandbox runs before its block takes effect. Daytona applies it in the background.
const commandsBeforeBlock = 3

// firewallScript is read by each bash in a blocked sandbox. It fails those that would open a connection.
const firewallScript = `case $BASH_EXECUTION_STRING in */dev/tcp/*)
	exec bash -c "${BASH_EXECUTION_STRING//\/dev\/tcp\//\/no\/route\/}" "$0" "$@"
esac`

// firewall counts a command, and returns the variables that cut it off if its sandbox is blocked by now.
func (s *server) firewall(sandbox *standin.Sandbox) []string {
	details := s.change(sandbox, func(d *details) { d.commands++ })
	if !details.blockAll || details.commands <= commandsBeforeBlock || s.Traps().DelayBlock {
		return nil
	}
	network := sandbox.Network()
	network.Blocked = true
	sandbox.SetNetwork(network)
	return []string{"BASH_ENV=" + s.firewallFile}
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
