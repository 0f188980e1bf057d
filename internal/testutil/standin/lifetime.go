package standin

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// Stretch is a time in which a sandbox runs without a stop.
type Stretch struct {
	// Number is 1 after the create, and rises with each resume.
	Number int
	Began  time.Time
}

// alarm is something that the vendor will do by itself.
type alarm struct {
	timer *time.Timer
	at    time.Time
}

// set replaces the alarm. A duration of 0 only clears it.
func (a *alarm) set(after time.Duration, ring func()) {
	if a.timer != nil {
		a.timer.Stop()
	}
	*a = alarm{}
	if after != 0 {
		*a = alarm{time.AfterFunc(after, ring), time.Now().Add(after)}
	}
}

// EndAfter sets when the provider removes the sandbox by itself, whether it runs or not. 0 is never.
func (s *Sandbox) EndAfter(lifetime time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expiry.set(lifetime, s.Remove)
}

// EndsAt returns that time, or zero.
func (s *Sandbox) EndsAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.expiry.at
}

// StopAfter sets when the provider stops the sandbox by itself. 0 is never.
func (s *Sandbox) StopAfter(delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.autoStop.set(delay, s.Stop)
}

// StopsAt returns that time, or zero.
func (s *Sandbox) StopsAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.autoStop.at
}

// Neglect does at once what the provider would do by itself if nobody called it for so long.
func (s *Sandbox) Neglect(duration time.Duration) {
	due := func(at time.Time) bool { return !at.IsZero() && time.Until(at) <= duration }
	if due(s.StopsAt()) {
		s.Stop()
	}
	if due(s.EndsAt()) {
		s.Remove()
	}
}

// OnStop sets what the vendor does after each stop, such as deleting the sandbox.
func (s *Sandbox) OnStop(then func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.afterStop = then
}

// Stop leaves the sandbox with its files, but running nothing. A test calls it to stop a sandbox behind the mesh's back.
func (s *Sandbox) Stop() {
	s.mu.Lock()
	s.stopped = true
	s.autoStop.set(0, nil)
	s.endCalls()
	if s.keepsMemory {
		s.signal(syscall.SIGSTOP)
	} else {
		s.KillAll()
	}
	then := s.afterStop
	s.mu.Unlock()
	if then != nil {
		then()
	}
}

// Stopped reports whether the sandbox was stopped, and has not been resumed since.
func (s *Sandbox) Stopped() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopped
}

// Resume begins the next stretch of a sandbox that is stopped, and reports whether it was.
func (s *Sandbox) Resume() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		return false
	}
	s.stopped = false
	s.beginStretch()
	s.signal(syscall.SIGCONT)
	return true
}

func (s *Sandbox) beginStretch() {
	s.stretch = Stretch{s.stretch.Number + 1, time.Now()}
	s.calls, s.endCalls = context.WithCancel(context.Background())
}

// Stretch returns the latest stretch.
func (s *Sandbox) Stretch() Stretch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stretch
}

// Down reports whether the sandbox is stopped or gone.
func (s *Sandbox) Down() bool { return s.Stopped() || !s.Exists() }

// Remove ends the sandbox with all that it started. A test calls it to lose a sandbox behind the mesh's back.
func (s *Sandbox) Remove() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.removed {
		s.removedAt = time.Now()
	}
	s.removed = true
	s.expiry.set(0, nil)
	s.autoStop.set(0, nil)
	s.endCalls()
	s.KillAll()
	os.RemoveAll(s.Home)
	os.RemoveAll(s.Home + tempSuffix)
}

// KillAll ends the processes that the sandbox has started.
func (s *Sandbox) KillAll() {
	for found := true; found; {
		found = s.signal(syscall.SIGKILL)
	}
}

// signal sends a signal to the processes that the sandbox has started, and reports whether there were any.
func (s *Sandbox) signal(signal syscall.Signal) (found bool) {
	for _, pid := range s.processes() {
		found = syscall.Kill(pid, signal) == nil || found
	}
	return found
}

// processes returns the ids of the processes that the sandbox has started.
func (s *Sandbox) processes() (pids []int) {
	environments, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environments {
		if variables, _ := os.ReadFile(path); bytes.Contains(variables, []byte(s.marker()+"\x00")) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}
