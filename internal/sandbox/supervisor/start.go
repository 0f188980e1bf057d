package supervisor

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/cgroup"
	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/providers"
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
	// Generation is that of the instance.
	Generation int
	// Deadline is when the supervisor ends the sandbox's processes by itself. The files stay.
	Deadline time.Time
	// Label is JSON that is kept for [Sandbox.Label], from before anything runs.
	Label []byte
	// Notes maps names to the content of files that the caller keeps in the sandbox's directory. The sandbox cannot see them.
	Notes map[string][]byte
	// Exact makes a sandbox that runs only what is spawned in it. It needs an image.
	Exact bool
	// Limits apply only with Confinement.
	Limits limits.Limits
	// Cgroups, if set, is where a sandbox with limits gets its cgroup.
	Cgroups *cgroup.Tree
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

// Start makes the sandbox and starts its supervisor, unless one has ever answered, and returns once that fact is on the disk.
// It may be called again after a crash at any point, and by several processes at once.
func (s Sandbox) Start(ctx context.Context, options Options) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.HasStarted() {
		return s.syncStart()
	}
	l := launcher{s, options}
	if err := l.prepare(); err != nil {
		return &StartError{err}
	}
	return l.run(ctx)
}

// Wake starts a supervisor for options.Generation, after ending all that an earlier one runs. It does nothing if that generation
// or a later one has had its supervisor, or has been stopped. Like Start, it may be repeated and raced.
// The error is [providers.ErrNotFound] if the sandbox's files are gone.
func (s Sandbox) Wake(ctx context.Context, options Options) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	options.HomeFiles = nil // The home is the user's by now.
	return launcher{s, options}.run(ctx)
}

// HasStarted reports whether a supervisor of the sandbox has ever answered.
func (s Sandbox) HasStarted() bool {
	_, err := os.Stat(s.path(startedFile))
	return err == nil
}

// markStarted records on the disk that a generation has had its supervisor. After a power loss it then counts as dead.
func (s Sandbox) markStarted(ctx context.Context, generation int) error {
	hold, err := s.lock(ctx)
	if err != nil {
		return err
	}
	status, err := s.Status()
	if err == nil && status.instance == (instance{generation, Starting}) {
		err = s.writeInstance(instance{generation, Started})
	}
	if err == nil && !s.HasStarted() {
		err = os.WriteFile(s.path(startedFile), nil, 0o600)
	}
	hold.Close()
	if err != nil {
		return startError(err)
	}
	return s.syncStart()
}

func (s Sandbox) syncStart() error {
	if err := atomicfile.SyncPath(string(s)); err != nil {
		return startError(err)
	}
	return startError(atomicfile.SyncPath(filepath.Dir(string(s))))
}

// startError wraps the reason why a sandbox that exists did not start.
func startError(err error) error {
	if err == nil || errors.Is(err, providers.ErrNotFound) {
		return err
	}
	return &StartError{err}
}
