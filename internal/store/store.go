// Package store keeps the mesh's records, queues, timers, lifecycle events and large objects in JetStream.
//
// It knows where each thing is stored, and how to read and change it safely. It does not decide anything:
// the rules are in package model, and the steps that follow from a change are in package workflow.
package store

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/internal/store/ledger"
	"github.com/agentmesh/agentmesh/internal/store/lifecycle"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/streaming"
)

// Config says how to open the store. Replicas and LogShards count only for the process that creates it.
type Config struct {
	// Key is the deployment key.
	Key       string
	Replicas  int
	LogShards int
	// Blobs says where snapshots are kept.
	Blobs blob.Config
}

// Store is a process's handle on everything that the mesh keeps. Each part can be handed on by itself.
type Store struct {
	JetStream jetstream.JetStream
	Replicas  int
	Keyring   *kv.Keyring
	// Space knows whether the disk has room for new work.
	Space *jsio.Space

	Environments Records[model.Environment]
	Turns        Records[model.Turn]
	Checkpoints  Records[model.Checkpoint]
	Sessions     Sessions
	Interactions Interactions
	Operations   Operations

	// These follow from the records.
	Index   Index
	Live    Live
	Jobs    Jobs
	Changes Changes
	Events  *lifecycle.Log
	Awake   Awake
	Ledger  *ledger.Ledger

	// Log holds the turns' logs.
	Log *streaming.Log

	Tenants     *Tenants
	Holds       Holds
	StoredBytes StoredBytes
	Secrets     Named[model.Secret]
	Profiles    Named[contract.StoredProfile]
	HeldOut     HeldOut
	Images      Images
	Webhooks    Webhooks

	Providers *Providers
	Workers   Workers
	Hosts     Hosts

	// Snapshots holds the files of environments and checkpoints.
	Snapshots *snapshot.Store
	// Archives holds the content of checkpoints, and Transfers the files that are on their way between a bridge and a worker.
	Archives, Transfers *objects.Store

	records, registry *kv.Bucket
}

// Open opens the store, and creates whatever part of it is missing.
func Open(ctx context.Context, js jetstream.JetStream, config Config) (*Store, error) {
	// This is checked before anything is stored, because these settings can never be changed.
	if config.Replicas < 1 || config.Replicas > 5 || config.LogShards < 1 || config.LogShards > streaming.MaxShards {
		return nil, fmt.Errorf("replicas must be from 1 to 5, and log shards from 1 to %d", streaming.MaxShards)
	}
	if err := config.Blobs.Check(); err != nil {
		return nil, err
	}
	space, err := jsio.WatchSpace(js.Conn())
	if err != nil {
		return nil, err
	}
	s := &Store{JetStream: js, Space: space}
	stored, err := s.openRegistry(ctx, config)
	if err != nil {
		return nil, err
	}
	s.Replicas = stored.Replicas
	if err := s.openStreams(ctx, stored.LogShards); err != nil {
		return nil, err
	}
	if err := s.openSnapshots(ctx, config); err != nil {
		return nil, err
	}
	s.bindRecords()
	return s, nil
}

func (s *Store) openSnapshots(ctx context.Context, config Config) error {
	blobs, err := blob.Open(ctx, config.Blobs, s.JetStream, s.Space, s.Replicas)
	if err != nil {
		return err
	}
	s.Snapshots, err = snapshot.Open(ctx, s.JetStream, s.Replicas, s.Keyring, blobs)
	return err
}

// openRegistry opens the bucket with the keyring and the layout, which everything else depends on.
func (s *Store) openRegistry(ctx context.Context, config Config) (stored layout, err error) {
	s.registry, err = kv.OpenBucket(ctx, s.JetStream, kv.BucketConfig{
		Name: "agentmesh_registry", Description: "The keyring, providers and live workers", Replicas: config.Replicas,
	})
	if err != nil {
		return layout{}, err
	}
	if s.Keyring, err = kv.OpenKeyring(ctx, s.registry, config.Key); err != nil {
		return layout{}, err
	}
	s.Tenants = newTenants(s.registry, s.Keyring)
	s.Workers = newWorkers(s.registry, s.Keyring)
	s.Hosts = newHosts(s.registry, s.Keyring)
	s.Providers = &Providers{table: kv.NewTable[providers.Descriptor](s.registry, s.Keyring), workers: s.Workers, hosts: s.Hosts}
	return openLayout(ctx, s.registry, config)
}

func (s *Store) openStreams(ctx context.Context, logShards int) (err error) {
	js := s.JetStream
	if s.Log, err = streaming.Open(ctx, js, streaming.Config{Shards: logShards, Replicas: s.Replicas, Space: s.Space}); err != nil {
		return err
	}
	if s.Events, err = lifecycle.Open(ctx, js, s.Replicas); err != nil {
		return err
	}
	if s.Ledger, err = ledger.Open(ctx, js, s.Replicas, s.Space, s.Keyring); err != nil {
		return err
	}
	if s.Jobs, err = openJobs(ctx, js, s.Replicas, s.Workers); err != nil {
		return err
	}
	if s.Changes.timers, err = openTimers(ctx, js, s.Replicas); err != nil {
		return err
	}
	index, err := kv.OpenBucket(ctx, js, kv.BucketConfig{
		Name: "agentmesh_index", Description: "Environments and turns in order of creation", Replicas: s.Replicas,
	})
	if err != nil {
		return err
	}
	s.Index, s.Live, s.Awake = Index{index}, Live{index}, Awake{index}
	s.records, err = kv.OpenBucket(ctx, js, kv.BucketConfig{
		Name: "agentmesh_records", Description: "Claims and their state, sealed", Replicas: s.Replicas, Watchable: true,
	})
	return err
}

// bindRecords sets up the parts that live in the bucket of records, and the object stores. It does no I/O.
func (s *Store) bindRecords() {
	s.Environments = newEnvironments(table[model.Environment](s))
	s.Turns = newTurns(table[model.Turn](s))
	s.Checkpoints = newCheckpoints(table[model.Checkpoint](s))
	s.Sessions = Sessions{table[model.Session](s)}
	s.Interactions = Interactions{s.records, table[model.Interaction](s)}
	s.Operations = Operations{s.records, table[model.Operation](s)}

	s.Holds = Holds{table[model.Holds](s)}
	s.StoredBytes = StoredBytes{s.Tenants, table[model.Charges](s), table[keptBytes](s)}
	s.Secrets = newNamed(s, "secret", func(secret model.Secret) string { return secret.About.Name })
	s.Profiles = newNamed(s, "profile", func(profile contract.StoredProfile) string { return profile.Name })
	s.HeldOut = HeldOut{
		Named:  newNamed(s, "held-out set", func(set contract.HeldOutSet) string { return set.Name }),
		drafts: table[contract.HeldOutSet](s),
	}
	s.Images = Images{
		Tarballs:    s.objectStore("agentmesh_images", "Imported images, sealed", 0),
		named:       newNamed(s, "image", func(image model.Image) string { return image.About.Digest }),
		timers:      s.Changes.timers,
		storedBytes: s.StoredBytes,
	}
	s.Webhooks = newWebhooks(s)
	s.Archives = s.objectStore("agentmesh_checkpoints", "Checkpoints, sealed", 0)
	s.Transfers = s.objectStore("agentmesh_transfers", "Files between a bridge and a worker, sealed", 2*contract.MaxTransferTime)
	s.Changes.store = s
}

func (s *Store) objectStore(name, description string, ttl time.Duration) *objects.Store {
	config := jetstream.ObjectStoreConfig{Bucket: name, Description: description, TTL: ttl, Replicas: s.Replicas}
	return objects.New(s.JetStream, s.Space, s.Keyring, config)
}

// Close releases the store's subscriptions. The connection stays open.
func (s *Store) Close() {
	s.records.Close()
	s.Snapshots.Close()
	s.Space.Close()
}

// Ping returns an error unless the store has room, and the leader of the records answers within two seconds.
func (s *Store) Ping(ctx context.Context) error {
	if err := s.Space.Check(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := s.records.Get(ctx, "ping")
	return err
}

// RotateKey lets the next deployment key open the store, as [kv.RotateKey] describes.
func (s *Store) RotateKey(ctx context.Context, current, next string) error {
	return kv.RotateKey(ctx, s.registry, current, next)
}

// Installation returns the label by which this mesh knows its own sandboxes at a provider.
func (s *Store) Installation() string { return s.Keyring.Digest("installation") }

// KeyIdentity returns a request's identity in the form that may be stored. Its digests are keyed,
// so that somebody who can read them cannot test a guess of the request.
func KeyIdentity(keyring *kv.Keyring, identity contract.Identity) contract.Identity {
	keyed := make(contract.Identity, len(identity))
	for member, digest := range identity {
		keyed[member] = keyring.Digest("identity", member, digest)
	}
	return keyed
}

// Now returns the time in the form in which records and replies state it: UTC, in whole milliseconds.
func Now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }
