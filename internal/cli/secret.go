package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

func (a *app) secretCommand() *cobra.Command {
	put := &cobra.Command{
		Use:   "put NAME [FILE]",
		Short: "Store a secret, read from a file or standard input",
		Long: `Store a secret, read from a file or standard input. A byte-order mark and the
line ending of a one-line value are dropped. The value cannot be read back.`,
		Example: "  printenv API_TOKEN | agentmesh secret put API_TOKEN\n  agentmesh env create --secret API_TOKEN",
		Args:    cobra.RangeArgs(1, 2),
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			content, err := a.readInput(optionalPath(args, 1), contract.MaxBulkBytes)
			if err != nil {
				return err
			}
			secret, err := mesh.PutSecret(ctx, args[0], secretValue(string(content)))
			if err != nil {
				return err
			}
			return a.print(contract.SecretReply{Secret: secret}, cell(secret.Name)+" stored\n")
		}),
	}
	list := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the names of secrets",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
			secrets, err := mesh.Secrets(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "UPDATED"}}
			for _, secret := range secrets {
				rows = append(rows, []string{cell(secret.Name), timestamp(secret.UpdatedAt)})
			}
			return a.print(contract.ListSecretsReply{Secrets: secrets}, table(rows...))
		}),
	}
	remove := &cobra.Command{
		Use:     "rm NAME",
		Aliases: []string{"delete"},
		Short:   "Delete a secret; sandboxes that have it keep it",
		Args:    cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if err := mesh.DeleteSecret(ctx, args[0]); err != nil {
				return err
			}
			return a.print(contract.Empty{}, "")
		}),
	}
	return group("secret", "Store secrets that environments can name", put, list, remove)
}

// secretValue drops what an editor or echo adds to a token. Text of several
// lines stays whole: a private key needs its last line ending.
func secretValue(content string) string {
	content = strings.TrimPrefix(content, "\ufeff")
	if line := strings.TrimRight(content, "\r\n"); !strings.Contains(line, "\n") {
		return line
	}
	return content
}
