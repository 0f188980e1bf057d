package store

import (
	"context"
	"slices"
	"strconv"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Lineages holds the restores of environments, and the writes that callers made in them.
// They lie among the claims that last with an environment, so [Operations.Forget] deletes them.
type Lineages struct {
	environments Records[model.Environment]
	rewinds      kv.Table[model.Rewind]
	writes       kv.Table[model.Write]
}

// Lineages returns that part of the store.
func (s *Store) Lineages() Lineages {
	return Lineages{s.Environments, table[model.Rewind](s), table[model.Write](s)}
}

// Keep remembers an environment's latest restore, before its record tells of another.
func (s Lineages) Keep(ctx context.Context, env model.Environment) error {
	rewind, happened := model.RestoreOf(&env).Rewind()
	if !happened {
		return nil
	}
	return s.rewinds.Put(ctx, lastingPrefix(env.ID)+"rewind."+strconv.Itoa(rewind.From.Generation), rewind)
}

// Of returns an environment's lineage. That is at least as recent as the record.
func (s Lineages) Of(ctx context.Context, env model.Environment) (lineage model.Lineage, _ error) {
	if env.Restore.OperationID == "" {
		return nil, nil
	}
	if latest, happened := model.RestoreOf(&env).Rewind(); happened {
		lineage = append(lineage, latest)
	}
	for row, err := range s.rewinds.Scan(ctx, lastingPrefix(env.ID)+"rewind.*") {
		if err != nil {
			return nil, err
		}
		lineage = append(lineage, row.Value)
	}
	order := func(a, b model.Rewind) int { return a.From.Generation - b.From.Generation }
	slices.SortFunc(lineage, order)
	return slices.CompactFunc(lineage, func(a, b model.Rewind) bool { return order(a, b) == 0 }), nil
}

// OfTurn returns the lineage of a turn's environment. Turns outlive that environment's record, and the lineage is then empty.
func (s Lineages) OfTurn(ctx context.Context, turn model.Turn) (model.Lineage, error) {
	env, err := s.environments.Get(ctx, turn.Tenant, turn.Ref.EnvironmentID)
	if err != nil {
		return nil, IgnoreMissing(err)
	}
	return s.Of(ctx, env.Value)
}

// AddWrite records that a caller has just written to a path. Of the writes between two snapshots it keeps only the last,
// because a restore undoes either all of them or none.
func (s Lineages) AddWrite(ctx context.Context, env model.Environment, path string) error {
	write := model.Write{Moment: model.Moment{Generation: env.Instance.Generation, At: Now()}, Path: path}
	return s.writes.Put(ctx, lastingPrefix(env.ID)+"write."+kv.Hash(env.Saved.SnapshotID), write)
}

// Writes returns what AddWrite has kept, oldest first.
func (s Lineages) Writes(ctx context.Context, environmentID string) (writes []model.Write, _ error) {
	for row, err := range s.writes.Scan(ctx, lastingPrefix(environmentID)+"write.*") {
		if err != nil {
			return nil, err
		}
		writes = append(writes, row.Value)
	}
	return writes, nil
}
