//go:build vm

package vm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

const (
	workerCgroup = "/sys/fs/cgroup/system.slice/agentmesh-adapter-worker.service"
	// memoryHog takes memory without end. tail keeps a line until it has ended.
	memoryHog = "tail /dev/zero"
	forkLoop  = "while :; do sleep 600 & done"
)

// limitedEnvironment is an environment with one core and 64 MB, and the places where the guest keeps it.
type limitedEnvironment struct {
	*mesh
	id, dir, cgroup string
}

func newLimitedEnvironment(t *testing.T, m *mesh) limitedEnvironment {
	input := contract.CreateInput{Resources: contract.Resources{CPU: 1, MemoryMB: 64}}
	e := limitedEnvironment{mesh: m, id: m.NewEnvironmentFor(t, contract.CreateRequest{Input: input})}
	e.dir = strings.TrimSpace(m.run(t, "dirname $(grep -l "+e.id+" /var/lib/agentmesh/sandboxes/*/label)"))
	e.cgroup = "/sys/fs/cgroup" + strings.TrimSpace(m.run(t, "cut -d: -f3 /proc/$(cat "+e.dir+"/pid)/cgroup"))
	return e
}

// fails checks a turn's reason, and that its error names the limit.
func (e limitedEnvironment) fails(t *testing.T, run string, reason contract.Reason, limit string) {
	t.Helper()
	_, result := e.Finish(t, run)
	testkit.Equal(t, "the reason of: "+result.Error, result.Reason, reason)
	testkit.Contains(t, "the error", result.Error, limit)
}

func (e limitedEnvironment) start(t *testing.T, script string) (run string) {
	return e.Start(t, e.id, contract.TurnInput{Prompt: script})
}

// startAtGate returns once a turn waits for the file "go" in its workspace, after which it runs the script.
func (e limitedEnvironment) startAtGate(t *testing.T, script string) (run string) {
	run = e.start(t, "echo ready; "+meshtest.Gate("go")+"; rm go; "+script)
	e.ReadUntil(t, run, "ready")
	return run
}

// startUnwatched runs a script while the supervisor is frozen, until a condition holds in the sandbox's cgroup.
// Whatever has stopped the script by then was the kernel.
func (e limitedEnvironment) startUnwatched(t *testing.T, script, condition string) (run string) {
	run = e.startAtGate(t, script)
	e.run(t, fmt.Sprintf(`supervisor=$(cat %[1]s/pid); kill -STOP $supervisor; touch %[1]s/workspace/go
		cd %[2]s; until %[3]s; do sleep 0.2; done; kill -CONT $supervisor`, e.dir, e.cgroup, condition))
	return run
}

func (e limitedEnvironment) checkKernelStopsAMemoryHog(t *testing.T) {
	before := strings.TrimSpace(e.run(t, "grep '^oom_kill ' "+e.cgroup+"/memory.events"))
	run := e.startUnwatched(t, memoryHog+"; sleep 600", "! grep -qx '"+before+"' memory.events")
	e.fails(t, run, contract.ReasonOutOfMemory, "64 MB of memory")
}

func TestLimits(t *testing.T) {
	// A cap of one core shows only on a machine that has more.
	m := newMesh(t, map[string]string{"sandbox-processes": "50", "disk-floor": "700"}, twoCores...)
	neighbour := m.NewEnvironment(t)
	waiting := m.Start(t, neighbour, contract.TurnInput{Prompt: "mkfifo /tmp/done; cat /tmp/done"})
	e := newLimitedEnvironment(t, m)
	supervisor := m.run(t, "cat "+e.dir+"/pid")

	t.Run("the mesh says that cgroups enforce", func(t *testing.T) {
		listed, err := m.Providers(testkit.Context(t))
		testkit.Must(t, err)
		local := listed[slices.IndexFunc(listed, func(p contract.Provider) bool { return p.Name == "local" })]
		testkit.Equal(t, "provider.list", local.Capabilities.Limits, &contract.LimitCapabilities{Enforcement: contract.ByCgroup})
		observed, err := m.Observe(testkit.Context(t), e.id)
		testkit.Must(t, err)
		testkit.Contains(t, "env.observe", observed.Resources.Effective.Provenance.Source, "cgroup")
		testkit.Contains(t, "doctor", m.run(t, "agentmesh doctor --data /var/lib/agentmesh"), "enforced by cgroup v2")
		testkit.Contains(t, "doctor as root, with nothing delegated", m.run(t, "agentmesh doctor --data /none"), "enforced by sampling")
		testkit.Contains(t, "doctor as root, with a delegated scope",
			m.run(t, "systemd-run --scope -p Delegate=yes agentmesh doctor --data /none"), "enforced by cgroup v2")
	})

	t.Run("a memory hog fails its turn", func(t *testing.T) {
		e.fails(t, e.start(t, memoryHog), contract.ReasonOutOfMemory, "64 MB of memory")
		e.checkKernelStopsAMemoryHog(t)
	})

	t.Run("a fork loop fails its turn", func(t *testing.T) {
		e.fails(t, e.start(t, forkLoop), contract.ReasonOutOfMemory, "50 processes")
		run := e.startUnwatched(t, "("+forkLoop+"); : >refused", "test -e "+e.dir+"/workspace/refused")
		e.fails(t, run, contract.ReasonOutOfMemory, "50 processes")
	})

	t.Run("a disk filler fails its turn", func(t *testing.T) {
		e.fails(t, e.start(t, "cat /dev/zero >big"), contract.ReasonDiskFull, "floor of 700 MB")
		m.run(t, "test $(df --output=avail -m /var/lib/agentmesh | tail -n 1) -gt 400")
		m.Ran(t, e.id, "rm big")
	})

	t.Run("CPU is capped", func(t *testing.T) {
		m.Ran(t, e.id, "for i in 1 2 3; do timeout 5 sh -c 'while :; do :; done' & done; wait")
		testkit.Equal(t, "the bound", m.run(t, "cat "+e.cgroup+"/cpu.max"), "100000 100000\n")
		m.run(t, "grep -q '^nr_throttled [1-9]' "+e.cgroup+"/cpu.stat")
	})

	t.Run("a sandbox cannot lift its limits", func(t *testing.T) {
		_, said := m.Ran(t, e.id, `cat /sys/fs/cgroup/memory.max /proc/self/cgroup
			echo max >/sys/fs/cgroup/memory.max || echo refused
			mkdir /sys/fs/cgroup/mine || echo refused
			ulimit -p 1000 || echo refused`)
		testkit.Equal(t, "the output", said, fmt.Sprintf("%d\n0::/\nrefused\nrefused\nrefused\n", (64+64)<<20))
	})

	readBounds := "cd " + e.cgroup + "; cat cpu.max memory.max pids.max"
	bounds := m.run(t, readBounds)

	t.Run("limits hold while the worker's unit is stopped", func(t *testing.T) {
		run := e.startAtGate(t, memoryHog+"; sleep 600")
		m.run(t, fmt.Sprintf(`systemctl stop agentmesh-adapter-worker; touch %s/workspace/go
			until test $(wc -l <%s/cgroup.procs) = 1; do sleep 0.2; done
			systemctl start agentmesh-adapter-worker`, e.dir, e.cgroup))
		m.awaitReady(t)
		e.fails(t, run, contract.ReasonOutOfMemory, "64 MB of memory")
		testkit.Equal(t, "the bounds", m.run(t, readBounds), bounds)
	})

	t.Run("the kernel's bounds come back after the worker is killed", func(t *testing.T) {
		m.run(t, `restarts() { systemctl show --value -p NRestarts agentmesh-adapter-worker; }
			before=$(restarts); systemctl kill --kill-who=main --signal=KILL agentmesh-adapter-worker
			while test $(restarts) = $before; do sleep 0.2; done`)
		m.awaitReady(t)
		testkit.Equal(t, "the bounds", m.run(t, readBounds), bounds)
		e.checkKernelStopsAMemoryHog(t)
	})

	t.Run("the supervisor and the neighbour's turn outlive all that", func(t *testing.T) {
		testkit.Equal(t, "the supervisor", m.run(t, "cat "+e.dir+"/pid"), supervisor)
		m.Shell(t, neighbour, "echo unharmed >/tmp/done")
		log, result := m.Finish(t, waiting)
		testkit.Equal(t, "the neighbour's turn", []any{result.Status, log.Text()}, []any{contract.TurnCompleted, "unharmed\n"})
	})

	t.Run("cgroups go with their sandboxes", func(t *testing.T) {
		_, err := m.Stop(testkit.Context(t), e.id)
		testkit.Must(t, err)
		_, err = m.Destroy(testkit.Context(t), neighbour)
		testkit.Must(t, err)
		testkit.Equal(t, "the cgroups", m.run(t, "cd "+workerCgroup+"; echo */"), "worker/\n")
	})
}
