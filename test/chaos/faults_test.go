//go:build e2e && linux

package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// fault does harm to a process for a time, and then mends it.
type fault struct {
	name           string
	weight         int
	onNodes        bool
	least, longest time.Duration
	inject         func(c *cluster, p *process, pause func())
}

func restart(signal syscall.Signal) func(*cluster, *process, func()) {
	return func(c *cluster, p *process, pause func()) {
		c.end(p, signal)
		pause()
		p.start()
	}
}

func freeze(_ *cluster, p *process, pause func()) {
	p.signal(syscall.SIGSTOP)
	pause()
	p.signal(syscall.SIGCONT)
}

func onLinks(harm, mend func(*link)) func(*cluster, *process, func()) {
	return func(_ *cluster, p *process, pause func()) {
		for _, l := range p.links {
			harm(l)
			defer mend(l)
		}
		pause()
	}
}

var (
	cut   = onLinks(func(l *link) { l.setDown(true) }, func(l *link) { l.setDown(false) })
	hold  = onLinks(func(l *link) { l.flowing.Lock() }, func(l *link) { l.flowing.Unlock() })
	delay = onLinks(func(l *link) { l.setDelay(100 * time.Millisecond) }, func(l *link) { l.setDelay(0) })
)

var faults = []fault{
	{"SIGKILL", 30, false, 0, time.Second, restart(syscall.SIGKILL)},
	{"SIGTERM", 6, false, 0, time.Second, restart(syscall.SIGTERM)},
	{"SIGSTOP", 12, false, lease + time.Second, 2 * lease, freeze},
	{"cut", 14, false, 100 * time.Millisecond, 2 * time.Second, cut},
	{"held", 6, false, time.Second, 2 * lease, hold},
	{"delayed", 10, false, time.Second, 3 * time.Second, delay},
	{"node-SIGKILL", 3, true, time.Second, 4 * time.Second, restart(syscall.SIGKILL)},
	{"node-SIGSTOP", 1, true, time.Second, 2 * lease, freeze},
	{"node-cut", 1, true, time.Second, 3 * time.Second, cut},
	{"node-delayed", 1, true, time.Second, 3 * time.Second, delay},
}

const (
	// lostReplyWeight is that of a provider's reply to a create being lost, which is no process's fault.
	lostReplyWeight = 16
	// recovery is left to a process, and to the cluster after a fault of a node, before its next fault.
	recovery, nodeRecovery = time.Second, 10 * time.Second
)

// injectFaults returns, once ctx has ended and all is mended, how many of each kind it has injected.
// Faults overlap, but only one node at a time has any. Its sleeps are the lengths of the faults and of the gaps between them.
func injectFaults(ctx context.Context, c *cluster, interval time.Duration) map[string]int {
	random, counts := rand.New(rand.NewPCG(*seed, 0)), map[string]int{}
	between := func(least, longest time.Duration) time.Duration {
		return least + time.Duration(random.Int64N(int64(longest-least)))
	}
	var drawn []*fault
	for i := range faults {
		drawn = append(drawn, slices.Repeat([]*fault{&faults[i]}, faults[i].weight)...)
	}
	drawn = append(drawn, make([]*fault, lostReplyWeight)...)
	roles := slices.Concat(c.coordinators, c.workers, c.workers, c.bridges)

	var running sync.WaitGroup
	var anyNode sync.Mutex
	for wait.Sleep(ctx, between(0, 2*interval)) == nil {
		f, pick := drawn[random.IntN(len(drawn))], random.Int()
		if f == nil {
			counts["lost-reply"]++
			service := c.services[append([]string{"cli-bridge"}, vendors.Hosted...)[pick%len(c.services)]]
			service.Set(func(traps *standin.Traps) { traps.LoseCreateReplies++ })
			continue
		}
		length, p, rest := between(f.least, f.longest), roles[pick%len(roles)], recovery
		busy := &p.faulty
		if p == c.loneWorker {
			rest = lease + recovery // A run of faults must not add up to the loss of its host.
		}
		if f.onNodes {
			p, busy, rest = c.nodes[pick%len(c.nodes)], &anyNode, nodeRecovery
		}
		if !busy.TryLock() {
			continue
		}
		counts[f.name]++
		running.Go(func() {
			defer busy.Unlock()
			f.inject(c, p, func() { _ = wait.Sleep(ctx, length) })
			_ = wait.Sleep(ctx, rest)
		})
	}
	running.Wait()
	for _, service := range c.services {
		service.Set(func(traps *standin.Traps) {
			counts["lost-reply"] -= traps.LoseCreateReplies // These never happened.
			traps.LoseCreateReplies = 0
		})
	}
	return counts
}
