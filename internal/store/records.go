package store

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// A row is a record together with the revision at which it was read or written.
type (
	// EnvironmentRow is an environment at one revision.
	EnvironmentRow = kv.Row[model.Environment]
	// TurnRow is a turn at one revision.
	TurnRow = kv.Row[model.Turn]
	// CheckpointRow is a checkpoint at one revision.
	CheckpointRow = kv.Row[model.Checkpoint]
)

// Records holds the environments, the turns or the checkpoints of all tenants, by id.
// The error is contract.NotFound for an id that is malformed, belongs to another tenant, or whose key has been used again.
type Records[T any] struct {
	table kv.Table[T]
	kind  model.Kind
	// identify returns the tenant and the id of a record.
	identify func(T) (tenant, id string)
	// notFound is the message for a record that does not exist.
	notFound string
}

func newEnvironments(table kv.Table[model.Environment]) Records[model.Environment] {
	return Records[model.Environment]{
		table: table, kind: model.KindEnvironment,
		identify: func(e model.Environment) (string, string) { return e.Tenant, e.ID },
		notFound: "there is no such environment; env.list shows those that exist",
	}
}

func newTurns(table kv.Table[model.Turn]) Records[model.Turn] {
	return Records[model.Turn]{
		table: table, kind: model.KindTurn,
		identify: func(t model.Turn) (string, string) { return t.Tenant, t.Ref.RunID },
		notFound: "there is no such run; turn.list shows an environment's turns",
	}
}

func newCheckpoints(table kv.Table[model.Checkpoint]) Records[model.Checkpoint] {
	return Records[model.Checkpoint]{
		table: table, kind: model.KindCheckpoint,
		identify: func(c model.Checkpoint) (string, string) { return c.Tenant, c.Ref.CheckpointID },
		notFound: "there is no such checkpoint; checkpoint.list shows those that exist",
	}
}

// IsMissing reports whether an error says that a record does not exist.
func IsMissing(err error) bool { return contract.CodeOf(err) == contract.NotFound }

// IgnoreMissing returns nil for an error that says that a record does not exist, and any other error as it is.
func IgnoreMissing(err error) error {
	if IsMissing(err) {
		return nil
	}
	return err
}

// Get returns a record.
func (r Records[T]) Get(ctx context.Context, tenant, id string) (kv.Row[T], error) {
	return r.byID(tenant, id, func(key string) (kv.Row[T], error) { return r.table.Get(ctx, key) })
}

// Update changes a record by compare-and-swap, as [kv.Table.Update] does.
func (r Records[T]) Update(ctx context.Context, tenant, id string, change func(*T) error) (kv.Row[T], error) {
	return r.byID(tenant, id, func(key string) (kv.Row[T], error) {
		return r.table.Update(ctx, key, func(record *T) error {
			if !r.is(*record, tenant, id) {
				return kv.ErrNotFound
			}
			return change(record)
		})
	})
}

// Await returns a record as soon as done accepts it, as [kv.Table.Await] does.
func (r Records[T]) Await(ctx context.Context, tenant, id string, done func(T) bool) (kv.Row[T], error) {
	return r.byID(tenant, id, func(key string) (kv.Row[T], error) {
		return r.table.Await(ctx, key, func(record T) bool { return !r.is(record, tenant, id) || done(record) })
	})
}

// AwaitFor waits for up to timeout until done accepts a record that the caller has read. It returns the latest that it saw.
// Running out of time is no error.
func (r Records[T]) AwaitFor(ctx context.Context, record T, timeout time.Duration, done func(T) bool) (T, error) {
	if done(record) || timeout == 0 {
		return record, nil
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	tenant, id := r.identify(record)
	_, err := r.Await(waiting, tenant, id, func(current T) bool {
		record = current
		return done(record)
	})
	if waiting.Err() != nil {
		return record, ctx.Err()
	}
	return record, err
}

// Claim changes or creates the record of an idempotency key, given a new id that was made from that key.
// If the record exists it has an id of its own. Of callers that race for a free key, exactly one creates the record.
func (r Records[T]) Claim(ctx context.Context, newID string, change func(record *T, exists bool) error) (kv.Row[T], error) {
	return r.table.Upsert(ctx, model.RecordKey(newID), change)
}

// Claimed returns the record of an idempotency key, given a new id that was made from that key.
func (r Records[T]) Claimed(ctx context.Context, newID string) (kv.Row[T], error) {
	return r.AtKey(ctx, model.RecordKey(newID))
}

// AtKey returns whichever record is stored under a [model.RecordKey].
func (r Records[T]) AtKey(ctx context.Context, key string) (kv.Row[T], error) {
	row, err := r.table.Get(ctx, key)
	if errors.Is(err, kv.ErrNotFound) {
		return row, r.missing()
	}
	return row, err
}

// All yields the records of all tenants. It is for an operator's rare tasks, and one may be slightly stale.
func (r Records[T]) All(ctx context.Context) iter.Seq2[kv.Row[T], error] {
	return r.table.Scan(ctx, string(r.kind)+".*")
}

// byID calls read with the key of an id's record, and checks that the record is the one that was meant.
func (r Records[T]) byID(tenant, id string, read func(key string) (kv.Row[T], error)) (kv.Row[T], error) {
	if !r.kind.Valid(id) {
		return kv.Row[T]{}, r.missing()
	}
	row, err := read(model.RecordKey(id))
	if errors.Is(err, kv.ErrNotFound) || (err == nil && !r.is(row.Value, tenant, id)) {
		return kv.Row[T]{}, r.missing()
	}
	return row, err
}

func (r Records[T]) is(record T, tenant, id string) bool {
	actualTenant, actualID := r.identify(record)
	return actualTenant == tenant && actualID == id
}

func (r Records[T]) missing() error { return contract.Errorf(contract.NotFound, "%s", r.notFound) }
