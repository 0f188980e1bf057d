// Package state holds the mesh's records and the steps that move them on.
//
// A record is the truth; queue items, timers, indexes and events all follow
// from it. Each step is idempotent, so whoever changes a record takes the next
// steps at once, and the reconciler repeats them in case that process died.
package state

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store/lifecycle"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/streaming"
)

// Config says how to open the store. Replicas and LogShards count only for the
// process that creates it.
type Config struct {
	// Key is the deployment key.
	Key       string
	Replicas  int
	LogShards int
}

// Store is a process's handle on everything that the mesh keeps in JetStream.
type Store struct {
	JetStream jetstream.JetStream
	Replicas  int
	Keyring   *kv.Keyring
	Space     *jsio.Space
	Log       *streaming.Log
	Events    *lifecycle.Log
	// Execs and Cancels are the claims of operation ids. They expire by themselves.
	Execs   kv.Table[Exec]
	Cancels kv.Table[Cancel]

	Tenants  *Tenants
	Secrets  Named[Secret]
	Profiles Named[contract.StoredProfile]
	HeldOut  Named[contract.HeldOutSet]
	Images   Named[Image]

	// Archives has the checkpoints, Tarballs the images, and Transfers the files that are on their way between a bridge and a worker.
	Archives, Tarballs, Transfers *objects.Store

	records, index, registry *kv.Bucket
	jobs, timers             jsio.Stream

	environments kv.Table[Environment]
	turns        kv.Table[Turn]
	sessions     kv.Table[session]
	asks         kv.Table[Ask]
	workers      kv.Table[workerPresence]
	providers    kv.Table[providers.Descriptor]
	drafts       kv.Table[contract.HeldOutSet]
	sweeps       kv.Table[string]
	hosts        kv.Table[string]
	holds        kv.Table[holds]
	charges      kv.Table[charges]
	kept         kv.Table[kept]
	checkpoints  kv.Table[Checkpoint]
	// descriptors holds a readDescriptor for each provider.
	descriptors sync.Map
}

// Open opens the store, and creates whatever part of it is missing.
func Open(ctx context.Context, js jetstream.JetStream, config Config) (_ *Store, err error) {
	// Checked before anything is stored, since these settings are for good.
	if config.Replicas < 1 || config.Replicas > 5 || config.LogShards < 1 || config.LogShards > streaming.MaxShards {
		return nil, fmt.Errorf("replicas must be from 1 to 5, and log shards from 1 to %d", streaming.MaxShards)
	}
	s := &Store{JetStream: js}
	if s.Space, err = jsio.WatchSpace(js.Conn()); err != nil {
		return nil, err
	}
	s.registry, err = kv.OpenBucket(ctx, js, kv.BucketConfig{
		Name: "agentmesh_registry", Description: "The keyring, providers and live workers", Replicas: config.Replicas,
	})
	if err != nil {
		return nil, err
	}
	if s.Keyring, err = kv.OpenKeyring(ctx, s.registry, config.Key); err != nil {
		return nil, err
	}
	stored, err := kv.LoadOrStore(ctx, s.registry, layoutKey, layout{layoutVersion, config.Replicas, config.LogShards})
	if err != nil {
		return nil, err
	}
	if stored.Version > layoutVersion {
		return nil, kv.ErrNewerFormat
	}
	s.Replicas = stored.Replicas
	if err := s.openStreams(ctx, stored.LogShards); err != nil {
		return nil, err
	}

	s.environments = kv.NewTable[Environment](s.records, s.Keyring)
	s.turns = kv.NewTable[Turn](s.records, s.Keyring)
	s.sessions = kv.NewTable[session](s.records, s.Keyring)
	s.asks = kv.NewTable[Ask](s.records, s.Keyring)
	s.Secrets = newNamed(s, "secret", func(secret Secret) string { return secret.About.Name })
	s.Profiles = newNamed(s, "profile", func(profile contract.StoredProfile) string { return profile.Name })
	s.HeldOut = newNamed(s, "held-out set", func(set contract.HeldOutSet) string { return set.Name })
	s.drafts = kv.NewTable[contract.HeldOutSet](s.records, s.Keyring)
	s.Execs = kv.NewTable[Exec](s.records, s.Keyring)
	s.Cancels = kv.NewTable[Cancel](s.records, s.Keyring)
	s.workers = kv.NewTable[workerPresence](s.registry, s.Keyring)
	s.providers = kv.NewTable[providers.Descriptor](s.registry, s.Keyring)
	s.sweeps = kv.NewTable[string](s.registry, s.Keyring)
	s.hosts = kv.NewTable[string](s.registry, s.Keyring)
	s.holds = kv.NewTable[holds](s.records, s.Keyring)
	s.charges = kv.NewTable[charges](s.records, s.Keyring)
	s.kept = kv.NewTable[kept](s.records, s.Keyring)
	s.checkpoints = kv.NewTable[Checkpoint](s.records, s.Keyring)
	s.Images = newNamed(s, "image", func(image Image) string { return image.About.Digest })
	s.Archives = s.objectStore("agentmesh_checkpoints", "Checkpoints, sealed", 0)
	s.Tarballs = s.objectStore("agentmesh_images", "Imported images, sealed", 0)
	s.Transfers = s.objectStore("agentmesh_transfers", "Files between a bridge and a worker, sealed", 2*contract.MaxTransferTime)
	s.Tenants = newTenants(s)
	return s, nil
}

func (s *Store) objectStore(name, description string, ttl time.Duration) *objects.Store {
	return objects.New(s.JetStream, s.Space, s.Keyring, jetstream.ObjectStoreConfig{Bucket: name, Description: description, TTL: ttl, Replicas: s.Replicas})
}

func (s *Store) openStreams(ctx context.Context, logShards int) (err error) {
	js := s.JetStream
	if s.Log, err = streaming.Open(ctx, js, streaming.Config{Shards: logShards, Replicas: s.Replicas, Space: s.Space}); err != nil {
		return err
	}
	if s.Events, err = lifecycle.Open(ctx, js, s.Replicas); err != nil {
		return err
	}
	if s.jobs, err = jsio.Ensure(ctx, js, jobStream(s.Replicas)); err != nil {
		return err
	}
	if s.timers, err = jsio.Ensure(ctx, js, timerStream(s.Replicas)); err != nil {
		return err
	}
	s.index, err = kv.OpenBucket(ctx, js, kv.BucketConfig{
		Name: "agentmesh_index", Description: "Environments and turns in order of creation", Replicas: s.Replicas,
	})
	if err != nil {
		return err
	}
	s.records, err = kv.OpenBucket(ctx, js, kv.BucketConfig{
		Name: "agentmesh_records", Description: "Claims and their state, sealed", Replicas: s.Replicas, Watchable: true,
	})
	return err
}

// Ping returns an error unless the store has room and the records' leader answers soon.
func (s *Store) Ping(ctx context.Context) error {
	if err := s.Space.Check(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := s.records.Get(ctx, "ping")
	return err
}

// RotateKey is [kv.RotateKey].
func (s *Store) RotateKey(ctx context.Context, current, next string) error {
	return kv.RotateKey(ctx, s.registry, current, next)
}

// Close releases the store's subscriptions. The connection stays open.
func (s *Store) Close() {
	s.records.Close()
	s.Space.Close()
}

// KeyIdentity returns an identity in the form that may be stored: keyed, so
// that nobody can test a guess against it.
func (s *Store) KeyIdentity(identity contract.Identity) contract.Identity {
	keyed := make(contract.Identity, len(identity))
	for member, digest := range identity {
		keyed[member] = s.Keyring.Digest("identity", member, digest)
	}
	return keyed
}

// Now returns the time as records and replies state it.
func Now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// Installation marks this mesh's sandboxes at a provider.
func (s *Store) Installation() string { return s.Keyring.Digest("installation") }
