package supervisor

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/cgroup"
	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// longestPeriod is the time between two samples of a sandbox whose processes are idle.
	longestPeriod = time.Second
	// restPerSample keeps sampling to a small part of a core, however many processes there are.
	restPerSample = 30
	// leastRestPerSample applies even where that makes the period longer, since commands start and end between samples.
	leastRestPerSample = 4
)

// guard holds a sandbox to its limits, by sampling what its processes use and ending those that use too much.
//
// It does so in a cgroup too. The kernel then catches what is too quick for samples,
// and the guard still has to find the command to fail, and to watch the disk.
type guard struct {
	config   settings
	children *reaper
	pauses   *pauses
	tasks    limits.TaskBound
	// disk is nil unless the sandbox's files are on the host's disk, and have a limit or a floor.
	disk *diskGuard
	// started is signalled for each new command.
	started    chan struct{}
	peakMemory atomic.Int64

	mu sync.Mutex
	// commands has, by pid, those that the guard may still fail. One stays until it has been checked after its exit.
	commands map[int]*process
	last     sample
	// shortages are those up to the last kill by the kernel.
	shortages cgroup.Shortages
}

func newGuard(config settings, children *reaper, pauses *pauses) (_ *guard, err error) {
	g := &guard{config: config, children: children, pauses: pauses, started: make(chan struct{}, 1), commands: map[int]*process{}}
	if !config.Exact && (config.Limits.DiskMB > 0 || config.Limits.FloorBytes > 0) {
		g.disk = newDiskGuard(g)
	}
	g.shortages = g.kernelShortages()
	g.tasks, err = limits.BoundTasks(config.Limits)
	return g, err
}

// active is false for a sandbox that has no limits, which is any that lacks namespaces of its own.
func (g *guard) active() bool { return g.config.Limits != limits.Limits{} }

func (g *guard) kernelBounds() cgroup.Bounds {
	if !g.config.Cgroup {
		return cgroup.Bounds{}
	}
	return cgroup.InForce()
}

func (g *guard) kernelShortages() cgroup.Shortages {
	if !g.config.Cgroup {
		return cgroup.Shortages{}
	}
	return cgroup.ShortagesSoFar()
}

// start starts a command within the limits. The caller must call finish once it has exited.
func (g *guard) start(p *process, program program, files ...*os.File) (exited <-chan syscall.WaitStatus, err error) {
	fork := func() (int, error) {
		p.pid, exited, err = g.children.start(program, p.marker, files...)
		return p.pid, err
	}
	if !g.active() {
		_, err = fork()
		return exited, err
	}
	g.disk.beforeCommand()
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := g.tasks.Start(fork); err != nil {
		return nil, err
	}
	limits.Expose(p.pid)
	g.commands[p.pid] = p
	wait.Signal(g.started)
	return exited, nil
}

// finish checks the limits once more for a command that has exited, since it may have passed one after the last sample.
func (g *guard) finish(p *process) {
	if !g.active() {
		return
	}
	g.check()
	g.disk.check()
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.commands, p.pid)
}

// run samples until ctx ends. It takes no sample while the sandbox has no process, and few while they are idle.
func (g *guard) run(ctx context.Context) {
	if !g.active() {
		return
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { g.disk.run(ctx) })
	cpu := throttle{cores: g.config.Limits.CPU, pauses: g.pauses}
	var before sample
	var period time.Duration
	for g.awaitSample(ctx, period) {
		now := g.check()
		if now.stirredSince(before) {
			period = max(samplePeriod, restPerSample*time.Since(now.at))
			g.disk.checkSoon()
		} else {
			period = max(samplePeriod, 2*period)
		}
		period = max(min(period, longestPeriod), leastRestPerSample*time.Since(now.at))
		if cpu.cores > 0 && g.kernelBounds().CPU == 0 {
			period = cpu.pace(before, now, period)
		} else {
			cpu.release()
		}
		if isAlone() && !cpu.holding {
			period = 0
		}
		before = now
	}
}

// isAlone reports whether the sandbox has no process but the supervisor. A sample cannot tell, since it may miss one that is being forked.
func isAlone() bool { return errors.Is(syscall.Kill(-1, 0), syscall.ESRCH) }

// awaitSample waits for a period, of which 0 means for ever. A new command cuts the wait short. It reports false once ctx has ended.
func (g *guard) awaitSample(ctx context.Context, period time.Duration) bool {
	began := time.Now()
	var due <-chan time.Time
	if period > 0 {
		due = time.After(period)
	}
	select {
	case <-due:
		return true
	case <-ctx.Done():
		return false
	case <-g.started:
	}
	rest := samplePeriod
	if period > 0 {
		rest = min(rest, period-time.Since(began))
	}
	return wait.Sleep(ctx, rest) == nil
}

// check takes a sample, and enforces the limits on memory and processes.
func (g *guard) check() sample {
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.freezeIfOverrun()()
	before, allowed := g.last, g.config.Limits
	g.resample()
	shortages := g.kernelShortages()
	if shortages.Kills > g.shortages.Kills {
		g.resample() // The kill may have come after the first sample.
		g.explainKernelKill(before, shortages.AtOwnBound > g.shortages.AtOwnBound)
	}
	if shortages.Kills != g.shortages.Kills {
		g.shortages = shortages
	}
	if exceeds(g.last.tasks, allowed.Processes) {
		g.endFamilies(allowed.ProcessesPassed(), g.last.mostTasks())
	}
	if exceeds(g.last.memory, allowed.MemoryMB*limits.MB) {
		g.resample() // A sample is not taken at one instant, so a page that changes hands meanwhile counts twice.
	}
	if exceeds(g.last.memory, allowed.MemoryMB*limits.MB) {
		g.freeMemory()
	}
	return g.last
}

// freezeIfOverrun stops all processes if a check drags on while there are too many, until the returned function is called.
// Thousands that spin would otherwise leave the supervisor too little CPU to find them.
func (g *guard) freezeIfOverrun() (thaw func()) {
	frozen := false
	stop := wait.Every(context.Background(), samplePeriod, func(context.Context) {
		if !frozen && exceeds(int64(len(processIDs())-1), g.config.Limits.Processes) {
			frozen = true
			g.pauses.holdAtOnce()
		}
	})
	return func() {
		stop()
		if frozen {
			g.pauses.release()
		}
	}
}

// resample replaces the last sample. The caller holds the lock.
func (g *guard) resample() {
	now := takeSample(g.config, g.last, g.commands)
	for pid := range now.members {
		if _, known := g.last.members[pid]; !known {
			limits.Expose(pid) // It may have been forked before its parent was exposed.
		}
	}
	g.last = now
	g.peakMemory.Store(max(g.peakMemory.Load(), now.memory))
}
