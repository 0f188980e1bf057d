package webhook

import (
	"context"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/lifecycle"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// cursorLag is how far the stored cursor may stay behind. After a crash the events since then are read again,
// and add nothing if their deliveries are still kept.
const cursorLag = time.Second

// intake is how far a courier has read the lifecycle log.
type intake struct {
	// position is that of the last event that has its delivery or needs none, and saved is the one in the store.
	position, saved uint64
	savedAt         time.Time
	// patience is how long an event may wait in the lifecycle log for room in the backlog.
	patience time.Duration
}

func (c *courier) resumeIntake(ctx context.Context) error {
	saved, err := c.outbox.Cursor(ctx)
	if err != nil {
		return err
	}
	end, err := c.db.Events.End(ctx)
	// A lifecycle log that was restored from an earlier backup ends before the cursor.
	c.intake.position = min(max(saved, c.hook.After), end)
	c.intake.saved = max(saved, c.hook.After)
	return err
}

// take makes deliveries of the next events, as far as there is room for them, and returns how many it has dealt with.
func (c *courier) take(ctx context.Context, batch []lifecycle.Stored) (taken int, _ error) {
	for _, stored := range batch {
		done, err := c.takeOne(ctx, stored.Event)
		if err != nil {
			return taken, err
		}
		if !done {
			break
		}
		c.intake.position = stored.Position
		taken++
	}
	if c.intake.position == c.intake.saved || time.Since(c.intake.savedAt) < cursorLag {
		return taken, nil
	}
	c.intake.saved, c.intake.savedAt = c.intake.position, time.Now()
	return taken, c.outbox.SetCursor(ctx, c.intake.position)
}

// takeOne reports false for an event that must wait in the lifecycle log.
func (c *courier) takeOne(ctx context.Context, body []byte) (done bool, _ error) {
	var event events.Envelope
	if err := jsonx.Unmarshal(body, &event); err != nil {
		return false, fmt.Errorf("read a lifecycle event: %w", err)
	}
	// Standard Webhooks allows no dot in an id, and the event's own has one.
	id := "msg_" + kv.Hash(c.hook.Tenant, event.ID)
	if _, known := c.ledger.byID[id]; known || !c.hook.Wants(event.Type) {
		return true, nil
	}
	if room, err := c.makeRoom(ctx, event); !room || err != nil {
		return false, err
	}
	now := store.Now()
	delivery := model.Delivery{
		About: contract.Delivery{ID: id, EventID: event.ID, Type: event.Type, CreatedAt: now}, Subject: event.Subject, Body: body,
	}
	delivery.Queue(now)
	return true, c.outbox.Add(ctx, delivery)
}

// makeRoom reports whether the backlog can take an event. While it is full the event waits, so that a burst loses nothing.
// Before the lifecycle log could drop the event, the oldest delivery is given up for it.
func (c *courier) makeRoom(ctx context.Context, event events.Envelope) (bool, error) {
	if c.db.Space.Check() != nil {
		return false, nil //nolint:nilerr // The event waits until the disk has room.
	}
	for c.ledger.pending().exceeds(c.limits.kept[contract.DeliveryPending]) {
		if time.Since(event.Time) < c.intake.patience {
			return false, nil
		}
		id := c.ledger.longestPending().id
		_, err := c.outbox.Update(ctx, id, func(delivery *model.Delivery) error {
			return delivery.GiveUp("the webhook's backlog was full, and this was its oldest delivery")
		})
		if ignoreGone(err) != nil {
			return false, err
		}
		c.ledger.forget(id)
		telemetry.WebhooksGivenUp.WithLabelValues(c.hook.Tenant, "backlog_full").Inc()
	}
	return true, nil
}
