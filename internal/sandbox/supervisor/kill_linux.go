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
// the session is found by its parent or, once orphaned, by its lineage.
func killTree(leader int, mark lineage) {
	killMatching(func(p processInfo) bool { return p.session == leader || mark.borneBy(p) })
	_ = syscall.Kill(-leader, syscall.SIGKILL)
}

func killMarked(mark lineage) { killMatching(mark.borneBy) }

// bequeath readies this process to pass a mark on to its next child.
func bequeath(mark lineage) error {
	if mark.lockLimit == 0 {
		return nil
	}
	return unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark.lockLimit, Max: unix.RLIM_INFINITY})
}

func (mark lineage) borneBy(p processInfo) bool {
	if mark.lockLimit != 0 {
		var limit unix.Rlimit
		return unix.Prlimit(p.pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == mark.lockLimit
	}
	environment, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/environ")
	return bytes.Contains(environment, []byte(mark.variable+"\x00"))
}

func killDescendants() { killMatching(func(processInfo) bool { return true }) }

// killMatching kills the descendants of this process that match, and theirs,
// again and again until none is alive, since they may be forking meanwhile.
func killMatching(matches func(processInfo) bool) {
	const rounds, pause = 200, 5 * time.Millisecond
	for range rounds {
		children := processesByParent()
		killed := false
		var visit func(parent int, doomed bool)
		visit = func(parent int, doomed bool) {
			for _, p := range children[parent] {
				doomed := doomed || matches(p)
				if doomed && p.state != "Z" {
					killed = syscall.Kill(p.pid, syscall.SIGKILL) == nil || killed
				}
				visit(p.pid, doomed)
			}
		}
		if visit(os.Getpid(), false); !killed {
			return
		}
		time.Sleep(pause)
	}
}

type processInfo struct {
	pid, session int
	// state is the letter that ps shows.
	state string
	// cpu includes that of the children which it has waited for.
	cpu time.Duration
}

func processesByParent() map[int][]processInfo {
	children := map[int][]processInfo{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// After the name, which may hold anything: state, parent, group, session, and further on four times.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 15 {
			continue // It has just ended.
		}
		parent, _ := strconv.Atoi(fields[1])
		session, _ := strconv.Atoi(fields[3])
		info := processInfo{pid: pid, session: session, state: fields[0]}
		for _, field := range fields[11:15] {
			ticks, _ := strconv.Atoi(field)
			info.cpu += time.Duration(ticks) * clockTick
		}
		children[parent] = append(children[parent], info)
	}
	return children
}
