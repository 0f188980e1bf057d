package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/cgroups/fscommon"
)

// Inherited cuts a machine's amounts down to the bounds of this process's cgroup, and of those above it.
func Inherited(machine Bounds) Bounds {
	for dir := groupOf("self"); strings.HasPrefix(dir, Mountpoint); dir = filepath.Dir(dir) {
		set := boundsOf(dir)
		machine = Bounds{lower(machine.CPU, set.CPU), lower(machine.MemoryBytes, set.MemoryBytes), lower(machine.Tasks, set.Tasks)}
	}
	return machine
}

func lower[T int64 | float64](amount, bound T) T {
	if bound == 0 {
		return amount
	}
	return min(amount, bound)
}

// boundsOf leaves 0 for a file that is missing or says "max".
func boundsOf(dir string) (bounds Bounds) {
	scan := func(file string, into ...any) bool {
		text, _ := os.ReadFile(filepath.Join(dir, file))
		_, err := fmt.Sscan(string(text), into...)
		return err == nil
	}
	var quota, period int64
	if scan("cpu.max", &quota, &period) {
		bounds.CPU = float64(quota) / float64(period)
	}
	scan("memory.max", &bounds.MemoryBytes)
	scan("pids.max", &bounds.Tasks)
	return bounds
}

// InForce returns the present bounds of the sandbox in which it is called, which must have a cgroup.
func InForce() Bounds { return boundsOf(Mountpoint) }

// Shortages count a sandbox's times without memory. They begin again at 0 when the worker's unit is restarted.
type Shortages struct {
	// Kills are the processes that the kernel has killed, also because the host or the worker's unit had no memory.
	Kills uint64
	// AtOwnBound are the times that the sandbox has reached its own bound.
	AtOwnBound uint64
}

// ShortagesSoFar returns those of the sandbox in which it is called.
func ShortagesSoFar() (so Shortages) {
	so.Kills, _ = fscommon.GetValueByKey(Mountpoint, "memory.events", "oom_kill") // There are none without the controller.
	so.AtOwnBound, _ = fscommon.GetValueByKey(Mountpoint, "memory.events", "oom")
	return so
}
