package supervisor

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/confine"
	"github.com/agentmesh/agentmesh/internal/egress"
	"github.com/agentmesh/agentmesh/internal/flock"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/wait"
)

// What the commands of a confined sandbox are told.
const (
	insidePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// insideProxy has a port above those that Linux picks for outgoing connections.
	insideProxy = "127.0.0.1:61080"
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

// Options describe a sandbox to start.
type Options struct {
	// Confinement is nil for a sandbox that runs as an ordinary process of this user.
	Confinement *confine.Config
	// Egress is the policy of a confined sandbox's proxy.
	Egress egress.Policy
	// Env is added to the environment of every command.
	Env map[string]string
	// Path goes before the system's directories on PATH, unless Env replaces that.
	Path []string
	// Deadline is when the supervisor ends the sandbox by itself.
	Deadline time.Time
	// Label is kept for [Sandbox.Label], from before anything runs.
	Label []byte
	// Exact makes a sandbox that runs only what is spawned in it, within these limits. It needs an image.
	Exact *contract.ExactResources
}

// StartError means that no supervisor runs, and why.
type StartError struct{ Cause error }

func (e *StartError) Error() string { return "start the sandbox: " + e.Cause.Error() }

func (e *StartError) Unwrap() error { return e.Cause }

func (s Sandbox) path(name string) string { return filepath.Join(string(s), name) }

// Start starts the sandbox's supervisor, unless one has ever answered. It may
// be called again after a crash at any point, and by several processes at once.
func (s Sandbox) Start(ctx context.Context, options Options) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, name := range []string{confine.WorkspaceDir, confine.HomeDir, confine.TempDir, confine.RootDir} {
		if err := os.MkdirAll(s.path(name), 0o700); err != nil {
			return &StartError{err}
		}
	}
	if err := os.Chmod(string(s), 0o711); err != nil { // The spare uid must pass through.
		return &StartError{err}
	}
	if err := s.writeLabel(options.Label); err != nil {
		return &StartError{err}
	}
	for backoff := pollBackoff(); ; {
		lock, err := flock.Acquire(s.path(lockFile))
		if _, statErr := os.Stat(s.path(startedFile)); statErr == nil {
			lock.Close()
			return nil
		}
		if err == nil {
			err = s.launch(ctx, lock, options)
		} else if errors.Is(err, flock.ErrLocked) {
			if err = s.Ping(ctx); err != nil && backoff.Wait(ctx) == nil {
				continue // Another caller is launching it, or died doing so.
			}
		}
		if err != nil {
			return err
		}
		return os.WriteFile(s.path(startedFile), nil, 0o600)
	}
}

// writeLabel replaces the label all at once, since a sandbox that is seen without one counts as debris.
func (s Sandbox) writeLabel(label []byte) error {
	draft := s.path(labelFile + "." + rand.Text())
	if err := os.WriteFile(draft, label, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, s.path(labelFile))
}

func pollBackoff() wait.Backoff {
	return wait.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}
}

// launch hands the lock to a new supervisor and waits for it to answer.
func (s Sandbox) launch(ctx context.Context, lock *os.File, options Options) error {
	exited, err := s.spawn(lock, options)
	lock.Close()
	if err != nil {
		return &StartError{err}
	}
	if err = s.Ping(ctx); err == nil {
		return nil
	}
	select {
	case <-exited:
		said, _ := os.ReadFile(s.path(logFile))
		return &StartError{fmt.Errorf("the supervisor ended: %.500s", bytes.TrimSpace(said))}
	case <-time.After(time.Second):
		return err
	}
}

func (s Sandbox) spawn(lock *os.File, options Options) (exited <-chan struct{}, err error) {
	program, err := executable()
	if err != nil {
		return nil, err
	}
	listener, err := s.listen(socketFile)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	log, err := os.OpenFile(s.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := &exec.Cmd{
		Path: program, Args: []string{supervisorName}, Env: []string{"GOMAXPROCS=2"},
		Stdin: bytes.NewReader(jsonx.MustMarshal(s.settings(options))), Stderr: log,
		ExtraFiles:  []*os.File{listener, lock},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if options.Confinement != nil {
		if err = os.WriteFile(s.path(policyFile), jsonx.MustMarshal(storedPolicy{policyVersion, options.Egress}), 0o600); err == nil {
			err = confine.Start(cmd, string(s), *options.Confinement)
		}
	} else {
		cmd.Dir = "/"
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	_ = os.WriteFile(s.path(pidFile), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600) // Only Remove's last resort needs it.
	done := make(chan struct{})
	go awaitExit(cmd, done)
	return done, nil
}

// awaitExit belongs to the sandbox, not to a caller: it lasts until the
// supervisor or proxy ends, so that this process is not left with a zombie.
func awaitExit(cmd *exec.Cmd, done chan<- struct{}) {
	_ = cmd.Wait() // Its log says why it ended.
	close(done)
}

func (s Sandbox) settings(options Options) settings {
	config := settings{Workspace: confine.Workspace, Home: confine.Home, Temp: confine.Temp, Deadline: options.Deadline, Exact: options.Exact}
	if options.Exact != nil {
		config.Workspace = "/"
	}
	config.Env = map[string]string{"PATH": insidePath, "HOME": confine.Home, "USER": confine.User, "LANG": "C.UTF-8"}
	if options.Confinement == nil {
		config.Workspace, config.Home, config.Temp = s.path(confine.WorkspaceDir), s.path(confine.HomeDir), s.path(confine.TempDir)
		config.Env = map[string]string{"PATH": os.Getenv("PATH"), "HOME": s.path(confine.HomeDir), "TMPDIR": config.Temp, "LANG": "C.UTF-8"}
	} else {
		config.Proxy = insideProxy
		maps.Copy(config.Env, proxyVariables())
	}
	config.Env["PATH"] = strings.Join(append(slices.Clone(options.Path), filepath.SplitList(config.Env["PATH"])...), ":")
	maps.Copy(config.Env, options.Env)
	return config
}

// withSocketPath works around the limit of about 100 bytes on a socket's path.
func (s Sandbox) withSocketPath(socket string, use func(path string) error) error {
	return withShortPath(string(s), func(short string) error { return use(filepath.Join(short, socket)) })
}

func (s Sandbox) listen(socket string) (file *os.File, err error) {
	_ = os.Remove(s.path(socket)) // Left by a proxy that died, or a supervisor that never answered.
	err = s.withSocketPath(socket, func(path string) error {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		if err := os.Chmod(path, 0o600); err != nil {
			return err
		}
		file, err = listener.File()
		return err
	})
	return file, err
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
func (s Sandbox) Label() ([]byte, error) {
	label, err := os.ReadFile(s.path(labelFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return label, err
}

// Dead is Label for a sandbox whose supervisor once answered and has since ended, and otherwise nil.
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
	for backoff := pollBackoff(); ; {
		alive, err := flock.Held(s.path(lockFile))
		proxyAlive, proxyErr := flock.Held(s.path(proxyLockFile))
		if err = errors.Join(err, proxyErr); err != nil {
			return err
		}
		switch overdue := time.Now().After(forceAt); {
		case alive && overdue:
			s.kill(pidFile)
		case alive:
			s.askToStop(ctx)
		case proxyAlive && overdue:
			s.kill(proxyPIDFile)
		}
		if alive || proxyAlive {
			err = errors.New("the sandbox is still running")
		} else if err = RemoveTree(string(s)); err == nil {
			return nil
		}
		if backoff.Wait(ctx) != nil {
			return err
		}
	}
}

func (s Sandbox) askToStop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, shutdownGrace)
	defer cancel()
	_, _ = s.call(ctx, "POST", pathShutdown, nil) // It may exit before it answers.
}

// kill ends the process that a file names, whose lock must just have been seen held.
func (s Sandbox) kill(file string) {
	text, _ := os.ReadFile(s.path(file))
	if pid, err := strconv.Atoi(string(text)); err == nil && pid > 1 {
		_ = syscall.Kill(pid, syscall.SIGKILL) // The lock is held, so the pid is still its own.
	}
}

// RemoveTree also deletes directories that the sandbox made read-only, as Go's module cache does.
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
