package client

import (
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// webhooks holds Client's methods for webhooks.
type webhooks struct{ caller *caller }

// PutWebhook stores or replaces a webhook, and returns the secret with which its requests are signed.
// A webhook that is replaced keeps its deliveries, and its secret unless the request has another.
func (c *webhooks) PutWebhook(ctx context.Context, request contract.PutWebhookRequest) (contract.PutWebhookReply, error) {
	return call[contract.PutWebhookReply](ctx, c.caller, events.WebhookPut, request)
}

// Webhooks lists the tenant's webhooks, without their secrets.
func (c *webhooks) Webhooks(ctx context.Context) ([]contract.Webhook, error) {
	reply, err := call[contract.ListWebhooksReply](ctx, c.caller, events.WebhookList, contract.Empty{})
	return reply.Webhooks, err
}

// DeleteWebhook removes a webhook and its deliveries, if it is stored.
func (c *webhooks) DeleteWebhook(ctx context.Context, name string) error {
	return c.caller.do(ctx, events.WebhookDelete, contract.DeleteWebhookRequest{Name: name})
}

// Deliveries yields a webhook's deliveries in the order of their last changes, so one that changes meanwhile comes again.
// filter.Limit sets the page size.
func (c *webhooks) Deliveries(ctx context.Context, filter contract.ListDeliveriesRequest) iter.Seq2[contract.Delivery, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.Delivery, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListDeliveriesReply](ctx, c.caller, events.WebhookDeliveries, request)
		return reply.Deliveries, reply.NextCursor, err
	})
}

// Redeliver has a delivery sent again, whatever its status. It does not wait for the attempt.
func (c *webhooks) Redeliver(ctx context.Context, name, id string) (contract.Delivery, error) {
	return call[contract.Delivery](ctx, c.caller, events.WebhookRedeliver, contract.RedeliverRequest{Name: name, ID: id})
}
