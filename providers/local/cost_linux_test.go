package local_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestIdleSandboxCostsNoThreadAndLeavesNoZombie(t *testing.T) {
	if !sandboxtest.Isolated(t) { // Other tests' threads would count.
		return
	}
	const sandboxes = 16
	threads := func() int {
		tasks, err := os.ReadDir("/proc/self/task")
		testkit.Must(t, err)
		return len(tasks)
	}
	b := confined(t)
	b.exec(t, "true")
	before, ids := threads(), []string{b.id}
	for range sandboxes {
		idle := create(t, b.Provider, b.dir, spec())
		idle.exec(t, "true") // This starts its proxy.
		ids = append(ids, idle.id)
	}
	if added := threads() - before; added >= sandboxes {
		t.Errorf("%d idle sandboxes added %d threads", sandboxes, added)
	}

	proxy := b.proxyPID(t)
	for _, id := range ids {
		testkit.Must(t, b.Destroy(testkit.Context(t), id))
	}
	testkit.Eventually(t, "a proxy is reaped", func() bool { return syscall.Kill(proxy, 0) != nil })
}

func TestDiskUseCountsOnlyTheSandboxsOwnFiles(t *testing.T) {
	t.Parallel()
	shared, err := os.MkdirTemp("/tmp", "shared")
	testkit.Must(t, err)
	defer os.RemoveAll(shared)
	testkit.Must(t, os.Chmod(shared, 0o755))
	testkit.Must(t, os.WriteFile(filepath.Join(shared, "big"), make([]byte, 8<<20), 0o644))
	dir := sandboxtest.Dir(t)
	b := create(t, sandboxtest.Confined(t, local.Config{Dir: dir, Share: []string{shared}}), dir, spec())
	testkit.Equal(t, "exit code", b.exec(t, "head -c 2097152 /dev/urandom > /tmp/own && ln /tmp/own /tmp/link").ExitCode, 0)

	measured, err := b.Measure(testkit.Context(t), b.id)
	testkit.Must(t, err)
	if used := *measured.Current.DiskMB; used < 2 || used > 3 {
		t.Errorf("one file of 2 MB with two names counts as %v MB", used)
	}
}
