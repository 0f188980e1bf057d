package state

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// layout fixes, for as long as the data lives, what all processes must agree on.
type layout struct {
	// Version only rises. A program refuses to open a store whose version is above its own.
	Version   int `json:"version"`
	Replicas  int `json:"replicas"`
	LogShards int `json:"logShards"`
}

const (
	layoutKey = "layout"
	// In version 2 a log's offset can be sealed, and an environment that has been ready can be unknown.
	// A worker of version 1 would take that one for a failed create, and delete its sandbox.
	layoutVersion = 2
)

// Upgrade shuts the programs of earlier versions out of the store. A worker calls it before it takes any job.
// It returns contract.Unavailable for as long as a worker of such a version is alive.
func (s *Store) Upgrade(ctx context.Context) error {
	if err := s.requireNoOlderWorker(ctx); err != nil {
		return err
	}
	for {
		entry, err := s.registry.Get(ctx, layoutKey)
		if err != nil {
			return err
		}
		var stored layout
		if err := jsonx.Unmarshal(entry.Value, &stored); err != nil || stored.Version >= layoutVersion {
			return err
		}
		stored.Version = layoutVersion
		if _, err := s.registry.Swap(ctx, layoutKey, jsonx.MustMarshal(stored), entry.Revision, 0); !errors.Is(err, kv.ErrConflict) {
			return err
		}
	}
}

func (s *Store) requireNoOlderWorker(ctx context.Context) error {
	for row, err := range s.workers.Scan(ctx, workerKey("*")) {
		if err != nil {
			return err
		}
		if worker := row.Value; worker.Layout < layoutVersion {
			return contract.Errorf(contract.Unavailable,
				"worker %s of provider %s is of an earlier release, which cannot serve beside this one; stop every such worker", worker.ID, worker.Provider)
		}
	}
	return nil
}
