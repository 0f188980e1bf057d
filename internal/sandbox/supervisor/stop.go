package supervisor

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/flock"
)

// shutdownGrace is how long a supervisor has to stop by itself.
const shutdownGrace = 3 * time.Second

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
	s.unmarkAwake()
	return nil
}

// stop records the stop first, so that the sandbox is not taken for dead. The caller holds the sandbox's lock.
func (s Sandbox) stop(ctx context.Context, generation int) error {
	// A disk that has not even an inode left must not keep processes running.
	if err := s.writeInstance(instance{generation, Stopped}); err != nil && !atomicfile.IsDiskFull(err) {
		return err
	}
	if err := s.endProcesses(ctx); err != nil {
		return err
	}
	_ = RemoveTree(s.path(confine.TempDir)) // What cannot be deleted stays for the next instance.
	return nil
}

// endProcesses returns once the supervisor, the proxy and all that the sandbox has started have ended.
func (s Sandbox) endProcesses(ctx context.Context) error {
	forceAt := time.Now().Add(shutdownGrace)
	backoff := pollBackoff()
	for {
		alive, err := s.alive()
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
		case !proxyAlive && !killStrays(s.strayMarker()):
			s.forgetPIDs()
			return nil
		}
		if backoff.Wait(ctx) != nil {
			return errors.New("the sandbox is still running")
		}
	}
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

// forgetPIDs deletes pids that may be other processes' by now, before the next instance takes the locks that vouch for them.
func (s Sandbox) forgetPIDs() {
	_ = os.Remove(s.path(pidFile))
	_ = os.Remove(s.path(proxyPIDFile))
}

// strayMarker is the value of RLIMIT_LOCKS that the sandbox's processes inherit, by which they are found once their supervisor
// has been killed. It comes from the directory's identity, so a copy of the directory has another. It is 0 if that is gone.
func (s Sandbox) strayMarker() uint64 {
	var dir syscall.Stat_t
	if syscall.Stat(string(s), &dir) != nil {
		return 0
	}
	hash := fnv.New64a()
	fmt.Fprintln(hash, dir.Dev, dir.Ino, filepath.Base(string(s)))
	return hash.Sum64()>>2 | 1<<62 // It is far from any limit that somebody would set, and from infinity.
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
		if err := s.endProcesses(ctx); err != nil {
			return err
		}
		err := s.removeFiles()
		if err == nil {
			s.unmarkAwake()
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
