package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

func tokenCommand(c *connector) *cobra.Command {
	command := &cobra.Command{
		Use:   "token ENV|RUN",
		Short: "Print a short-lived token with which a browser can read one environment or one turn",
		Args:  cobra.ExactArgs(1),
	}
	control := command.Flags().Bool("control", false, "also let it start and cancel turns, and answer their requests")
	ttl := command.Flags().Duration("ttl", contract.DefaultTokenTTL, "its lifetime")
	command.RunE = func(command *cobra.Command, args []string) error {
		request := contract.CreateTokenRequest{TTL: contract.ToMillis(*ttl)}
		if *control {
			request.Access = contract.AccessControl
		}
		issue := func(ctx context.Context, mesh *client.Client, _ []string) error {
			reply, err := mesh.CreateToken(ctx, request)
			if err != nil {
				return err
			}
			return c.ui.print(reply, reply.Token+"\n")
		}
		if strings.HasPrefix(args[0], "run_") {
			request.RunID = args[0]
			return c.withClient(issue)(command, args)
		}
		return c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			request.EnvironmentID = env.ID
			return issue(ctx, mesh, nil)
		})(command, args)
	}
	return command
}
