package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// fakeGroup returns an ordinary directory that looks like a cgroup.
func fakeGroup(t *testing.T, marked bool, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	if marked {
		if err := unix.Setxattr(dir, "user.delegate", []byte("1"), 0); err != nil {
			t.Skipf("this file system has no extended attributes: %v", err)
		}
	}
	return dir
}

func TestOnlyASubtreeThatWasHandedToThisProcessCounts(t *testing.T) {
	t.Parallel()
	const init = "/sys/fs/cgroup/init.scope"
	all := map[string]string{"cgroup.controllers": "cpuset cpu io memory pids\n"}
	unit := fakeGroup(t, true, all)
	for _, own := range []string{unit, unit + "/worker"} {
		root, err := delegatedTo(own, init)
		testkit.Must(t, err)
		testkit.Equal(t, "the root", root, unit)
	}

	withoutCPU := fakeGroup(t, true, map[string]string{"cgroup.controllers": "memory pids\n"})
	for name, c := range map[string]struct{ own, parents, reason string }{
		"one that is merely writable": {fakeGroup(t, false, all), init, "has not delegated"},
		"one below another's subtree": {unit + "/app.scope", init, "has not delegated"},
		"one that cannot be seen":     {"", "", "has not delegated"},
		"the parent's":                {unit, unit, "the program that started this one"},
		"another worker's":            {unit + "/worker", unit + "/worker", "the program that started this one"},
		"one without a controller":    {withoutCPU, init, "controller cpu"},
	} {
		_, err := delegatedTo(c.own, c.parents)
		if err == nil {
			t.Fatalf("%s counts as delegated", name)
		}
		testkit.Contains(t, name, err.Error(), c.reason)
	}
}

func TestBoundsAreReadFromTheKernelsFiles(t *testing.T) {
	t.Parallel()
	set := fakeGroup(t, false, map[string]string{"cpu.max": "150000 100000\n", "memory.max": "1048576\n", "pids.max": "12\n"})
	testkit.Equal(t, "bounds", boundsOf(set), Bounds{CPU: 1.5, MemoryBytes: 1 << 20, Tasks: 12})
	unset := fakeGroup(t, false, map[string]string{"cpu.max": "max 100000\n", "memory.max": "max\n"})
	testkit.Equal(t, "no bounds", boundsOf(unset), Bounds{})
}
