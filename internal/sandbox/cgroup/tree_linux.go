package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fs2"
	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	sandboxPrefix   = "sandbox-"
	boundsAttribute = "user.agentmesh.bounds"
	// cpuPeriod is the span, in microseconds, over which the kernel holds a cgroup to its CPU.
	cpuPeriod = 100_000
	// workerWeight gives the worker ten sandboxes' share of a busy CPU.
	workerWeight = 1000
)

// Tree is a subtree that was delegated to this process.
type Tree struct {
	root string
	// pruning keeps a cgroup from being removed as empty before its first process has started.
	pruning sync.RWMutex
}

// Open takes over the subtree that was delegated to this process, or says why it cannot. It touches no other.
// It sets the bounds of the sandboxes that an earlier worker has left running.
func Open() (*Tree, error) {
	root, err := findDelegated()
	if err != nil {
		return nil, err
	}
	t := &Tree{root: root}
	if err := t.enableControllers(); err != nil {
		return nil, fmt.Errorf("take over the delegated cgroup: %w", err)
	}
	for _, dir := range t.sandboxes() {
		var bounds Bounds
		if jsonx.Unmarshal([]byte(attribute(dir, boundsAttribute)), &bounds) != nil {
			continue // A worker died while it made this cgroup, so nothing runs in it.
		}
		if err := setBounds(dir, bounds); err != nil && cgroups.PathExists(dir) {
			return nil, fmt.Errorf("bound a running sandbox again: %w", err)
		}
	}
	return t, nil
}

// enableControllers first empties the root, as the kernel requires. Besides this
// process, the root may hold sandboxes and proxies from before the unit was delegated.
func (t *Tree) enableControllers() (err error) {
	const tries = 20 // Those may be starting processes meanwhile.
	worker := filepath.Join(t.root, workerGroup)
	if err := makeGroup(worker); err != nil {
		return err
	}
	for range tries {
		pids, _ := cgroups.GetPids(t.root) // If any is left, the write below fails.
		for _, pid := range pids {
			_ = cgroups.WriteCgroupProc(worker, pid)
		}
		err = cgroups.WriteFile(t.root, "cgroup.subtree_control", "+"+strings.Join(controllers, " +"))
		if !errors.Is(err, unix.EBUSY) {
			break
		}
	}
	if err != nil {
		return err
	}
	return set(worker, cgroups.Resources{CpuWeight: workerWeight})
}

// makeGroup makes a cgroup that a sandbox's user can read, whatever the umask.
func makeGroup(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// set does not use the manager's Apply, which would enable controllers in the cgroups above the delegated one.
func set(dir string, resources cgroups.Resources) error {
	manager, err := fs2.NewManager(&cgroups.Cgroup{}, dir)
	if err != nil {
		return err
	}
	return manager.Set(&resources)
}

func setBounds(dir string, bounds Bounds) error {
	return set(dir, cgroups.Resources{
		CpuQuota: int64(bounds.CPU * cpuPeriod), CpuPeriod: cpuPeriod,
		Memory:     orNone(bounds.MemoryBytes),
		MemorySwap: orNone(bounds.MemoryBytes), // This bounds memory and swap together, so it allows no swap.
		PidsLimit:  new(orNone(bounds.Tasks)),
		Unified:    map[string]string{"cgroup.max.descendants": "0"},
	})
}

// orNone turns 0 into the library's value for no bound.
func orNone(bound int64) int64 {
	if bound == 0 {
		return -1
	}
	return bound
}

func (t *Tree) dirOf(name string) string { return filepath.Join(t.root, sandboxPrefix+name) }

func (t *Tree) sandboxes() (dirs []string) {
	entries, _ := os.ReadDir(t.root)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), sandboxPrefix) {
			dirs = append(dirs, filepath.Join(t.root, entry.Name()))
		}
	}
	return dirs
}

// Start makes a sandbox's cgroup, and calls start, which must start cmd. The process is born in the
// cgroup. Moving it there would leave it unbounded for a moment, and takes the kernel many milliseconds.
func (t *Tree) Start(name string, bounds Bounds, cmd *exec.Cmd, start func() error) error {
	t.pruning.RLock()
	defer t.pruning.RUnlock()
	group, err := openGroup(t.dirOf(name), bounds)
	if err != nil {
		return fmt.Errorf("make the sandbox's cgroup: %w", err)
	}
	defer group.Close()
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(group.Fd())
	return start()
}

func openGroup(dir string, bounds Bounds) (*os.File, error) {
	if err := makeGroup(dir); err != nil {
		return nil, err
	}
	if err := unix.Setxattr(dir, boundsAttribute, jsonx.MustMarshal(bounds), 0); err != nil {
		return nil, os.NewSyscallError("setxattr", err)
	}
	if err := setBounds(dir, bounds); err != nil {
		return nil, err
	}
	return os.Open(dir)
}

// Remove removes the cgroup of a sandbox whose supervisor has ended. It waits for up to a second
// while the kernel ends the other processes. If that is not enough, Prune removes the cgroup later.
func (t *Tree) Remove(name string) { _ = cgroups.RemovePath(t.dirOf(name)) }

// Prune removes the cgroups in which nothing runs, such as those of sandboxes that have died.
func (t *Tree) Prune() {
	t.pruning.Lock()
	defer t.pruning.Unlock()
	for _, dir := range t.sandboxes() {
		_ = unix.Rmdir(dir) // The kernel refuses if a process is in it.
	}
}
