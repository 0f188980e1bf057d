package worker

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// leased is a record whose lease this worker has taken.
type leased[T any] struct {
	// record is as the job last wrote or read it.
	record   T
	revision uint64
	// before is the record as it was just before the lease was taken.
	before T
	lease  kv.Lease

	id      store.RecordID
	records store.Records[T]
	state   func(*T) *model.JobState
}

// holds reports whether a revision of the record still has this job's lease.
func (l *leased[T]) holds(record T) bool { return l.state(&record).Lease == l.lease }

// write changes the stored record, and returns it. The same compare-and-swap checks the lease,
// so a job that has lost the lease changes nothing.
func (l *leased[T]) write(ctx context.Context, change func(*T) error) (kv.Row[T], error) {
	return l.records.Update(ctx, l.id.Tenant, l.id.ID, func(record *T) error {
		if !l.holds(*record) {
			return kv.ErrLeaseLost
		}
		return change(record)
	})
}

// update writes a change, and keeps the result as the job's record.
func (l *leased[T]) update(ctx context.Context, change func(*T) error) error {
	row, err := l.write(ctx, change)
	if err == nil {
		l.record, l.revision = row.Value, row.Revision
	}
	return err
}

// await returns the record as soon as done accepts it. It may be called beside the job's own goroutine.
func (l *leased[T]) await(ctx context.Context, done func(T) bool) (T, error) {
	row, err := l.records.Await(ctx, l.id.Tenant, l.id.ID, done)
	return row.Value, err
}

// errUnwanted ends a piece of work that its record no longer asks for.
var errUnwanted = errors.New("the record no longer asks for this work")

// while does a long piece of work, and cancels it as soon as wanted rejects the record. It then returns errUnwanted.
func (l *leased[T]) while(ctx context.Context, wanted func(T) bool, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := wait.Go(ctx, func(ctx context.Context) {
		if _, err := l.await(ctx, func(record T) bool { return !wanted(record) }); err == nil {
			cancel(errUnwanted)
		}
	})
	defer stop()
	err := work(ctx)
	if errors.Is(context.Cause(ctx), errUnwanted) {
		return errUnwanted
	}
	return err
}
