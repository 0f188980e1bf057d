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
	killMatching(func(p processInfo) bool { return p.session == leader || mark.isOn(p) })
	_ = syscall.Kill(-leader, syscall.SIGKILL)
}

func killMarked(mark marker) { killMatching(mark.isOn) }

// passOn makes this process's next child inherit a marker's lock limit, if it has one.
func passOn(mark marker) error {
	if mark.lockLimit == 0 {
		return nil
	}
	return unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark.lockLimit, Max: unix.RLIM_INFINITY})
}

// isOn reports whether a process carries the marker.
func (mark marker) isOn(p processInfo) bool {
	if mark.lockLimit != 0 {
		var limit unix.Rlimit
		return unix.Prlimit(p.pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == mark.lockLimit
	}
	environment, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/environ")
	return bytes.Contains(environment, []byte(mark.variable+"\x00"))
}

// killStrays kills every process of the machine that has inherited a [killer.strayMarker], and reports whether any still ran.
func killStrays(lockLimit uint64) (found bool) {
	if lockLimit == 0 {
		return false
	}
	mark := marker{lockLimit: lockLimit}
	for _, pid := range processIDs() {
		if !mark.isOn(processInfo{pid: pid}) {
			continue
		}
		stray, err := os.FindProcess(pid) // This holds on to the process, so the second look rules out a pid that was used again.
		if err != nil {
			continue
		}
		if info, _, ok := inspect(pid); ok && mark.isOn(info) && stray.Kill() == nil {
			found = found || info.state != "Z" || info.threads > 1
		}
		_ = stray.Release()
	}
	return found
}

func killDescendants() { killMatching(func(processInfo) bool { return true }) }

// killMatching kills the descendants of this process that match, with all their own descendants.
// It repeats until none is alive, since they may be forking meanwhile.
func killMatching(matches func(processInfo) bool) {
	const rounds, pause = 200, 5 * time.Millisecond
	for range rounds {
		children := processesByParent()
		killed := false
		var visit func(parent int, parentSelected bool)
		visit = func(parent int, parentSelected bool) {
			for _, p := range children[parent] {
				selected := parentSelected || matches(p)
				if selected && p.state != "Z" && syscall.Kill(p.pid, syscall.SIGKILL) == nil {
					killed = true
				}
				visit(p.pid, selected)
			}
		}
		visit(os.Getpid(), false)
		if !killed {
			return
		}
		time.Sleep(pause)
	}
}

// processInfo is what /proc says of a process.
type processInfo struct {
	pid, session, threads int
	// state is the letter that ps shows.
	state string
	// cpu includes that of the children which it has waited for.
	cpu time.Duration
}

func processesByParent() map[int][]processInfo {
	children := map[int][]processInfo{}
	for _, pid := range processIDs() {
		if info, parent, ok := inspect(pid); ok {
			children[parent] = append(children[parent], info)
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
func inspect(pid int) (info processInfo, parent int, ok bool) {
	// The name is in parentheses and may hold anything. After it, fields 0 to 3 are the
	// state, parent, group and session, fields 11 to 14 are CPU times, and field 17 counts the threads.
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 18 {
		return info, 0, false
	}
	info = processInfo{pid: pid, state: fields[0]}
	parent, _ = strconv.Atoi(fields[1])
	info.session, _ = strconv.Atoi(fields[3])
	info.threads, _ = strconv.Atoi(fields[17])
	for _, field := range fields[11:15] {
		ticks, _ := strconv.Atoi(field)
		info.cpu += time.Duration(ticks) * clockTick
	}
	return info, parent, true
}
