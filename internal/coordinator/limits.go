package coordinator

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// rates holds this coordinator's token buckets.
type rates struct {
	mu      sync.Mutex
	buckets map[bucketKey]*rate.Limiter
}

// bucketKey gives the commands that stop work a bucket of their own, so that a tenant at its limit can still send them.
type bucketKey struct {
	tenant string
	stops  bool
}

// stopsWork reports whether an operation frees what a limit or a full disk is short of, and so must get through it.
func stopsWork(op string) bool {
	return op == events.TurnCancel || op == events.EnvDestroy || op == events.ForkDestroy || op == events.ProcessKill
}

// take refuses a command that is past its tenant's rate. A second's worth may come at once.
func (r *rates) take(tenant, op string, perSecond float64) error {
	if perSecond == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	key := bucketKey{tenant, stopsWork(op)}
	if r.buckets == nil {
		r.buckets = map[bucketKey]*rate.Limiter{}
	}
	if r.buckets[key] == nil || r.buckets[key].Limit() != rate.Limit(perSecond) {
		r.buckets[key] = rate.NewLimiter(rate.Limit(perSecond), int(math.Ceil(perSecond)))
	}
	now := time.Now()
	reservation := r.buckets[key].ReserveN(now, 1)
	if pause := reservation.DelayFrom(now); pause > 0 {
		reservation.CancelAt(now)
		return contract.Errorf(contract.ResourceExhausted, "the tenant is past its limit of %v requests a second; send this one again shortly", perSecond).WithRetryAfter(pause + time.Millisecond)
	}
	return nil
}

func (c *Coordinator) hold(ctx context.Context, tenant, id string, attempt, limit int) error {
	if limit == 0 {
		return nil
	}
	unlock, err := c.holding.Lock(ctx, tenant)
	if err != nil {
		return err
	}
	defer unlock()
	return c.store.Hold(ctx, tenant, id, attempt, limit)
}

func sizeOf[T any](v T) int64 { return int64(len(jsonx.MustMarshal(v))) }

// admitAttempt holds an environment's new attempt to its tenant's limits. It comes last, since a refused request must claim nothing.
func (c *Coordinator) admitAttempt(ctx context.Context, env state.Environment) error {
	if err := c.store.Space.Check(); err != nil {
		return err
	}
	limits := c.store.Tenants.Get(env.Tenant).Limits
	if limits.StoredBytes > 0 {
		if _, err := c.store.Room(ctx, env.Tenant, sizeOf(env.Input)); err != nil {
			return err
		}
	}
	return c.hold(ctx, env.Tenant, env.ID, env.Attempt.Number, limits.Environments)
}

func (c *Coordinator) chargeEnvironment(ctx context.Context, env state.Environment) error {
	if c.store.Tenants.Get(env.Tenant).Limits.StoredBytes == 0 {
		return nil
	}
	return c.store.Charge(ctx, env.Tenant, sizeOf(env.Input), c.config.DefaultTTL+c.config.KeyRetention)
}

// admitTurn is admitAttempt for a turn.
func (c *Coordinator) admitTurn(ctx context.Context, turn *state.Turn) (err error) {
	if err := c.store.Space.Check(); err != nil {
		return err
	}
	limits := c.store.Tenants.Get(turn.Tenant).Limits
	if limits.StoredBytes > 0 {
		turn.ChargeFor = contract.ToMillis(c.config.LogRetention)
		if turn.LogBudget, err = c.store.Room(ctx, turn.Tenant, sizeOf(turn.Input)); err != nil {
			return err
		}
	}
	return c.hold(ctx, turn.Tenant, turn.Ref.RunID, 0, limits.Turns)
}

func (c *Coordinator) release(ctx context.Context, tenant, id string, attempt, limit int) error {
	if limit == 0 {
		return nil
	}
	return c.store.Release(ctx, tenant, id, attempt)
}
