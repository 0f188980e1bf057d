package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// failurePause is how long a job that has failed keeps its slot and its lease.
// Releasing the lease wakes another worker, so this is what paces a job's first failures.
const failurePause = 500 * time.Millisecond

// errNothingToDo says that a record has no work for this worker.
var errNothingToDo = errors.New("nothing to do")

// jobKind is what differs between the jobs of environments, turns and checkpoints. The runner does the rest.
type jobKind[T any] interface {
	// state returns the record's lease and failures.
	state(record *T) *model.JobState
	// due reports whether the record has work, and how long that work must still wait after its failures.
	due(record T, now time.Time) (hasWork bool, delay time.Duration)
	// begin changes the record in the same write that takes its lease.
	// It can return errNothingToDo or a [jsio.Later], and then nothing is written.
	begin(ctx context.Context, record *T) error
	// work does the job. It returns nil only when the record needs no worker, and has released the lease by then.
	work(ctx context.Context, held *leased[T]) error
	// passOn takes any step that is still owed by a record that has no work for this worker.
	passOn(ctx context.Context, row kv.Row[T]) error
	// giveUp is called when the job has kept failing for too long. If it leaves the record alone, the job is tried again.
	giveUp(ctx context.Context, record T, cause error) error
}

// runner runs one kind of job. It takes the record's lease, has the work done, and after a failure
// releases the lease, counts the failure, and in the end gives up.
type runner[T any] struct {
	*worker
	kind    jobKind[T]
	queue   store.JobKind
	records store.Records[T]
	// label is what the log calls a record of this kind.
	label       string
	giveUpAfter time.Duration

	// active holds the ids of the records that this worker is working on.
	active sync.Map
}

func (r *runner[T]) isActive(id string) bool {
	_, active := r.active.Load(id)
	return active
}

// handle does the job of a record. It returns nil, which removes the job from its queue, only when the record needs no worker.
// While another worker holds the lease the job keeps coming back, which is how that worker's death is noticed.
func (r *runner[T]) handle(ctx context.Context, id store.RecordID) error {
	if _, active := r.active.LoadOrStore(id.ID, struct{}{}); active {
		return jsio.ErrLater
	}
	defer r.active.Delete(id.ID)
	ctx = zerolog.Ctx(ctx).With().Str("tenant", id.Tenant).Str(r.label, id.ID).Logger().WithContext(ctx)

	err := r.run(ctx, id)
	if _, notYet := errors.AsType[jsio.Later](err); notYet {
		return err // The lease was not taken.
	}
	switch {
	case err == nil || store.IsMissing(err):
		return nil
	case errors.Is(err, kv.ErrHeld) || errors.Is(err, kv.ErrLeaseLost):
	case r.serving.Err() != nil:
		// The worker is stopping. Releasing the lease now spares the others the wait for the end of its drain.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		_ = r.release(ctx, id, jsio.ErrLater) // If this fails, the lease ends with the worker.
	default:
		r.fail(ctx, id, err)
	}
	return jsio.ErrLater
}

// run takes the lease, and has the work done.
func (r *runner[T]) run(ctx context.Context, id store.RecordID) error {
	var before T
	row, err := r.records.Update(ctx, id.Tenant, id.ID, func(record *T) error {
		before = *record
		return r.acquire(ctx, record)
	})
	if errors.Is(err, errNothingToDo) {
		return r.kind.passOn(ctx, kv.Row[T]{Value: before, Revision: row.Revision})
	}
	if err != nil {
		return err
	}
	return r.kind.work(ctx, &leased[T]{
		record: row.Value, revision: row.Revision, before: before, lease: r.kind.state(&row.Value).Lease,
		id: id, records: r.records, state: r.kind.state,
	})
}

func (r *runner[T]) acquire(ctx context.Context, record *T) error {
	hasWork, delay := r.kind.due(*record, store.Now())
	if !hasWork {
		return errNothingToDo
	}
	if delay > 0 {
		return jsio.Later(delay)
	}
	if err := r.kind.state(record).Lease.Acquire(ctx, r.id, r.db.Workers.Alive); err != nil {
		return err
	}
	return r.kind.begin(ctx, record)
}

// fail releases the lease after a failure. A lease that this worker kept without working would shut out all others.
func (r *runner[T]) fail(ctx context.Context, id store.RecordID, cause error) {
	if !errors.Is(cause, jsio.ErrLater) {
		telemetry.JobFailures.WithLabelValues(r.sandboxes.route.Provider, string(r.queue)).Inc()
		zerolog.Ctx(ctx).Warn().Err(cause).Msg("job failed and will be tried again")
	}
	if wait.Sleep(ctx, failurePause) == nil {
		persist(ctx, func() error { return r.release(ctx, id, cause) })
	}
}

// release frees the lease, counts the failure, and gives the job up if it has kept failing for too long.
func (r *runner[T]) release(ctx context.Context, id store.RecordID, cause error) error {
	var mayGiveUp bool
	row, err := r.records.Update(ctx, id.Tenant, id.ID, func(record *T) error {
		mayGiveUp = false
		state, now := r.kind.state(record), store.Now()
		hasWork, _ := r.kind.due(*record, now)
		if !hasWork && state.Lease.Holder != r.id {
			return kv.ErrUnchanged
		}
		if err := noteFailure(state, r.id, cause, now); err != nil {
			return err
		}
		mayGiveUp = hasWork && state.Failures.Spans(r.giveUpAfter)
		return nil
	})
	if err != nil || !mayGiveUp {
		return err
	}
	return r.kind.giveUp(ctx, row.Value, cause)
}

// attemptError is a job's failure, together with what the job did before it failed.
type attemptError struct {
	error
	// progressed says that the job got somewhere first, which ends the streak of failures before it.
	progressed bool
	// reported says that the job has put a warning about the streak in the turn's log.
	reported bool
}

func (e attemptError) Unwrap() error { return e.error }

// noteFailure frees a lease that a worker holds, and counts the failure. An outage of the mesh itself is not counted.
func noteFailure(state *model.JobState, workerID string, cause error, now time.Time) error {
	counts := !errors.Is(cause, jsio.ErrLater) && contract.CodeOf(cause) != contract.Unavailable
	// A job can fail before it has the lease, for example if this worker lacks the turn's backend. That counts too.
	failedUnleased := counts && state.Lease.Holder == ""
	if state.Lease.Holder != workerID && !failedUnleased {
		return kv.ErrUnchanged
	}
	state.Lease.Release()
	attempt, _ := errors.AsType[attemptError](cause)
	if attempt.progressed {
		state.Failures = model.FailureStreak{}
	}
	if counts {
		state.Failures.Add(now)
		state.Failures.Reported = state.Failures.Reported || attempt.reported
	}
	return nil
}

// persist repeats a clean-up that nobody else would do, for as long as JetStream is unavailable.
// After any other failure it tries a few more times, and then logs the failure.
func persist(ctx context.Context, cleanUp func() error) {
	const maxFailures = 5
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for failures := 0; ctx.Err() == nil; {
		err := store.IgnoreMissing(cleanUp())
		if err == nil {
			return
		}
		if contract.CodeOf(err) != contract.Unavailable {
			failures++
		}
		if failures == maxFailures {
			zerolog.Ctx(ctx).Error().Err(err).Msg("gave up on a clean-up")
			return
		}
		_ = backoff.Wait(ctx) // The loop ends with ctx.
	}
}
