package store

import (
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Agents holds the records of warm agents for the sandboxes of one route.
type Agents struct {
	bucket *kv.Bucket
	table  kv.Table[model.Agents]
	prefix string
}

// AgentsOn returns the warm agents of a route.
func (s *Store) AgentsOn(route model.Route) Agents {
	return Agents{bucket: s.records, table: table[model.Agents](s), prefix: "agents." + route.Tokens() + "."}
}

func (s Agents) key(sandboxID string) string { return s.prefix + kv.Hash(sandboxID) }

// Get returns a sandbox's record, which is empty if it has no warm agent.
func (s Agents) Get(ctx context.Context, sandboxID string) (model.Agents, error) {
	return getOrZero(ctx, s.table, s.key(sandboxID))
}

// Change changes a sandbox's record as [kv.Table.Upsert] does, and returns it as it then is.
func (s Agents) Change(ctx context.Context, sandboxID string, change func(*model.Agents) error) (model.Agents, error) {
	row, err := s.table.Upsert(ctx, s.key(sandboxID), func(agents *model.Agents, _ bool) error { return change(agents) })
	return row.Value, err
}

// All yields every record. One may be slightly stale.
func (s Agents) All(ctx context.Context) iter.Seq2[kv.Row[model.Agents], error] {
	return s.table.Scan(ctx, s.prefix+"*")
}

// Drop deletes every record, for a host that is lost.
func (s Agents) Drop(ctx context.Context) error {
	for entry, err := range s.bucket.Scan(ctx, s.prefix+"*", 0) {
		if err == nil {
			err = s.bucket.Delete(ctx, entry.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
