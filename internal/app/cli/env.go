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

func (a *app) envCommand() *cobra.Command {
	return group("env", "Create, inspect and destroy environments",
		a.createCommand(), a.listCommand(), a.getCommand(), a.extendCommand(), a.removeCommand(), a.execCommand(), a.readCommand(), a.writeCommand(),
		a.observeCommand(), a.placementCommand())
}

// withEnvironment makes a command's body of a function that needs the environment named by the first argument.
func (a *app) withEnvironment(run func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error) func(*cobra.Command, []string) error {
	return a.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
		env, err := findEnvironment(ctx, mesh, args[0])
		if err != nil {
			return err
		}
		return run(ctx, mesh, env, args[1:])
	})
}

func (a *app) listCommand() *cobra.Command {
	var filter contract.ListEnvironmentsRequest
	var all bool
	command := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List environments, oldest first",
		Args:    noArguments,
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
			return a.printEnvironments(mesh.Environments(ctx, filter), all || filter.Status != "")
		}),
	}
	command.Flags().StringVar(&filter.Name, "name", "", "only those with this name")
	command.Flags().StringVar((*string)(&filter.Status), "status", "", "only those with this status")
	command.Flags().BoolVarP(&all, "all", "a", false, "include those that have ended")
	return command
}

func (a *app) printEnvironments(environments iter.Seq2[contract.Environment, error], ended bool) error {
	var list contract.ListEnvironmentsReply
	rows := [][]string{{"ID", "STATUS", "PROVIDER", "EXPIRES", "NAME"}}
	for env, err := range environments {
		if err != nil {
			return err
		}
		if ended || !env.Status.Ended() {
			list.Environments = append(list.Environments, env)
			rows = append(rows, []string{env.ID, string(env.Status), env.Provider, expiry(env), cell(env.Name)})
		}
	}
	return a.print(list, table(rows...))
}

func expiry(env contract.Environment) string {
	if env.Status.Gone() {
		return "-"
	}
	return timestamp(env.ExpiresAt)
}

func (a *app) printEnvironment(env contract.Environment) error {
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
	return a.print(contract.EnvironmentReply{Environment: env}, table(rows...))
}

func (a *app) getCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "get ENV",
		Short: "Show an environment",
		Args:  cobra.ExactArgs(1),
		RunE: a.withEnvironment(func(_ context.Context, _ *client.Client, env contract.Environment, _ []string) error {
			return a.printEnvironment(env)
		}),
	}
}

func (a *app) extendCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "extend ENV DURATION",
		Short:   "Keep an environment for at least this long from now",
		Example: "  agentmesh env extend demo 2h",
		Args:    cobra.ExactArgs(2),
		RunE: a.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			ttl, err := time.ParseDuration(args[0])
			if err != nil {
				return fmt.Errorf("%q is not a duration such as 90s, 30m or 2h", args[0])
			}
			a.mayTakeEffect("env get " + env.ID)
			if env, err = mesh.Extend(ctx, env.ID, ttl); err != nil {
				return err
			}
			return a.printEnvironment(env)
		}),
	}
}

func (a *app) removeCommand() *cobra.Command {
	remove := func(ctx context.Context, mesh *client.Client, idOrKey string) error {
		env, err := findEnvironment(ctx, mesh, idOrKey)
		if err != nil {
			return err
		}
		a.progress.show("destroying " + env.ID)
		a.mayTakeEffect("env get " + env.ID)
		if env, err = mesh.Destroy(ctx, env.ID); err != nil {
			return err
		}
		if !env.Status.Ended() {
			a.note("no worker has confirmed it yet; one will finish the job without you")
		}
		return a.print(contract.EnvironmentReply{Environment: env}, fmt.Sprintf("%s %s\n", env.ID, env.Status))
	}
	return &cobra.Command{
		Use:     "rm ENV...",
		Aliases: []string{"destroy"},
		Short:   "Destroy environments, and cancel their turns",
		Args:    cobra.MinimumNArgs(1),
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, args []string) (err error) {
			for _, arg := range args {
				if err = errors.Join(err, remove(ctx, mesh, arg)); ctx.Err() != nil {
					break
				}
			}
			return err
		}),
	}
}

func (a *app) providersCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "providers",
		Short: "List the providers and count their workers",
		Args:  noArguments,
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, _ []string) error {
			list, err := mesh.Providers(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "WORKERS", "GUARANTEE", "BACKENDS"}}
			for _, p := range list {
				rows = append(rows, []string{p.Name, strconv.Itoa(p.Workers), string(p.CreateGuarantee), strings.Join(p.Backends, ",")})
			}
			return a.print(contract.ListProvidersReply{Providers: list}, table(rows...))
		}),
	}
}
