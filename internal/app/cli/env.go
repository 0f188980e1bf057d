package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// envCommands is the group env.
type envCommands struct{ *connector }

func (c envCommands) group() *cobra.Command {
	workspace := workspaceCommands(c)
	return group("env", "Create, inspect and destroy environments",
		createCommands(c).createCommand(), c.listCommand(), c.getCommand(), c.extendCommand(), c.removeCommand(),
		workspace.execCommand(), workspace.readCommand(), workspace.writeCommand(),
		c.observeCommand(), c.placementCommand())
}

func (c envCommands) listCommand() *cobra.Command {
	var filter contract.ListEnvironmentsRequest
	var all bool
	command := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List environments, oldest first",
		Args:    noArguments,
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
			return printEnvironments(c.ui, mesh.Environments(ctx, filter), all || filter.Status != "")
		}),
	}
	command.Flags().StringVar(&filter.Name, "name", "", "only those with this name")
	command.Flags().StringVar((*string)(&filter.Status), "status", "", "only those with this status")
	command.Flags().BoolVarP(&all, "all", "a", false, "include those that have ended")
	return command
}

func printEnvironments(ui *stdio, environments iter.Seq2[contract.Environment, error], includeEnded bool) error {
	var list contract.ListEnvironmentsReply
	rows := [][]string{{"ID", "STATUS", "PROVIDER", "EXPIRES", "NAME"}}
	for env, err := range environments {
		if err != nil {
			return err
		}
		if includeEnded || !env.Status.Ended() {
			list.Environments = append(list.Environments, env)
			rows = append(rows, []string{env.ID, string(env.Status), env.Provider, expiry(env), cell(env.Name)})
		}
	}
	return ui.print(list, table(rows...))
}

func expiry(env contract.Environment) string {
	if env.Status.Gone() {
		return "-"
	}
	return timestamp(env.ExpiresAt)
}

func (c envCommands) printEnvironment(env contract.Environment) error {
	var failure string
	if env.Error != nil {
		failure = env.Error.Error()
	}
	var rows [][]string
	for _, row := range [][]string{
		{"id", env.ID}, {"status", string(env.Status)}, {"reason", string(env.Reason)}, {"error", failure},
		{"provider", env.Provider}, {"backend", env.Backend}, {"name", cell(env.Name)}, {"metadata", cell(string(env.Metadata))},
		{"created", timestamp(env.CreatedAt)}, {"expires", expiry(env)},
	} {
		if row[1] != "" {
			rows = append(rows, row)
		}
	}
	return c.ui.print(contract.EnvironmentReply{Environment: env}, table(rows...))
}

func (c envCommands) getCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "get ENV",
		Short: "Show an environment",
		Args:  cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(_ context.Context, _ *client.Client, env contract.Environment, _ []string) error {
			return c.printEnvironment(env)
		}),
	}
}

func (c envCommands) extendCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "extend ENV DURATION",
		Short:   "Keep an environment for at least this long from now",
		Example: "  agentmesh env extend demo 2h",
		Args:    cobra.ExactArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			ttl, err := time.ParseDuration(args[0])
			if err != nil {
				return fmt.Errorf("%q is not a duration such as 90s, 30m or 2h", args[0])
			}
			c.ui.mayTakeEffect("env get " + env.ID)
			if env, err = mesh.Extend(ctx, env.ID, ttl); err != nil {
				return err
			}
			return c.printEnvironment(env)
		}),
	}
}

func (c envCommands) removeCommand() *cobra.Command {
	remove := func(ctx context.Context, mesh *client.Client, idOrKey string) error {
		env, err := findEnvironment(ctx, mesh, idOrKey)
		if err != nil {
			return err
		}
		c.ui.progress.show("destroying " + env.ID)
		c.ui.mayTakeEffect("env get " + env.ID)
		if env, err = mesh.Destroy(ctx, env.ID); err != nil {
			return err
		}
		if !env.Status.Ended() {
			c.ui.note("no worker has confirmed it yet; one will finish the job without you")
		}
		return c.ui.print(contract.EnvironmentReply{Environment: env}, fmt.Sprintf("%s %s\n", env.ID, env.Status))
	}
	return &cobra.Command{
		Use:     "rm ENV...",
		Aliases: []string{"destroy"},
		Short:   "Destroy environments, and cancel their turns",
		Args:    cobra.MinimumNArgs(1),
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
			for _, arg := range args {
				err = errors.Join(err, remove(ctx, mesh, arg))
				if ctx.Err() != nil {
					break
				}
			}
			return err
		}),
	}
}

func providersCommand(c *connector) *cobra.Command {
	return &cobra.Command{
		Use:   "providers",
		Short: "List the providers and count their workers",
		Args:  noArguments,
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
			list, err := mesh.Providers(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "WORKERS", "GUARANTEE", "BACKENDS"}}
			for _, p := range list {
				backends := strings.Join(p.Backends, ",")
				rows = append(rows, []string{p.Name, strconv.Itoa(p.Workers), string(p.CreateGuarantee), backends})
			}
			return c.ui.print(contract.ListProvidersReply{Providers: list}, table(rows...))
		}),
	}
}
