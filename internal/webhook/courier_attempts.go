package webhook

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// attemptEnd says that an attempt is no longer in flight. Its error is the store's, and never the receiver's.
type attemptEnd struct {
	subject string
	err     error
}

// dispatch begins the attempts that are due, and returns how long it is until the next could begin.
// A delivery leaves the ledger meanwhile. The write of its attempt brings it back.
func (c *courier) dispatch(ctx context.Context) time.Duration {
	for len(c.busy) < maxInFlight {
		next := c.ledger.next(c.busy)
		if next == nil {
			break
		}
		if pause := time.Until(next.at); pause > 0 {
			return min(pause, poll)
		}
		c.ledger.forget(next.id)
		c.busy[next.subject] = true
		c.attempts.Go(func() { c.ended <- attemptEnd{next.subject, ignoreGone(c.attempt(ctx, next.id))} })
	}
	return poll
}

func (c *courier) release(end attemptEnd) error {
	delete(c.busy, end.subject)
	return end.err
}

// attempt sends a delivery, and stores how that went.
func (c *courier) attempt(ctx context.Context, id string) error {
	delivery, err := c.outbox.Get(ctx, id)
	if err != nil || delivery.About.Status != contract.DeliveryPending {
		return err
	}
	attempt, err := c.sender.send(ctx, delivery)
	if err != nil {
		return err
	}
	c.count(attempt)
	delivery, err = c.outbox.Update(ctx, id, func(delivery *model.Delivery) error {
		return delivery.Record(attempt, store.Now(), rand.Float64())
	})
	if err != nil || attempt.Problem == "" {
		return err
	}
	if delivery.About.Status == contract.DeliveryFailed {
		telemetry.WebhooksGivenUp.WithLabelValues(c.hook.Tenant, "too_old").Inc()
	}
	return wait.Sleep(ctx, minFailureTime-time.Since(attempt.Began))
}

func (c *courier) count(attempt model.Attempt) {
	outcome := "delivered"
	if attempt.Problem != "" {
		outcome = "failed"
	}
	telemetry.WebhookAttempts.WithLabelValues(c.hook.Tenant, outcome).Inc()
	telemetry.WebhookTime.WithLabelValues(outcome).Observe(telemetry.Since(attempt.Began))
}
