package worker

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/state"
)

// A queue is first come, first served, so one tenant's burst would hold up all who come after it.
// A lane that is full therefore has a reserve, a quarter of its size, for the tenants that have less than half of it.
// Their jobs are taken from the middle of the queue, which is safe because a job only says which record to look at.
const fairnessPeriod = 250 * time.Millisecond

// room returns how many jobs of a tenant the reserve may take now. For "" that is how many it may take at all.
func (l *lane) room(tenant string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := 0
	for _, jobs := range l.busy {
		all += jobs
	}
	if all-l.reserved < l.slots {
		return 0
	}
	return min(max(1, l.slots/4)-l.reserved, (l.slots+1)/2-l.busy[tenant])
}

func (l *lane) serveStarved(ctx, work context.Context, reserve *sync.WaitGroup) {
	if l.room("") <= 0 || l.store.Tenants.Refresh(ctx) != nil {
		return
	}
	waiting, from, err := l.queue.Backlog(ctx)
	if waiting == 0 || err != nil {
		return
	}
	tenants := l.store.Tenants.Names()
	rand.Shuffle(len(tenants), func(i, j int) { tenants[i], tenants[j] = tenants[j], tenants[i] })
	for _, tenant := range tenants {
		if l.room(tenant) > 0 {
			l.serveTenant(ctx, work, reserve, state.Job{Route: l.route, Kind: l.kind, Tenant: tenant}, from)
		}
	}
}

func (l *lane) serveTenant(ctx, work context.Context, reserve *sync.WaitGroup, of state.Job, from uint64) {
	const lookAhead = 256 // Past the jobs that other workers have taken in the same way.
	jobs, _ := l.store.WaitingJobs(ctx, of, from, lookAhead)
	// In any order, since each of those is tried only to find that it is held.
	for _, i := range rand.Perm(len(jobs)) {
		job := of
		job.ID = jobs[i].ID
		if _, mine := l.active.Load(job.ID); mine {
			continue
		}
		if l.room(job.Tenant) <= 0 {
			return
		}
		done := l.count(job.Tenant, 1)
		reserve.Go(func() {
			defer done()
			if l.handle(work, job.Tenant, job.ID) == nil {
				_ = l.store.RemoveJob(work, job, jobs[i].Position) // Otherwise it goes when its turn comes.
			}
		})
	}
}
