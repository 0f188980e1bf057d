package worker

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/agentmesh/agentmesh/internal/app/telemetry"
)

// waitingPerSlot bounds the jobs that wait without a slot, each of which still costs some memory. Any more keep their slots.
const waitingPerSlot = 64

// slot is one job's place in a lane, or in that lane's reserve. The job lends it out while it waits for a person.
type slot struct {
	lane      *lane
	tenant    string
	inReserve bool

	mu sync.Mutex
	// waits counts the job's requests that are waiting, and reclaim ends the loan that the first of them has made.
	waits   int
	reclaim func()
}

// takeSlot counts a job as in progress until its slot is freed.
func (l *lane) takeSlot(tenant string, inReserve bool) *slot {
	s := &slot{lane: l, tenant: tenant, inReserve: inReserve}
	s.active().Inc()
	s.addLoad(1)
	return s
}

func (s *slot) free() {
	s.addLoad(-1)
	s.active().Dec()
}

func (s *slot) active() prometheus.Gauge {
	return telemetry.JobsActive.WithLabelValues(s.lane.route.Provider, string(s.lane.kind))
}

func (s *slot) addLoad(jobs int) { s.lane.load.add(s.tenant, s.inReserve, jobs) }

type slotKey struct{}

// into returns the context for the slot's job.
func (s *slot) into(ctx context.Context) context.Context { return context.WithValue(ctx, slotKey{}, s) }

// lendSlot lets another job have the slot of the job that ctx belongs to, until each such call's done has been called.
func lendSlot(ctx context.Context) (done func()) {
	s := ctx.Value(slotKey{}).(*slot)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waits++; s.waits == 1 {
		s.reclaim = s.lend()
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.waits--; s.waits == 0 {
			s.reclaim()
		}
	}
}

func (s *slot) lend() (reclaim func()) {
	l := s.lane
	if l.waiting.Add(1) > int64(waitingPerSlot*l.load.slots) {
		return func() { l.waiting.Add(-1) }
	}
	waiting := telemetry.TurnsWaiting.WithLabelValues(l.route.Provider)
	waiting.Inc()
	s.addLoad(-1)
	reclaimFromQueue := func() {}
	if !s.inReserve { // The queue knows nothing of the reserve.
		reclaimFromQueue = l.queue.Lend()
	}
	return func() {
		reclaimFromQueue()
		s.addLoad(1)
		waiting.Dec()
		l.waiting.Add(-1)
	}
}
