package store

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// Reconciler acts on a record. It returns when it must be shown that record again even if nothing changes.
// The zero time means never.
type Reconciler interface {
	Environment(context.Context, EnvironmentRow) (next time.Time, err error)
	Turn(context.Context, TurnRow) (next time.Time, err error)
	Checkpoint(context.Context, CheckpointRow) (next time.Time, err error)
	Interaction(context.Context, kv.Row[model.Interaction]) (next time.Time, err error)
}

// Changes is the source of records that were written or have fallen due.
type Changes struct {
	store  *Store
	timers timers
}

// Feed is one process's share of the changes. Any number of processes can serve a feed side by side.
type Feed struct {
	Changes
	written *kv.Changes
	due     *jsio.Queue
}

// Open returns a feed. If a process dies with a record in hand, another gets that record after ackWait.
func (c Changes) Open(ctx context.Context, ackWait time.Duration) (*Feed, error) {
	const name = "reconciler"
	written, err := c.store.records.Changes(ctx, name, ackWait, "env.*", "run.*", "ckp.*", interactionKind+".*.*")
	if err != nil {
		return nil, err
	}
	due, err := c.timers.due(ctx, name, ackWait)
	if err != nil {
		return nil, err
	}
	return &Feed{Changes: c, written: written, due: due}, nil
}

// Serve shows r the latest revision of every record at least once, until ctx ends.
// It has up to slots written records in hand at a time, and as many that fell due.
func (f *Feed) Serve(ctx context.Context, slots int, r Reconciler) {
	var queues sync.WaitGroup
	queues.Go(func() {
		f.written.Serve(ctx, slots, func(ctx context.Context, write kv.Change) error {
			if err := trail(ctx, write); err != nil {
				return err
			}
			return f.deliver(ctx, r, write.Key, write.Revision)
		})
	})
	queues.Go(func() {
		f.due.Serve(ctx, slots, func(ctx context.Context, msg jetstream.Msg) error {
			return f.deliver(ctx, r, strings.TrimPrefix(msg.Subject(), duePrefix), 0)
		})
	})
	queues.Wait()
}

// deliver hands on the record under a key. written is the revision that was written, or 0 if a timer has fired.
func (f *Feed) deliver(ctx context.Context, r Reconciler, key string, written uint64) error {
	kind, rest, _ := strings.Cut(key, ".")
	switch model.Kind(kind) {
	case model.KindEnvironment:
		return reconcileRecord(ctx, f.timers, f.store.Environments.table, key, written, r.Environment)
	case model.KindCheckpoint:
		return reconcileRecord(ctx, f.timers, f.store.Checkpoints.table, key, written, r.Checkpoint)
	case interactionKind:
		return reconcileRecord(ctx, f.timers, f.store.Interactions.table, key, written, r.Interaction)
	case tarballTimer:
		tenant, owner, _ := strings.Cut(rest, ".")
		return f.store.Images.settleTarball(ctx, tenant, owner)
	default:
		return reconcileRecord(ctx, f.timers, f.store.Turns.table, key, written, r.Turn)
	}
}

// trail keeps the reconciler a little behind the writers. A write that is replaced meanwhile is skipped,
// so several quick changes of a record cost one pass.
func trail(ctx context.Context, write kv.Change) error {
	const (
		lag = 100 * time.Millisecond
		// A backlog of this many writes shows that the reconciler is behind already, whatever the server's clock says.
		backlog = 1000
	)
	age := time.Since(write.At)
	if age >= lag || write.Backlog >= backlog {
		return nil
	}
	return wait.Sleep(ctx, min(lag, lag-age))
}

// reconcileRecord acts on a record and sets its timer. It repeats that until the record is the same after the timer was set.
// Otherwise a slow reconciler could replace the timer of a newer revision with its own.
func reconcileRecord[T any](
	ctx context.Context, timers timers, table kv.Table[T], key string, written uint64,
	act func(context.Context, kv.Row[T]) (time.Time, error),
) error {
	row, err := table.GetSince(ctx, key, written)
	if err == nil && written != 0 && row.Revision > written {
		return nil // The later revision has a delivery of its own.
	}
	for seen := uint64(0); err == nil && row.Revision != seen; {
		seen = row.Revision
		next, failure := act(ctx, row)
		if failure != nil || next.IsZero() {
			return failure
		}
		if err := timers.set(ctx, key, next); err != nil {
			return err
		}
		row, err = table.Get(ctx, key)
	}
	if errors.Is(err, kv.ErrNotFound) {
		return nil
	}
	return err
}
