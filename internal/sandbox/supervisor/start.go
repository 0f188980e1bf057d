package supervisor

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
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
		l := launcher{s, options}
		if err := l.prepare(); err != nil {
			return &StartError{err}
		}
		if err := l.launchOnce(ctx); err != nil {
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

// markStarted records on the disk that the sandbox has had its supervisor. After a power loss it then counts as dead.
// Starting it again would give it a supervisor that does not know which processes have run.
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
