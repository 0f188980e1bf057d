package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/agentmesh/agentmesh/providers"
)

// Phase is how far a sandbox's latest instance has come.
type Phase string

const (
	// Starting lasts until a supervisor has answered. Until then another may take its place.
	Starting Phase = "starting"
	// Started means that a supervisor has answered. No other may serve its generation, since only it knows what has run.
	Started Phase = "started"
	// Stopped means that the instance was ended on purpose.
	Stopped Phase = "stopped"
)

// instance is what the disk says of a sandbox's latest instance. It is kept as the target
// of a symbolic link, which is replaced in one step and needs no block on a full disk.
type instance struct {
	Generation int
	Phase      Phase
}

func (s Sandbox) readInstance() (instance, error) {
	text, err := os.Readlink(s.path(instanceLink))
	if errors.Is(err, fs.ErrNotExist) {
		if s.HasStarted() { // A sandbox of stored format 1 has no link.
			return instance{Phase: Started}, nil
		}
		return instance{Phase: Starting}, nil
	}
	if err != nil {
		return instance{}, err
	}
	var latest instance
	if _, err := fmt.Sscanf(text, "%d-%s", &latest.Generation, &latest.Phase); err != nil {
		return instance{}, fmt.Errorf("read %s: %w", s.path(instanceLink), err)
	}
	return latest, nil
}

// writeInstance does not sync the directory. The caller holds the sandbox's lock.
func (s Sandbox) writeInstance(next instance) error {
	draft := s.path(instanceLink + ".draft")
	_ = os.Remove(draft) // A crash may have left it.
	if err := os.Symlink(fmt.Sprintf("%d-%s", next.Generation, next.Phase), draft); err != nil {
		return err
	}
	return os.Rename(draft, s.path(instanceLink))
}

// Status is the state of a sandbox at one moment.
type Status struct {
	instance
	// Alive says that a supervisor runs.
	Alive bool
}

// Dead reports whether a supervisor has ended although nobody stopped it.
func (s Status) Dead() bool { return s.Phase == Started && !s.Alive }

// AtRest reports whether the sandbox has been stopped.
func (s Status) AtRest() bool { return s.Phase == Stopped && !s.Alive }

// Status returns [providers.ErrNotFound] if the sandbox does not exist, or if its removal has begun.
func (s Sandbox) Status() (Status, error) {
	for {
		before, err := s.readInstance()
		if err != nil {
			return Status{}, err
		}
		alive, err := s.alive()
		if err != nil {
			return Status{}, err
		}
		after, err := s.readInstance()
		if err != nil {
			return Status{}, err
		}
		if before == after { // Otherwise a stop or a wake came between, and could be taken for a death.
			return Status{after, alive}, s.checkWhole()
		}
	}
}

// checkWhole looks for the two files that [Sandbox.Remove] deletes before any other.
func (s Sandbox) checkWhole() error {
	for _, name := range []string{startedFile, labelFile} {
		if _, err := os.Lstat(s.path(name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return providers.ErrNotFound
}

// StatusOf is Status, but also returns [providers.ErrNotFound] if the sandbox has been woken for a later generation.
func (s Sandbox) StatusOf(generation int) (Status, error) {
	status, err := s.Status()
	if err == nil && isPast(generation, status.Generation) {
		return status, providers.ErrNotFound
	}
	return status, err
}

// isPast reports whether a call is for an earlier instance than the present one. The generation 0 stands for any.
func isPast(generation, present int) bool { return generation != 0 && generation < present }

// Hold keeps the sandbox from being stopped or woken until the hold is closed. It fails as [Sandbox.StatusOf] does.
func (s Sandbox) Hold(ctx context.Context, generation int) (io.Closer, error) {
	hold, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := s.StatusOf(generation); err != nil {
		hold.Close()
		return nil, err
	}
	return hold, nil
}

// dirLock is the lock of a sandbox's directory, under which its instance changes.
type dirLock struct{ dir *os.File }

// Close unlocks first, since a child that is being started may have a copy of the descriptor for a moment.
func (l dirLock) Close() error {
	return errors.Join(syscall.Flock(int(l.dir.Fd()), syscall.LOCK_UN), l.dir.Close())
}

// lock tries at least once, also if ctx has ended.
func (s Sandbox) lock(ctx context.Context) (dirLock, error) {
	dir, err := os.Open(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return dirLock{}, providers.ErrNotFound
	}
	if err != nil {
		return dirLock{}, err
	}
	backoff := pollBackoff()
	for {
		err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return dirLock{dir}, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = backoff.Wait(ctx)
		}
		if err != nil {
			dir.Close()
			return dirLock{}, fmt.Errorf("wait for another worker to finish with the sandbox: %w", err)
		}
	}
}
