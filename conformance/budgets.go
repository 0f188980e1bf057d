package conformance

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/contract"
)

// budgeter is the part of a client that the check of budgets needs.
type budgeter interface {
	Budget(ctx context.Context, environmentID string) (contract.BudgetReply, error)
	SetBudget(ctx context.Context, environmentID string, budget contract.Budget) (contract.BudgetReply, error)
}

// budget requires a budget to be refused where there is no gateway, and otherwise to be kept.
// An agent must then make no more calls of its model than it allows.
func (s turnChecks) budget(ctx context.Context) error {
	mesh, env, err := extendedAndShared[budgeter](ctx, s.suite)
	if err != nil {
		return err
	}
	oneCall := contract.Budget{MaxModelCalls: 1}
	s.removeAfterCheck("the budget of "+env.ID, func(ctx context.Context) error {
		_, err := mesh.SetBudget(ctx, env.ID, contract.Budget{})
		return err
	})
	_, err = mesh.SetBudget(ctx, env.ID, oneCall)
	if !s.claims.Gateway {
		return refused("a budget without a gateway", err, contract.Unsupported)
	}
	if contract.CodeOf(err) == contract.Unsupported {
		return skip("the backend does not use the gateway")
	}
	kept, readErr := mesh.Budget(ctx, env.ID)
	if err := errors.Join(err, readErr, expect(kept.Budget == oneCall, "the budget came back as %+v", kept.Budget)); err != nil {
		return err
	}
	if runsShell(env) {
		_, _, err := s.say(ctx, env.ID, s.script(s.run+"-budgeted", "echo ok"), "ok") // It calls no model, and so runs as ever.
		return err
	}
	return s.spendOneCall(ctx, env.ID)
}

func (s turnChecks) spendOneCall(ctx context.Context, environmentID string) error {
	started, err := s.Mesh.StartTurn(ctx, environmentID, s.script(s.run+"-budgeted", "echo ok"))
	if contract.CodeOf(err) == contract.Unsupported {
		return skip("the turn cannot be held to a budget")
	}
	if err != nil {
		return err
	}
	log, err := read(ctx, s.Mesh, started.ControlRef.RunID, "", nil)
	if err != nil {
		return err
	}
	result, err := log.result()
	return errors.Join(err, expect(result.ModelCalls <= 1 && (result.Success || result.Reason == contract.ReasonBudgetExceeded),
		"under a budget of one call, the turn made %d and ended as %s (%s)", result.ModelCalls, result.Status, result.Reason))
}
