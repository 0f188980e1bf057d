package supervisor

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// killTree kills a session leader and all that it started. A process that left
// the session is found by its parent or, once orphaned, by the marker in its environment.
func killTree(leader int, marker string) {
	killMatching(func(p processInfo) bool {
		if p.session == leader {
			return true
		}
		environment, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/environ")
		return bytes.Contains(environment, []byte(marker+"\x00"))
	})
	_ = syscall.Kill(-leader, syscall.SIGKILL)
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
				if doomed && !p.zombie {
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
	zombie       bool
}

func processesByParent() map[int][]processInfo {
	children := map[int][]processInfo{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// After the name, which may hold anything: state, parent, group, session.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 4 {
			continue // It has just ended.
		}
		parent, _ := strconv.Atoi(fields[1])
		session, _ := strconv.Atoi(fields[3])
		children[parent] = append(children[parent], processInfo{pid, session, fields[0] == "Z"})
	}
	return children
}
