// Package reconcile acts on records that have changed or fallen due, and on hosts that have gone away.
//
// It sees the latest revision of every record at least once. Each time it repeats the steps that should follow from
// the record, in case the process that wrote it died. It also does whatever only the passing of time calls for:
// expiry, idleness and retention. A change that it makes brings the record back to it, so each pass takes at most one such step.
package reconcile

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// slots bounds the records that one process reconciles at once.
const slots = 16

// Config holds the reconciler's settings.
type Config struct {
	// KeyRetention is how long a key stays bound after its environment has ended.
	KeyRetention time.Duration
	// LogRetention is how long a turn's log is kept after its environment has ended.
	LogRetention time.Duration
	// CheckpointRetention, if set, is how long a checkpoint is kept, unless it has a live fork.
	CheckpointRetention time.Duration
	// MaxLifetime bounds a lifetime with all its extensions, a turn, and the time for which a sandbox runs between turns.
	MaxLifetime time.Duration
	// HostTimeout is how long a host may have no worker before it is given up.
	HostTimeout time.Duration
}

// Reconciler is a [store.Reconciler]. Any number can run side by side.
type Reconciler struct {
	config Config
	db     *store.Store
	steps  workflow.Steps
	hosts  *hostWatch
	// now is the clock. Tests replace it.
	now func() time.Time
}

// New returns a reconciler for a store.
func New(db *store.Store, steps workflow.Steps, config Config) *Reconciler {
	return &Reconciler{config: config, db: db, steps: steps, hosts: newHostWatch(db.Hosts, config.HostTimeout), now: store.Now}
}

// Run reconciles the records of a feed and the hosts, and tends the ledger, until ctx ends.
func (r *Reconciler) Run(ctx context.Context, feed *store.Feed) {
	stop := wait.Every(ctx, min(r.config.HostTimeout/8, 5*time.Second), func(ctx context.Context) {
		if err := r.reconcileHosts(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not check the hosts")
		}
	})
	defer stop()
	defer wait.Go(ctx, r.keepLedger)()
	feed.Serve(ctx, slots, r)
}

// recheckAt returns when to look again at a record that waits for a worker on a route.
// On a host that is soon enough to notice that the host is lost.
func (r *Reconciler) recheckAt(route model.Route) time.Time {
	if route.Host == "" {
		return r.now().Add(model.Recheck)
	}
	return r.now().Add(min(model.Recheck, r.config.HostTimeout/4))
}

// never is the time to look again at a record that has been deleted, or that comes back because it was changed.
var never time.Time
