package coordinator

import (
	"cmp"
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/webhook"
)

// webhookHandlers answer the operations on webhooks. Only the reply to webhook.put holds a secret.
type webhookHandlers struct{ service *webhook.Service }

func (h webhookHandlers) addRoutes(r routes) {
	r[events.WebhookPut] = decoded(h.put)
	r[events.WebhookList] = decoded(h.list)
	r[events.WebhookDelete] = decoded(h.delete)
	r[events.WebhookDeliveries] = decoded(h.deliveries)
	r[events.WebhookRedeliver] = decoded(h.redeliver)
}

func (h webhookHandlers) put(ctx context.Context, cmd command, request contract.PutWebhookRequest) (contract.PutWebhookReply, error) {
	hook, err := h.service.Put(ctx, cmd.Tenant, request)
	return contract.PutWebhookReply{Name: hook.About.Name, Secret: hook.Secret}, err
}

func (h webhookHandlers) list(ctx context.Context, cmd command, _ contract.Empty) (contract.ListWebhooksReply, error) {
	webhooks, err := h.service.List(ctx, cmd.Tenant)
	return contract.ListWebhooksReply{Webhooks: webhooks}, err
}

func (h webhookHandlers) delete(ctx context.Context, cmd command, request contract.DeleteWebhookRequest) (contract.Empty, error) {
	return contract.Empty{}, h.service.Delete(ctx, cmd.Tenant, request.Name)
}

func (h webhookHandlers) deliveries(
	ctx context.Context, cmd command, request contract.ListDeliveriesRequest,
) (reply contract.ListDeliveriesReply, _ error) {
	outbox, err := h.service.Deliveries(ctx, cmd.Tenant, request.Name)
	if err != nil {
		return reply, err
	}
	var current contract.Delivery // The scan reads each record, so the entry that was yielded last needs no second read.
	reply.Deliveries, reply.NextCursor, err = listing[contract.Delivery]{
		entries: func(after uint64) iter.Seq2[store.Entry, error] {
			return func(yield func(store.Entry, error) bool) {
				for row, err := range outbox.ChangedAfter(ctx, after) {
					current = row.Value.About
					if !yield(store.Entry{ID: current.ID, Position: row.Revision}, err) {
						return
					}
				}
			}
		},
		load: func(string) (contract.Delivery, bool, error) {
			return current, cmp.Or(request.Status, current.Status) == current.Status, nil
		},
	}.page(request.Cursor, request.Limit)
	return reply, err
}

func (h webhookHandlers) redeliver(ctx context.Context, cmd command, request contract.RedeliverRequest) (contract.Delivery, error) {
	return h.service.Redeliver(ctx, cmd.Tenant, request.Name, request.ID)
}
