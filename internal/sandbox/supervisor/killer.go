package supervisor

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/flock"
)

// shutdownGrace is how long a supervisor has to stop by itself.
const shutdownGrace = 3 * time.Second

// killer ends a sandbox's processes from outside.
type killer struct{ sandbox Sandbox }

func (s Sandbox) killer() killer { return killer{s} }

// endAll returns once the supervisor, the proxy and all that the sandbox has started have ended.
func (k killer) endAll(ctx context.Context) error {
	forceAt := time.Now().Add(shutdownGrace)
	backoff := pollBackoff()
	for {
		alive, err := k.sandbox.alive()
		proxyAlive, proxyErr := flock.Held(k.sandbox.path(proxyLockFile))
		if err := errors.Join(err, proxyErr); err != nil {
			return err
		}
		overdue := time.Now().After(forceAt)
		switch {
		case alive && overdue:
			k.kill(pidFile)
		case alive:
			k.askToStop(ctx)
		case proxyAlive && overdue:
			k.kill(proxyPIDFile)
		case !proxyAlive && !killStrays(k.strayMarker()):
			k.forgetPIDs()
			return nil
		}
		if backoff.Wait(ctx) != nil {
			return errors.New("the sandbox is still running")
		}
	}
}

func (k killer) askToStop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, shutdownGrace)
	defer cancel()
	_, _ = k.sandbox.Client().socket.call(ctx, http.MethodPost, pathShutdown, nil) // It may exit before it answers.
}

// kill ends the process whose pid is in a file. The caller must just have seen that the process holds its lock.
func (k killer) kill(file string) {
	text, _ := os.ReadFile(k.sandbox.path(file))
	if pid, err := strconv.Atoi(string(text)); err == nil && pid > 1 {
		_ = syscall.Kill(pid, syscall.SIGKILL) // The lock is held, so the pid is still its own.
	}
}

// forgetPIDs deletes pids that may be other processes' by now, before the next instance takes the locks that vouch for them.
func (k killer) forgetPIDs() {
	_ = os.Remove(k.sandbox.path(pidFile))
	_ = os.Remove(k.sandbox.path(proxyPIDFile))
}

// strayMarker is the value of RLIMIT_LOCKS that the sandbox's processes inherit, by which they are found once their supervisor
// has been killed. It comes from the directory's identity, so a copy of the directory has another. It is 0 if that is gone.
func (k killer) strayMarker() uint64 {
	var dir syscall.Stat_t
	if syscall.Stat(string(k.sandbox), &dir) != nil {
		return 0
	}
	hash := fnv.New64a()
	fmt.Fprintln(hash, dir.Dev, dir.Ino, filepath.Base(string(k.sandbox)))
	return hash.Sum64()>>2 | 1<<62 // It is far from any limit that somebody would set, and from infinity.
}
