package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// summarizer is the part of a client that the check of usage needs.
type summarizer interface {
	UsageSummary(context.Context, contract.UsageSummaryRequest) (contract.UsageSummary, error)
}

// usage requires a turn that is sent twice to count once, with the tokens of its result, and its environment to count as awake.
func (s turnChecks) usage(ctx context.Context) error {
	mesh, env, err := extendedAndShared[summarizer](ctx, s.suite)
	if err != nil {
		return err
	}
	before, err := usageOf(ctx, mesh, env)
	if err != nil {
		return err
	}
	var log transcript
	for range 2 {
		if _, log, err = s.say(ctx, env.ID, s.script(s.run+"-counted", "echo ok"), "ok"); err != nil {
			return err
		}
	}
	result, resultErr := log.result()
	spent := *cmp.Or(result.Usage, new(contract.Usage))
	after, err := usageOf(ctx, mesh, env)
	if err := errors.Join(resultErr, err); err != nil {
		return err
	}
	turns, input, output := after.Turns-before.Turns, after.InputTokens-before.InputTokens, after.OutputTokens-before.OutputTokens
	return errors.Join(
		expect(turns == 1, "one turn was counted as %d", turns),
		expect(input == spent.InputTokens && output == spent.OutputTokens,
			"%d and %d tokens were counted for a turn that spent %+v", input, output, spent),
		expect(after.AwakeSeconds > before.AwakeSeconds, "the environment's awake seconds went from %v to %v",
			before.AwakeSeconds, after.AwakeSeconds),
	)
}

// usageOf returns the totals of an environment. One that has just got ready takes a moment to appear.
func usageOf(ctx context.Context, mesh summarizer, env contract.Environment) (contract.UsageTotals, error) {
	request := contract.UsageSummaryRequest{From: env.CreatedAt.UTC().Format(time.DateOnly), GroupBy: contract.ByEnvironment}
	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		summary, err := mesh.UsageSummary(ctx, request)
		if err != nil {
			return contract.UsageTotals{}, err
		}
		for _, group := range summary.Groups {
			if group.Key == env.ID && group.AwakeSeconds > 0 {
				return group.UsageTotals, nil
			}
		}
		if err := backoff.Wait(ctx); err != nil {
			return contract.UsageTotals{}, fmt.Errorf("the environment has no awake seconds in usage.summary: %w", err)
		}
	}
}
