package client

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// status holds Client's methods that describe the mesh as a whole.
type status struct{ caller *caller }

// Providers lists the providers that the mesh knows.
func (c *status) Providers(ctx context.Context) ([]contract.Provider, error) {
	reply, err := call[contract.ListProvidersReply](ctx, c.caller, events.ProviderList, contract.Empty{})
	return reply.Providers, err
}

// LifecycleEvents returns a page of lifecycle events, and the cursor for the next.
func (c *status) LifecycleEvents(
	ctx context.Context, request contract.ListEventsRequest,
) (_ []events.Envelope, lastEventID string, _ error) {
	reply, err := call[struct {
		Events      []events.Envelope `json:"events"`
		LastEventID string            `json:"lastEventId"`
	}](ctx, c.caller, events.EventList, request)
	return reply.Events, reply.LastEventID, err
}

// Queues counts the tenant's jobs that wait for a worker, and those in progress.
func (c *status) Queues(ctx context.Context) ([]contract.Queue, error) {
	reply, err := call[contract.ListQueuesReply](ctx, c.caller, events.QueueList, contract.Empty{})
	return reply.Queues, err
}
