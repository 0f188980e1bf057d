package supervisor

import (
	"maps"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
)

// reaper starts the supervisor's children and is the only code that waits for them. As PID 1 the supervisor inherits
// every orphan and must wait for any child, which would take the statuses that os/exec expects to collect itself.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]chan<- syscall.WaitStatus
	// steps are run by one thread, for as long as the supervisor lives.
	steps chan func()
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]chan<- syscall.WaitStatus{}, steps: make(chan func())}
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)
	go func() {
		for range exited {
			r.reap()
		}
	}()
	go func() {
		runtime.LockOSThread()
		for step := range r.steps {
			step()
		}
	}()
	return r
}

// onParentThread runs a step that starts a child, or looks into descendants. Before its version 8, Landlock confines
// each thread separately, and a thread can then read the environment of only those processes that descend from itself.
func (r *reaper) onParentThread(step func()) {
	done := make(chan struct{})
	r.steps <- func() {
		defer close(done)
		step()
	}
	<-done
}

// program is what to start.
type program struct {
	path, dir string
	args      []string
	env       map[string]string
	// terminal makes its standard input its controlling terminal.
	terminal bool
}

// marker is a property that a process's descendants inherit, by which they are recognised once they are orphans.
type marker struct {
	// variable is an entry of its environment.
	variable string
	// lockLimit is a value of RLIMIT_LOCKS, which Linux does not enforce.
	// It marks a process whose environment must be exactly what the caller gave.
	lockLimit uint64
}

// markerPrefix begins the variable of a marker.
const markerPrefix = "AGENTMESH_PROCESS="

// firstLockLimit marks a sandbox's first spawn. Each later one gets the next number.
const firstLockLimit = 1 << 30

// start starts a program in a session of its own.
func (r *reaper) start(p program, mark marker, files ...*os.File) (pid int, exited <-chan syscall.WaitStatus, err error) {
	attr := &syscall.ProcAttr{Dir: p.dir, Env: []string{}, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: p.terminal}}
	if mark.variable != "" {
		attr.Env = append(attr.Env, mark.variable)
	}
	for _, name := range slices.Sorted(maps.Keys(p.env)) {
		attr.Env = append(attr.Env, name+"="+p.env[name])
	}
	for _, file := range files {
		if file != nil {
			attr.Files = append(attr.Files, file.Fd())
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := passOn(mark); err != nil {
		return 0, nil, err
	}
	r.onParentThread(func() { pid, err = syscall.ForkExec(p.path, p.args, attr) })
	if err != nil {
		return 0, nil, err
	}
	status := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = status
	return pid, status, nil
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 || err != nil {
			return
		}
		if waiter, ok := r.waiting[pid]; ok {
			waiter <- status
			delete(r.waiting, pid)
		}
	}
}

// kill ends a child with all that it started, and reports whether it was still
// running. The lock keeps its pid from being reaped, and so from being reused.
func (r *reaper) kill(pid int, mark marker) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[pid] == nil {
		return false
	}
	r.onParentThread(func() { killTree(pid, mark) })
	return true
}

// killOrphans ends what a child has left behind.
func (r *reaper) killOrphans(mark marker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onParentThread(func() { killMarked(mark) })
}

// killAll ends every descendant, just before the supervisor exits. It never releases the lock, so that
// nothing new starts, and no exit is reported that a reader could mistake for its command's own.
func (r *reaper) killAll() {
	r.mu.Lock()
	for pid := range r.waiting {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
	}
	killDescendants()
}
