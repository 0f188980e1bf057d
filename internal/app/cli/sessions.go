package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// sessionCommands is the group session.
type sessionCommands struct{ *connector }

func (c sessionCommands) group() *cobra.Command {
	list := &cobra.Command{
		Use:     "ls ENV",
		Aliases: []string{"list"},
		Short:   "List an environment's sessions, oldest first",
		Args:    cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			var list contract.ListSessionsReply
			rows := [][]string{{"SESSION", "TURNS", "LAST USED", "TITLE"}}
			for session, err := range mesh.Sessions(ctx, contract.ListSessionsRequest{EnvironmentID: env.ID}) {
				if err != nil {
					return err
				}
				list.Sessions = append(list.Sessions, session)
				rows = append(rows, []string{
					escaped(session.ID), strconv.Itoa(session.Turns), timestamp(session.LastUsedAt), cell(session.Title),
				})
			}
			return c.ui.print(list, table(rows...))
		}),
	}
	return group("session", "List the conversations in an environment", list)
}
