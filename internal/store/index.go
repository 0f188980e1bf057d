package store

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"strings"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// Index lists ids in order of creation. An entry is written once and never changed, so its revision serves as a cursor.
type Index struct{ bucket *kv.Bucket }

// indexValue is the value of an entry that has no note. It is only a format version.
var indexValue = []byte("1")

// IndexKey is the key of an entry, or a filter for entries.
type IndexKey struct {
	// The last token of the key is the id.
	key string
	// value is what [Index.Add] stores under the key.
	value []byte
}

// TurnNote is the value of a turn's entry. With it, turns are grouped into sessions without a read of their records.
type TurnNote struct {
	// Session is a hash, because the index is not sealed.
	Session string `json:"session"`
	// Shell says that the turn ran a command, and no agent.
	Shell bool `json:"shell,omitzero"`
}

// NoteOf returns the note of a turn's entry.
func NoteOf(turn model.Turn) TurnNote {
	return TurnNote{Session: kv.Hash(turn.Ref.EnvironmentID, turn.Ref.SessionID), Shell: turn.Backend == providers.ShellBackend}
}

// MayBeOf reports whether the note is of a session's turn, or is empty and so does not say.
func (n TurnNote) MayBeOf(environmentID, sessionID string) bool {
	return n.Session == "" || n.Session == kv.Hash(environmentID, sessionID)
}

// Entry is an id and its position in a list.
type Entry struct {
	ID       string
	Position uint64
}

// Walk says where the reading of a list begins, and which way it goes.
type Walk struct {
	// Past is the position of the last entry that has been read, or 0 if none has.
	Past        uint64
	NewestFirst bool
}

// Reaches reports whether a position is still ahead.
func (w Walk) Reaches(position uint64) bool {
	if w.NewestFirst {
		return position > 0 && (w.Past == 0 || position < w.Past)
	}
	return position > w.Past
}

// EnvironmentEntry returns the key under which an environment is listed.
func EnvironmentEntry(env model.Environment) IndexKey { return indexKey(env.Tenant, "env", env.ID) }

// TurnEntry returns the key under which a turn is listed.
func TurnEntry(turn model.Turn) IndexKey { return notedKey("run", turn) }

// FailureEntry returns the key under which a turn that has failed is listed as well.
func FailureEntry(turn model.Turn) IndexKey { return notedKey("failed", turn) }

func notedKey(list string, turn model.Turn) IndexKey {
	entry := indexKey(turn.Tenant, list, turn.Ref.EnvironmentID, turn.Ref.RunID)
	entry.value = jsonx.MustMarshal(NoteOf(turn))
	return entry
}

// UsageEntry returns the key under which a turn with usage or a billing owner is listed.
func UsageEntry(turn model.Turn) IndexKey {
	return indexKey(turn.Tenant, "usage", kv.Hash(turn.BillingOwner), turn.Ref.EnvironmentID, turn.Ref.RunID)
}

// CheckpointEntry returns the key under which a checkpoint is listed.
func CheckpointEntry(c model.Checkpoint) IndexKey {
	return indexKey(c.Tenant, "ckp", c.Ref.SourceEnvironmentID(), c.Ref.CheckpointID)
}

func indexKey(tokens ...string) IndexKey { return IndexKey{strings.Join(tokens, "."), indexValue} }

// Add makes an entry appear in lists. It is safe to repeat, and does not bring back an entry that was just removed.
func (x Index) Add(ctx context.Context, entry IndexKey) error {
	return x.bucket.Insert(ctx, entry.key, entry.value)
}

// Remove takes an entry out of lists.
func (x Index) Remove(ctx context.Context, entry IndexKey) error {
	return x.bucket.Delete(ctx, entry.key)
}

// Environments yields a tenant's environments.
func (x Index) Environments(ctx context.Context, tenant string, walk Walk) iter.Seq2[Entry, error] {
	return x.list(ctx, indexKey(tenant, "env", "*"), walk)
}

// TurnFilter selects among a tenant's turns. An empty environment or session matches all.
type TurnFilter struct {
	EnvironmentID, SessionID string
	// Failed selects the turns that have failed. They are in the order of their failures.
	Failed bool
}

// Turns yields the turns that pass a filter. Entries of the first release name no session, and so pass for any.
func (x Index) Turns(ctx context.Context, tenant string, filter TurnFilter, walk Walk) iter.Seq2[Entry, error] {
	if filter.EnvironmentID != "" && !model.KindEnvironment.Valid(filter.EnvironmentID) {
		return noEntries
	}
	list := "run"
	if filter.Failed {
		list = "failed"
	}
	return func(yield func(Entry, error) bool) {
		for entry, err := range x.browse(ctx, indexKey(tenant, list, cmp.Or(filter.EnvironmentID, "*"), "*"), walk) {
			var turn NotedTurn
			if err == nil {
				turn, err = notedTurnOf(entry)
			}
			if (filter.SessionID == "" || err != nil || turn.MayBeOf(filter.EnvironmentID, filter.SessionID)) && !yield(turn.Entry, err) {
				return
			}
		}
	}
}

// NotedTurn is a turn's entry with its note. The note is empty in an entry of the first release.
type NotedTurn struct {
	Entry
	TurnNote
}

func notedTurnOf(entry kv.Entry) (turn NotedTurn, err error) {
	turn.Entry = entryOf(entry)
	if !bytes.Equal(entry.Value, indexValue) {
		err = jsonx.Unmarshal(entry.Value, &turn.TurnNote)
	}
	return turn, err
}

// NotedTurns returns all turns of an environment, with their notes.
func (x Index) NotedTurns(ctx context.Context, tenant, environmentID string) (turns []NotedTurn, _ error) {
	if !model.KindEnvironment.Valid(environmentID) {
		return nil, nil
	}
	for entry, err := range x.bucket.Scan(ctx, indexKey(tenant, "run", environmentID, "*").key, 0) {
		var turn NotedTurn
		if err == nil {
			turn, err = notedTurnOf(entry)
		}
		if err != nil {
			return nil, err
		}
		turns = append(turns, turn)
	}
	return turns, nil
}

// Position returns where an entry stands in its lists, or 0 if it has not been added.
func (x Index) Position(ctx context.Context, entry IndexKey) (uint64, error) {
	stored, err := x.bucket.Get(ctx, entry.key)
	if stored.Value == nil {
		return 0, err
	}
	return stored.Revision, err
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
	return x.list(ctx, indexKey(tenant, "usage", owner, cmp.Or(environmentID, "*"), "*"), Walk{Past: after})
}

// Checkpoints yields a tenant's checkpoints after a position. An empty environment matches all.
func (x Index) Checkpoints(ctx context.Context, tenant, environmentID string, after uint64) iter.Seq2[Entry, error] {
	if environmentID != "" && !model.KindEnvironment.Valid(environmentID) {
		return noEntries
	}
	return x.list(ctx, indexKey(tenant, "ckp", cmp.Or(environmentID, "*"), "*"), Walk{Past: after})
}

func (x Index) list(ctx context.Context, filter IndexKey, walk Walk) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for entry, err := range x.browse(ctx, filter, walk) {
			if !yield(entryOf(entry), err) {
				return
			}
		}
	}
}

func (x Index) browse(ctx context.Context, filter IndexKey, walk Walk) iter.Seq2[kv.Entry, error] {
	if walk.NewestFirst {
		return x.bucket.BrowseBackward(ctx, filter.key, walk.Past)
	}
	return x.bucket.Browse(ctx, filter.key, walk.Past)
}

func entryOf(entry kv.Entry) Entry { return Entry{ID: lastToken(entry.Key), Position: entry.Revision} }

func noEntries(func(Entry, error) bool) {}

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }
