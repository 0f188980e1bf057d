package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

func usageSummaryCommand(c *connector) *cobra.Command {
	var request contract.UsageSummaryRequest
	command := &cobra.Command{
		Use:   "summary",
		Short: "Total tokens, cost, turns and awake time",
		Args:  cobra.NoArgs,
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
			summary, err := mesh.UsageSummary(ctx, request)
			if err != nil {
				return err
			}
			return c.ui.print(summary, summaryTable(summary))
		}),
	}
	flags := command.Flags()
	flags.StringVar(&request.From, "from", "", "the first day in UTC, such as 2027-01-01, or an RFC 3339 time (default: 400 days ago)")
	flags.StringVar(&request.To, "to", "", "the last day in UTC, or the RFC 3339 time at which to end (default: today)")
	flags.StringVar((*string)(&request.GroupBy), "group-by", string(contract.ByDay), "day, model, environment or billingOwner")
	return command
}

func summaryTable(summary contract.UsageSummary) string {
	heading := map[contract.UsageGrouping]string{
		contract.ByDay: "DAY", contract.ByModel: "MODEL", contract.ByEnvironment: "ENVIRONMENT", contract.ByBillingOwner: "OWNER",
	}[summary.GroupBy]
	rows := [][]string{{heading, "TURNS", "CALLS", "INPUT", "CACHED", "OUTPUT", "COST", "AWAKE"}}
	for _, group := range summary.Groups {
		rows = append(rows, totalsRow(cmp.Or(cell(group.Key), "-"), group.UsageTotals))
	}
	text := table(append(rows, totalsRow("TOTAL", summary.Total))...)
	if n := summary.Total.IncompleteCalls; n > 0 {
		text += fmt.Sprintf("More was spent than this shows: the usage of %d of the calls is incomplete.\n", n)
	}
	return text
}

func totalsRow(name string, t contract.UsageTotals) []string {
	row := []string{name}
	for _, n := range []int64{t.Turns, t.ModelCalls, t.InputTokens + t.CacheCreationInputTokens, t.CacheReadInputTokens, t.OutputTokens} {
		row = append(row, strconv.FormatInt(n, 10))
	}
	// A busy tenant's total is more than a time.Duration can hold.
	seconds := int64(t.AwakeSeconds)
	return append(row, fmt.Sprintf("$%.4f", t.Cost), fmt.Sprintf("%d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60))
}
