package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

func usageCommand(c *connector) *cobra.Command {
	var filter contract.ListUsageRequest
	command := &cobra.Command{
		Use:   "usage [ENV]",
		Short: "List the tokens that turns have spent",
		Args:  cobra.MaximumNArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if len(args) > 0 {
				env, err := findEnvironment(ctx, mesh, args[0])
				if err != nil {
					return err
				}
				filter.EnvironmentID = env.ID
			}
			var list contract.ListUsageReply
			rows := [][]string{{"RUN", "ENDED", "OWNER", "MODEL", "INPUT", "CACHED", "OUTPUT"}}
			for turn, err := range mesh.Usage(ctx, filter) {
				if err != nil {
					return err
				}
				counts := "-\t-\t-"
				if u := turn.Usage; u != nil {
					counts = fmt.Sprintf("%d\t%d\t%d",
						u.InputTokens+u.CacheCreationInputTokens, u.CacheReadInputTokens, u.OutputTokens)
				}
				list.Usage = append(list.Usage, turn)
				rows = append(rows, []string{turn.RunID, timestamp(turn.EndedAt), cell(turn.BillingOwner), cell(turn.Model), counts})
			}
			return c.ui.print(list, table(rows...))
		}),
	}
	command.Flags().StringVar(&filter.BillingOwner, "billing-owner", "", "only the turns of this owner")
	command.AddCommand(usageSummaryCommand(c))
	return command
}
