package worker

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	lockSuffix = ".alive"
	// shutdownTimeout bounds each of the last writes of a worker that is stopping.
	shutdownTimeout = 2 * time.Second
)

// presence shows the mesh that a worker is alive. All of the worker's leases last for as long as it does.
type presence struct {
	id         string
	db         *store.Store
	descriptor providers.Descriptor
	route      model.Route
	lease      time.Duration
	// dir, if set, holds a lock file for each worker on this machine.
	dir string
	// renewed says that the last renewal succeeded.
	renewed atomic.Bool
	// renewedAt is the time of the last renewal that succeeded, by the wall clock, which also counts a suspension.
	renewedAt time.Time
	// sweepDue fires when the worker joins, when it is back after its presence may have run out, and while its host is being drained.
	sweepDue chan struct{}
}

func newPresence(w *worker) *presence {
	return &presence{
		id: w.id, db: w.db, descriptor: w.sandboxes.descriptor, route: w.sandboxes.route, lease: w.config.Lease, dir: w.config.Dir,
		sweepDue: make(chan struct{}, 1),
	}
}

// join announces the worker and keeps it present. Calling leave frees all its leases.
func (p *presence) join(ctx context.Context) (leave func(), _ error) {
	unlock, err := p.lock()
	if err != nil {
		return nil, err
	}
	if err := jsio.Await(ctx, func() error { return p.announce(ctx) }); err != nil {
		unlock()
		return nil, err
	}
	// The renewals do not end with ctx, because the worker must stay present while it drains.
	stop := wait.Every(context.WithoutCancel(ctx), p.lease/3, func(ctx context.Context) {
		if err := p.renew(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not renew this worker's leases")
		}
	})
	return func() {
		stop()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		_ = p.db.Workers.Remove(ctx, p.id) // If this fails, the leases run out by themselves.
		unlock()
	}, nil
}

// announce is safe to repeat.
func (p *presence) announce(ctx context.Context) error {
	if err := p.removeDeadNeighbours(ctx); err != nil {
		return err
	}
	if err := p.db.Upgrade(ctx); err != nil {
		return err
	}
	if err := p.db.Snapshots.Join(ctx); err != nil {
		return err
	}
	if err := p.db.Providers.Announce(ctx, p.descriptor); err != nil {
		return err
	}
	return p.renew(ctx)
}

func (p *presence) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.lease)
	defer cancel()
	err := p.db.Workers.Renew(ctx, p.id, p.route.Provider, p.lease)
	p.renewed.Store(err == nil)
	if err != nil {
		return err
	}
	now := store.Now()
	back := now.Sub(p.renewedAt) >= p.lease
	if p.route.Host != "" {
		if err := p.renewHost(ctx, back); err != nil {
			return err
		}
	}
	if back {
		wait.Signal(p.sweepDue)
	}
	p.renewedAt = now
	return p.removeDeadNeighbours(ctx)
}

func (p *presence) renewHost(ctx context.Context, back bool) error {
	if err := p.db.Hosts.Renew(ctx, p.route, p.lease); err != nil {
		return err
	}
	if back {
		return p.db.Hosts.Return(ctx, p.route)
	}
	left, err := p.db.Hosts.LeftOn(ctx, p.route)
	if left > 0 {
		wait.Signal(p.sweepDue)
	}
	return err
}

// lock holds a file in the shared directory. The system releases the lock if this process dies.
func (p *presence) lock() (unlock func(), _ error) {
	if p.dir == "" {
		return func() {}, nil
	}
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return nil, err
	}
	// The file gets its suffix only once it is locked, so that no neighbour finds it free.
	file, err := flock.Acquire(filepath.Join(p.dir, p.id))
	if err != nil {
		return nil, err
	}
	if err := os.Rename(file.Name(), file.Name()+lockSuffix); err != nil {
		file.Close()
		return nil, err
	}
	return func() { file.Close() }, nil
}

// removeDeadNeighbours ends the leases of the workers on this machine whose lock is free.
func (p *presence) removeDeadNeighbours(ctx context.Context) error {
	if p.dir == "" {
		return nil
	}
	entries, err := os.ReadDir(p.dir)
	for _, entry := range entries {
		id, isLock := strings.CutSuffix(entry.Name(), lockSuffix)
		if !isLock {
			continue // It is a starting neighbour's. Even testing it could keep that neighbour from locking it.
		}
		path := filepath.Join(p.dir, entry.Name())
		if held, err := flock.Held(path); held || err != nil {
			continue
		}
		if err := p.db.Workers.Remove(ctx, id); err != nil {
			return err
		}
		_ = os.Remove(path) // Another neighbour may have removed it first.
	}
	return err
}
