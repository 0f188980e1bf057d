//go:build e2e && linux

package chaos

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// These faults take away sandboxes and whole hosts. They strike only the lives, since a turn that they meet is interrupted.

// machine is a host of the provider "local", with its one worker.
type machine struct {
	dir    string
	worker *process
}

// outage is long enough for the mesh to give a host up.
const outage = lease + hostTimeout + 3*time.Second

var machineFaults = []struct {
	name   string
	inject func(c *cluster, m machine, pause func())
}{
	{"host-cut", func(c *cluster, m machine, pause func()) { cut(c, m.worker, pause) }}, // Its sandboxes run on.
	{"host-removed", func(c *cluster, m machine, pause func()) {
		m.powerOff(c)
		for _, sandbox := range sandboxtest.Sandboxes(c.t, m.dir) {
			c.must(supervisor.Sandbox(sandbox).Remove(c.t.Context()))
		}
		c.must(supervisor.RemoveTree(m.dir))
		m.worker.start() // It is a new host now.
		pause()
	}},
	{"host-off", func(c *cluster, m machine, pause func()) {
		m.powerOff(c)
		pause()
		m.worker.start()
	}},
	{"host-rebooted", func(c *cluster, m machine, _ func()) {
		m.powerOff(c)
		m.worker.start()
	}},
}

func (c *cluster) must(err error) {
	if err != nil {
		c.t.Error(err)
	}
}

func (m machine) powerOff(c *cluster) {
	c.end(m.worker, syscall.SIGKILL)
	for _, sandbox := range sandboxtest.Sandboxes(c.t, m.dir) {
		killSupervisor(sandbox)
	}
}

// killSupervisor reports whether the sandbox had one.
func killSupervisor(sandbox string) bool {
	text, _ := os.ReadFile(filepath.Join(sandbox, "pid"))
	pid, _ := strconv.Atoi(string(text))
	status, err := supervisor.Sandbox(sandbox).Status()
	return err == nil && status.Alive && pid > 1 && syscall.Kill(pid, syscall.SIGKILL) == nil
}

// loseMachines takes one host away at a time, and begins no outage that would outlast ctx. Its sleeps are the faults' lengths and gaps.
func loseMachines(ctx context.Context, c *cluster) map[string]int {
	random, counts := rand.New(rand.NewPCG(*seed, 1<<33)), map[string]int{}
	end, _ := ctx.Deadline()
	for i := 0; wait.Sleep(ctx, 2*time.Second+time.Duration(random.Int64N(int64(3*time.Second)))) == nil; i++ {
		f, m := machineFaults[i%len(machineFaults)], c.machines[random.IntN(len(c.machines))]
		m.worker.faulty.Lock()
		if time.Until(end) > outage {
			counts[f.name]++
			f.inject(c, m, func() { _ = wait.Sleep(ctx, outage) })
		}
		m.worker.faulty.Unlock()
	}
	return counts
}

// loseSandboxes kills supervisors, and has the vendors stop or delete sandboxes by themselves.
func loseSandboxes(ctx context.Context, c *cluster, interval time.Duration) map[string]int {
	random, counts := rand.New(rand.NewPCG(*seed, 1<<34)), map[string]int{}
	for wait.Sleep(ctx, time.Duration(random.Int64N(int64(4*interval)))) == nil {
		// The fewer sandboxes there are, the more often a fault misses. Otherwise a lone one would never live through a wake.
		const crowd = 4
		kind, pick, needs := random.IntN(4), random.Int(), 1+random.IntN(crowd)
		if kind < 2 {
			all := sandboxtest.Sandboxes(c.t, c.machines[kind].dir)
			if len(all) >= needs && killSupervisor(all[pick%len(all)]) {
				counts["supervisor-SIGKILL"]++
			}
			continue
		}
		var all []*standin.Sandbox
		for _, name := range vendors.Hosted {
			all = append(all, c.services[name].Live()...)
		}
		all = slices.DeleteFunc(all, func(s *standin.Sandbox) bool { return !strings.HasPrefix(s.Labels["key"], lastingPrefix) })
		switch {
		case len(all) < needs:
		case kind == 2:
			all[pick%len(all)].Stop()
			counts["vendor-stopped"]++
		default:
			all[pick%len(all)].Remove()
			counts["vendor-deleted"]++
		}
	}
	return counts
}
