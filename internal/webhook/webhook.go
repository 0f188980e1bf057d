// Package webhook sends a tenant's lifecycle events to its URLs, signed as Standard Webhooks specifies, at least once.
//
// Each webhook is assigned to one coordinator at a time, which runs a courier for it (courier.go). The courier copies
// events from the lifecycle log into deliveries, and then tries each delivery until its receiver takes it. All that
// matters is stored, so a courier can die at any moment, and the worst that follows is a repeat.
// Couriers share no queue, slot or connection, so none can delay another.
package webhook

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// takeoverTime is how long the webhooks of a coordinator that has died wait for another.
const takeoverTime = 10 * time.Second

// Config holds the settings for webhooks.
type Config struct {
	// AllowPrivate lists the addresses that receivers may have, besides public ones.
	AllowPrivate publicnet.Rules
	// EventRetention is how long the lifecycle log keeps an event.
	EventRetention time.Duration
}

// Service carries out the operations on webhooks, and sends their events. Any number can run side by side.
type Service struct {
	db     *store.Store
	config Config
	limits limits
	// putting lets this process store one of a tenant's webhooks at a time, so that puts which race cannot pass the tenant's limit.
	putting wait.Locks[string]
}

// New returns a service for a store.
func New(db *store.Store, config Config) *Service {
	return &Service{db: db, config: config, limits: defaultLimits}
}

// Assignments returns the queue that [Service.Run] serves. It is safe to repeat.
func (s *Service) Assignments(ctx context.Context) (*store.Assignments, error) {
	return s.db.Webhooks.Assignments(ctx, takeoverTime)
}

// Run sends the events of the webhooks that are assigned to this process, until ctx ends.
func (s *Service) Run(ctx context.Context, assignments *store.Assignments) {
	assignments.Serve(ctx, s.runCourier)
}

// Put stores or replaces a webhook. A new one gets every event that is stored after Put has returned.
// One that is replaced keeps its deliveries, and its secret unless the request has another.
func (s *Service) Put(ctx context.Context, tenant string, request contract.PutWebhookRequest) (model.Webhook, error) {
	if err := checkPut(ctx, request, s.config.AllowPrivate); err != nil {
		return model.Webhook{}, err
	}
	if err := s.db.Space.Check(); err != nil {
		return model.Webhook{}, err
	}
	unlock, err := s.putting.Lock(ctx, tenant)
	if err != nil {
		return model.Webhook{}, err
	}
	defer unlock()
	end, err := s.db.Events.End(ctx)
	if err != nil {
		return model.Webhook{}, err
	}
	hook, err := s.db.Webhooks.Change(ctx, tenant, request.Name, func(hook *model.Webhook, exists bool) error {
		if !exists {
			*hook = model.Webhook{Tenant: tenant, ID: strings.ToLower(rand.Text()), After: end, Secret: cmp.Or(request.Secret, newSecret())}
		}
		return hook.Replace(request, store.Now())
	})
	if err == nil {
		s.wakeCourier(hook)
	}
	return hook, err
}

// List returns a tenant's webhooks by name.
func (s *Service) List(ctx context.Context, tenant string) ([]contract.Webhook, error) {
	return store.Summaries(ctx, s.db.Webhooks.Named, tenant, func(hook model.Webhook) contract.Webhook { return hook.About })
}

// Delete removes a webhook and its deliveries, if it is stored.
func (s *Service) Delete(ctx context.Context, tenant, name string) error {
	hook, outbox, err := s.open(ctx, tenant, name)
	if err != nil {
		return store.IgnoreMissing(err)
	}
	_, err = s.db.Webhooks.Change(ctx, tenant, name, func(stored *model.Webhook, _ bool) error {
		if stored.ID != hook.ID {
			return kv.ErrUnchanged
		}
		return kv.ErrDelete
	})
	if err != nil {
		return err
	}
	s.wakeCourier(hook)
	// The courier purges too, once it has stopped writing. If both die first, the deliveries expire.
	return outbox.Purge(ctx)
}

// Deliveries returns the deliveries of a webhook.
func (s *Service) Deliveries(ctx context.Context, tenant, name string) (store.Outbox, error) {
	_, outbox, err := s.open(ctx, tenant, name)
	return outbox, err
}

// Redeliver makes a delivery due now, whatever its status, and gives it the whole schedule of attempts again.
func (s *Service) Redeliver(ctx context.Context, tenant, name, id string) (contract.Delivery, error) {
	hook, outbox, err := s.open(ctx, tenant, name)
	if err != nil {
		return contract.Delivery{}, err
	}
	delivery, err := outbox.Update(ctx, id, func(delivery *model.Delivery) error {
		delivery.Queue(store.Now())
		return nil
	})
	if errors.Is(err, kv.ErrNotFound) {
		err = contract.Errorf(contract.NotFound, "the webhook has no such delivery; webhook.deliveries shows those that are kept").
			WithField("id")
	}
	if err != nil {
		return contract.Delivery{}, err
	}
	s.wakeCourier(hook)
	return delivery.About, nil
}

func (s *Service) open(ctx context.Context, tenant, name string) (model.Webhook, store.Outbox, error) {
	hook, stored, err := s.db.Webhooks.Get(ctx, tenant, name)
	if err == nil && !stored {
		err = contract.Errorf(contract.NotFound, "there is no such webhook; webhook.list shows those that exist").WithField("name")
	}
	if err != nil {
		return hook, store.Outbox{}, err
	}
	outbox, err := s.db.Webhooks.Deliveries.Of(ctx, hook)
	return hook, outbox, err
}

// wakeSubject is where a webhook's courier is told to look at the store.
func wakeSubject(hook model.Webhook) string { return "agentmesh.webhook." + hook.ID }

func (s *Service) wakeCourier(hook model.Webhook) {
	_ = s.db.JetStream.Conn().Publish(wakeSubject(hook), nil) // If this is lost, the courier finds the change at its next poll.
}
