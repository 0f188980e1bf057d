package store

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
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
	// The first release has version 1. In this one an environment can be stopped or have no expiry, a log's offset can be sealed,
	// and a queued turn names no sandbox. An earlier role would misread these, and would delete sandboxes that are in use.
	layoutVersion = 4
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
// It returns contract.Unavailable for as long as a worker or a coordinator of an earlier release is alive.
// It cannot see an earlier bridge, which changes no environment. The operator must stop those.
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
		if err := s.requireNoCoordinator(ctx); err != nil {
			return err
		}
		stored.Version = layoutVersion
		_, err = s.registry.Swap(ctx, layoutKey, jsonx.MustMarshal(stored), entry.Revision, 0)
		if !errors.Is(err, kv.ErrConflict) {
			return err
		}
	}
}

// Once runs a step of an upgrade that can go on while the mesh serves, unless some process has finished it before.
// Several processes may run it at the same time.
func (s *Store) Once(ctx context.Context, name string, step func(context.Context) error) error {
	finished, key := kv.NewTable[bool](s.registry, s.Keyring), "upgraded."+name
	if done, err := getOrZero(ctx, finished, key); done || err != nil {
		return err
	}
	if err := step(ctx); err != nil {
		return err
	}
	return finished.Put(ctx, key, true)
}

// requireNoCoordinator asks for the service that every coordinator offers. One of this release offers it only after the upgrade,
// so any that listens before is of an earlier one, even if it is too busy to answer.
func (s *Store) requireNoCoordinator(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := s.JetStream.Conn().RequestWithContext(ctx, "$SRV.PING.agentmesh", nil)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil
	}
	return contract.Errorf(contract.Unavailable,
		"a coordinator of an earlier release is running, which cannot serve beside this one; stop every role of that release")
}
