package supervisor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

// Stop ends the sandbox's processes, and keeps its workspace and home. Neither the present generation
// nor the given one can run afterwards. It fails as [Sandbox.StatusOf] does.
func (s Sandbox) Stop(ctx context.Context, generation int) error {
	return s.stopThrough(ctx, generation, generation)
}

// EndProcesses is Stop, except that a generation which has not been woken yet still can be.
func (s Sandbox) EndProcesses(ctx context.Context, generation int) error {
	return s.stopThrough(ctx, generation, 0)
}

// stopThrough stops the sandbox on behalf of a generation, and rules out all generations up to last.
func (s Sandbox) stopThrough(ctx context.Context, generation, last int) error {
	hold, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer hold.Close()
	status, err := s.StatusOf(generation)
	if err != nil {
		return err
	}
	if err := s.stop(ctx, max(last, status.Generation)); err != nil {
		return err
	}
	if err := atomicfile.SyncPath(string(s)); err != nil && !atomicfile.IsDiskFull(err) {
		return err
	}
	s.awakeMark().clear()
	return nil
}

// stop records the stop first, so that the sandbox is not taken for dead. The caller holds the sandbox's lock.
func (s Sandbox) stop(ctx context.Context, generation int) error {
	// A disk that has not even an inode left must not keep processes running.
	if err := s.writeInstance(instance{generation, Stopped}); err != nil && !atomicfile.IsDiskFull(err) {
		return err
	}
	if err := s.killer().endAll(ctx); err != nil {
		return err
	}
	_ = RemoveTree(s.path(confine.TempDir)) // What cannot be deleted stays for the next instance.
	return nil
}

// Remove ends the sandbox's processes and deletes its files. If it is interrupted, the sandbox is either whole or counts as gone.
func (s Sandbox) Remove(ctx context.Context) error {
	// A frozen worker must not keep a sandbox from being removed, so the wait for its lock is short.
	brief, cancel := context.WithTimeout(ctx, shutdownGrace)
	defer cancel()
	if hold, err := s.lock(brief); err == nil {
		defer hold.Close()
	}
	backoff := pollBackoff()
	for {
		if err := s.killer().endAll(ctx); err != nil {
			return err
		}
		err := s.removeFiles()
		if err == nil {
			s.awakeMark().clear()
			return syncRemoval(filepath.Dir(string(s)))
		}
		if backoff.Wait(ctx) != nil {
			return err
		}
	}
}

func (s Sandbox) removeFiles() error {
	for _, name := range []string{startedFile, labelFile} {
		if err := os.Remove(s.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_ = syncRemoval(string(s)) // A disk that cannot be synced fails the sync that ends the removal too.
	return RemoveTree(string(s))
}

// syncRemoval keeps a power loss from bringing a directory's entries back.
// The removal still counts as done if the disk is too full for the sync.
func syncRemoval(dir string) error {
	err := atomicfile.SyncPath(dir)
	if atomicfile.IsDiskFull(err) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
