package store

import (
	"cmp"
	"context"
	"iter"
	"strings"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Index lists ids in order of creation. An entry is written once and never changed, so its revision serves as a cursor.
type Index struct{ bucket *kv.Bucket }

// indexValue is the value of every entry. It is only a format version.
var indexValue = []byte("1")

// IndexKey is the key of an entry, or a filter for entries. Its last token is the id.
type IndexKey string

// Entry is an id and its position in a list.
type Entry struct {
	ID       string
	Position uint64
}

// EnvironmentEntry returns the key under which an environment is listed.
func EnvironmentEntry(env model.Environment) IndexKey { return indexKey(env.Tenant, "env", env.ID) }

// TurnEntry returns the key under which a turn is listed.
func TurnEntry(turn model.Turn) IndexKey {
	return indexKey(turn.Tenant, "run", turn.Ref.EnvironmentID, turn.Ref.RunID)
}

// UsageEntry returns the key under which a turn with usage or a billing owner is listed.
func UsageEntry(turn model.Turn) IndexKey {
	return indexKey(turn.Tenant, "usage", kv.Hash(turn.BillingOwner), turn.Ref.EnvironmentID, turn.Ref.RunID)
}

// CheckpointEntry returns the key under which a checkpoint is listed.
func CheckpointEntry(c model.Checkpoint) IndexKey {
	return indexKey(c.Tenant, "ckp", c.Ref.SourceEnvironmentID(), c.Ref.CheckpointID)
}

func indexKey(tokens ...string) IndexKey { return IndexKey(strings.Join(tokens, ".")) }

// Add makes an entry appear in lists. It is safe to repeat, and does not bring back an entry that was just removed.
func (x Index) Add(ctx context.Context, key IndexKey) error {
	return x.bucket.Insert(ctx, string(key), indexValue)
}

// Remove takes an entry out of lists.
func (x Index) Remove(ctx context.Context, key IndexKey) error {
	return x.bucket.Delete(ctx, string(key))
}

// Environments yields a tenant's environments after a position.
func (x Index) Environments(ctx context.Context, tenant string, after uint64) iter.Seq2[Entry, error] {
	return x.list(ctx, indexKey(tenant, "env", "*"), after)
}

// Turns yields an environment's turns after a position.
func (x Index) Turns(ctx context.Context, tenant, environmentID string, after uint64) iter.Seq2[Entry, error] {
	if !model.KindEnvironment.Valid(environmentID) {
		return noEntries
	}
	return x.list(ctx, indexKey(tenant, "run", environmentID, "*"), after)
}

// Usage yields the turns that have usage or a billing owner, after a position. An empty owner or environment matches all.
func (x Index) Usage(ctx context.Context, tenant, billingOwner, environmentID string, after uint64) iter.Seq2[Entry, error] {
	if environmentID != "" && !model.KindEnvironment.Valid(environmentID) {
		return noEntries
	}
	owner := "*"
	if billingOwner != "" {
		owner = kv.Hash(billingOwner)
	}
	return x.list(ctx, indexKey(tenant, "usage", owner, cmp.Or(environmentID, "*"), "*"), after)
}

// Checkpoints yields a tenant's checkpoints after a position. An empty environment matches all.
func (x Index) Checkpoints(ctx context.Context, tenant, environmentID string, after uint64) iter.Seq2[Entry, error] {
	if environmentID != "" && !model.KindEnvironment.Valid(environmentID) {
		return noEntries
	}
	return x.list(ctx, indexKey(tenant, "ckp", cmp.Or(environmentID, "*"), "*"), after)
}

func (x Index) list(ctx context.Context, filter IndexKey, after uint64) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for entry, err := range x.bucket.Browse(ctx, string(filter), after) {
			if !yield(Entry{ID: lastToken(entry.Key), Position: entry.Revision}, err) {
				return
			}
		}
	}
}

func noEntries(func(Entry, error) bool) {}

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }
