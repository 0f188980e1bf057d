package supervisor

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// reaper is the only caller of wait. As PID 1 it inherits every orphan, and
// waiting for those would steal the statuses that os/exec expects to collect.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]chan<- syscall.WaitStatus
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]chan<- syscall.WaitStatus{}}
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)
	go func() {
		for range exited {
			r.reap()
		}
	}()
	return r
}

// start starts a program in a session of its own.
func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (pid int, exited <-chan syscall.WaitStatus, err error) {
	attr.Sys = &syscall.SysProcAttr{Setsid: true}
	r.mu.Lock()
	defer r.mu.Unlock()
	if pid, err = syscall.ForkExec(path, argv, attr); err != nil {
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
func (r *reaper) kill(pid int, marker string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[pid] == nil {
		return false
	}
	killTree(pid, marker)
	return true
}

// killAll ends every descendant. It keeps the lock, so that nothing new starts
// and no reader mistakes the sandbox's end for its command's own.
func (r *reaper) killAll() {
	r.mu.Lock()
	for pid := range r.waiting {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
	}
	killDescendants()
}
