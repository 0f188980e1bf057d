package store

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"time"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// DeliveryRetention is how long a delivery is kept after its last change.
const DeliveryRetention = 7 * 24 * time.Hour

// DeliveryRow is a delivery at one revision.
type DeliveryRow = kv.Row[model.Delivery]

// Deliveries holds the deliveries of all webhooks. Its bucket is made at its first use.
type Deliveries struct {
	store  *Store
	bucket atomic.Pointer[kv.Bucket]
}

// Of returns the deliveries of one webhook.
func (d *Deliveries) Of(ctx context.Context, hook model.Webhook) (Outbox, error) {
	bucket := d.bucket.Load()
	if bucket == nil {
		var err error
		bucket, err = kv.OpenBucket(ctx, d.store.JetStream, kv.BucketConfig{
			Name: "agentmesh_deliveries", Description: "Events on their way to webhooks, sealed", Replicas: d.store.Replicas,
		})
		if err != nil {
			return Outbox{}, err
		}
		d.bucket.Store(bucket)
	}
	return Outbox{
		bucket: bucket, prefix: hook.Tenant + "." + hook.ID + ".",
		deliveries: kv.NewTable[model.Delivery](bucket, d.store.Keyring).Expiring(DeliveryRetention),
		cursors:    kv.NewTable[uint64](bucket, d.store.Keyring),
	}, nil
}

// Outbox holds the deliveries of one webhook, and how far in the lifecycle log they have got.
type Outbox struct {
	bucket     *kv.Bucket
	prefix     string
	deliveries kv.Table[model.Delivery]
	cursors    kv.Table[uint64]
}

func (o Outbox) key(id string) string { return o.prefix + "delivery." + kv.Hash(id) }

// Add stores a delivery, unless one with its id is stored.
func (o Outbox) Add(ctx context.Context, fresh model.Delivery) error {
	_, err := o.deliveries.Upsert(ctx, o.key(fresh.About.ID), func(stored *model.Delivery, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		*stored = fresh
		return nil
	})
	return err
}

// Get returns a delivery, or [kv.ErrNotFound].
func (o Outbox) Get(ctx context.Context, id string) (model.Delivery, error) {
	row, err := o.deliveries.Get(ctx, o.key(id))
	return row.Value, err
}

// Update changes a delivery, as [kv.Table.Update] does.
func (o Outbox) Update(ctx context.Context, id string, change func(*model.Delivery) error) (model.Delivery, error) {
	row, err := o.deliveries.Update(ctx, o.key(id), change)
	return row.Value, err
}

// ChangedAfter yields the deliveries that were last written after a revision, in that order.
func (o Outbox) ChangedAfter(ctx context.Context, revision uint64) iter.Seq2[DeliveryRow, error] {
	return o.deliveries.ScanAfter(ctx, o.prefix+"delivery.*", revision)
}

// Cursor returns a position in the lifecycle log up to which every wanted event has been added, or 0.
func (o Outbox) Cursor(ctx context.Context) (uint64, error) {
	row, err := o.cursors.Get(ctx, o.prefix+"cursor")
	if errors.Is(err, kv.ErrNotFound) {
		return 0, nil
	}
	return row.Value, err
}

// SetCursor stores that position.
func (o Outbox) SetCursor(ctx context.Context, position uint64) error {
	return o.cursors.Put(ctx, o.prefix+"cursor", position)
}

// Purge removes the deliveries and the cursor.
func (o Outbox) Purge(ctx context.Context) error { return o.bucket.Purge(ctx, o.prefix+">") }
