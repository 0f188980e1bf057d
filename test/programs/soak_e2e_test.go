//go:build e2e

package programs

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

var cycles = flag.Int64("cycles", 100_000, "creates and destroys in TestSoak")

type footprint struct{ meshHeapMB, natsHeapMB, residentMB, goroutines, storedMB float64 }

// liveHeapMB is what survives a collection, of the allocations that pass a pprof filter.
func (d *devMesh) liveHeapMB(t *testing.T, filter string) float64 {
	pprof := exec.CommandContext(testkit.Context(t), "go", "tool", "pprof", "-top", "-unit=B", "-nodefraction=0", filter,
		"http://"+d.find(t, `"admin":"([^"]+)"`)+"/debug/pprof/heap?gc=1")
	pprof.Env = append(os.Environ(), "PPROF_TMPDIR="+t.TempDir())
	report, err := pprof.Output()
	testkit.Must(t, err)
	bytes, err := strconv.ParseFloat(string(regexp.MustCompile(`accounting for (\d+)`).FindSubmatch(report)[1]), 64)
	testkit.Must(t, err)
	return bytes / 1e6
}

func (f footprint) isNear(before footprint) bool {
	return f.meshHeapMB <= before.meshHeapMB+10 && f.natsHeapMB <= before.natsHeapMB+30 &&
		f.goroutines <= before.goroutines*1.2 && f.storedMB <= before.storedMB+10
}

func (d *devMesh) footprint(t *testing.T) (f footprint) {
	_, metrics := d.admin(t, "/metrics")
	read := func(name string) float64 {
		value, err := strconv.ParseFloat(regexp.MustCompile(`(?m)^` + name + ` (\S+)`).FindStringSubmatch(metrics)[1], 64)
		testkit.Must(t, err)
		return value
	}
	f = footprint{
		meshHeapMB: d.liveHeapMB(t, "-ignore=nats-server"), natsHeapMB: d.liveHeapMB(t, "-focus=nats-server"),
		residentMB: read("process_resident_memory_bytes") / 1e6, goroutines: read("go_goroutines"),
	}
	_ = filepath.WalkDir(d.dir, func(_ string, entry fs.DirEntry, err error) error { // Files come and go meanwhile.
		if err == nil {
			if info, err := entry.Info(); err == nil {
				f.storedMB += float64(info.Size()) / 1e6
			}
		}
		return nil
	})
	return f
}

// TestSoak is "make soak". Its dev has NATS in the same process, so that is measured too. One cycle in 100 has
// a local sandbox, a turn and an exec. The others are on the CLI Bridge stand-in, which makes no sandbox.
func TestSoak(t *testing.T) {
	config := configFile(t, vendors.Start(t, "cli-bridge", 0).Settings)
	d := startDev(t, "--admin-addr", "127.0.0.1:0", "--log-level", "info", "--config", config,
		"--key-retention", "5s", "--log-retention", "5s", "--event-retention", "5s", "--max-lifetime", "2m", "--default-ttl", "1m")
	before, began := d.footprint(t), time.Now()
	mesh, err := client.New(client.Config{URL: d.info.NATSURL})
	testkit.Must(t, err)
	var next atomic.Int64
	running, ctx := errgroup.WithContext(t.Context())
	for range 64 {
		running.Go(func() (err error) {
			for n := next.Add(1); n <= *cycles && err == nil; n = next.Add(1) {
				err = cycle(ctx, mesh, n)
			}
			return err
		})
	}
	testkit.Must(t, running.Wait())
	mesh.Close()
	took, peak := time.Since(began), d.footprint(t)
	fmt.Printf("%d cycles in %v\nbefore: %+v\nat the end: %+v\n", *cycles, took.Round(time.Second), before, peak)

	// Retention is short, but NATS keeps message ids and caches for minutes.
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	after := peak
	for !after.isNear(before) {
		if wait.Sleep(ctx, time.Minute) != nil { // Each look takes two heap profiles, so they are rare.
			t.Errorf("the mesh has not come back to where it started")
			break
		}
		after = d.footprint(t)
	}
	fmt.Printf("after %v: %+v\n", time.Since(began).Round(time.Second), after)
	testkit.Equal(t, "sandboxes", len(sandboxtest.Sandboxes(t, d.dir)), 0)
}

func cycle(ctx context.Context, mesh *client.Client, n int64) error {
	request := contract.CreateRequest{Provider: "cli-bridge", Input: contract.CreateInput{IdempotencyKey: fmt.Sprint(n)}}
	if n%100 == 0 {
		request.Provider = ""
	}
	created, err := mesh.Create(ctx, request)
	if id := created.Environment.ID; err == nil && request.Provider == "" {
		for _, err := range mesh.Stream(ctx, id, contract.TurnInput{Prompt: "seq 10000"}) {
			if err != nil {
				return err
			}
		}
		_, err = mesh.Exec(ctx, contract.ExecRequest{EnvironmentID: id, Command: "true", OperationID: "op"})
	}
	if err == nil {
		_, err = mesh.Destroy(ctx, created.Environment.ID)
	}
	return err
}
