package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// The files of a sandbox on the host. None is visible inside.
const (
	socketFile = "control.sock"
	// lockFile is locked for exactly as long as the supervisor lives.
	lockFile = "alive"
	// startedFile says that a supervisor has answered at some time, so that the files may be somebody's work.
	startedFile = "started"
	// instanceLink holds an [instance].
	instanceLink = "instance"
	labelFile    = "label"
	pidFile      = "pid"
	logFile      = "supervisor.log"

	// policyFile exists if the sandbox is to have a proxy.
	policyFile       = "egress.json"
	closedRoutesFile = "closed-routes"
	proxySocketFile  = "proxy.sock"
	proxyLockFile    = "proxy.alive"
	proxyPIDFile     = "proxy.pid"
	proxyLogFile     = "proxy.log"
)

// Sandbox is the absolute path, without symbolic links, of a sandbox's
// directory. Any process that can reach the directory can operate the sandbox.
type Sandbox string

func (s Sandbox) path(name string) string { return filepath.Join(string(s), name) }

func pollBackoff() wait.Backoff {
	return wait.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}
}

// Client returns a client of the sandbox's supervisor.
func (s Sandbox) Client() Client { return Client{socket{s, socketFile}} }

func (s Sandbox) alive() (bool, error) { return flock.Held(s.path(lockFile)) }

// explain classes a failure to reach the supervisor: providers.ErrNotFound if it is dead, and otherwise an unknown outcome.
func (s Sandbox) explain(err error) error {
	if alive, lockErr := s.alive(); !alive && lockErr == nil {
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
	if alive, err := s.alive(); alive || err != nil {
		return label, err
	}
	return nil, nil
}

// IsLeftover reports whether a directory is certain to hold nobody's work: it was never started, or its removal has begun.
func (s Sandbox) IsLeftover() bool {
	if _, err := os.Lstat(s.path(startedFile)); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	label, err := s.Label()
	return label == nil && err == nil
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
