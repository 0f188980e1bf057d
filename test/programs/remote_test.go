//go:build integration || e2e

package programs

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	e2bstandin "github.com/agentmesh/agentmesh/internal/testutil/standin/e2b"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/clibridge"
	"github.com/agentmesh/agentmesh/providers/e2b"
)

// configFile returns the path of a worker's config file, saved as some editors would.
func configFile(t *testing.T, entries ...string) string {
	path := filepath.Join(t.TempDir(), "providers.json")
	testkit.Must(t, os.WriteFile(path, []byte("\ufeff{\"providers\": [\r\n"+strings.Join(entries, ",\r\n")+"]}\r\n"), 0o600))
	return path
}

func (d *devMesh) startRemoteWorker(t *testing.T, dir, config string, flags ...string) *process {
	t.Helper()
	args := append([]string{"--data", dir, "--config", config, "--lease", "2s"}, flags...)
	return start(t, command(t, d.info.ServiceEnv, "adapter-worker", args...)).awaitOutput(t, "is ready")
}

// tripwire relays a worker's connection to NATS. Once it is armed, the next message about an environment or a turn does not arrive.
type tripwire struct {
	url     string
	armed   atomic.Bool
	tripped chan struct{}
}

func newTripwire(t *testing.T, natsURL string) *tripwire {
	address, err := url.Parse(natsURL)
	testkit.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	server, err := net.Dial("tcp", address.Host)
	testkit.Must(t, err)
	address.Host = listener.Addr().String()
	wire := &tripwire{url: address.String(), tripped: make(chan struct{})}
	var relays sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		server.Close()
		relays.Wait()
	})
	relays.Go(func() {
		worker, err := listener.Accept()
		if err != nil {
			return
		}
		defer server.Close()
		defer worker.Close()
		relays.Go(func() { _, _ = io.Copy(worker, server) })
		for buffer := make([]byte, 1<<20); err == nil; {
			var n int
			n, err = worker.Read(buffer)
			aboutARecord := bytes.Contains(buffer[:n], []byte(".env_")) || bytes.Contains(buffer[:n], []byte(".run_"))
			if wire.armed.Load() && aboutARecord {
				close(wire.tripped)
				_, _ = io.Copy(io.Discard, worker)
				return
			}
			_, _ = server.Write(buffer[:n])
		}
	})
	return wire
}

const beforeCall, afterCommit, beforeRecord = "before the call", "after the commit", "before the record"

// killAt has the worker killed at a point of the call that begin causes, and then starts another.
func killAt(t *testing.T, point string, d *devMesh, service standin.Service, begin func()) {
	dir, config, wire := t.TempDir(), configFile(t, service.Settings), newTripwire(t, d.info.ServiceEnv["AGENTMESH_NATS_URL"])
	first := d.startRemoteWorker(t, dir, config, "--nats-url", wire.url)
	reached := make(chan struct{})
	service.Set(func(traps *standin.Traps) {
		traps.OnCreate = func(committed bool) {
			switch {
			case committed && point == beforeRecord:
				wire.armed.Store(true)
			case committed == (point == afterCommit) && point != beforeRecord:
				close(reached)
				<-first.ended
				panic(http.ErrAbortHandler)
			}
		}
	})
	begin()
	select {
	case <-reached:
	case <-wire.tripped:
	case <-testkit.Context(t).Done():
		t.Fatal("the worker did not reach its point")
	}
	service.Set(func(traps *standin.Traps) { traps.OnCreate = nil })
	first.kill(t)
	d.startRemoteWorker(t, dir, config)
}

func TestKilledCreateKeepsItsGuarantee(t *testing.T) { vendors.Each(t, vendors.Hosted, killedCreate) }

func killedCreate(t *testing.T, name string) {
	for _, point := range []string{beforeCall, afterCommit, beforeRecord} {
		t.Run(point, func(t *testing.T) {
			t.Parallel()
			d, service := startDev(t, "--no-worker"), vendors.Start(t, name, standin.Settle)
			service.Set(func(traps *standin.Traps) { traps.IgnoreKeys = name == "e2b" })
			request := fmt.Sprintf(`{"provider":%q,"wait":false,"input":{"idempotencyKey":"k"}}`, name)
			var id string
			send := func() {
				reply, err := d.SendCreate(t, request)
				testkit.Must(t, err)
				id = reply.Environment.ID
			}
			killAt(t, point, d, service, send)
			if point == beforeCall && service.Open().Describe().CreateGuarantee == contract.AtMostOnce {
				d.AwaitStatus(t, id, contract.EnvironmentUnknown)
				testkit.Equal(t, "sandboxes", len(service.Made()), 0)
				return
			}
			send()
			d.AwaitStatus(t, id, contract.EnvironmentRunning)
			testkit.Equal(t, "output", d.Shell(t, id, "echo alive"), "alive\n")
			testkit.Equal(t, "sandboxes", len(service.Made()), 1)
		})
	}
}

// A create makes no call to CLI Bridge. What it must not repeat is a run.
func TestKilledStartRunsOnceOnTheBridge(t *testing.T) {
	t.Parallel()
	for _, point := range []string{beforeCall, afterCommit, beforeRecord} {
		t.Run(point, func(t *testing.T) {
			t.Parallel()
			d, service := startDev(t, "--no-worker"), vendors.Start(t, clibridge.Name, 0)
			var run string
			killAt(t, point, d, service, func() {
				reply, err := d.SendCreate(t, `{"provider":"cli-bridge","input":{}}`)
				testkit.Must(t, err)
				run = d.Start(t, reply.Environment.ID, contract.TurnInput{Prompt: "echo once"})
			})
			_, result := d.Finish(t, run)
			testkit.Equal(t, "text and runs", fmt.Sprint(result.Text, len(service.Runs.Launched())), "once\n1")
		})
	}
}

func TestOneWorkerServesSeveralProviders(t *testing.T) {
	t.Parallel()
	d, first, second := startDev(t, "--no-worker"), vendors.Start(t, "daytona", standin.Settle), vendors.Start(t, "e2b", standin.Settle)
	worker := d.startRemoteWorker(t, t.TempDir(), configFile(t, first.Settings, second.Settings), "--sweep-interval", "200ms")
	d.expect(t, 0, "env", "create", "--provider", "daytona")
	report := d.conformance(t, "e2b")
	if !regexp.MustCompile(`\b[2-9]\d passed, 0 failed`).MatchString(report) {
		t.Errorf("the report: %s", report)
	}
	testkit.Equal(t, "sandboxes", [2]int{len(first.Live()), len(second.Live())}, [2]int{1, 0})

	orphan := first.Add(first.Made()[0].Labels, nil, nil)
	worker.awaitOutput(t, orphan.ID).awaitOutput(t, "deleted an extra sandbox")
	if strings.Contains(worker.stderr.String(), standin.APIKey) {
		t.Error("the worker logged its key")
	}
}

func TestAgentIsInstalledBeforeReadyOrItsLackIsExplained(t *testing.T) {
	t.Parallel()
	installing := e2bstandin.Start(t, func(c *e2b.Config) { c.InstallAgents = true })
	installing.Path = []string{filepath.Join(newInstallHost(t).home, "tools")}
	bare := e2bstandin.Start(t, func(c *e2b.Config) { c.Name = "bare" })
	d := startDev(t, "--no-worker")
	d.startRemoteWorker(t, t.TempDir(), configFile(t, installing.Settings, bare.Settings))

	created, err := d.SendCreate(t, `{"provider":"e2b","input":{"backend":"opencode"}}`)
	testkit.Must(t, err)
	d.Shell(t, created.Environment.ID, "test -x ~/.local/bin/opencode")
	_, err = d.SendCreate(t, `{"provider":"bare","input":{"backend":"opencode"}}`)
	if err == nil || !strings.Contains(err.Error(), "installAgents") {
		t.Errorf("the refusal does not say what to do: %v", err)
	}
	testkit.Equal(t, "sandboxes left", len(bare.Live()), 0)
}
