package client

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// Budget returns an environment's budget, and what has been spent of it.
func (c *environments) Budget(ctx context.Context, id string) (contract.BudgetReply, error) {
	return call[contract.BudgetReply](ctx, c.caller, events.EnvBudget, contract.BudgetRequest{EnvironmentID: id})
}

// SetBudget replaces an environment's budget for the turns that are admitted from now on. What has been spent still counts.
func (c *environments) SetBudget(ctx context.Context, id string, budget contract.Budget) (contract.BudgetReply, error) {
	return call[contract.BudgetReply](ctx, c.caller, events.EnvBudget, contract.BudgetRequest{EnvironmentID: id, Budget: &budget})
}
