// Package limits decides what a local sandbox may use, and measures what it does use.
//
// A worker turns a create's resources into [Limits] through a [Policy]. The sandbox's supervisor reads its processes' use
// with the rest of this package, and ends those that pass a limit. Package cgroup has the kernel's part.
package limits

import (
	"fmt"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// MB is the unit of memoryMb and diskMb.
const MB = 1 << 20

// Limits are what one sandbox may use. A member that is 0 sets no limit.
type Limits struct {
	// CPU is in cores.
	CPU      float64 `json:"cpu,omitzero"`
	MemoryMB int64   `json:"memoryMb,omitzero"`
	DiskMB   int64   `json:"diskMb,omitzero"`
	// Processes counts threads too, as the kernel does.
	Processes int64 `json:"processes,omitzero"`
	// FloorBytes is the free space of the host's disk below which the sandbox may not grow.
	FloorBytes int64 `json:"floorBytes,omitzero"`
}

// The kernel's bounds lie above the limits. The supervisor lives in the difference, and so survives a sandbox that has
// reached them. It also has to see a limit passed, in order to say why a command has failed.
const (
	supervisorMemoryMB = 64
	supervisorThreads  = 256
	spareProcesses     = 64
)

// CommandTasks is the number of the sandbox's processes and threads at which the kernel refuses a command another.
func (l Limits) CommandTasks() int64 { return above(l.Processes, spareProcesses) }

// SandboxTasks is the number at which the kernel refuses the supervisor another too.
func (l Limits) SandboxTasks() int64 { return above(l.CommandTasks(), supervisorThreads) }

// SandboxMemoryMB is the memory of the commands and the supervisor together.
func (l Limits) SandboxMemoryMB() int64 { return above(l.MemoryMB, supervisorMemoryMB) }

// SharedMemoryMB is the size of /dev/shm. Its files outlast their processes, so they must leave room for the command that deletes them.
func (l Limits) SharedMemoryMB() int64 {
	const usual = 256
	if l.MemoryMB == 0 {
		return usual
	}
	return min(usual, (l.MemoryMB+1)/2)
}

func above(limit, margin int64) int64 {
	if limit == 0 {
		return 0
	}
	return limit + margin
}

// Amounts returns the limits that a create can ask for.
func (l Limits) Amounts() contract.Amounts {
	return contract.Resources{CPU: l.CPU, MemoryMB: l.MemoryMB, DiskMB: l.DiskMB}.Amounts()
}

// MemoryPassed describes the passing of the limit on memory.
func (l Limits) MemoryPassed() providers.Breach {
	return providers.Breach{Reason: contract.ReasonOutOfMemory, Message: fmt.Sprintf(
		"the sandbox passed its limit of %d MB of memory; use less at once, or create an environment with more resources.memoryMb",
		l.MemoryMB)}
}

// HostMemoryGone describes a kill by the kernel in a sandbox that was within its own limit.
func HostMemoryGone() providers.Breach {
	return providers.Breach{
		Reason:  contract.ReasonOutOfMemory,
		Message: "the sandbox's host ran out of memory; try again, or have its operator run fewer sandboxes there",
	}
}

// ProcessesPassed describes the passing of the limit on processes.
func (l Limits) ProcessesPassed() providers.Breach {
	return providers.Breach{Reason: contract.ReasonOutOfMemory, Message: fmt.Sprintf(
		"the sandbox passed its limit of %d processes and threads; start fewer at once, or raise the worker's --sandbox-processes",
		l.Processes)}
}

// DiskPassed describes the passing of the limit on disk.
func (l Limits) DiskPassed() providers.Breach {
	return providers.Breach{Reason: contract.ReasonDiskFull, Message: fmt.Sprintf(
		"the sandbox passed its limit of %d MB of disk; delete some files, or create an environment with more resources.diskMb",
		l.DiskMB)}
}

// FloorPassed describes growth on a disk that is below its floor.
func (l Limits) FloorPassed() providers.Breach {
	return providers.Breach{Reason: contract.ReasonDiskFull, Message: fmt.Sprintf(
		"the sandbox grew while its host's disk was below its floor of %d MB free; delete some files, or free space on the host",
		(l.FloorBytes+MB-1)/MB)}
}
