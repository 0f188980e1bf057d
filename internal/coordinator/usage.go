package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
)

// usageHandler sums up what a tenant has spent. turnHandlers list it turn by turn.
type usageHandler struct{ steps workflow.Usage }

func (h usageHandler) addRoutes(r routes) {
	r[events.UsageSummary] = decoded(h.summarize)
}

func (h usageHandler) summarize(ctx context.Context, cmd command, request contract.UsageSummaryRequest) (contract.UsageSummary, error) {
	return h.steps.Summarize(ctx, cmd.Tenant, request)
}
