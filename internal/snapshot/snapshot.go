// Package snapshot stores incremental snapshots of the files in sandboxes, and puts them back.
//
// Each environment or checkpoint has a [Timeline]: one sealed record that lists its snapshots, and changes only by
// compare-and-swap. Everything else is an immutable chunk in a pack, in the blob store. Any process may work on any timeline
// at any time, and none needs state of its own. docs/design/snapshots.md gives the format and the reasons.
package snapshot

import (
	"context"
	"errors"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

var (
	// ErrFenced means that the caller's instance may no longer change the timeline.
	ErrFenced = errors.New("a later instance has the timeline, or it has been deleted")
	// ErrDamaged means that a chunk is not in the blob store, or is not as it was written.
	ErrDamaged = errors.New("stored data is missing or damaged")
	// ErrFull means that the blob store is at its bound, or that a snapshot needs more than [Taking.Budget].
	ErrFull = blob.ErrFull
)

// BucketName is the bucket with the records of timelines.
const BucketName = "agentmesh_snapshots"

// Store holds the snapshots of all tenants.
type Store struct {
	blobs   blob.Store
	keyring *kv.Keyring
	bucket  *kv.Bucket
	records kv.Table[record]
	holds   kv.Table[hold]

	cache *cache
	room  *room
	turns *turns

	conn    *nats.Conn
	joining sync.Mutex
	// inUse is set once the process has joined.
	inUse *nats.Subscription
}

// Open opens the store, and creates its bucket if need be.
func Open(ctx context.Context, js jetstream.JetStream, replicas int, keyring *kv.Keyring, blobs blob.Store) (*Store, error) {
	bucket, err := kv.OpenBucket(ctx, js, kv.BucketConfig{
		Name: BucketName, Description: "The lists of snapshots, sealed", Replicas: replicas,
	})
	if err != nil {
		return nil, err
	}
	return &Store{
		blobs: blobs, keyring: keyring, bucket: bucket,
		records: kv.NewTable[record](bucket, keyring), holds: kv.NewTable[hold](bucket, keyring),
		cache: &cache{}, room: newRoom(), turns: &turns{}, conn: js.Conn(),
	}, nil
}

// Of returns the timeline of an environment or a checkpoint. It does no I/O.
func (s *Store) Of(tenant, ownerID string) Timeline {
	return Timeline{store: s, tenant: tenant, name: s.keyring.Digest("timeline", tenant, ownerID)[:kv.HashLength]}
}

// Files is the sandbox that a timeline reads from, or writes to.
type Files struct {
	Volume   providers.Volume
	Instance providers.Instance
}
