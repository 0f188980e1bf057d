package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// lifeFlags are the flags of a create or a fork that say how long the environment lasts, what is kept of it, and what it may spend.
type lifeFlags struct {
	ttl, idle   duration
	noSnapshots bool
	budgetFlags
}

func (f *lifeFlags) define(flags *pflag.FlagSet) {
	flags.Var(&f.ttl, "ttl", "destroy it, with its files, after this long")
	flags.Var(&f.idle, "idle", "stop it after this long without use, instead of the mesh's default; any use wakes it")
	flags.BoolVar(&f.noSnapshots, "no-snapshots", false, "take no snapshot at each turn, for work that is thrown away")
	f.budgetFlags.define(flags, "max", "in all its turns")
}

// snapshots returns the request's member of that name.
func (f *lifeFlags) snapshots() *bool {
	if f.noSnapshots {
		return new(false)
	}
	return nil
}

// lifecycleCommands are the commands of the group env that retry, stop, wake and move an environment.
type lifecycleCommands struct{ *connector }

func (c lifecycleCommands) retryCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "retry ENV",
		Short: "Try a create that has failed again, with the same input, and wait for its outcome",
		Args:  cobra.ExactArgs(1),
		RunE: c.changing("creating", func(mesh *client.Client, ctx context.Context, id string) (contract.Environment, error) {
			env, err := mesh.Retry(ctx, id)
			if err != nil || env.Status.Asleep() {
				return env, err
			}
			return mesh.AwaitRunning(ctx, id)
		}),
	}
}

func (c lifecycleCommands) stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop ENV",
		Short: "End an environment's processes and keep its files; any use wakes it",
		Args:  cobra.ExactArgs(1),
		RunE:  c.changing("stopping", (*client.Client).Stop),
	}
}

func (c lifecycleCommands) wakeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "wake ENV",
		Short: "Wake an environment that is stopped, ahead of its next use",
		Args:  cobra.ExactArgs(1),
		RunE:  c.changing("waking", (*client.Client).Wake),
	}
}

func (c lifecycleCommands) moveCommand() *cobra.Command {
	var request contract.MoveRequest
	command := &cobra.Command{
		Use:     "move ENV",
		Short:   "Move an environment, with its files, to another provider or host",
		Example: "  agentmesh env move demo --provider e2b",
		Args:    cobra.ExactArgs(1),
		RunE: c.changing("moving", func(mesh *client.Client, ctx context.Context, id string) (contract.Environment, error) {
			request.EnvironmentID = id
			return mesh.Move(ctx, request)
		}),
	}
	command.Flags().StringVar(&request.Provider, "provider", "", "the provider to go to, instead of its present one")
	command.Flags().StringVar(&request.MachineID, "machine", "", `the host to go to, from "agentmesh providers --json"`)
	command.Flags().BoolVar(&request.FromSnapshot, "from-snapshot", false,
		"if the sandbox is out of reach, go on from the latest snapshot, without the files that it lacks")
	command.MarkFlagsOneRequired("provider", "machine")
	return command
}

// changing returns the body of a command that changes an environment's status, and waits for the outcome.
func (c lifecycleCommands) changing(
	doing string, change func(*client.Client, context.Context, string) (contract.Environment, error),
) commandBody {
	return c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
		c.ui.progress.show(doing + " " + env.ID)
		c.ui.mayTakeEffect("env get " + env.ID)
		env, err := change(mesh, ctx, env.ID)
		if err != nil {
			return err
		}
		return c.ui.print(contract.EnvironmentReply{Environment: env}, fmt.Sprintf("%s %s on %s\n", env.ID, env.Status, env.Provider))
	})
}

// showWaking explains the delay of work in an environment that is stopped. Without a terminal it says nothing,
// since the line could be taken for the work's own output.
func (ui *stdio) showWaking(env contract.Environment) {
	if env.Status.Asleep() && ui.progress.onTerminal() {
		ui.progress.show("waking " + env.ID)
	}
}
