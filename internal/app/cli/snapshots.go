package cli

import (
	"cmp"
	"context"
	"iter"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// snapshotCommands are the group snapshot, and diff and undo.
type snapshotCommands struct{ *connector }

func (c snapshotCommands) all() []*cobra.Command {
	return []*cobra.Command{
		group("snapshot", "List an environment's snapshots, and go back to one", c.listCommand(), c.restoreCommand()),
		c.diffCommand(), c.undoCommand(),
	}
}

func (c snapshotCommands) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls ENV",
		Aliases: []string{"list"},
		Short:   "List an environment's snapshots, oldest first",
		Args:    cobra.ExactArgs(1),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			snapshots, err := snapshotsOf(ctx, mesh, env.ID)
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "CREATED", "CAUSE", "ADDED", "RUN"}}
			for _, s := range snapshots {
				rows = append(rows, []string{s.ID, timestamp(s.CreatedAt), string(s.Cause), size(s.AddedBytes), cmp.Or(s.RunID, "-")})
			}
			return c.ui.print(contract.ListSnapshotsReply{Snapshots: snapshots}, table(rows...))
		}),
	}
}

func (c snapshotCommands) restoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore ENV SNAPSHOT",
		Short: "Put the files and the agent's memory back to a snapshot, and end every process",
		Args:  cobra.ExactArgs(2),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, args []string) error {
			if err := contract.CheckID("SNAPSHOT", args[0]); err != nil {
				return err
			}
			return c.restore(ctx, mesh, contract.RestoreRequest{EnvironmentID: env.ID, SnapshotID: args[0]}, "restored "+args[0])
		}),
	}
}

// restore carries out a request, and says how to undo it.
func (c snapshotCommands) restore(ctx context.Context, mesh *client.Client, request contract.RestoreRequest, done string) error {
	c.ui.progress.show("restoring the files of " + request.EnvironmentID)
	c.ui.mayTakeEffect("snapshot ls " + request.EnvironmentID)
	reply, err := mesh.Restore(ctx, request)
	if err != nil {
		return err
	}
	c.ui.note("%s\nTo take that back: agentmesh snapshot restore %s %s", done, request.EnvironmentID, reply.UndoSnapshotID)
	return c.ui.print(reply, "")
}

// snapshotAfter returns the snapshot that has what a turn wrote.
func snapshotAfter(ctx context.Context, mesh *client.Client, environmentID, runID string) (string, error) {
	turn, err := mesh.Turn(ctx, runID)
	switch {
	case err != nil:
		return "", err
	case turn.ControlRef.EnvironmentID != environmentID:
		return "", contract.Errorf(contract.NotFound, "%s has no such turn; see: agentmesh turns %[1]s", environmentID)
	case turn.Result == nil:
		return "", contract.Errorf(contract.FailedPrecondition,
			"the turn has not ended; wait for it with: agentmesh tail %s", runID)
	case turn.Result.SnapshotID == "":
		return "", contract.Errorf(contract.FailedPrecondition,
			"the turn has no snapshot; leave out --run to take the files as they are now")
	default:
		return turn.Result.SnapshotID, nil
	}
}

func snapshotsOf(ctx context.Context, mesh *client.Client, environmentID string) ([]contract.Snapshot, error) {
	return collect(mesh.Snapshots(ctx, contract.ListSnapshotsRequest{EnvironmentID: environmentID}))
}

func turnsOf(ctx context.Context, mesh *client.Client, environmentID string) ([]contract.Turn, error) {
	return collect(mesh.Turns(ctx, contract.ListTurnsRequest{EnvironmentID: environmentID}))
}

func collect[T any](items iter.Seq2[T, error]) (all []T, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
