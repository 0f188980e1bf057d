package supervisor

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// killTree kills a session leader and all that it started. A process that left
// the session is found by its parent or, once orphaned, by its marker.
func killTree(leader int, mark marker) {
	killMatching(func(p processInfo) (matches, known bool) {
		if p.session == leader {
			return true, true
		}
		return mark.isOn(p.pid)
	})
	_ = syscall.Kill(-leader, syscall.SIGKILL)
}

func killMarked(mark marker) {
	killMatching(func(p processInfo) (matches, known bool) { return mark.isOn(p.pid) })
}

// passOn makes this process's next child inherit a marker's lock limit, if it has one.
func passOn(mark marker) error {
	if mark.lockLimit == 0 {
		return nil
	}
	return unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark.lockLimit, Max: unix.RLIM_INFINITY})
}

// isOn reports whether a process carries the marker. That is not known of one that is in the middle of an exec,
// because its environment then reads as empty, or ends early.
func (mark marker) isOn(pid int) (marked, known bool) {
	if mark.lockLimit != 0 {
		return hasLockLimit(pid, mark.lockLimit), true
	}
	environment, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	if bytes.Contains(environment, []byte(mark.variable+"\x00")) {
		return true, true
	}
	after, exists := inspect(pid)
	return false, !exists || after.state == "Z" || (after.loaded && after.environmentBytes == len(environment))
}

func hasLockLimit(pid int, lockLimit uint64) bool {
	var limit unix.Rlimit
	return unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == lockLimit
}

// killStrays kills every process of the machine that has inherited a [killer.strayMarker], and reports whether any still ran.
func killStrays(lockLimit uint64) (found bool) {
	if lockLimit == 0 {
		return false
	}
	for _, pid := range processIDs() {
		if !hasLockLimit(pid, lockLimit) {
			continue
		}
		stray, err := os.FindProcess(pid) // This holds on to the process, so the second look rules out a pid that was used again.
		if err != nil {
			continue
		}
		if info, ok := inspect(pid); ok && hasLockLimit(pid, lockLimit) && stray.Kill() == nil {
			found = found || info.state != "Z" || info.threads > 1
		}
		_ = stray.Release()
	}
	return found
}

func killDescendants() { killMatching(func(processInfo) (matches, known bool) { return true, true }) }

// killMatching kills the descendants of this process that match, with all their own descendants.
// It repeats until none is alive and none is in doubt, since they may be forking or starting programs meanwhile.
func killMatching(match func(processInfo) (matches, known bool)) {
	const rounds, pause = 200, 5 * time.Millisecond
	for range rounds {
		children := processesByParent()
		again := false
		var visit func(parent int, parentSelected bool)
		visit = func(parent int, parentSelected bool) {
			for _, p := range children[parent] {
				selected, known := true, true
				if !parentSelected {
					selected, known = match(p)
				}
				if !known || (selected && p.state != "Z" && syscall.Kill(p.pid, syscall.SIGKILL) == nil) {
					again = true
				}
				visit(p.pid, selected)
			}
		}
		visit(os.Getpid(), false)
		if !again {
			return
		}
		time.Sleep(pause)
	}
}

// processInfo is what /proc says of a process.
type processInfo struct {
	pid, parent, group, session, threads int
	// addressSpace is the size of all that it has mapped.
	addressSpace int
	// state is the letter that ps shows.
	state string
	// dying says that it has been killed or has begun to exit, so that its memory is about to be free.
	dying bool
	// cpu includes that of the children which it has waited for.
	cpu time.Duration
	// loaded is false until an exec has laid out the program's memory, which includes its environment.
	loaded           bool
	environmentBytes int
}

func processesByParent() map[int][]processInfo {
	children := map[int][]processInfo{}
	for _, pid := range processIDs() {
		if info, ok := inspect(pid); ok {
			children[info.parent] = append(children[info.parent], info)
		}
	}
	return children
}

func processIDs() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// inspect reports false for a process that has just ended.
func inspect(pid int) (info processInfo, ok bool) {
	// The name is in parentheses and may hold anything. After it, fields 0 to 3 are the
	// state, parent, group and session, field 6 has flags, fields 11 to 14 are CPU times, and field 17 counts the threads.
	// Field 20 is the size of the address space, 23 the address of the code, and 28 has the pending signals.
	// Fields 47 and 48 bound the environment.
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 49 {
		return info, false
	}
	info = processInfo{pid: pid, state: fields[0], loaded: fields[23] != "0"}
	info.parent, _ = strconv.Atoi(fields[1])
	info.addressSpace, _ = strconv.Atoi(fields[20])
	info.group, _ = strconv.Atoi(fields[2])
	info.session, _ = strconv.Atoi(fields[3])
	info.threads, _ = strconv.Atoi(fields[17])
	const exitingFlag, signaledFlag, killBit = 0x4, 0x400, 1 << (syscall.SIGKILL - 1)
	flags, _ := strconv.Atoi(fields[6])
	pending, _ := strconv.Atoi(fields[28])
	info.dying = flags&(exitingFlag|signaledFlag) != 0 || pending&killBit != 0
	environmentStart, _ := strconv.Atoi(fields[47])
	environmentEnd, _ := strconv.Atoi(fields[48])
	info.environmentBytes = environmentEnd - environmentStart
	for _, field := range fields[11:15] {
		ticks, _ := strconv.Atoi(field)
		info.cpu += time.Duration(ticks) * clockTick
	}
	return info, true
}
