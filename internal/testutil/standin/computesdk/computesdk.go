// Package computesdk stands in for a vendor behind ComputeSDK: one with no idempotency key,
// whose sandboxes outlive the sidecar. It needs Node, and the repository's node_modules.
package computesdk

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/computesdk"
)

type server struct{ *standin.Fleet }

// Start serves until the test ends. Its package behaves as @computesdk/e2b does.
func Start(t testing.TB, changes ...func(*computesdk.Config)) standin.Service {
	return StartAs(t, "e2b", changes...)
}

// StartAs is Start with a package that behaves as that of the vendor: e2b, daytona, modal or vercel.
func StartAs(t testing.TB, vendor string, changes ...func(*computesdk.Config)) standin.Service {
	// An adapter is often opened off the test's goroutine, where a failure could not end the test.
	if _, err := os.Stat(filepath.Join(standin.Root(), "node_modules", "computesdk")); err != nil {
		t.Fatalf("%v; run: npm ci", err)
	}
	s := server{standin.NewFleet(t)}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /create", s.create)
	mux.HandleFunc("POST /list", func(w http.ResponseWriter, _ *http.Request) {
		if s.Traps().FailLookups {
			http.Error(w, "the list is unavailable", http.StatusInternalServerError)
			return
		}
		standin.Reply(w, http.StatusOK, standin.Each(s.Listed(), describe))
	})
	mux.HandleFunc("POST /{id}/{call}", s.call)
	options := standin.Object{"url": standin.Serve(t, mux), "apiKey": standin.APIKey, "vendor": vendor}
	config := computesdk.Config{
		Dir: standin.Root(), Package: "./internal/testutil/standin/computesdk/provider.js", Options: jsonx.MustMarshal(options),
		Absence: contract.ToMillis(300 * time.Millisecond),
	}
	return standin.NewService(s.Fleet, computesdk.Name, computesdk.New, config, changes)
}

func describe(sandbox *standin.Sandbox) standin.Object {
	if sandbox.Stopped() {
		return standin.Object{"id": sandbox.ID, "status": "stopped", "metadata": sandbox.Labels}
	}
	return standin.Object{"id": sandbox.ID, "status": "running", "metadata": sandbox.Labels}
}

func (s server) create(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Env         map[string]string `json:"envs"`
		Metadata    map[string]string `json:"metadata"`
		Timeout     contract.Millis   `json:"lifetimeMs"`
		PublicPorts bool              `json:"publicPorts"`
	}
	body := standin.Read(r, &request)
	if !standin.HasBearer(r) {
		http.Error(w, "invalid key", http.StatusUnauthorized)
		return
	}
	s.BeforeCreate()
	sandbox := s.Add(request.Metadata, request.Env, body)
	if request.Timeout > 0 {
		sandbox.EndAfter(request.Timeout.Duration())
	}
	sandbox.SetNetwork(standin.Network{PublicPorts: request.PublicPorts})
	s.AfterCreate()
	standin.Reply(w, http.StatusOK, describe(sandbox))
}

func (s server) call(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Command string `json:"command"`
		Path    string `json:"path"`
		Content string `json:"content"`
	}
	standin.Read(r, &request)
	if s.BadGateway(w) {
		return
	}
	sandbox := s.Get(r.PathValue("id"))
	if sandbox == nil {
		http.NotFound(w, r)
		return
	}
	var err error
	reply := describe(sandbox)
	switch r.PathValue("call") {
	case "destroy":
		if s.Spring(func(t *standin.Traps) *int { return &t.FailDeletes }) {
			http.Error(w, "internal error", http.StatusInternalServerError)
			return
		}
		sandbox.Remove()
	case "write":
		err = sandbox.Write(request.Path, strings.NewReader(request.Content))
	case "run":
		s.AwaitReady(r.Context())
		var stdout, stderr strings.Builder
		cmd := sandbox.Command(nil, "/bin/sh", "-c", request.Command)
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		loseReply := s.BeforeCommand(request.Command)
		reply["exitCode"], err = sandbox.Run(context.WithoutCancel(r.Context()), cmd)
		if loseReply || sandbox.Down() {
			panic(http.ErrAbortHandler)
		}
		reply["stdout"], reply["stderr"] = contract.Text([]byte(stdout.String())), contract.Text([]byte(stderr.String()))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	standin.Reply(w, http.StatusOK, reply)
}
