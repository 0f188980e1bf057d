package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/lifecycle"
)

// overviewHandlers answer the questions about the mesh as a whole.
type overviewHandlers struct {
	providers providerDirectory
	jobs      store.Jobs
	events    *lifecycle.Log
}

func (h overviewHandlers) addRoutes(r routes) {
	r[events.ProviderList] = decoded(h.listProviders)
	r[events.QueueList] = decoded(h.listQueues)
	r[events.EventList] = decoded(h.listEvents)
}

func (h overviewHandlers) listProviders(ctx context.Context, _ command, _ contract.Empty) (contract.ListProvidersReply, error) {
	list, err := h.providers.list(ctx)
	return contract.ListProvidersReply{Providers: list}, err
}

func (h overviewHandlers) listQueues(ctx context.Context, cmd command, _ contract.Empty) (contract.ListQueuesReply, error) {
	list, err := h.providers.list(ctx)
	if err != nil {
		return contract.ListQueuesReply{}, err
	}
	queues, err := h.jobs.Count(ctx, cmd.Tenant, list)
	return contract.ListQueuesReply{Queues: queues}, err
}

func (h overviewHandlers) listEvents(
	ctx context.Context, cmd command, request contract.ListEventsRequest,
) (contract.ListEventsReply, error) {
	reader, err := h.events.NewReader(ctx, cmd.Tenant, request)
	if err != nil {
		return contract.ListEventsReply{}, err
	}
	return reader.Next(ctx, eventLimit(request.Limit), pollWait(request.Wait))
}
