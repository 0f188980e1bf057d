package store

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// layout is what all processes must agree on for as long as the data lives.
type layout struct {
	// Version only rises. A program refuses to open a store whose version is above its own.
	Version   int `json:"version"`
	Replicas  int `json:"replicas"`
	LogShards int `json:"logShards"`
}

const (
	layoutKey = "layout"
	// The first release has version 1. In this one a log's offset can be sealed, an environment that has been ready can be
	// unknown, and a queued turn names no sandbox. An earlier worker would misread these, and could delete a sandbox in use.
	layoutVersion = 3
)

func openLayout(ctx context.Context, registry *kv.Bucket, config Config) (layout, error) {
	wanted := layout{Version: layoutVersion, Replicas: config.Replicas, LogShards: config.LogShards}
	stored, err := kv.LoadOrStore(ctx, registry, layoutKey, wanted)
	if err == nil && stored.Version > layoutVersion {
		return layout{}, kv.ErrNewerFormat
	}
	return stored, err
}

// Upgrade keeps programs of earlier releases from opening the store. Every role calls it before it writes any record.
// It returns contract.Unavailable for as long as a worker of an earlier release is alive. It cannot see earlier
// coordinators and bridges that are still running, because they have no presence. The operator must stop those.
func (s *Store) Upgrade(ctx context.Context) error {
	if err := s.Workers.requireLayout(ctx, layoutVersion); err != nil {
		return err
	}
	for {
		entry, err := s.registry.Get(ctx, layoutKey)
		if err != nil {
			return err
		}
		var stored layout
		if err := jsonx.Unmarshal(entry.Value, &stored); err != nil {
			return err
		}
		if stored.Version >= layoutVersion {
			return nil
		}
		stored.Version = layoutVersion
		_, err = s.registry.Swap(ctx, layoutKey, jsonx.MustMarshal(stored), entry.Revision, 0)
		if !errors.Is(err, kv.ErrConflict) {
			return err
		}
	}
}
