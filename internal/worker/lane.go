package worker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// checkpointSlots is small because each capture keeps a core busy.
const checkpointSlots = 8

// jobHandler is a runner of any kind of record.
type jobHandler interface {
	handle(ctx context.Context, id store.RecordID) error
	isActive(id string) bool
}

// lane is a worker's share of one queue: a number of slots, in which a runner does the queue's jobs.
type lane struct {
	*worker
	route  model.Route
	kind   store.JobKind
	runner jobHandler
	queue  *jsio.Queue
	load   *laneLoad
	// waiting counts the jobs that have lent their slots.
	waiting atomic.Int64
}

func newLanes(w *worker) []*lane {
	var lanes []*lane
	add := func(kind store.JobKind, runner jobHandler, slots int, routes ...model.Route) {
		for _, route := range slices.Compact(routes) {
			lanes = append(lanes, &lane{worker: w, route: route, kind: kind, runner: runner, load: newLaneLoad(slots)})
		}
	}
	// A create goes to any worker of the provider, and later jobs go to the sandbox's host. Without a host those are one route.
	own, anyHost := w.sandboxes.route, model.Route{Provider: w.sandboxes.route.Provider}
	add(store.EnvironmentJob, newEnvironmentRunner(w), w.config.Concurrency, anyHost, own)
	if w.sandboxes.descriptor.Capabilities.Branching.Checkpoint {
		add(store.CheckpointJob, newCheckpointRunner(w), checkpointSlots, anyHost, own)
	}
	add(store.TurnJob, newTurnRunner(w), w.config.Slots, own)
	return lanes
}

// openLanes gives each lane its queue. A queue lets its jobs go to other workers whenever present is false.
func openLanes(ctx context.Context, lanes []*lane, present func() bool) (err error) {
	for _, l := range lanes {
		if l.queue, err = l.db.Jobs.Queue(ctx, l.route, l.kind, l.config.Lease/3); err != nil {
			return err
		}
		l.queue.Healthy, l.queue.Drain = present, l.config.DrainTimeout
	}
	return nil
}

// serve does jobs until ctx ends, and then lets those in progress drain.
func (l *lane) serve(ctx context.Context) {
	work, cancel := wait.Outlive(ctx, l.config.DrainTimeout)
	defer cancel()
	var reserve sync.WaitGroup
	defer reserve.Wait()
	stop := wait.Every(ctx, fairnessPeriod, func(ctx context.Context) { l.serveStarved(ctx, work, &reserve) })
	defer stop()
	l.queue.Serve(ctx, l.load.slots, func(ctx context.Context, msg jetstream.Msg) error {
		id := store.JobIn(msg)
		held := l.takeSlot(id.Tenant, false)
		defer held.free()
		return l.runner.handle(held.into(ctx), id)
	})
}
