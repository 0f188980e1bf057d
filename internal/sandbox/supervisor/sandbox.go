package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// The files of a sandbox on the host. None is visible inside.
const (
	socketFile = "control.sock"
	// lockFile is locked for exactly as long as the supervisor lives.
	lockFile = "alive"
	// startedFile says that a supervisor has answered, and that none may replace it.
	startedFile = "started"
	labelFile   = "label"
	pidFile     = "pid"
	logFile     = "supervisor.log"

	// policyFile exists if the sandbox is to have a proxy.
	policyFile       = "egress.json"
	closedRoutesFile = "closed-routes"
	proxySocketFile  = "proxy.sock"
	proxyLockFile    = "proxy.alive"
	proxyPIDFile     = "proxy.pid"
	proxyLogFile     = "proxy.log"
)

// shutdownGrace is how long a supervisor has to stop by itself.
const shutdownGrace = 3 * time.Second

// Sandbox is the absolute path, without symbolic links, of a sandbox's
// directory. Any process that can reach the directory can operate the sandbox.
type Sandbox string

func (s Sandbox) path(name string) string { return filepath.Join(string(s), name) }

func pollBackoff() wait.Backoff {
	return wait.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}
}

// Client returns a client of the sandbox's supervisor.
func (s Sandbox) Client() Client { return Client{socket{s, socketFile}} }

// explain classes a failure to reach the supervisor: providers.ErrNotFound if it is dead, and otherwise an unknown outcome.
func (s Sandbox) explain(err error) error {
	if alive, lockErr := flock.Held(s.path(lockFile)); !alive && lockErr == nil {
		return providers.ErrNotFound
	}
	return fmt.Errorf("reach the sandbox: %w", err)
}

// Exists reports whether anything of the sandbox is left.
func (s Sandbox) Exists() (bool, error) {
	_, err := os.Lstat(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Label returns the sandbox's label, or nil at the very beginning of its start or in the course of its removal.
// A label that a power loss has cut short is nil too.
func (s Sandbox) Label() ([]byte, error) {
	label, err := os.ReadFile(s.path(labelFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || json.Valid(label) {
		return label, err
	}
	if alive, err := flock.Held(s.path(lockFile)); alive || err != nil {
		return label, err
	}
	return nil, nil
}

// Dead returns the label of a sandbox whose supervisor once answered and has since ended. For any other it returns nil.
func (s Sandbox) Dead() (label []byte, _ error) {
	if _, err := os.Stat(s.path(startedFile)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if alive, err := flock.Held(s.path(lockFile)); alive || err != nil {
		return nil, err
	}
	return s.Label()
}

// Remove ends the sandbox's processes and deletes its files.
func (s Sandbox) Remove(ctx context.Context) error {
	forceAt := time.Now().Add(shutdownGrace)
	backoff := pollBackoff()
	for {
		alive, err := flock.Held(s.path(lockFile))
		proxyAlive, proxyErr := flock.Held(s.path(proxyLockFile))
		if err := errors.Join(err, proxyErr); err != nil {
			return err
		}
		overdue := time.Now().After(forceAt)
		switch {
		case alive && overdue:
			s.kill(pidFile)
		case alive:
			s.askToStop(ctx)
		case proxyAlive && overdue:
			s.kill(proxyPIDFile)
		}
		if alive || proxyAlive {
			err = errors.New("the sandbox is still running")
		} else {
			err = RemoveTree(string(s))
		}
		if err == nil {
			return s.syncRemoval()
		}
		if backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// syncRemoval keeps a power loss from bringing the files back.
// The removal still counts as done if the disk is too full for the sync.
func (s Sandbox) syncRemoval() error {
	err := atomicfile.SyncPath(filepath.Dir(string(s)))
	if atomicfile.IsDiskFull(err) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s Sandbox) askToStop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, shutdownGrace)
	defer cancel()
	_, _ = s.Client().socket.call(ctx, http.MethodPost, pathShutdown, nil) // It may exit before it answers.
}

// kill ends the process whose pid is in a file. The caller must just have seen that the process holds its lock.
func (s Sandbox) kill(file string) {
	text, _ := os.ReadFile(s.path(file))
	if pid, err := strconv.Atoi(string(text)); err == nil && pid > 1 {
		_ = syscall.Kill(pid, syscall.SIGKILL) // The lock is held, so the pid is still its own.
	}
}

// RemoveTree is [os.RemoveAll], but also deletes directories that were made read-only, as those of Go's module cache are.
func RemoveTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	unlockTree(root, ".")
	return os.RemoveAll(dir)
}

// unlockTree makes directories writable, as far as it can. It does not use
// fs.WalkDir, which refuses names that are not UTF-8.
func unlockTree(root *os.Root, dir string) {
	_ = root.Chmod(dir, 0o700)
	handle, err := root.Open(dir)
	if err != nil {
		return
	}
	entries, _ := handle.ReadDir(-1)
	handle.Close()
	for _, entry := range entries {
		if entry.IsDir() {
			unlockTree(root, filepath.Join(dir, entry.Name()))
		}
	}
}
