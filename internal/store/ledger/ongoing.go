package ledger

import (
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/model"
)

// Ongoing holds the stretches that are not over at the time of a summary. They are in their environments' records only.
type Ongoing struct {
	now   time.Time
	mu    sync.Mutex
	byDay map[tenantDay][]entry
}

// OngoingAt returns an empty set, whose stretches count until the given time.
func OngoingAt(now time.Time) *Ongoing { return &Ongoing{now: now, byDay: map[tenantDay][]entry{}} }

// Add takes in an environment's present stretch. Calls may be concurrent, but must be over before the summary begins.
func (o *Ongoing) Add(env model.Environment, stretch model.Stretch) {
	o.mu.Lock()
	defer o.mu.Unlock()
	stretch.Until = o.now
	for _, e := range stretchEntries(env, stretch) {
		day := dayOf(env.Tenant, e.At)
		o.byDay[day] = append(o.byDay[day], e)
	}
}
