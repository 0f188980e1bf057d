package kv

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The change function of [Table.Update] or [Table.Upsert] may return these in place of a real error.
var (
	// ErrUnchanged skips the write.
	ErrUnchanged = errors.New("leave the record as it is")
	// ErrDelete deletes the record.
	ErrDelete = errors.New("delete the record")
)

// Row is a record at one revision.
type Row[T any] struct {
	Value    T
	Revision uint64
}

// Table stores records of type T in a bucket, as sealed JSON.
type Table[T any] struct {
	bucket  *Bucket
	keyring *Keyring
	ttl     time.Duration
}

// NewTable returns a table on a bucket, which it may share with others.
func NewTable[T any](bucket *Bucket, keyring *Keyring) Table[T] {
	return Table[T]{bucket: bucket, keyring: keyring}
}

// Expiring returns a view of the table whose writes disappear after ttl.
func (t Table[T]) Expiring(ttl time.Duration) Table[T] {
	t.ttl = ttl
	return t
}

// Get returns a record, or ErrNotFound.
func (t Table[T]) Get(ctx context.Context, key string) (Row[T], error) {
	return t.GetSince(ctx, key, 0)
}

// GetSince returns the record at the given revision or a later one, which need not be the latest. It is cheaper than
// Get, and suits a caller that is told of each new revision.
func (t Table[T]) GetSince(ctx context.Context, key string, revision uint64) (Row[T], error) {
	entry, err := t.bucket.getSince(ctx, key, revision)
	if err != nil {
		return Row[T]{}, err
	}
	return t.open(entry)
}

func (t Table[T]) open(entry Entry) (Row[T], error) {
	row := Row[T]{Revision: entry.Revision}
	if entry.Value == nil {
		return row, ErrNotFound
	}
	plain, err := t.keyring.Open(entry.Key, entry.Value)
	if err == nil {
		err = jsonx.Unmarshal(plain, &row.Value)
	}
	if err != nil {
		return Row[T]{}, fmt.Errorf("read record %s: %w", entry.Key, err)
	}
	return row, nil
}

// Scan yields the records whose keys match a wildcard. One may be slightly stale.
func (t Table[T]) Scan(ctx context.Context, filter string) iter.Seq2[Row[T], error] {
	return t.ScanAfter(ctx, filter, 0)
}

// ScanAfter is Scan for the records that were written after a revision.
//
//go:noinline
func (t Table[T]) ScanAfter(ctx context.Context, filter string, revision uint64) iter.Seq2[Row[T], error] {
	return t.rows(t.bucket.Scan(ctx, filter, revision))
}

// Browse is Scan for a caller that is likely to stop early, as with [Bucket.Browse].
//
//go:noinline
func (t Table[T]) Browse(ctx context.Context, filter string) iter.Seq2[Row[T], error] {
	return t.rows(t.bucket.Browse(ctx, filter, 0))
}

// rows and its callers are not inlined, to keep builds quick. Each package that can reach a table compiles all its methods again,
// for every type of record, and inlining would copy these nested iterators into each of them.
//
//go:noinline
func (t Table[T]) rows(entries iter.Seq2[Entry, error]) iter.Seq2[Row[T], error] {
	return func(yield func(Row[T], error) bool) {
		for entry, err := range entries {
			var row Row[T]
			if err == nil {
				row, err = t.open(entry)
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

// Put stores a record unconditionally.
func (t Table[T]) Put(ctx context.Context, key string, value T) error {
	return t.bucket.Put(ctx, key, t.keyring.Seal(key, jsonx.MustMarshal(value)), t.ttl)
}

// Update changes a record by compare-and-swap, and returns it as it then
// stands, or ErrNotFound. The change function runs again on a fresh copy after
// each lost race, and may then see its own earlier effect.
func (t Table[T]) Update(ctx context.Context, key string, change func(*T) error) (Row[T], error) {
	return t.Upsert(ctx, key, func(value *T, exists bool) error {
		if !exists {
			return ErrNotFound
		}
		return change(value)
	})
}

// Upsert is Update for a record that may not exist yet. Of any number of
// callers that race to claim a key, exactly one stores its record; the others
// run again and find it.
func (t Table[T]) Upsert(ctx context.Context, key string, change func(value *T, exists bool) error) (Row[T], error) {
	for {
		row, err := t.Get(ctx, key)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return row, err
		}
		var sealed []byte
		err = change(&row.Value, err == nil)
		switch {
		case err == nil:
			sealed = t.keyring.Seal(key, jsonx.MustMarshal(row.Value))
		case errors.Is(err, ErrUnchanged):
			return row, nil
		case errors.Is(err, ErrDelete):
		// Swap deletes the key when the value is nil.
		default:
			return row, err
		}
		row.Revision, err = t.bucket.Swap(ctx, key, sealed, row.Revision, t.ttl)
		if !errors.Is(err, ErrConflict) {
			return row, err
		}
	}
}

// Await calls done with the record as it is and after each change, and returns
// the first one that done accepts. It may skip revisions, but not the latest.
func (t Table[T]) Await(ctx context.Context, key string, done func(T) bool) (Row[T], error) {
	w, stop := t.bucket.watch(key)
	defer stop()
	var announced uint64
	for {
		row, err := t.GetSince(ctx, key, announced)
		if err != nil || done(row.Value) {
			return row, err
		}
		if announced, err = t.bucket.awaitChange(ctx, w, row.Revision); err != nil {
			return row, err
		}
	}
}
