package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/kv"
)

// MaxNamed is how many records of one kind a tenant may store by name. It keeps their list within one reply.
const MaxNamed = 256

// Named holds one kind of record that tenants store under names of their own, such as secrets.
type Named[T any] struct {
	// kind is what messages call such a record.
	kind string
	// limit is how many a tenant may store.
	limit  int
	space  *jsio.Space
	bucket *kv.Bucket
	table  kv.Table[T]
	nameOf func(T) string
}

func newNamed[T any](s *Store, kind string, nameOf func(T) string) Named[T] {
	return Named[T]{kind: kind, limit: MaxNamed, space: s.Space, bucket: s.records, table: table[T](s), nameOf: nameOf}
}

func (n Named[T]) prefix(tenant string) string {
	return strings.ReplaceAll(n.kind, " ", "-") + "." + tenant + "."
}

func (n Named[T]) key(tenant, name string) string {
	return n.prefix(tenant) + kv.Hash(tenant, n.kind, name)
}

// Put stores or replaces a record.
func (n Named[T]) Put(ctx context.Context, tenant string, record T) error {
	if err := n.space.Check(); err != nil {
		return err
	}
	_, err := n.change(ctx, tenant, n.nameOf(record), func(stored *T, _ bool) { *stored = record })
	return err
}

// change creates or changes a record by compare-and-swap.
func (n Named[T]) change(ctx context.Context, tenant, name string, change func(stored *T, exists bool)) (T, error) {
	row, err := n.table.Upsert(ctx, n.key(tenant, name), func(stored *T, exists bool) error {
		change(stored, exists)
		if exists {
			return nil
		}
		return n.requireRoom(ctx, tenant)
	})
	return row.Value, err
}

// requireRoom counts keys without opening the records. Puts that race can each take the last place.
func (n Named[T]) requireRoom(ctx context.Context, tenant string) error {
	keys := map[string]bool{}
	for entry, err := range n.bucket.Scan(ctx, n.prefix(tenant)+"*", 0) {
		if err != nil {
			return err
		}
		keys[entry.Key] = true
	}
	if len(keys) >= n.limit {
		return contract.Errorf(contract.FailedPrecondition, "the tenant has the limit of %d %ss; delete one first", n.limit, n.kind)
	}
	return nil
}

// Get returns a record, and reports whether it is stored.
func (n Named[T]) Get(ctx context.Context, tenant, name string) (_ T, stored bool, _ error) {
	row, err := n.table.Get(ctx, n.key(tenant, name))
	if errors.Is(err, kv.ErrNotFound) {
		return row.Value, false, nil
	}
	return row.Value, err == nil, err
}

// Delete removes a record, if it is stored.
func (n Named[T]) Delete(ctx context.Context, tenant, name string) error {
	return n.bucket.Delete(ctx, n.key(tenant, name))
}

// Summaries returns a summary of each of a tenant's records, in order of their names.
// Only the summaries are kept in memory, because the records can be large.
func Summaries[T, Summary any](ctx context.Context, n Named[T], tenant string, summarize func(T) Summary) ([]Summary, error) {
	found := map[string]Summary{}
	for seen, err := range n.table.Scan(ctx, n.prefix(tenant)+"*") {
		if err != nil {
			return nil, err
		}
		// A scan can show a value that was just replaced, so the leader is asked about each.
		record, stored, err := n.Get(ctx, tenant, n.nameOf(seen.Value))
		if err != nil {
			return nil, err
		}
		if stored {
			found[n.nameOf(record)] = summarize(record)
		}
	}
	var list []Summary
	for _, name := range slices.Sorted(maps.Keys(found)) {
		list = append(list, found[name])
	}
	return list, nil
}
