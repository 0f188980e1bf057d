package supervisor

import (
	"context"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// longestCount bounds one count of a sandbox's files, for which a command's start or exit may be waiting.
const longestCount = time.Minute

// diskGuard is the part of a guard that enforces the limit on disk and the floor. It has a goroutine and a lock of its
// own, so that a long count of files delays no sample of memory. Its methods do nothing on a nil pointer.
type diskGuard struct {
	guard *guard
	due   chan struct{}

	// mu is taken before the guard's.
	mu    sync.Mutex
	files *limits.Disk
	// clean is the sample from before the last check that was sure of the sandbox's size.
	clean sample
}

func newDiskGuard(g *guard) *diskGuard {
	return &diskGuard{guard: g, due: make(chan struct{}, 1), files: limits.NewDisk(g.config.Limits, g.config.ownDirs())}
}

func (d *diskGuard) checkSoon() {
	if d != nil {
		wait.Signal(d.due)
	}
}

// run checks when it is asked to, and then rests for as long as that took.
func (d *diskGuard) run(ctx context.Context) {
	for d != nil {
		select {
		case <-d.due:
		case <-d.recheck():
		case <-ctx.Done():
			return
		}
		began := time.Now()
		d.check()
		_ = wait.Sleep(ctx, time.Since(began))
	}
}

// recheck returns nil unless the last check needs another to confirm it.
func (d *diskGuard) recheck() <-chan time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	if at, needed := d.files.Recheck(); needed {
		return time.After(time.Until(at))
	}
	return nil
}

// latest returns the guard's last sample, and reports whether the sandbox runs nothing.
func (d *diskGuard) latest() (_ sample, empty bool) {
	d.guard.mu.Lock()
	defer d.guard.mu.Unlock()
	return d.guard.last, len(d.guard.last.members) == 0 && len(d.guard.commands) == 0
}

// beforeCommand keeps a command from being blamed for files that came while nothing ran, as by a restore.
func (d *diskGuard) beforeCommand() {
	if d == nil {
		return
	}
	if _, empty := d.latest(); !empty {
		return // A count may be under way, and the command need not wait for it.
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), longestCount)
	defer cancel()
	if now, empty := d.latest(); empty {
		d.files.Check(ctx, now.open)
		d.clean = sample{at: time.Now()}
	}
}

// check ends whatever has made the sandbox grow past a limit.
func (d *diskGuard) check() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), longestCount)
	defer cancel()
	now, _ := d.latest()
	d.files.Wrote(now.toDisk)
	breach, passed := d.files.Check(ctx, now.open)
	if passed {
		g := d.guard
		g.mu.Lock()
		g.resample()
		if writers := d.writers(); len(writers) > 0 {
			g.endFamilies(breach, writers...)
		}
		now = g.last
		g.mu.Unlock()
		d.files.Recover(ctx, now.open, d.clean.at)
	}
	if _, unsure := d.files.Recheck(); !unsure {
		d.clean = now
	}
}

// writers returns the families that have made the sandbox grow. The caller holds the guard's lock.
// The kernel does not say who did, so this goes from the best evidence to the worst.
func (d *diskGuard) writers() []family {
	anywhere, toDisk := d.guard.last.workSince(d.clean)
	explains := func(written int64) bool { return written > 0 && written >= d.files.Growth()/2 }
	if top := highest(toDisk); explains(toDisk[top]) {
		return []family{top}
	}
	if exited := d.guard.exitedCommands(); len(exited) > 0 {
		return exited
	}
	if hidden := d.guard.last.hiddenWriters(d.clean); len(hidden) > 0 {
		return hidden
	}
	if top := highest(anywhere); explains(anywhere[top]) {
		return []family{top}
	}
	// Reserving space or making empty files shows as no writing at all.
	if busy := d.guard.busyCommands(d.clean); len(busy) > 0 {
		return busy
	}
	return slices.Collect(maps.Keys(anywhere))
}

// limitUpload returns a reader of content that is being copied into the sandbox. It fails once that would pass a limit.
func (g *guard) limitUpload(ctx context.Context, content io.Reader) io.Reader {
	if g.disk == nil {
		return content
	}
	var soFar int64
	return readerFunc(func(buffer []byte) (int, error) {
		n, err := content.Read(buffer)
		if n == 0 {
			return 0, err
		}
		if refusal := g.disk.admit(ctx, soFar, int64(n)); refusal != nil {
			return 0, refusal
		}
		soFar += int64(n)
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }

func (d *diskGuard) admit(ctx context.Context, soFar, more int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	breach, admitted := d.files.Admit(ctx, soFar, more, func() limits.OpenFiles {
		open := limits.NewOpenFiles()
		open.Add(os.Getpid()) // The file that is being written has no name yet.
		return open
	})
	if admitted {
		return nil
	}
	refusal := contract.Errorf(contract.ResourceExhausted, "the copy was stopped because %s", breach.Message)
	refusal.Retryable = false // A full disk does not empty by itself.
	return refusal
}
