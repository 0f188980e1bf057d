package state

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/kv"
)

// Records is one tenant's view of the environments, the turns or the checkpoints, by id.
// A malformed id, another tenant's, and one whose key has since been used
// again are all equally contract.NotFound.
type Records[T any] struct {
	table   kv.Table[T]
	prefix  string
	tenant  string
	owner   func(T) (tenant, id string)
	missing func() error
}

func (r Records[T]) is(record T, id string) bool {
	tenant, actual := r.owner(record)
	return tenant == r.tenant && actual == id
}

// with runs a call on the record's key, and checks that the record is the one meant.
func (r Records[T]) with(id string, call func(key string) (kv.Row[T], error)) (kv.Row[T], error) {
	if !validID(r.prefix, id) {
		return kv.Row[T]{}, r.missing()
	}
	row, err := call(recordKey(id))
	if errors.Is(err, kv.ErrNotFound) || (err == nil && !r.is(row.Value, id)) {
		return kv.Row[T]{}, r.missing()
	}
	return row, err
}

// Get returns a record.
func (r Records[T]) Get(ctx context.Context, id string) (kv.Row[T], error) {
	return r.with(id, func(key string) (kv.Row[T], error) { return r.table.Get(ctx, key) })
}

// Update changes a record as [kv.Table.Update] does.
func (r Records[T]) Update(ctx context.Context, id string, change func(*T) error) (kv.Row[T], error) {
	return r.with(id, func(key string) (kv.Row[T], error) {
		return r.table.Update(ctx, key, func(record *T) error {
			if !r.is(*record, id) {
				return kv.ErrNotFound
			}
			return change(record)
		})
	})
}

// Await waits for a record as [kv.Table.Await] does.
func (r Records[T]) Await(ctx context.Context, id string, done func(T) bool) (kv.Row[T], error) {
	return r.with(id, func(key string) (kv.Row[T], error) {
		return r.table.Await(ctx, key, func(record T) bool { return !r.is(record, id) || done(record) })
	})
}

// Claimed returns the record of the key that a newly minted id was made from.
func (r Records[T]) Claimed(ctx context.Context, newID string) (kv.Row[T], error) {
	row, err := r.table.Get(ctx, recordKey(newID))
	if errors.Is(err, kv.ErrNotFound) {
		err = r.missing()
	}
	return row, err
}

// Claim runs change on the record of the key that a newly minted id was made
// from. If that record exists it has an id of its own.
func (r Records[T]) Claim(ctx context.Context, newID string, change func(record *T, exists bool) error) (kv.Row[T], error) {
	return r.table.Upsert(ctx, recordKey(newID), change)
}
