package cli

import (
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// budgetFlags are the three limits of a budget.
type budgetFlags struct {
	given               contract.Budget
	flags               *pflag.FlagSet
	calls, tokens, cost string
}

// define names the flags with a prefix. Each one's usage ends in scope, which says what the limit is for.
func (f *budgetFlags) define(flags *pflag.FlagSet, prefix, scope string) {
	f.flags, f.calls, f.tokens, f.cost = flags, prefix+"-model-calls", prefix+"-tokens", prefix+"-cost-usd"
	flags.Int64Var(&f.given.MaxModelCalls, f.calls, 0, "limit on the calls of a model "+scope)
	flags.Int64Var(&f.given.MaxTokens, f.tokens, 0, "limit on tokens "+scope)
	flags.Float64Var(&f.given.MaxCostUSD, f.cost, 0, "limit on the cost in dollars "+scope)
}

func (f *budgetFlags) anyGiven() bool {
	return f.flags.Changed(f.calls) || f.flags.Changed(f.tokens) || f.flags.Changed(f.cost)
}

// over returns a budget with the limits that were given in place of its own. There, 0 lifts a limit.
func (f *budgetFlags) over(budget contract.Budget) (contract.Budget, error) {
	cost := f.given.MaxCostUSD
	if min(f.given.MaxModelCalls, f.given.MaxTokens) < 0 || cost < 0 || math.IsNaN(cost) || math.IsInf(cost, 0) {
		return budget, contract.Errorf(contract.InvalidArgument, "--%s, --%s and --%s take positive numbers", f.calls, f.tokens, f.cost)
	}
	setIf(f.flags.Changed(f.calls), &budget.MaxModelCalls, f.given.MaxModelCalls)
	setIf(f.flags.Changed(f.tokens), &budget.MaxTokens, f.given.MaxTokens)
	setIf(f.flags.Changed(f.cost), &budget.MaxCostUSD, f.given.MaxCostUSD)
	return budget, nil
}

// budget returns a new budget. It refuses a limit of 0, which a request would leave out, and so lift.
func (f *budgetFlags) budget() (contract.Budget, error) {
	for _, name := range []string{f.calls, f.tokens, f.cost} {
		if flag := f.flags.Lookup(name); flag.Changed && flag.Value.String() == "0" {
			return contract.Budget{}, contract.Errorf(contract.InvalidArgument, "--%s must be more than 0; leave it out for no limit", name)
		}
	}
	return f.over(contract.Budget{})
}

func (c envCommands) budgetCommand() *cobra.Command {
	var f budgetFlags
	command := &cobra.Command{
		Use:     "budget ENV",
		Short:   "Show an environment's budget, or change it; 0 lifts a limit, and those not given stay",
		Example: "  agentmesh env budget fix --max-cost-usd 20",
		Args:    cobra.ExactArgs(1),
	}
	f.define(command.Flags(), "max", "in all its turns")
	command.RunE = c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
		reply, err := mesh.Budget(ctx, env.ID)
		if err == nil && f.anyGiven() {
			if reply.Budget, err = f.over(reply.Budget); err == nil {
				reply, err = mesh.SetBudget(ctx, env.ID, reply.Budget)
			}
		}
		if err != nil {
			return err
		}
		limit, spent := reply.Budget, reply.Spent
		return c.ui.print(reply, table(
			[]string{"BUDGET", "LIMIT", "SPENT"},
			[]string{"model calls", limitCell(float64(limit.MaxModelCalls)), fmt.Sprint(spent.ModelCalls)},
			[]string{"tokens", limitCell(float64(limit.MaxTokens)), fmt.Sprint(spent.Tokens)},
			[]string{"dollars", limitCell(limit.MaxCostUSD), strconv.FormatFloat(spent.CostUSD, 'f', -1, 64)},
		))
	})
	return command
}

// limitCell shows a limit for which 0 means none.
func limitCell(limit float64) string {
	if limit == 0 {
		return "-"
	}
	return strconv.FormatFloat(limit, 'f', -1, 64)
}
