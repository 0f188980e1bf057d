package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// turnListCommand is the command turns.
func turnListCommand(c *connector) *cobra.Command {
	var filter contract.ListTurnsRequest
	command := &cobra.Command{
		Use:     "turns [ENV]",
		Short:   "List the turns of an environment, or of all, oldest first",
		Example: "  agentmesh turns demo --session default\n  agentmesh turns --status running",
		Args:    cobra.MaximumNArgs(1),
	}
	command.Flags().StringVar((*string)(&filter.Status), "status", "",
		"only those that are queued, starting, running, completed, failed or cancelled")
	command.Flags().StringVar(&filter.SessionID, "session", "", "only those of one of the environment's sessions")

	ofTenant := c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
		return printTurns(ctx, c.ui, mesh, filter)
	})
	ofEnvironment := c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
		filter.EnvironmentID = env.ID
		return printTurns(ctx, c.ui, mesh, filter)
	})
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return ofTenant(command, args)
		}
		return ofEnvironment(command, args)
	}
	return command
}

func printTurns(ctx context.Context, ui *stdio, mesh *client.Client, filter contract.ListTurnsRequest) error {
	var list contract.ListTurnsReply
	rows := [][]string{{"RUN", "ENVIRONMENT", "STATUS", "CREATED", "PROMPT"}}
	for turn, err := range mesh.Turns(ctx, filter) {
		if err != nil {
			return err
		}
		list.Turns = append(list.Turns, turn)
		ref := turn.ControlRef
		rows = append(rows, []string{ref.RunID, ref.EnvironmentID, string(turn.Status), timestamp(turn.CreatedAt), cell(promptOf(turn))})
	}
	if filter.EnvironmentID != "" {
		for i, row := range rows {
			rows[i] = slices.Delete(row, 1, 2)
		}
	}
	return ui.print(list, table(rows...))
}
