package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

func (a *app) runCommand() *cobra.Command {
	var turn contract.TurnInput
	var timeout time.Duration
	var detach bool
	command := &cobra.Command{
		Use:   "run ENV [--] PROMPT...",
		Short: "Start a turn, print its output, and exit with its status",
		Long: `Start a turn, print its output, and exit with its status: the command's own,
124 after a timeout, or 130 if it was cancelled.

Ctrl-C leaves the turn running. With --json the first line is the admission and each further line an event.`,
		Example: "  agentmesh run demo 'make test'\n  agentmesh run demo --turn-id deploy-7 -- ./deploy.sh --prod",
		Args:    cobra.MinimumNArgs(2),
	}
	flags := command.Flags()
	flags.StringVar(&turn.TurnID, "turn-id", "", "run at most once under this id; a repeat prints the first run's output")
	flags.StringVar(&turn.SessionID, "session", "", "session: its turns run one at a time, in order")
	flags.DurationVar(&timeout, "timeout", 0, "when to kill the turn")
	flags.BoolVarP(&detach, "detach", "d", false, "print the run id and return at once")

	command.RunE = a.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
		if flags.Changed("turn-id") && turn.TurnID == "" {
			return contract.CheckID("--turn-id", turn.TurnID) // An unset shell variable must not switch idempotency off.
		}
		turn.Prompt, turn.Timeout = script(args), contract.ToMillis(timeout)
		started, err := mesh.StartTurn(ctx, env.ID, turn)
		if err != nil {
			return err
		}
		runID := started.ControlRef.RunID
		if detach {
			return a.print(started, runID+"\n")
		}
		a.note("%s: %s", started.Creation, runID)
		if err := a.print(started, ""); err != nil {
			return err
		}
		a.progress.show(waitingFor(ctx, mesh, env.Provider, runID))
		return a.printTurn(ctx, mesh, runID, "")
	})
	return command
}

func (a *app) tailCommand() *cobra.Command {
	var after string
	command := &cobra.Command{
		Use:   "tail RUN",
		Short: "Print a turn's output, stored and then live, and exit with its status",
		Args:  cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if after == "" {
				a.progress.show("waiting for " + args[0] + " to start")
			}
			return a.printTurn(ctx, mesh, args[0], after)
		}),
	}
	command.Flags().StringVar(&after, "after", "", "id of the last event already seen")
	return command
}

// printTurn prints the events after a cursor, and returns the turn's exit status.
func (a *app) printTurn(ctx context.Context, mesh *client.Client, runID, cursor string) error {
	for event, err := range mesh.Events(ctx, runID, cursor) {
		if err != nil {
			if ctx.Err() != nil || contract.CodeOf(err) == contract.Unavailable {
				a.noteDetached(runID, cursor)
			}
			return err
		}
		cursor = event.ID
		if err := a.print(event, event.Text()); err != nil {
			return err
		}
		if !a.json {
			fmt.Fprint(a.stderr, event.Stderr())
		}
		if result, ended := event.Result(); ended {
			return a.exitWith(result)
		}
	}
	// The cursor was the terminal event's.
	turn, err := mesh.Turn(ctx, runID)
	if err != nil || turn.Result == nil {
		return err
	}
	return a.exitWith(*turn.Result)
}

func (a *app) noteDetached(runID, cursor string) {
	resume := runID
	if cursor != "" {
		resume += " --after " + cursor
	}
	a.note("\nThe turn goes on.\n  Resume: agentmesh tail %s\n  Stop:   agentmesh cancel %s", resume, runID)
}

func (a *app) exitWith(result contract.Result) error {
	switch {
	case result.Status == contract.TurnCompleted:
		return nil
	case result.Status == contract.TurnCancelled:
		a.note("agentmesh: the turn was cancelled (%s)", cell(cmp.Or(result.Error, string(result.Reason))))
		return exitStatus(exitInterrupted)
	case result.Reason == contract.ReasonExit && result.ExitCode != nil:
		return exitStatus(*result.ExitCode)
	}
	a.note("agentmesh: the turn failed (%s): %s", result.Reason, result.Error)
	if result.Reason == contract.ReasonTimeout {
		return exitStatus(exitTimeout)
	}
	return exitStatus(exitFailure)
}

func (a *app) cancelCommand() *cobra.Command {
	var reason string
	command := &cobra.Command{
		Use:   "cancel RUN",
		Short: "Stop a turn",
		Args:  cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			reply, err := mesh.Cancel(ctx, contract.CancelRequest{RunID: args[0], Reason: reason})
			if err != nil {
				return err
			}
			return a.print(reply, fmt.Sprintf("%s %s\n", reply.Run.RunID, reply.Effect))
		}),
	}
	command.Flags().StringVar(&reason, "reason", "", "a note for the turn's result")
	return command
}

func (a *app) turnsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "turns ENV",
		Short: "List an environment's turns, oldest first",
		Args:  cobra.ExactArgs(1),
		RunE: a.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			var list contract.ListTurnsReply
			rows := [][]string{{"RUN", "STATUS", "CREATED", "PROMPT"}}
			for turn, err := range mesh.Turns(ctx, contract.ListTurnsRequest{EnvironmentID: env.ID}) {
				if err != nil {
					return err
				}
				list.Turns = append(list.Turns, turn)
				rows = append(rows, []string{turn.ControlRef.RunID, string(turn.Status), timestamp(turn.CreatedAt), cell(turn.Prompt)})
			}
			return a.print(list, table(rows...))
		}),
	}
}
