// Package cgroup has the kernel bound each local sandbox, where systemd has delegated a cgroup v2 subtree to the worker.
//
// The subtree is flat. It has one cgroup for the worker and the egress proxies, and one for each sandbox with its supervisor:
//
//	agentmesh-adapter-worker.service/
//	  worker/
//	  sandbox-…/
//
// Sandboxes outlive a restart of the unit. systemd starts the new worker in the unit's own cgroup, which
// the kernel allows only while no controller is enabled below it. So the unit disables them when it stops, which takes one
// write in a flat subtree. Each cgroup carries its bounds in an extended attribute, from which the new worker sets them again.
package cgroup

// Mountpoint is where a machine has its cgroups, and where a sandbox sees its own.
const Mountpoint = "/sys/fs/cgroup"

// Bounds are what the kernel lets a cgroup's processes use together. A member that is 0 sets no bound.
type Bounds struct {
	// CPU is in cores.
	CPU         float64 `json:"cpu,omitzero"`
	MemoryBytes int64   `json:"memoryBytes,omitzero"`
	// Tasks counts processes and threads.
	Tasks int64 `json:"tasks,omitzero"`
}
