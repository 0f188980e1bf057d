package limits

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const sharedMemoryDir = "/dev/shm"

// Memory is the bytes that processes hold, without the cache of files, which the kernel takes back when it needs to.
type Memory struct {
	// Private includes what is in swap.
	Private int64
	// Shared is the shared memory that is mapped.
	Shared int64
}

// Plus adds two amounts.
func (m Memory) Plus(other Memory) Memory {
	return Memory{m.Private + other.Private, m.Shared + other.Shared}
}

// With returns the total, given the sandbox's [SharedFiles]. A mapped page is often one of those, so only the larger counts.
func (m Memory) With(sharedFiles int64) int64 { return m.Private + max(m.Shared, sharedFiles) }

// Resident is quick, but counts a page in full for each process that has it, as the children of a fork do.
func Resident(pid int) Memory {
	kB := readFields(pid, "status", "RssAnon", "RssShmem", "VmSwap")
	return Memory{Private: (kB["RssAnon"] + kB["VmSwap"]) << 10, Shared: kB["RssShmem"] << 10}
}

// Proportional divides each page among the processes that have it. That takes a walk through the process's page tables.
// For a process that forbids this, it returns what Resident does.
func Proportional(pid int) Memory {
	kB := readFields(pid, "smaps_rollup", "Pss_Anon", "Pss_Shmem", "SwapPss")
	if _, known := kB["Pss_Anon"]; !known {
		return Resident(pid)
	}
	return Memory{Private: (kB["Pss_Anon"] + kB["SwapPss"]) << 10, Shared: kB["Pss_Shmem"] << 10}
}

// SharedFiles returns the memory that the caller's sandbox holds whether or not any process maps it: that of System V's segments,
// of the open files that are in memory and, if asked, of /dev/shm.
func SharedFiles(open OpenFiles, withDevShm bool) int64 {
	bytes := total(open.InMemory)
	for _, segment := range segments() {
		bytes += segment.bytes
	}
	if shm, err := spaceOf(sharedMemoryDir); err == nil && withDevShm {
		bytes += shm.size - shm.freeBytes
	}
	return bytes
}

// ReleaseSegments removes the System V segments that no process but the given one has attached, since they would outlast it.
// The caller must have an IPC namespace of its own.
func ReleaseSegments(pid int) {
	for _, segment := range segments() {
		if segment.attached == 0 || (segment.attached == 1 && segment.lastPID == pid) {
			_, _ = unix.SysvShmCtl(segment.id, unix.IPC_RMID, nil) // It fails if the segment is gone already.
		}
	}
}

type segment struct {
	id, lastPID, attached int
	bytes                 int64
}

func segments() (all []segment) {
	const idColumn, lastPIDColumn, attachedColumn, residentColumn, swapColumn = 1, 5, 6, 14, 15
	table, _ := os.ReadFile("/proc/sysvipc/shm")
	_, rows, _ := strings.Cut(string(table), "\n")
	for row := range strings.Lines(rows) {
		fields := strings.Fields(row)
		if len(fields) <= swapColumn {
			continue
		}
		number := func(column int) int {
			value, _ := strconv.Atoi(fields[column])
			return value
		}
		all = append(all, segment{
			id: number(idColumn), lastPID: number(lastPIDColumn), attached: number(attachedColumn),
			bytes: int64(number(residentColumn) + number(swapColumn)),
		})
	}
	return all
}
