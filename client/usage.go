package client

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// UsageSummary returns what the tenant has spent in a period, with the groups of all pages. request.Limit sets the page size.
func (c *turns) UsageSummary(ctx context.Context, request contract.UsageSummaryRequest) (contract.UsageSummary, error) {
	summary, err := call[contract.UsageSummary](ctx, c.caller, events.UsageSummary, request)
	for err == nil && summary.NextCursor != "" {
		var page contract.UsageSummary
		request.Cursor = summary.NextCursor
		page, err = call[contract.UsageSummary](ctx, c.caller, events.UsageSummary, request)
		summary.Groups, summary.NextCursor = append(summary.Groups, page.Groups...), page.NextCursor
	}
	if err != nil {
		return contract.UsageSummary{}, err
	}
	return summary, nil
}
