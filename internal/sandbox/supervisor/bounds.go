package supervisor

import (
	"fmt"
	"path/filepath"

	"github.com/agentmesh/agentmesh/internal/sandbox/cgroup"
	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
)

// CgroupName names the sandbox's cgroup for as long as its directory exists. A copy of the directory has another name.
func (s Sandbox) CgroupName() string {
	return fmt.Sprintf("%s-%08x", filepath.Base(string(s)), uint32(s.killer().strayMarker()))
}

func (o Options) hasCgroup() bool { return o.Cgroups != nil && o.Limits != limits.Limits{} }

// kernelBounds returns those of the sandbox's cgroup, which holds the supervisor too.
func (o Options) kernelBounds() cgroup.Bounds {
	const mostCores = 1 << 16
	bounds := cgroup.Bounds{MemoryBytes: o.Limits.SandboxMemoryMB() * limits.MB, Tasks: o.Limits.SandboxTasks()}
	if o.Exact {
		bounds.MemoryBytes += o.Limits.DiskMB * limits.MB // Its files are in memory.
	}
	if o.Limits.CPU >= 1 { // With less, the supervisor would be slow to answer, so it throttles its commands itself.
		bounds.CPU = min(o.Limits.CPU, mostCores)
	}
	return bounds
}
