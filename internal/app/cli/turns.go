package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// turnCommands are the commands that start, follow, answer, cancel and list turns.
type turnCommands struct{ *connector }

func (c turnCommands) all() []*cobra.Command {
	return []*cobra.Command{c.runCommand(), c.tailCommand(), c.respondCommand(), c.cancelCommand(), c.turnsCommand()}
}

func (c turnCommands) tailCommand() *cobra.Command {
	var after string
	command := &cobra.Command{
		Use:   "tail RUN",
		Short: "Print a turn's output, stored and then live, and exit with its status",
		Args:  cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if after == "" {
				c.ui.progress.show("waiting for " + args[0] + " to start")
			}
			return c.printTurn(ctx, &approver{ui: c.ui, mesh: mesh, runID: args[0]}, after)
		}),
	}
	command.Flags().StringVar(&after, "after", "", "id of the last event already seen")
	return command
}

func (c turnCommands) cancelCommand() *cobra.Command {
	var reason string
	command := &cobra.Command{
		Use:   "cancel RUN",
		Short: "Stop a turn",
		Args:  cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			c.ui.mayTakeEffect("tail " + shellword.Quote(args[0]))
			reply, err := mesh.Cancel(ctx, contract.CancelRequest{RunID: args[0], Reason: reason})
			if err != nil {
				return err
			}
			return c.ui.print(reply, fmt.Sprintf("%s %s\n", reply.Run.RunID, reply.Effect))
		}),
	}
	command.Flags().StringVar(&reason, "reason", "", "a note for the turn's result")
	return command
}

func (c turnCommands) turnsCommand() *cobra.Command {
	var filter contract.ListTurnsRequest
	command := &cobra.Command{
		Use:     "turns [ENV]",
		Short:   "List the turns of an environment, or of all environments, oldest first",
		Example: "  agentmesh turns demo\n  agentmesh turns --status running",
		Args:    cobra.MaximumNArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if len(args) == 1 {
				env, err := findEnvironment(ctx, mesh, args[0])
				if err != nil {
					return err
				}
				filter.EnvironmentID = env.ID
			}
			return c.listTurns(ctx, mesh, filter)
		}),
	}
	command.Flags().StringVar((*string)(&filter.Status), "status", "",
		"only turns that are queued, starting, running, completed, failed or cancelled")
	command.Flags().BoolVar(&filter.NewestFirst, "newest-first", false, "list the newest first")
	return command
}

func (c turnCommands) listTurns(ctx context.Context, mesh *client.Client, filter contract.ListTurnsRequest) error {
	var list contract.ListTurnsReply
	rows := [][]string{{"RUN", "ENVIRONMENT", "STATUS", "CREATED", "PROMPT"}}
	for turn, err := range mesh.Turns(ctx, filter) {
		if err != nil {
			return err
		}
		list.Turns = append(list.Turns, turn)
		ref, status := turn.ControlRef, string(turn.Status)
		if turn.Undone {
			status += ",undone"
		}
		rows = append(rows, []string{ref.RunID, ref.EnvironmentID, status, timestamp(turn.CreatedAt), cell(promptOf(turn))})
	}
	if filter.EnvironmentID != "" {
		for i, row := range rows {
			rows[i] = slices.Delete(row, 1, 2)
		}
	}
	return c.ui.print(list, table(rows...))
}
