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

	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// launcher makes a new sandbox's directory and starts its supervisor.
type launcher struct {
	sandbox Sandbox
	options Options
}

// prepare makes the directory. It writes the label atomically, since a sweep deletes a sandbox that it sees without one.
func (l launcher) prepare() error {
	for _, name := range []string{confine.WorkspaceDir, confine.HomeDir, confine.TempDir, confine.RootDir} {
		if err := os.MkdirAll(l.sandbox.path(name), 0o700); err != nil {
			return err
		}
	}
	if err := os.Chmod(string(l.sandbox), 0o711); err != nil { // The spare uid must be able to pass through.
		return err
	}
	root, err := os.OpenRoot(string(l.sandbox))
	if err != nil {
		return err
	}
	defer root.Close()
	files := map[string][]byte{labelFile: l.options.Label}
	maps.Copy(files, l.options.Notes)
	for name, content := range files {
		if err := atomicfile.Write(root, name, bytes.NewReader(content), atomicfile.Attributes{Mode: 0o600}); err != nil {
			return err
		}
	}
	return nil
}

// launchOnce returns once a supervisor has answered, whichever caller launched it.
func (l launcher) launchOnce(ctx context.Context) error {
	backoff := pollBackoff()
	for {
		lock, err := flock.Acquire(l.sandbox.path(lockFile))
		switch {
		case l.sandbox.Started():
			lock.Close()
			return nil
		case err == nil:
			return l.launch(ctx, lock)
		case !errors.Is(err, flock.ErrLocked):
			return &StartError{err}
		}
		// Another caller is launching it, or died doing so.
		err = l.sandbox.Client().Ping(ctx)
		if err == nil {
			return nil
		}
		if backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// launch hands the lock to a new supervisor and waits for it to answer.
func (l launcher) launch(ctx context.Context, lock *os.File) error {
	exited, err := l.spawn(lock)
	lock.Close()
	if err != nil {
		return &StartError{err}
	}
	err = l.sandbox.Client().Ping(ctx)
	if err == nil {
		return nil
	}
	select {
	case <-exited:
		log, _ := os.ReadFile(l.sandbox.path(logFile))
		return &StartError{fmt.Errorf("the supervisor ended: %.500s", bytes.TrimSpace(log))}
	case <-time.After(time.Second):
		return err
	}
}

// spawn starts a supervisor's process, which inherits the lock.
func (l launcher) spawn(lock *os.File) (exited <-chan struct{}, err error) {
	program, err := executable()
	if err != nil {
		return nil, err
	}
	if err := l.writeToolSettings(); err != nil {
		return nil, err
	}
	listener, err := l.sandbox.Client().socket.listen()
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	log, err := os.OpenFile(l.sandbox.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := &exec.Cmd{
		Path: program, Args: []string{supervisorName}, Env: []string{"GOMAXPROCS=2"},
		Stdin: bytes.NewReader(jsonx.MustMarshal(l.settings())), Stderr: log,
		ExtraFiles:  []*os.File{listener, lock},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := l.startCommand(cmd); err != nil {
		return nil, err
	}
	return adopt(cmd, l.sandbox.path(pidFile)), nil
}

// startCommand starts the process, in namespaces of its own if the sandbox is confined.
func (l launcher) startCommand(cmd *exec.Cmd) error {
	if l.options.Confinement == nil {
		cmd.Dir = "/"
		return cmd.Start()
	}
	policy := jsonx.MustMarshal(storedPolicy{policyVersion, l.options.Egress})
	if err := os.WriteFile(l.sandbox.path(policyFile), policy, 0o600); err != nil {
		return err
	}
	return confine.Start(cmd, string(l.sandbox), *l.options.Confinement)
}

// adopt writes a child's pid to a file, and reaps the child when it ends. The goroutine
// that does so belongs to the sandbox and not to a caller, and ends with the child.
func adopt(cmd *exec.Cmd, pidPath string) (exited <-chan struct{}) {
	_ = os.WriteFile(pidPath, []byte(strconv.Itoa(cmd.Process.Pid)), 0o600) // Only Remove needs it, as a last resort.
	done := make(chan struct{})
	go func() {
		defer close(done)
		awaitExit(cmd)
	}()
	return done
}

// writeToolSettings writes Options.Settings so that the spare uid can read them, whatever the umask.
// They are not synced, since they are of no use once the supervisor has ended.
func (l launcher) writeToolSettings() error {
	if len(l.options.Settings) == 0 {
		return nil
	}
	dir := l.sandbox.path(confine.SettingsDir)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, content := range l.options.Settings {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
			return err
		}
		if err := os.Chmod(filepath.Join(dir, name), 0o644); err != nil {
			return err
		}
	}
	return os.Chmod(dir, 0o755)
}

// settings returns what the supervisor reads from its standard input.
func (l launcher) settings() settings {
	options := l.options
	paths := l.sandbox.Paths(options.Confinement != nil)
	config := settings{
		Workspace: paths.Workspace, Home: paths.Home, Temp: paths.Temp, Deadline: options.Deadline, Exact: options.Exact,
		Env: map[string]string{"HOME": paths.Home, "LANG": "C.UTF-8"}, HomeFiles: options.HomeFiles,
	}
	if options.Exact != nil {
		config.Workspace = "/"
	}
	if options.Confinement != nil {
		config.Proxy = ProxyAddress
		config.Env["USER"], config.Env["LOGNAME"] = confine.User, confine.User
	} else {
		config.Env["TMPDIR"] = paths.Temp
	}
	if access := options.Landlock; access != nil {
		config.Landlock = &confine.Access{
			Own:   []string{paths.Workspace, paths.Home, paths.Temp},
			Shown: append([]string{paths.Settings}, access.Shown...),
			Hide:  access.Hide,
		}
	}
	maps.Copy(config.Env, options.Env)
	return config
}
