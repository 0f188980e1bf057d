package limits

import (
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/sandbox/cgroup"
)

// ReadHost measures this machine, as far as the worker's own cgroups let it use it, and the disk of a directory.
func ReadHost(dir string) (Host, error) {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return Host{}, os.NewSyscallError("sysinfo", err)
	}
	disk, err := spaceOf(dir)
	if err != nil {
		return Host{}, err
	}
	allowed := cgroup.Inherited(cgroup.Bounds{
		CPU:         float64(runtime.NumCPU()),
		MemoryBytes: int64(system.Totalram) * int64(system.Unit),
		Tasks:       min(kernelSetting("pid_max"), kernelSetting("threads-max")),
	})
	return Host{
		Cores: allowed.CPU, MemoryMB: allowed.MemoryBytes / MB, Tasks: allowed.Tasks, DiskBytes: disk.size, FreeBytes: disk.free(),
	}, nil
}

// kernelSetting returns a very large number for a setting that cannot be read.
func kernelSetting(name string) int64 {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	value, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return math.MaxInt32
	}
	return value
}

// space is the state of a disk. Its size and its inodes are 0 if the file system does not count them.
type space struct {
	size, freeBytes    int64
	inodes, freeInodes int64
}

func spaceOf(dir string) (space, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return space{}, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	const manyInodes = 1 << 40 // Some file systems report a number near the largest, which would overflow.
	return space{
		size: int64(disk.Blocks) * disk.Bsize, freeBytes: int64(disk.Bavail) * disk.Bsize,
		inodes: int64(min(disk.Files, manyInodes)), freeInodes: int64(min(disk.Ffree, manyInodes)),
	}, nil
}

// free is the room that is left. A disk is also full once it has no inodes, so each counts for the space that ext4 gives it.
func (s space) free() int64 {
	const bytesPerInode = 16 << 10
	if s.inodes == 0 {
		return s.freeBytes
	}
	return min(s.freeBytes, s.freeInodes*bytesPerInode)
}

func (s space) isBelow(floor int64) bool { return s.size > 0 && s.free() < floor }

// changeSince returns how much everybody's files have grown or shrunk since an earlier state, as a [Count] counts them.
func (s space) changeSince(earlier space) int64 {
	bytes, inodes := earlier.freeBytes-s.freeBytes, earlier.freeInodes-s.freeInodes
	return max(bytes, -bytes) + max(inodes, -inodes)*leastEntryBytes
}
