package state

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

// Named is one kind of record that tenants store under names of their own.
type Named[T any] struct {
	kind   string
	space  *jsio.Space
	bucket *kv.Bucket
	table  kv.Table[T]
	name   func(T) string
}

func newNamed[T any](s *Store, kind string, name func(T) string) Named[T] {
	return Named[T]{kind, s.Space, s.records, kv.NewTable[T](s.records, s.Keyring), name}
}

func (n Named[T]) prefix(tenant string) string {
	return strings.ReplaceAll(n.kind, " ", "-") + "." + tenant + "."
}

func (n Named[T]) all(tenant string) string { return n.prefix(tenant) + "*" }

func (n Named[T]) key(tenant, name string) string {
	return n.prefix(tenant) + kv.Hash(tenant, n.kind, name)
}

// Put stores or replaces a record.
func (n Named[T]) Put(ctx context.Context, tenant string, record T) error {
	if err := n.space.Check(); err != nil {
		return err
	}
	_, err := n.Change(ctx, tenant, n.name(record), func(stored *T, _ bool) { *stored = record })
	return err
}

// Change makes or changes a record by compare-and-swap.
func (n Named[T]) Change(ctx context.Context, tenant, name string, change func(stored *T, exists bool)) (T, error) {
	row, err := n.table.Upsert(ctx, n.key(tenant, name), func(stored *T, exists bool) error {
		if change(stored, exists); exists {
			return nil
		}
		// Counted by key, without opening anything. Racing puts can each take the last place.
		keys := map[string]bool{}
		for entry, err := range n.bucket.Scan(ctx, n.all(tenant), 0) {
			if err != nil {
				return err
			}
			keys[entry.Key] = true
		}
		if len(keys) >= MaxNamed {
			return contract.Errorf(contract.FailedPrecondition, "the tenant has the limit of %d %ss; delete one first", MaxNamed, n.kind)
		}
		return nil
	})
	return row.Value, err
}

// Get returns a record, if it is stored.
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

// Summaries returns what summarize makes of each of a tenant's records, by name.
func Summaries[T, Summary any](ctx context.Context, n Named[T], tenant string, summarize func(T) Summary) (list []Summary, _ error) {
	found := map[string]Summary{}
	for seen, err := range n.table.Scan(ctx, n.all(tenant)) {
		if err != nil {
			return nil, err
		}
		// A scan can show a value that was just replaced, so the leader is asked about each.
		record, stored, err := n.Get(ctx, tenant, n.name(seen.Value))
		if err != nil {
			return nil, err
		}
		if stored {
			found[n.name(record)] = summarize(record)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		list = append(list, found[name])
	}
	return list, nil
}

// Secret is a stored secret. Its value is for a sandbox, and never for a reply.
type Secret struct {
	About contract.Secret `json:"about"`
	Value string          `json:"value"`
}
