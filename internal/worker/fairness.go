package worker

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/store"
)

// A queue is first come, first served, so one tenant's burst would hold up everybody who comes after it.
// A lane that is full therefore has a reserve of a quarter more slots, for tenants that have less than half of the lane.
// Their jobs are taken from the middle of the queue. That is safe because a job only says which record to look at.

// fairnessPeriod is how often a full lane looks for such tenants.
const fairnessPeriod = 250 * time.Millisecond

// laneLoad counts a lane's jobs in progress.
type laneLoad struct {
	slots int

	mu       sync.Mutex
	byTenant map[string]int
	// inSlots and inReserve add up to the total of byTenant.
	inSlots, inReserve int
}

func newLaneLoad(slots int) *laneLoad { return &laneLoad{slots: slots, byTenant: map[string]int{}} }

func (l *laneLoad) add(tenant string, inReserve bool, jobs int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byTenant[tenant] += jobs
	if inReserve {
		l.inReserve += jobs
	} else {
		l.inSlots += jobs
	}
}

// reserveOpenTo reports whether the reserve may take a job of a tenant now. For "" it reports whether it may take any.
func (l *laneLoad) reserveOpenTo(tenant string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.inSlots >= l.slots && l.inReserve < max(1, l.slots/4) && l.byTenant[tenant] < (l.slots+1)/2
}

// serveStarved starts jobs in the reserve. They run under the context work, and belong to the group reserve.
func (l *lane) serveStarved(ctx, work context.Context, reserve *sync.WaitGroup) {
	if !l.load.reserveOpenTo("") || l.db.Tenants.Refresh(ctx) != nil {
		return
	}
	waiting, from, err := l.queue.Backlog(ctx)
	if waiting == 0 || err != nil {
		return
	}
	tenants := l.db.Tenants.Names()
	for _, i := range rand.Perm(len(tenants)) {
		if l.load.reserveOpenTo(tenants[i]) {
			l.serveTenant(ctx, work, reserve, tenants[i], from)
		}
	}
}

func (l *lane) serveTenant(ctx, work context.Context, reserve *sync.WaitGroup, tenant string, from uint64) {
	// Other workers take jobs in the same way, and those jobs stay in the queue meanwhile.
	// Looking far ahead, and in random order, avoids trying the same held ones each time.
	const lookAhead = 256
	waiting, _ := l.db.Jobs.Waiting(ctx, l.route, l.kind, tenant, from, lookAhead)
	for _, i := range rand.Perm(len(waiting)) {
		job := store.NewJob(l.route, l.kind, tenant, waiting[i].ID)
		if l.runner.isActive(job.ID) {
			continue
		}
		if !l.load.reserveOpenTo(tenant) {
			return
		}
		held := l.takeSlot(tenant, true)
		reserve.Go(func() {
			defer held.free()
			if l.runner.handle(held.into(work), job.RecordID) == nil {
				_ = l.db.Jobs.Remove(work, waiting[i].Position) // If this fails, the job goes when the queue delivers it.
			}
		})
	}
}
