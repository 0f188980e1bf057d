package standin

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// tempSuffix follows a sandbox's home in the path of its temporary folder.
const tempSuffix = "-tmp"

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
	hidden bool
	// keepsMemory says that a stop pauses the processes that run in the background, and does not end them.
	keepsMemory bool

	mu               sync.Mutex
	removed, stopped bool
	removedAt        time.Time
	stretch          Stretch
	// calls ends with the stretch, and with it every call into the sandbox.
	calls            context.Context
	endCalls         context.CancelFunc
	expiry, autoStop alarm
	afterStop        func()
	network          Network
}

// Network is what the vendor would enforce for a sandbox, given the request that made it.
type Network struct {
	// PublicPorts says that anyone who knows the sandbox's id can reach one of its ports.
	PublicPorts bool
	// Links counts the URLs without a token that have been made for single ports.
	Links int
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

// marker is the variable by which the sandbox's own processes are known, wherever they have moved.
func (s *Sandbox) marker() string { return "STANDIN_SANDBOX=" + s.ID }

// Command prepares a process, with the sandbox's variables and then the given ones. It is started by [Sandbox.Start].
func (s *Sandbox) Command(env map[string]string, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.SysProcAttr = s.Home, &syscall.SysProcAttr{Setpgid: true}
	path := strings.Join(append(slices.Clone(s.path), "/usr/local/bin:/usr/bin:/bin"), ":")
	cmd.Env = []string{s.marker(), "HOME=" + s.Home, "TMPDIR=" + s.Home + tempSuffix, "PATH=" + path}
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
	if s.removed || s.stopped {
		return errors.New("the sandbox is gone or stopped")
	}
	return cmd.Start()
}

// Run runs a process to its end and returns its exit code, which is -1 after a signal.
// If ctx ends or the sandbox stops first, it kills the process group.
func (s *Sandbox) Run(ctx context.Context, cmd *exec.Cmd) (int, error) {
	cmd.WaitDelay = time.Second
	s.mu.Lock()
	calls := s.calls
	s.mu.Unlock()
	if err := s.Start(cmd); err != nil {
		return 0, err
	}
	kill := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	defer context.AfterFunc(ctx, kill)()
	defer context.AfterFunc(calls, kill)()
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

// Serve answers with the content of a file.
func (s *Sandbox) Serve(w http.ResponseWriter, path string) {
	file, err := os.Open(s.Path(path))
	if err != nil {
		Reply(w, http.StatusNotFound, Object{"code": http.StatusNotFound, "message": "no such file"})
		return
	}
	defer file.Close()
	_, _ = io.Copy(w, file)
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
