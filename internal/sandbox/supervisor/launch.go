package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/volume"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// launcher starts the supervisor of one generation.
type launcher struct {
	sandbox Sandbox
	options Options
}

// prepare makes a new sandbox's directory.
func (l launcher) prepare() error {
	for _, name := range []string{confine.WorkspaceDir, confine.HomeDir} {
		if err := os.MkdirAll(l.sandbox.path(name), 0o700); err != nil {
			return err
		}
	}
	if err := l.sandbox.awakeMark().set(); err != nil {
		return err
	}
	return l.writeNotes()
}

// writeNotes writes the label and the notes that differ. It does so atomically, since a sweep goes by them.
func (l launcher) writeNotes() error {
	root, err := os.OpenRoot(string(l.sandbox))
	if err != nil {
		return err
	}
	defer root.Close()
	files := map[string][]byte{labelFile: l.options.Label}
	maps.Copy(files, l.options.Notes)
	for name, content := range files {
		if hasContent(l.sandbox.path(name), content) {
			continue
		}
		if err := atomicfile.Write(root, name, bytes.NewReader(content), atomicfile.Attributes{Mode: 0o600}); err != nil {
			return err
		}
	}
	return nil
}

// run returns once the generation's supervisor has answered, whichever caller launched it, or at once if its time is past.
func (l launcher) run(ctx context.Context) error {
	backoff := pollBackoff()
	for {
		starting, exited, err := l.launchIfDue(ctx)
		if err != nil {
			return err
		}
		if starting {
			err = l.sandbox.Client().Ping(ctx)
		}
		if err == nil {
			return l.sandbox.markStarted(ctx, l.options.Generation)
		}
		if exited != nil && !l.overtaken() {
			return l.explainSilence(exited, err)
		}
		if err := backoff.Wait(ctx); err != nil { // Another caller has launched it, and may have died doing so.
			return err
		}
	}
}

// launchIfDue reports whether the generation is starting. If this call has launched its supervisor, exited is not nil.
func (l launcher) launchIfDue(ctx context.Context) (starting bool, exited <-chan struct{}, _ error) {
	hold, err := l.sandbox.lock(ctx)
	if err != nil {
		return false, nil, err
	}
	defer hold.Close()
	status, err := l.sandbox.Status()
	switch {
	case err != nil:
		return false, nil, startError(err)
	case l.isOver(status):
		return false, nil, nil
	case status.Generation == l.options.Generation && status.Alive:
		return true, nil, nil
	}
	if status.Alive || status.Dead() {
		err = l.sandbox.stop(ctx, status.Generation)
	} else if l.sandbox.HasStarted() {
		err = l.sandbox.killer().endAll(ctx) // A crash may have cut a stop short.
	}
	if err != nil {
		return false, nil, err
	}
	exited, err = l.launch(ctx)
	return true, exited, startError(err)
}

// isOver reports whether the time for launching the generation is past.
func (l launcher) isOver(status Status) bool {
	return status.Generation > l.options.Generation || (status.Generation == l.options.Generation && status.Phase != Starting)
}

// overtaken reports whether a stop or a later wake may have ended the supervisor that this launcher started.
func (l launcher) overtaken() bool {
	status, err := l.sandbox.Status()
	return err == nil && l.isOver(status)
}

// explainSilence returns why a new supervisor did not answer.
func (l launcher) explainSilence(exited <-chan struct{}, pingErr error) error {
	select {
	case <-exited:
		log, _ := os.ReadFile(l.sandbox.path(logFile))
		return &StartError{fmt.Errorf("the supervisor ended: %.500s", bytes.TrimSpace(log))}
	case <-time.After(time.Second):
		return fmt.Errorf("the new supervisor does not answer: %v", pingErr) //nolint:errorlint // It must not say that the sandbox is gone.
	}
}

// launch starts a supervisor in a sandbox that runs nothing. The caller holds the sandbox's lock.
func (l launcher) launch(ctx context.Context) (exited <-chan struct{}, _ error) {
	if err := l.prepareInstance(ctx); err != nil {
		return nil, err
	}
	if err := l.sandbox.awakeMark().set(); err != nil {
		return nil, err
	}
	if err := l.sandbox.writeInstance(instance{l.options.Generation, Starting}); err != nil {
		return nil, err
	}
	l.sandbox.killer().forgetPIDs()
	backoff := pollBackoff()
	alive, err := flock.Acquire(l.sandbox.path(lockFile))
	for errors.Is(err, flock.ErrLocked) && backoff.Wait(ctx) == nil { // Whoever tests the lock holds it for a moment.
		alive, err = flock.Acquire(l.sandbox.path(lockFile))
	}
	if err != nil {
		return nil, err
	}
	defer alive.Close()
	return l.spawn(alive)
}

// prepareInstance makes all that a supervisor needs besides the sandbox's own files, and mends what a copy may have lost.
// It rewrites only what differs, so that a sandbox can be woken to free a full disk.
func (l launcher) prepareInstance(ctx context.Context) error {
	for _, name := range []string{confine.WorkspaceDir, confine.HomeDir} {
		info, err := os.Lstat(l.sandbox.path(name))
		if errors.Is(err, fs.ErrNotExist) || (err == nil && !info.IsDir()) {
			return providers.ErrNotFound // It must not wake empty.
		}
	}
	for _, name := range []string{confine.TempDir, confine.RootDir} {
		if err := os.MkdirAll(l.sandbox.path(name), 0o700); err != nil {
			return err
		}
	}
	if err := os.Chmod(string(l.sandbox), 0o711); err != nil { // The spare uid must be able to pass through.
		return err
	}
	if err := l.writeNotes(); err != nil {
		return err
	}
	if err := l.writeToolSettings(); err != nil {
		return err
	}
	confinement := l.options.Confinement
	if confinement == nil {
		return nil
	}
	if os.Geteuid() == 0 && l.sandbox.HasStarted() {
		for _, name := range confinement.OwnDirs() {
			if err := volume.Own(ctx, l.sandbox.path(name), confinement.SpareID); err != nil {
				return err
			}
		}
	}
	return updateFile(l.sandbox.path(policyFile), jsonx.MustMarshal(storedPolicy{policyVersion, l.options.Egress}), 0o600)
}

func hasContent(path string, content []byte) bool {
	existing, err := os.ReadFile(path)
	return err == nil && bytes.Equal(existing, content)
}

// updateFile gives a file its content and its mode, whatever the umask.
func updateFile(path string, content []byte, mode fs.FileMode) error {
	if !hasContent(path, content) {
		if err := os.WriteFile(path, content, mode); err != nil {
			return err
		}
	}
	return os.Chmod(path, mode)
}

// spawn starts a supervisor's process, which inherits the lock.
func (l launcher) spawn(lock *os.File) (exited <-chan struct{}, err error) {
	program, err := executable()
	if err != nil {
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
	confinement := *l.options.Confinement
	confinement.SharedMemoryMB, confinement.Cgroup = l.options.Limits.SharedMemoryMB(), l.options.hasCgroup()
	start := func() error { return confine.Start(cmd, string(l.sandbox), confinement) }
	if !confinement.Cgroup {
		return start()
	}
	return l.options.Cgroups.Start(l.sandbox.CgroupName(), l.options.kernelBounds(), cmd, start)
}

// adopt writes a child's pid to a file, and reaps the child when it ends. The goroutine
// that does so belongs to the sandbox and not to a caller, and ends with the child.
func adopt(cmd *exec.Cmd, pidPath string) (exited <-chan struct{}) {
	_ = os.WriteFile(pidPath, []byte(strconv.Itoa(cmd.Process.Pid)), 0o600) // It is needed only to end a process that does not answer.
	done := make(chan struct{})
	go func() {
		defer close(done)
		awaitExit(cmd)
	}()
	return done
}

// writeToolSettings writes Options.Settings so that the spare uid can read them.
// They are not synced, since each wake writes them again.
func (l launcher) writeToolSettings() error {
	if len(l.options.Settings) == 0 {
		return nil
	}
	dir := l.sandbox.path(confine.SettingsDir)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, content := range l.options.Settings {
		if err := updateFile(filepath.Join(dir, name), content, 0o644); err != nil {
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
		Generation: options.Generation, StrayMarker: l.sandbox.killer().strayMarker(),
	}
	if options.Exact {
		config.Workspace = "/"
	}
	if options.Confinement != nil {
		config.Proxy = ProxyAddress
		config.Limits, config.Cgroup, config.Image = options.Limits, options.hasCgroup(), options.Confinement.Image != ""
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
