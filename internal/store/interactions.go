package store

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/kv"
)

// Interactions holds the requests that agents have made in their turns.
// Its methods take the ref of a turn that the caller has read as its tenant's.
type Interactions struct {
	bucket *kv.Bucket
	table  kv.Table[model.Interaction]
}

// interactionKind is the first token of an interaction's key.
const interactionKind = "ask"

func interactionKey(ref contract.ControlRef, id string) string {
	return interactionKind + "." + ref.RunID + "." + kv.Hash(id)
}

func interactionsOf(ref contract.ControlRef) string { return interactionKind + "." + ref.RunID + ".*" }

// Open stores an interaction unless one with its id is stored, and returns the stored one.
// It masks the secrets that ctx knows, because the request is still shown and announced when the turn's secrets are erased.
func (s Interactions) Open(ctx context.Context, ref contract.ControlRef, fresh model.Interaction) (model.Interaction, error) {
	request, err := redact.New(redact.Known(ctx)...).Request(fresh.Request)
	if err != nil {
		return model.Interaction{}, err
	}
	fresh.Request, fresh.AskedAt = request, Now()
	row, err := s.table.Upsert(ctx, interactionKey(ref, fresh.Request.ID), func(stored *model.Interaction, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		*stored = fresh
		return nil
	})
	return row.Value, err
}

// Update changes an interaction, as [kv.Table.Update] does.
func (s Interactions) Update(
	ctx context.Context, ref contract.ControlRef, id string, change func(*model.Interaction) error,
) (model.Interaction, error) {
	row, err := s.table.Update(ctx, interactionKey(ref, id), change)
	return row.Value, err
}

// Await returns an interaction once it has ended or is past its deadline.
func (s Interactions) Await(ctx context.Context, ref contract.ControlRef, id string) (model.Interaction, error) {
	row, err := s.table.Await(ctx, interactionKey(ref, id), func(stored model.Interaction) bool {
		return stored.End != nil || time.Now().After(stored.Deadline)
	})
	return row.Value, err
}

// Pending returns the requests that can still be answered, oldest first.
func (s Interactions) Pending(ctx context.Context, ref contract.ControlRef) ([]contract.InteractionRequest, error) {
	open := map[string]model.Interaction{}
	for seen, err := range s.All(ctx, ref) {
		if err != nil {
			return nil, err
		}
		if seen.Value.End != nil {
			continue
		}
		// A scan can show a value that was just replaced, so the leader is asked about each.
		id := seen.Value.Request.ID
		row, err := s.table.Get(ctx, interactionKey(ref, id))
		if err != nil && !errors.Is(err, kv.ErrNotFound) {
			return nil, err
		}
		if err == nil && row.Value.End == nil && time.Now().Before(row.Value.Deadline) {
			open[id] = row.Value
		}
	}
	byDeadline := func(a, b model.Interaction) int { return a.Deadline.Compare(b.Deadline) }
	var requests []contract.InteractionRequest
	for _, interaction := range slices.SortedFunc(maps.Values(open), byDeadline) {
		requests = append(requests, interaction.Request)
	}
	return requests, nil
}

// All yields the interactions of a turn. One may be slightly stale.
func (s Interactions) All(ctx context.Context, ref contract.ControlRef) iter.Seq2[kv.Row[model.Interaction], error] {
	return s.table.Scan(ctx, interactionsOf(ref))
}

// DeleteAll removes the interactions of a turn.
func (s Interactions) DeleteAll(ctx context.Context, ref contract.ControlRef) error {
	for entry, err := range s.bucket.Scan(ctx, interactionsOf(ref), 0) {
		if err != nil {
			return err
		}
		if err := s.bucket.Delete(ctx, entry.Key); err != nil {
			return err
		}
	}
	return nil
}
