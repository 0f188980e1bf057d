package cli

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// secretCommands is the group secret.
type secretCommands struct{ *connector }

func (c secretCommands) group() *cobra.Command {
	put := &cobra.Command{
		Use:   "put NAME [FILE]",
		Short: "Store a secret, read from a file or standard input",
		Long: `Store a secret, read from a file or standard input. A byte-order mark is dropped,
and so are the line ending and any blank lines after a one-line value.
On a terminal it asks for the value, and does not show it. The value cannot be read back.`,
		Example: "  printenv API_TOKEN | agentmesh secret put API_TOKEN\n  agentmesh env create --secret API_TOKEN",
		Args:    cobra.RangeArgs(1, 2),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if err := checkSecretName("NAME", args[0]); err != nil {
				return err
			}
			content, err := c.readSecret(ctx, optionalPath(args, 1))
			if err != nil {
				return err
			}
			c.ui.mayTakeEffect("secret ls")
			value := secretValue(string(content))
			secret, err := mesh.PutSecret(ctx, args[0], value)
			if err != nil {
				return err
			}
			if strings.Trim(value, " \t") != value { // A password may begin or end with a space, so spaces are kept.
				c.ui.note("the value begins or ends with a space, which was kept; store it again if that is a mistake")
			}
			return c.ui.print(contract.SecretReply{Secret: secret}, cell(secret.Name)+" stored\n")
		}),
	}
	list := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the names of secrets",
		Args:    noArguments,
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
			secrets, err := mesh.Secrets(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "UPDATED"}}
			for _, secret := range secrets {
				rows = append(rows, []string{cell(secret.Name), timestamp(secret.UpdatedAt)})
			}
			return c.ui.print(contract.ListSecretsReply{Secrets: secrets}, table(rows...))
		}),
	}
	remove := &cobra.Command{
		Use:     "rm NAME",
		Aliases: []string{"delete"},
		Short:   "Delete a secret; sandboxes that have it keep it",
		Args:    cobra.ExactArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			c.ui.mayTakeEffect("secret ls")
			if err := mesh.DeleteSecret(ctx, args[0]); err != nil {
				return err
			}
			return c.ui.print(contract.Empty{}, "")
		}),
	}
	return group("secret", "Store secrets that environments can name", put, list, remove)
}

// checkSecretName refuses NAME=VALUE where a name is expected. The error repeats neither half, since the whole argument
// may be a value that contains "=".
func checkSecretName(field, name string) error {
	if !strings.Contains(name, "=") {
		return nil
	}
	const message = "%s takes a secret's name, without a value; give the value on standard input to: agentmesh secret put NAME"
	return contract.Errorf(contract.InvalidArgument, message, field).WithField(field)
}

func (c secretCommands) readSecret(ctx context.Context, path string) ([]byte, error) {
	if keyboard := c.ui.keyboard(); keyboard != nil && path == "-" {
		c.ui.ifInterrupted("Nothing was stored.")
		return c.promptSecret(ctx, keyboard)
	}
	content, err := c.ui.readInput(path, contract.MaxBulkBytes)
	if failed, ok := errors.AsType[*fs.PathError](err); ok { // Leave the path out of the error: it may be the secret itself.
		const message = "FILE cannot be read: %v; give a file that holds the value, or the value on standard input"
		return nil, contract.Errorf(contract.InvalidArgument, message, failed.Err).WithField("FILE")
	}
	return content, err
}

// secretValue drops what an editor or echo adds to a token. Text of several
// lines stays whole: a private key needs its last line ending.
func secretValue(content string) string {
	content = strings.TrimPrefix(content, "\ufeff")
	if line, rest, _ := strings.Cut(content, "\n"); strings.TrimSpace(rest) == "" {
		return strings.TrimRight(line, "\r")
	}
	return content
}
