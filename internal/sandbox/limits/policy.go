package limits

import (
	"cmp"

	"github.com/agentmesh/agentmesh/contract"
)

// Host is what a worker's machine has for sandboxes.
type Host struct {
	Cores    float64
	MemoryMB int64
	// Tasks is the number of processes and threads that the machine can have.
	Tasks int64
	// DiskBytes is the size of the data directory's disk, and FreeBytes is how much of it is free.
	DiskBytes, FreeBytes int64
}

// Defaults are an operator's settings. A member that is 0 is worked out from the host, and one that is negative sets no limit.
type Defaults struct {
	MemoryMB, Processes, DiskFloorMB int64
}

// Policy gives the sandboxes of one host their limits.
type Policy struct {
	host     Host
	defaults Limits
}

// NewPolicy works out the defaults that the operator has left open.
func NewPolicy(host Host, defaults Defaults) Policy {
	const leastProcesses, processesPerCore = 4096, 128
	processes := min(max(leastProcesses, int64(host.Cores*processesPerCore)), host.Tasks/2)
	return Policy{host: host, defaults: Limits{
		MemoryMB:   max(0, cmp.Or(defaults.MemoryMB, host.MemoryMB*3/4)),
		Processes:  max(0, cmp.Or(defaults.Processes, processes)),
		FloorBytes: max(0, cmp.Or(defaults.DiskFloorMB*MB, floorFor(host))),
	}}
}

// floorFor lowers the usual floor on a disk that is nearly full already, so that sandboxes can still use half of what is left.
func floorFor(host Host) int64 {
	usual := min(2048*MB, host.DiskBytes/10)
	return min(usual, max(usual/8, host.FreeBytes/2))
}

// Check refuses resources that the host does not have.
func (p Policy) Check(asked contract.Resources) error {
	switch diskMB := p.host.DiskBytes / MB; {
	case asked.CPU > p.host.Cores:
		return tooMuch("input.resources.cpu", p.host.Cores, "cores")
	case asked.MemoryMB > p.host.MemoryMB:
		return tooMuch("input.resources.memoryMb", p.host.MemoryMB, "MB of memory")
	case asked.DiskMB > diskMB && diskMB > 0: // Some file systems do not tell their size.
		return tooMuch("input.resources.diskMb", diskMB, "MB of disk")
	}
	return nil
}

func tooMuch(field string, has any, unit string) error {
	return contract.Errorf(contract.Unsupported,
		"%s is more than the host's %v %s; ask for less, or use a larger host", field, has, unit).WithField(field)
}

// For returns the limits of an ordinary sandbox. They are cut down to the host, which may have shrunk since the sandbox was made.
func (p Policy) For(asked contract.Resources) Limits {
	limits := p.defaults
	limits.CPU = min(asked.CPU, p.host.Cores)
	limits.MemoryMB = min(cmp.Or(asked.MemoryMB, limits.MemoryMB), p.host.MemoryMB)
	limits.DiskMB = asked.DiskMB
	return limits
}

// ForExact returns the limits of an exact sandbox. Its disk is in memory, so the host's floor does not concern it.
func (p Policy) ForExact(asked contract.ExactResources) Limits {
	return Limits{CPU: asked.CPU, MemoryMB: asked.MemoryMB, DiskMB: asked.DiskMB, Processes: p.defaults.Processes}
}
