package coordinator

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/state"
)

// hosts is what this coordinator has itself seen of the hosts that have environments. Only an absence
// that it has watched throughout counts, so an outage of the mesh is never held against a host.
type hosts struct {
	mu      sync.Mutex
	watched map[state.Route]*hostWatch
}

type hostWatch struct{ absentSince, lookedAt, askedAt time.Time }

// hostLost reports whether a host has had no worker for too long, and has it watched from now on.
func (c *Coordinator) hostLost(route state.Route) bool {
	if route.Host == "" {
		return false
	}
	c.hosts.mu.Lock()
	defer c.hosts.mu.Unlock()
	if c.hosts.watched == nil {
		c.hosts.watched = map[state.Route]*hostWatch{}
	}
	if c.hosts.watched[route] == nil {
		c.hosts.watched[route] = &hostWatch{}
	}
	watch := c.hosts.watched[route]
	watch.askedAt = time.Now()
	return !watch.absentSince.IsZero() && watch.lookedAt.Sub(watch.absentSince) >= c.config.HostTimeout
}

func (c *Coordinator) watchHosts(ctx context.Context) {
	c.hosts.mu.Lock()
	maps.DeleteFunc(c.hosts.watched, func(_ state.Route, watch *hostWatch) bool { return time.Since(watch.askedAt) > 10*c.config.HostTimeout })
	routes := slices.Collect(maps.Keys(c.hosts.watched))
	c.hosts.mu.Unlock()
	for _, route := range routes {
		present, err := c.store.HostPresent(ctx, route)
		c.hosts.mu.Lock()
		watch, now := c.hosts.watched[route], time.Now()
		if present || err != nil {
			watch.absentSince = time.Time{}
		} else if watch.absentSince.IsZero() || now.Sub(watch.lookedAt) > c.config.HostTimeout/2 {
			watch.absentSince = now
		}
		watch.lookedAt = now
		c.hosts.mu.Unlock()
	}
}

// nextHostCheck brings a record back in time to notice the loss of its host.
func (c *Coordinator) nextHostCheck(host string, next time.Time) time.Time {
	if check := state.Now().Add(c.config.HostTimeout / 4); host != "" && check.Before(next) {
		return check
	}
	return next
}

func (c *Coordinator) abandonEnvironment(ctx context.Context, env state.Environment, route state.Route) error {
	if err := c.store.DropJobs(ctx, route, env.Tenant, env.ID); err != nil {
		return err
	}
	_, err := c.store.Environments(env.Tenant).Update(ctx, env.ID, func(env *state.Environment) error {
		return env.Abandon(contract.ReasonHostLost, "its host has not come back")
	})
	if err == nil {
		telemetry.Abandoned.WithLabelValues(string(contract.ReasonHostLost)).Inc()
		zerolog.Ctx(ctx).Error().Str("tenant", env.Tenant).Str("environment", env.ID).Str("host", route.Host).Msg("gave up an environment whose host has no worker")
	}
	return err
}

func (c *Coordinator) abandonTurn(ctx context.Context, row state.TurnRow, route state.Route) error {
	if err := c.store.AbandonTurn(ctx, row, state.Stop{Reason: contract.ReasonHostLost}.Result()); err != nil {
		return err
	}
	return c.store.DropJobs(ctx, route, row.Value.Tenant, row.Value.Ref.RunID)
}
