package state

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// A timer is a JetStream message schedule: writing it again moves it, and when
// it fires the server puts a message on the matching due subject.
const (
	timerPrefix = "agentmesh.timer.at."
	duePrefix   = "agentmesh.timer.due."
)

func timerStream(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:              "AGENTMESH_TIMERS",
		Description:       "When the reconciler must next look at each record",
		Subjects:          []string{timerPrefix + ">", duePrefix + ">"},
		Retention:         jetstream.WorkQueuePolicy,
		Replicas:          replicas,
		AllowMsgSchedules: true,
		AllowRollup:       true,
	}
}

// Reconciler acts on a record, and says when it must be shown that record
// again even if nothing changes. The zero time means never.
type Reconciler interface {
	ReconcileEnvironment(context.Context, EnvironmentRow) (next time.Time, err error)
	ReconcileTurn(context.Context, TurnRow) (next time.Time, err error)
	ReconcileCheckpoint(context.Context, CheckpointRow) (next time.Time, err error)
}

// Changes delivers records to reconcilers, shared between any number of processes.
type Changes struct {
	store        *Store
	written, due *jsio.Queue
}

// Changes returns the feed of records that were written or are due.
func (s *Store) Changes(ctx context.Context, ackWait time.Duration) (_ *Changes, err error) {
	const name = "reconciler"
	c := &Changes{store: s}
	if c.written, err = s.records.Changes(ctx, name, ackWait, "env.*", "run.*", "ckp.*"); err != nil {
		return nil, err
	}
	c.due, err = s.timers.Queue(ctx, jetstream.ConsumerConfig{Durable: name, FilterSubject: duePrefix + ">", AckWait: ackWait})
	return c, err
}

// Serve shows r the latest revision of every record at least once, until ctx ends.
func (c *Changes) Serve(ctx context.Context, slots int, r Reconciler) {
	handle := func(ctx context.Context, key string, written uint64) error {
		switch kind, rest, _ := strings.Cut(key, "."); kind + "." {
		case "env.":
			return reconcile(ctx, c.store, c.store.environments, key, written, r.ReconcileEnvironment)
		case "ckp.":
			return reconcile(ctx, c.store, c.store.checkpoints, key, written, r.ReconcileCheckpoint)
		case imageTimerPrefix:
			tenant, owner, _ := strings.Cut(rest, ".")
			return c.store.settleTarball(ctx, tenant, owner)
		default:
			return reconcile(ctx, c.store, c.store.turns, key, written, r.ReconcileTurn)
		}
	}
	var queues sync.WaitGroup
	queues.Go(func() {
		c.written.Serve(ctx, slots, func(ctx context.Context, msg jetstream.Msg) error {
			write, err := msg.Metadata()
			if err == nil {
				err = trail(ctx, write)
			}
			if err != nil {
				return err
			}
			return handle(ctx, c.store.records.KeyOf(msg), write.Sequence.Stream)
		})
	})
	queues.Go(func() {
		c.due.Serve(ctx, slots, func(ctx context.Context, msg jetstream.Msg) error {
			return handle(ctx, strings.TrimPrefix(msg.Subject(), duePrefix), 0)
		})
	})
	queues.Wait()
}

// trail keeps the reconciler a little behind the writers. A write that is replaced meanwhile is
// not delivered, or is passed over, so a record's quick changes cost one pass instead of one each.
func trail(ctx context.Context, write *jetstream.MsgMetadata) error {
	const (
		lag = 100 * time.Millisecond
		// backlog shows that it is behind, whatever the server's clock says.
		backlog = 1000
	)
	if age := time.Since(write.Timestamp); age < lag && write.NumPending < backlog {
		return wait.Sleep(ctx, min(lag, lag-age))
	}
	return nil
}

// reconcile repeats until the record has stood still across setting its timer.
// Otherwise a slow reconciler could replace a newer revision's timer with its own.
// written is the revision that was delivered, or 0 for a timer. A later one has a delivery of its own.
func reconcile[T any](ctx context.Context, s *Store, table kv.Table[T], key string, written uint64, act func(context.Context, kv.Row[T]) (time.Time, error)) error {
	for seen := uint64(0); ; written = 0 {
		row, err := table.GetSince(ctx, key, written)
		if replaced := written != 0 && row.Revision > written; errors.Is(err, kv.ErrNotFound) || (err == nil && (replaced || row.Revision == seen)) {
			return nil
		}
		if err != nil {
			return err
		}
		seen = row.Revision
		next, err := act(ctx, row)
		if err != nil || next.IsZero() {
			return err
		}
		if err := s.setTimer(ctx, key, next); err != nil {
			return err
		}
	}
}

func (s *Store) setTimer(ctx context.Context, key string, at time.Time) error {
	timer := nats.NewMsg(timerPrefix + key)
	timer.Header.Set(jetstream.ScheduleHeader, "@at "+at.UTC().Format(time.RFC3339Nano))
	timer.Header.Set(jetstream.ScheduleTargetHeader, duePrefix+key)
	return s.timers.Publish(ctx, timer)
}
