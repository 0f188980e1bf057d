package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
)

// defaultSession lets an agent remember earlier turns, without the user naming a session.
const defaultSession = "default"

// turnCommands are the commands that start, follow, answer, cancel and list turns.
type turnCommands struct{ *connector }

func (c turnCommands) all() []*cobra.Command {
	return []*cobra.Command{c.runCommand(), c.tailCommand(), c.respondCommand(), c.cancelCommand(), c.turnsCommand()}
}

func (c turnCommands) runCommand() *cobra.Command {
	var turn contract.TurnInput
	var timeout time.Duration
	var backend string
	var detach, yes bool
	command := &cobra.Command{
		Use:   "run ENV [--] PROMPT...",
		Short: "Start a turn, print its output, and exit with its status",
		Long: `Start a turn, print its output, and exit with its status: the command's own,
124 after a timeout, or 130 if it was cancelled.

An agent's requests for permission are answered from standard input, and denied once that has ended.
Ctrl-C leaves the turn running. With --json the first line is the admission and each further
line an event, and requests wait for "agentmesh respond".`,
		Example: "  agentmesh run demo 'make test'\n" +
			"  agentmesh run demo --turn-id deploy-7 -- ./deploy.sh --prod\n" +
			"  agentmesh run fix 'Make the tests pass'",
		Args: cobra.MinimumNArgs(2),
	}
	flags := command.Flags()
	flags.StringVar(&turn.TurnID, "turn-id", "", "run at most once under this id; a repeat prints the first run's output")
	flags.StringVar(&turn.SessionID, "session", "",
		`session: its turns run one at a time, and an agent remembers them (default "default" for an agent)`)
	flags.StringVar(&turn.Model, "model", "", "the agent's model for this turn, as PROVIDER/ID")
	flags.StringVar(&backend, "backend", "", "backend for this turn, instead of the environment's")
	flags.DurationVar(&timeout, "timeout", 0, "when to kill the turn")
	flags.BoolVarP(&yes, "yes", "y", false, "allow all that the agent asks")
	flags.BoolVarP(&detach, "detach", "d", false, "print the run id and return at once")
	command.MarkFlagsMutuallyExclusive("yes", "detach")

	command.RunE = c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
		if err := refuseEmpty(flags, "turn-id"); err != nil {
			return err
		}
		turn.Prompt, turn.Timeout = script(args), contract.ToMillis(timeout)
		if backend != "" {
			turn.ProviderOptions.Backend = &contract.BackendOptions{Type: backend}
		}
		if cmp.Or(backend, env.Backend) != providers.ShellBackend {
			turn.Prompt, turn.SessionID = strings.Join(args, " "), cmp.Or(turn.SessionID, defaultSession)
			interactions, err := offeredInteractions(ctx, mesh, env.Provider)
			if err != nil {
				return err
			}
			turn.Interactions = interactions
		}
		c.ui.mayTakeEffect("turns " + env.ID)
		started, err := mesh.StartTurn(ctx, env.ID, turn)
		if err != nil {
			return err
		}
		c.ui.ifInterrupted("") // The transcript says how to resume.
		runID := started.ControlRef.RunID
		if detach {
			return c.ui.print(started, runID+"\n")
		}
		c.ui.note("%s: %s", started.Creation, runID)
		if err := c.ui.print(started, ""); err != nil {
			return err
		}
		c.ui.progress.show(waitingFor(ctx, mesh, env.Provider, runID))
		return c.printTurn(ctx, &approver{ui: c.ui, mesh: mesh, runID: runID, allowAll: yes, prompts: !c.ui.json}, "")
	})
	return command
}

// offeredInteractions lets the agent ask for permission, if the provider has that.
func offeredInteractions(ctx context.Context, mesh *client.Client, provider string) (map[string]bool, error) {
	list, err := mesh.Providers(ctx)
	for _, p := range list {
		offered := p.Capabilities.Interactions
		if p.Name == provider && offered != nil && slices.Contains(offered.Kinds, contract.InteractionPermission) {
			return map[string]bool{contract.InteractionPermission: true}, nil
		}
	}
	return nil, err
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
	return &cobra.Command{
		Use:   "turns ENV",
		Short: "List an environment's turns, oldest first",
		Args:  cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			var list contract.ListTurnsReply
			rows := [][]string{{"RUN", "STATUS", "CREATED", "PROMPT"}}
			for turn, err := range mesh.Turns(ctx, contract.ListTurnsRequest{EnvironmentID: env.ID}) {
				if err != nil {
					return err
				}
				list.Turns = append(list.Turns, turn)
				rows = append(rows, []string{
					turn.ControlRef.RunID, string(turn.Status), timestamp(turn.CreatedAt), cell(promptOf(turn)),
				})
			}
			return c.ui.print(list, table(rows...))
		}),
	}
}
