package coordinator

import (
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// rateLimits holds this coordinator's token buckets: one for each tenant and rate class. The zero value is ready.
type rateLimits struct {
	mu      sync.Mutex
	buckets map[bucketKey]*rate.Limiter
}

type bucketKey struct {
	tenant string
	class  events.RateClass
}

// take refuses a command that is past its tenant's rate. A second's worth of commands may come at once. A rate of 0 is no limit.
func (r *rateLimits) take(tenant string, class events.RateClass, perSecond float64, now time.Time) error {
	if perSecond == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.buckets == nil {
		r.buckets = map[bucketKey]*rate.Limiter{}
	}
	key := bucketKey{tenant, class}
	if r.buckets[key] == nil || r.buckets[key].Limit() != rate.Limit(perSecond) {
		r.buckets[key] = rate.NewLimiter(rate.Limit(perSecond), int(math.Ceil(perSecond)))
	}
	reservation := r.buckets[key].ReserveN(now, 1)
	pause := reservation.DelayFrom(now)
	if pause == 0 {
		return nil
	}
	reservation.CancelAt(now)
	return contract.Errorf(contract.ResourceExhausted,
		"the tenant is past its limit of %v requests a second; send this one again shortly", perSecond).
		WithRetryAfter(pause + time.Millisecond)
}
