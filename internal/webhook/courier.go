package webhook

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// poll bounds how late a courier learns of a change whose announcement was lost.
const poll = 5 * time.Second

// errReassigned means that the webhook's record has a new revision, which has a courier of its own unless it is a deletion.
var errReassigned = errors.New("the webhook has changed")

// courier sends the events of one revision of one webhook. Only its attempts run beside its loop.
type courier struct {
	db       *store.Store
	limits   limits
	hook     model.Webhook
	revision uint64
	outbox   store.Outbox
	sender   sender
	intake   intake

	// ledger follows from the outbox up to the revision seen, apart from the deliveries that are in flight.
	ledger ledger
	seen   uint64
	// reported is this webhook's part of the tenant's backlog in the metrics.
	reported int

	// busy has the subjects of the attempts in flight. Each has one at a time, so that a healthy receiver gets a turn's events in order.
	busy     map[string]bool
	attempts sync.WaitGroup
	ended    chan attemptEnd
}

// runCourier returns nil once the webhook's record has changed. After an error, a new courier takes up from the store.
func (s *Service) runCourier(ctx context.Context, row store.WebhookRow) error {
	hook := row.Value
	outbox, err := s.db.Webhooks.Deliveries.Of(ctx, hook)
	if err != nil {
		return err
	}
	c := &courier{
		db: s.db, limits: s.limits, hook: hook, revision: row.Revision, outbox: outbox,
		sender: newSender(hook, s.config.AllowPrivate, s.limits.attemptTime), intake: intake{patience: s.config.EventRetention / 2},
		ledger: newLedger(), busy: map[string]bool{}, ended: make(chan attemptEnd, maxInFlight),
	}
	if err := c.run(ctx); !errors.Is(err, errReassigned) {
		return err
	}
	latest, err := s.db.Webhooks.Latest(ctx, hook)
	if err != nil || latest.Value.ID == hook.ID {
		return err
	}
	return outbox.Purge(ctx)
}

func (c *courier) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer c.report(0)
	defer c.sender.close()
	defer c.attempts.Wait()
	defer cancel()

	woken := make(chan struct{}, 1)
	for _, subject := range []string{events.LifecycleSubject(c.hook.Tenant, ">"), wakeSubject(c.hook)} {
		live, err := c.db.JetStream.Conn().Subscribe(subject, func(*nats.Msg) { wait.Signal(woken) })
		if err != nil {
			return err
		}
		defer live.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	}
	if err := c.resumeIntake(ctx); err != nil {
		return err
	}
	if err := c.refresh(ctx); err != nil {
		return err
	}
	for {
		pause, err := c.step(ctx)
		if err != nil {
			return err
		}
		if err := c.await(ctx, woken, pause); err != nil {
			return err
		}
	}
}

// step does a bounded amount of work, and returns how long the next step can wait.
func (c *courier) step(ctx context.Context) (pause time.Duration, _ error) {
	batch, err := c.db.Events.After(ctx, c.hook.Tenant, c.intake.position, maxInFlight)
	if err != nil {
		return 0, err
	}
	// The events were read first. So any that came after a change of the webhook's types is left to the next courier.
	latest, err := c.db.Webhooks.Latest(ctx, c.hook)
	if err != nil {
		return 0, err
	}
	if latest.Revision != c.revision {
		return 0, errReassigned
	}
	taken, err := c.take(ctx, batch)
	if err != nil {
		return 0, err
	}
	if err := c.refresh(ctx); err != nil {
		return 0, err
	}
	pause = c.dispatch(ctx)
	c.report(len(c.ledger.pending().entries))
	if taken == maxInFlight {
		pause = 0 // There may be more.
	}
	return pause, c.trim(ctx)
}

// await returns when there may be something to do. It takes note of all attempts that have ended.
func (c *courier) await(ctx context.Context, woken <-chan struct{}, pause time.Duration) error {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	var err error
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
	case <-woken:
	case end := <-c.ended:
		err = c.release(end)
	}
	for err == nil && len(c.ended) > 0 {
		err = c.release(<-c.ended)
	}
	return err
}

// refresh brings the ledger up to date with the outbox. It is the only way by which a delivery enters the ledger.
func (c *courier) refresh(ctx context.Context) error {
	for row, err := range c.outbox.ChangedAfter(ctx, c.seen) {
		if err != nil {
			return err
		}
		c.ledger.note(row.Value, c.hook)
		c.seen = row.Revision
	}
	return nil
}

// trim deletes the oldest of the deliveries that have ended, as far as they are past their limits.
func (c *courier) trim(ctx context.Context) error {
	for status, shelf := range c.ledger.shelves {
		for status != contract.DeliveryPending && shelf.exceeds(c.limits.kept[status]) {
			id := shelf.entries[0].id
			_, err := c.outbox.Update(ctx, id, func(delivery *model.Delivery) error {
				if delivery.About.Status != status {
					return kv.ErrUnchanged // It has just been queued again.
				}
				return kv.ErrDelete
			})
			if ignoreGone(err) != nil {
				return err
			}
			c.ledger.forget(id)
		}
	}
	return nil
}

func (c *courier) report(backlog int) {
	telemetry.WebhookBacklog.WithLabelValues(c.hook.Tenant).Add(float64(backlog - c.reported))
	c.reported = backlog
}

// ignoreGone returns nil for the error of a delivery that has expired, or was purged with its webhook.
func ignoreGone(err error) error {
	if errors.Is(err, kv.ErrNotFound) {
		return nil
	}
	return err
}
