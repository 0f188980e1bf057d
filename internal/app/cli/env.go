package cli

import (
	"cmp"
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
	workspace, lifecycle := workspaceCommands(c), lifecycleCommands(c)
	return group("env", "Create, inspect, stop and destroy environments",
		createCommands(c).createCommand(), c.listCommand(), c.getCommand(), c.extendCommand(), c.removeCommand(), c.pruneCommand(),
		lifecycle.retryCommand(), lifecycle.stopCommand(), lifecycle.wakeCommand(), lifecycle.moveCommand(),
		workspace.execCommand(), workspace.readCommand(), workspace.writeCommand(), workspace.filesCommand(),
		c.settingsCommand(), c.budgetCommand(), c.observeCommand(), c.placementCommand())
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
	command.Flags().StringVar(&filter.Search, "search", "", "only those with this text in their name, key or id, in any case")
	command.Flags().BoolVar(&filter.NewestFirst, "newest-first", false, "list the newest first")
	command.Flags().BoolVarP(&all, "all", "a", false, "include those that have ended")
	return command
}

func printEnvironments(ui *stdio, environments iter.Seq2[contract.Environment, error], includeEnded bool) error {
	var list contract.ListEnvironmentsReply
	for env, err := range environments {
		if err != nil {
			return err
		}
		if includeEnded || !env.Status.Ended() {
			list.Environments = append(list.Environments, env)
		}
	}
	return ui.print(list, environmentTable(list.Environments))
}

func environmentTable(environments []contract.Environment) string {
	rows := [][]string{{"ID", "STATUS", "PROVIDER", "LAST USED", "EXPIRES", "KEY", "NAME"}}
	for _, env := range environments {
		rows = append(rows, []string{
			env.ID, string(env.Status), env.Provider, timestamp(env.LastUsedAt), expiry(env),
			cmp.Or(cell(env.IdempotencyKey), "-"), cell(env.Name),
		})
	}
	return table(rows...)
}

func expiry(env contract.Environment) string {
	if env.Status.Gone() || env.Status == contract.EnvironmentFailed {
		return "-"
	}
	if env.ExpiresAt.IsZero() {
		return "never"
	}
	return timestamp(env.ExpiresAt)
}

func (c envCommands) printEnvironment(env contract.Environment) error {
	var failure, idle string
	if env.Error != nil {
		failure = explain(env.Error)
	}
	if env.Idle > 0 {
		idle = describeMillis(env.Idle) + " without use"
	}
	var rows [][]string
	for _, row := range [][]string{
		{"id", env.ID}, {"key", cell(env.IdempotencyKey)},
		{"status", string(env.Status)}, {"reason", string(env.Reason)}, {"error", failure},
		{"provider", env.Provider}, {"backend", env.Backend}, {"name", cell(env.Name)}, {"metadata", cell(string(env.Metadata))},
		{"created", timestamp(env.CreatedAt)}, {"last used", timestamp(env.LastUsedAt)}, {"stops after", idle}, {"expires", expiry(env)},
		{"snapshot", env.SnapshotID}, {"restored from", env.RestoredFrom},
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
		Short:   "Keep an environment for at least this long from now; one that never expires is kept awake",
		Example: "  agentmesh env extend demo 2h",
		Args:    cobra.ExactArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			var ttl duration
			if ttl.Set(args[0]) != nil {
				return fmt.Errorf("%q is not a duration such as 90s, 30m, 2h or 30d", args[0])
			}
			c.ui.mayTakeEffect("env get " + env.ID)
			env, err := mesh.Extend(ctx, env.ID, time.Duration(ttl))
			if err != nil {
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
		return c.destroy(ctx, mesh, env.ID)
	}
	return &cobra.Command{
		Use:     "rm ENV...",
		Aliases: []string{"destroy"},
		Short:   "Destroy environments with their files and snapshots, and cancel their turns",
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

func (c envCommands) destroy(ctx context.Context, mesh *client.Client, id string) error {
	c.ui.progress.show("destroying " + id)
	c.ui.mayTakeEffect("env get " + id)
	env, err := mesh.Destroy(ctx, id)
	if err != nil {
		return err
	}
	if !env.Status.Ended() {
		c.ui.note("no worker has confirmed it yet; one will finish the job without you")
	}
	return c.ui.print(contract.EnvironmentReply{Environment: env}, fmt.Sprintf("%s %s\n", env.ID, env.Status))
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
