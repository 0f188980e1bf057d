package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Options describe a sandbox to start.
type Options struct {
	// Confinement is nil for a sandbox that runs as an ordinary process of this user.
	Confinement *confine.Config
	// Landlock, if set, limits the files of such a sandbox. Its own directories are added.
	Landlock *confine.Access
	// Egress is the policy of a confined sandbox's proxy.
	Egress egress.Policy
	// Env is added to the environment of every command, which has only the home and the locale besides.
	Env map[string]string
	// Settings maps names to the content of files that the sandbox can read in [Paths].Settings.
	Settings map[string][]byte
	// HomeFiles maps paths below the home to their first content.
	HomeFiles map[string]string
	// Deadline is when the supervisor ends the sandbox by itself.
	Deadline time.Time
	// Label is JSON that is kept for [Sandbox.Label], from before anything runs.
	Label []byte
	// Notes maps names to the content of files that the caller keeps in the sandbox's directory. The sandbox cannot see them.
	Notes map[string][]byte
	// Exact makes a sandbox that runs only what is spawned in it, within these limits. It needs an image.
	Exact *contract.ExactResources
}

// Paths are a sandbox's directories as its commands see them.
type Paths struct{ Workspace, Home, Temp, Settings string }

// Paths returns the directories that the sandbox has, if it is started with or without Options.Confinement.
func (s Sandbox) Paths(confined bool) Paths {
	if confined {
		return Paths{confine.Workspace, confine.Home, confine.Temp, confine.Settings}
	}
	return Paths{s.path(confine.WorkspaceDir), s.path(confine.HomeDir), s.path(confine.TempDir), s.path(confine.SettingsDir)}
}

// StartError means that the sandbox did not start, and why.
type StartError struct{ Cause error }

func (e *StartError) Error() string { return "start the sandbox: " + e.Cause.Error() }

func (e *StartError) Unwrap() error { return e.Cause }

// Start starts the sandbox's supervisor, unless one has ever answered, and returns once that fact is on the disk.
// It may be called again after a crash at any point, and by several processes at once.
func (s Sandbox) Start(ctx context.Context, options Options) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !s.Started() {
		if err := s.prepare(options); err != nil {
			return &StartError{err}
		}
		if err := s.launchOnce(ctx, options); err != nil {
			return err
		}
	}
	if err := s.markStarted(); err != nil {
		return &StartError{err}
	}
	return nil
}

// Started reports whether a supervisor of the sandbox has ever answered.
func (s Sandbox) Started() bool {
	_, err := os.Stat(s.path(startedFile))
	return err == nil
}

// prepare makes the directory. The label is replaced all at once, since a sandbox that is seen without one counts as debris.
func (s Sandbox) prepare(options Options) error {
	for _, name := range []string{confine.WorkspaceDir, confine.HomeDir, confine.TempDir, confine.RootDir} {
		if err := os.MkdirAll(s.path(name), 0o700); err != nil {
			return err
		}
	}
	if err := os.Chmod(string(s), 0o711); err != nil { // The spare uid must pass through.
		return err
	}
	root, err := os.OpenRoot(string(s))
	if err != nil {
		return err
	}
	defer root.Close()
	files := map[string][]byte{labelFile: options.Label}
	maps.Copy(files, options.Notes)
	for name, content := range files {
		if err := atomicfile.Write(root, name, bytes.NewReader(content), atomicfile.Attributes{Mode: 0o600}); err != nil {
			return err
		}
	}
	return nil
}

// markStarted records for good that the sandbox has had its supervisor. After a
// power loss it then counts as dead, and is not started again with its runs forgotten.
func (s Sandbox) markStarted() error {
	if !s.Started() {
		if err := os.WriteFile(s.path(startedFile), nil, 0o600); err != nil {
			return err
		}
	}
	if err := atomicfile.SyncPath(string(s)); err != nil {
		return err
	}
	return atomicfile.SyncPath(filepath.Dir(string(s)))
}

// launchOnce returns once a supervisor has answered, whichever caller launched it.
func (s Sandbox) launchOnce(ctx context.Context, options Options) error {
	for backoff := pollBackoff(); ; {
		lock, err := flock.Acquire(s.path(lockFile))
		switch {
		case s.Started():
			lock.Close()
			return nil
		case err == nil:
			return s.launch(ctx, lock, options)
		case !errors.Is(err, flock.ErrLocked):
			return &StartError{err}
		}
		// Another caller is launching it, or died doing so.
		if err := s.Ping(ctx); err == nil || backoff.Wait(ctx) != nil {
			return err
		}
	}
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
	if err := s.writeSettings(options.Settings); err != nil {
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
	if err := s.startCommand(cmd, options); err != nil {
		return nil, err
	}
	return s.adopt(cmd, pidFile), nil
}

func (s Sandbox) startCommand(cmd *exec.Cmd, options Options) error {
	if options.Confinement == nil {
		cmd.Dir = "/"
		return cmd.Start()
	}
	if err := os.WriteFile(s.path(policyFile), jsonx.MustMarshal(storedPolicy{policyVersion, options.Egress}), 0o600); err != nil {
		return err
	}
	return confine.Start(cmd, string(s), *options.Confinement)
}

// adopt notes a child's pid in a file, and reaps the child when it ends. The goroutine
// that does so belongs to the sandbox and not to a caller, and ends with the child.
func (s Sandbox) adopt(cmd *exec.Cmd, file string) (exited <-chan struct{}) {
	_ = os.WriteFile(s.path(file), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600) // Only Remove's last resort needs it.
	done := make(chan struct{})
	go func() {
		defer close(done)
		awaitExit(cmd)
	}()
	return done
}

// writeSettings makes the files readable by the spare uid, whatever the umask.
// They are not synced, since they are of no use once the supervisor has ended.
func (s Sandbox) writeSettings(files map[string][]byte) error {
	if len(files) == 0 {
		return nil
	}
	dir := s.path(confine.SettingsDir)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
			return err
		}
		if err := os.Chmod(filepath.Join(dir, name), 0o644); err != nil {
			return err
		}
	}
	return os.Chmod(dir, 0o755)
}

func (s Sandbox) settings(options Options) settings {
	paths := s.Paths(options.Confinement != nil)
	config := settings{
		Workspace: paths.Workspace, Home: paths.Home, Temp: paths.Temp, Deadline: options.Deadline, Exact: options.Exact,
		Env: map[string]string{"HOME": paths.Home, "LANG": "C.UTF-8"}, HomeFiles: options.HomeFiles,
	}
	if options.Exact != nil {
		config.Workspace = "/"
	}
	if options.Confinement != nil {
		config.Proxy, config.Env["USER"], config.Env["LOGNAME"] = ProxyAddress, confine.User, confine.User
	} else {
		config.Env["TMPDIR"] = paths.Temp
	}
	if access := options.Landlock; access != nil {
		config.Landlock = &confine.Access{
			Own:   []string{paths.Workspace, paths.Home, paths.Temp},
			Shown: append([]string{paths.Settings}, access.Shown...), Hide: access.Hide,
		}
	}
	maps.Copy(config.Env, options.Env)
	return config
}
