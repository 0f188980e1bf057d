package store

import (
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// MaxWebhooks is how many webhooks a tenant may have. Each multiplies the writes that the tenant's events cost.
const MaxWebhooks = 16

// Webhooks holds the tenants' webhooks.
type Webhooks struct {
	Named[model.Webhook]
	// Deliveries holds what is on its way to them.
	Deliveries *Deliveries
}

// WebhookRow is a webhook at one revision.
type WebhookRow = kv.Row[model.Webhook]

func newWebhooks(s *Store) Webhooks {
	named := newNamed(s, "webhook", func(hook model.Webhook) string { return hook.About.Name })
	named.limit = MaxWebhooks
	return Webhooks{named, &Deliveries{store: s}}
}

// Change creates or changes a webhook, as [kv.Table.Upsert] does.
func (w Webhooks) Change(ctx context.Context, tenant, name string, change func(*model.Webhook, bool) error) (model.Webhook, error) {
	row, err := w.table.Upsert(ctx, w.key(tenant, name), func(hook *model.Webhook, exists bool) error {
		if err := change(hook, exists); err != nil || exists {
			return err
		}
		return w.requireRoom(ctx, tenant)
	})
	return row.Value, err
}

// Latest returns the record that is now stored under a webhook's name. Its value is empty if there is none.
func (w Webhooks) Latest(ctx context.Context, hook model.Webhook) (WebhookRow, error) {
	return w.at(ctx, w.key(hook.Tenant, hook.About.Name))
}

func (w Webhooks) at(ctx context.Context, key string) (WebhookRow, error) {
	row, err := w.table.Get(ctx, key)
	if errors.Is(err, kv.ErrNotFound) {
		return row, nil
	}
	return row, err
}

// Assignments returns the queue through which processes share out the webhooks.
// If a process dies with a webhook in hand, another gets that webhook after ackWait.
func (w Webhooks) Assignments(ctx context.Context, ackWait time.Duration) (*Assignments, error) {
	queue, err := w.bucket.Changes(ctx, "webhooks", ackWait, w.prefix("*")+"*")
	return &Assignments{w, queue}, err
}

// Assignments gives each webhook to one process. The assignment is the delivery of the record's latest write, which
// that process leaves unacknowledged for as long as it works on the webhook.
type Assignments struct {
	webhooks Webhooks
	queue    *kv.Changes
}

// Serve calls work for each webhook that falls to this process, until ctx ends.
// Work returns nil once the record has another revision. After an error, the webhook is assigned anew.
func (a *Assignments) Serve(ctx context.Context, work func(context.Context, WebhookRow) error) {
	// A webhook never gives its slot back, so there must be one for each.
	const slots = 1 << 20
	a.queue.Serve(ctx, slots, func(ctx context.Context, write kv.Change) error {
		row, err := a.webhooks.at(ctx, write.Key)
		if err != nil || row.Value.ID == "" || row.Revision != write.Revision {
			return err // A later revision has a delivery of its own.
		}
		if !write.Repeated {
			return work(ctx, row)
		}
		// The process that had the webhook may only have been cut off. Writing the record again stops it, and makes a new assignment.
		_, err = a.webhooks.table.Update(ctx, write.Key, func(*model.Webhook) error { return nil })
		if errors.Is(err, kv.ErrNotFound) {
			return nil
		}
		return err
	})
}
