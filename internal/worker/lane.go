package worker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// failurePause is how long a job that failed keeps its slot and its lease.
const failurePause = 500 * time.Millisecond

// lane is a worker's share of one queue.
type lane struct {
	*Worker
	queue *jsio.Queue
	route state.Route
	kind  state.JobKind
	slots int
	// label is what the log calls a record of this kind.
	label string
	drive func(ctx context.Context, tenant, id string) error
	// fail lets go of a record after a failure.
	fail func(ctx context.Context, tenant, id string, cause error) error

	mu sync.Mutex
	// busy counts the jobs in progress by tenant, and reserved those of them that run in the reserve.
	busy     map[string]int
	reserved int
}

func (w *Worker) openLanes(ctx context.Context) (lanes []*lane, err error) {
	// A create goes to any worker, and all later jobs to its host. Without a host those are one queue.
	for _, route := range slices.Compact([]state.Route{{Provider: w.route.Provider}, w.route}) {
		lanes = append(lanes, &lane{route: route, kind: state.EnvironmentJob, slots: w.config.Concurrency, label: "environment", drive: w.driveEnvironment, fail: w.failEnvironment})
	}
	if w.descriptor.Capabilities.Branching.Checkpoint {
		for _, route := range slices.Compact([]state.Route{{Provider: w.route.Provider}, w.route}) {
			lanes = append(lanes, &lane{route: route, kind: state.CheckpointJob, slots: checkpointSlots, label: "checkpoint", drive: w.driveCheckpoint, fail: w.failCheckpoint})
		}
	}
	lanes = append(lanes, &lane{route: w.route, kind: state.TurnJob, slots: w.config.Slots, label: "run", drive: w.driveTurn, fail: w.failTurn})
	for _, l := range lanes {
		if l.queue, err = w.store.JobQueue(ctx, l.route, l.kind, w.config.Lease/3); err != nil {
			return nil, err
		}
		l.Worker, l.busy, l.queue.Healthy, l.queue.Drain = w, map[string]int{}, w.present.Load, w.config.DrainTimeout
	}
	return lanes, nil
}

func (l *lane) serve(ctx context.Context) {
	var reserve sync.WaitGroup
	work, cancel := wait.Outlive(ctx, l.config.DrainTimeout)
	defer cancel()
	defer reserve.Wait()
	defer wait.Every(ctx, fairnessPeriod, func(ctx context.Context) { l.serveStarved(ctx, work, &reserve) })()
	l.queue.Serve(ctx, l.slots, func(ctx context.Context, msg jetstream.Msg) error {
		tenant, id := state.JobTarget(msg)
		defer l.count(tenant, 0)()
		return l.handle(ctx, tenant, id)
	})
}

// count notes a job in progress, until the returned function is called.
func (l *lane) count(tenant string, reserved int) (done func()) {
	add := func(sign int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.busy[tenant] += sign
		l.reserved += sign * reserved
		telemetry.JobsActive.WithLabelValues(l.route.Provider, string(l.kind)).Add(float64(sign))
	}
	add(1)
	return func() { add(-1) }
}

// handle returns nil, which removes the job, only when its record needs no worker. While
// another worker holds the record the job keeps coming back, which is how that worker's death is noticed.
func (l *lane) handle(ctx context.Context, tenant, id string) error {
	if _, busy := l.active.LoadOrStore(id, struct{}{}); busy {
		return jsio.ErrLater
	}
	defer l.active.Delete(id)
	ctx = zerolog.Ctx(ctx).With().Str("tenant", tenant).Str(l.label, id).Logger().WithContext(ctx)

	err := l.drive(ctx, tenant, id)
	_, leaseless := errors.AsType[jsio.Later](err)
	switch {
	case err == nil || errors.Is(err, errNothingToDo) || contract.CodeOf(err) == contract.NotFound:
		return nil
	case errors.Is(err, kv.ErrHeld) || errors.Is(err, kv.ErrLeaseLost):
		return jsio.ErrLater
	case leaseless:
		return err
	case l.serving.Err() != nil: // The others need not wait for the end of the drain.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
		defer cancel()
		_ = l.fail(ctx, tenant, id, jsio.ErrLater) // If this fails, the lease ends with the worker.
		return jsio.ErrLater
	}
	if !errors.Is(err, jsio.ErrLater) {
		telemetry.JobFailures.WithLabelValues(l.route.Provider, string(l.kind)).Inc()
		zerolog.Ctx(ctx).Warn().Err(err).Msg("job failed and will be tried again")
	}
	// A lease that this worker kept without working would shut out all others.
	// Releasing it wakes one of them, so the pause is what paces a job's first failures.
	if wait.Sleep(ctx, failurePause) == nil {
		persist(ctx, func() error { return l.fail(ctx, tenant, id, err) })
	}
	return jsio.ErrLater
}
