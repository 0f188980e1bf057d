package standin

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Sandbox is one sandbox of a fleet.
type Sandbox struct {
	ID          string
	Labels, Env map[string]string
	// Home is a scratch directory, where commands start.
	Home      string
	CreatedAt time.Time
	// Request is the body of the create, as it was sent.
	Request []byte
	path    []string
	// hidden is guarded by the fleet.
	hidden  bool
	stopped atomic.Bool

	mu        sync.Mutex
	removed   bool
	removedAt time.Time
	expiry    *time.Timer
	endsAt    time.Time
	network   Network
}

// Network is what the vendor would enforce for a sandbox, given the request that made it.
type Network struct {
	// PublicPorts says that anyone who knows the sandbox's id can reach one of its ports.
	PublicPorts bool
	// Blocked says that a block on all egress has taken effect.
	Blocked bool
	// Allowed lists the hosts that a strict policy lets through.
	Allowed []string
}

// Network returns what is enforced at present.
func (s *Sandbox) Network() Network {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.network
}

// SetNetwork is called by a stand-in when it applies a policy.
func (s *Sandbox) SetNetwork(network Network) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.network = network
}

// Exists reports whether the sandbox is yet to be removed.
func (s *Sandbox) Exists() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.removed
}

// RemovedAt is zero while the sandbox exists.
func (s *Sandbox) RemovedAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.removedAt
}

// EndAfter sets when the provider removes the sandbox by itself.
func (s *Sandbox) EndAfter(lifetime time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.expiry, s.endsAt = time.AfterFunc(lifetime, s.Remove), time.Now().Add(lifetime)
}

// EndsAt returns that time, or zero.
func (s *Sandbox) EndsAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endsAt
}

// marker is the variable by which the sandbox's own processes are known, wherever they have moved.
func (s *Sandbox) marker() string { return "STANDIN_SANDBOX=" + s.ID }

// Command prepares a process, with the sandbox's variables and then the given ones. It is started by [Sandbox.Start].
func (s *Sandbox) Command(env map[string]string, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.SysProcAttr = s.Home, &syscall.SysProcAttr{Setpgid: true}
	path := strings.Join(append(slices.Clone(s.path), "/usr/local/bin:/usr/bin:/bin"), ":")
	cmd.Env = []string{s.marker(), "HOME=" + s.Home, "PATH=" + path}
	for _, variables := range []map[string]string{s.Env, env} {
		for name, value := range variables {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	return cmd
}

// Start starts a process that Remove will kill. The caller waits for it.
func (s *Sandbox) Start(cmd *exec.Cmd) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		return errors.New("the sandbox is gone")
	}
	return cmd.Start()
}

// Run runs a process to its end and returns its exit code, which is -1 after a signal. If ctx ends first, it kills the process group.
func (s *Sandbox) Run(ctx context.Context, cmd *exec.Cmd) (int, error) {
	cmd.WaitDelay = time.Second
	if err := s.Start(cmd); err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })()
	_ = cmd.Wait() // The state says all that matters.
	return cmd.ProcessState.ExitCode(), nil
}

// Path returns where a path leads that may be relative to the home.
func (s *Sandbox) Path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(s.Home, path)
}

// Write stores a file, and makes its directories.
func (s *Sandbox) Write(path string, content io.Reader) error {
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(s.Path(path)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(s.Path(path), data, 0o600)
}

// Has reports whether the sandbox has all the labels.
func (s *Sandbox) Has(labels map[string]string) bool {
	for name, value := range labels {
		if s.Labels[name] != value {
			return false
		}
	}
	return true
}

// Stop leaves the sandbox in existence but of no use, as when it is paused or has failed.
func (s *Sandbox) Stop() { s.stopped.Store(true) }

// Stopped reports whether Stop was called.
func (s *Sandbox) Stopped() bool { return s.stopped.Load() }

// Remove ends the sandbox with all that it started.
func (s *Sandbox) Remove() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.removed {
		s.removedAt = time.Now()
	}
	s.removed = true
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.KillAll()
	os.RemoveAll(s.Home)
}

// KillAll ends the processes that the sandbox has started.
func (s *Sandbox) KillAll() {
	for found := true; found; {
		found = false
		environments, _ := filepath.Glob("/proc/[0-9]*/environ")
		for _, path := range environments {
			if variables, _ := os.ReadFile(path); bytes.Contains(variables, []byte(s.marker()+"\x00")) {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
				found = syscall.Kill(pid, syscall.SIGKILL) == nil || found
			}
		}
	}
}
