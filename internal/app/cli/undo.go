package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

func (c snapshotCommands) undoCommand() *cobra.Command {
	var runID string
	var protect bool
	command := &cobra.Command{
		Use:   "undo ENV",
		Short: "Put the files and the agent's memory back to before the last turn",
		Long: `Put the files and the agent's memory back to before the last turn that changed them, and end every process.

Each further undo goes back one more turn. What an undo replaces is kept, and the command says how to get it back.`,
		Args: cobra.ExactArgs(1),
	}
	command.Flags().StringVar(&runID, "run", "", "go back to before this turn, instead of the last")
	command.Flags().BoolVar(&protect, "protect", false, "refuse to undo another session's turn, or an edit that no turn made")
	command.RunE = c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
		if err := refuseEmpty(command.Flags(), "run"); err != nil {
			return err
		}
		turn, err := turnToUndo(ctx, mesh, env.ID, runID)
		if err != nil {
			return err
		}
		request := contract.RestoreRequest{EnvironmentID: env.ID, BeforeRunID: turn.ControlRef.RunID, ProtectOtherWork: protect}
		return c.restore(ctx, mesh, request, fmt.Sprintf("went back to before %s: %s", request.BeforeRunID, cell(promptOf(turn))))
	})
	return command
}

func promptOf(turn contract.Turn) string {
	if len(turn.Parts) > 0 {
		return turn.Parts[0].Text
	}
	return turn.Prompt
}

func turnToUndo(ctx context.Context, mesh *client.Client, environmentID, runID string) (contract.Turn, error) {
	if runID != "" {
		return mesh.Turn(ctx, runID)
	}
	turns, err := turnsOf(ctx, mesh, environmentID)
	if err != nil {
		return contract.Turn{}, err
	}
	if i := slices.IndexFunc(turns, func(turn contract.Turn) bool { return turn.Result == nil }); i >= 0 {
		return contract.Turn{}, contract.Errorf(contract.FailedPrecondition,
			"a turn is open; wait for it, or stop it with: agentmesh cancel %s", turns[i].ControlRef.RunID)
	}
	snapshots, err := snapshotsOf(ctx, mesh, environmentID)
	if err != nil {
		return contract.Turn{}, err
	}
	for {
		turn, found := lastInEffect(turns, snapshots)
		if !found {
			return turn, contract.Errorf(contract.FailedPrecondition,
				"the snapshots of %s show no turn that is left to undo; see: agentmesh snapshot ls %[1]s", environmentID)
		}
		if ran, err := mayHaveRun(ctx, mesh, turn); ran || err != nil {
			return turn, err
		}
		turns = slices.DeleteFunc(turns, func(other contract.Turn) bool { return other.ControlRef == turn.ControlRef })
	}
}

// mayHaveRun reports false for an ended turn that failed to start, or was cancelled in its queue.
func mayHaveRun(ctx context.Context, mesh *client.Client, turn contract.Turn) (bool, error) {
	if turn.Result.SnapshotID != "" {
		return true, nil
	}
	if turn.Result.Reason == contract.ReasonStartFailed {
		return false, nil
	}
	for first, err := range mesh.Events(ctx, turn.ControlRef.RunID, "") {
		return first.Type != contract.EventResult, err
	}
	return false, nil
}

// lastInEffect returns the last of some ended turns whose changes the files still have.
// It walks back through the snapshots. At one that a restore made, it goes on from the snapshot that was restored.
func lastInEffect(turns []contract.Turn, snapshots []contract.Snapshot) (contract.Turn, bool) {
	if len(snapshots) == 0 {
		return contract.Turn{}, false
	}
	savedIn := map[int]contract.Turn{}
	for _, turn := range turns {
		if at, changed := firstSnapshotWith(turn, snapshots); changed {
			savedIn[at] = turn
		}
	}
	for at := len(snapshots); at >= 0; {
		if at < len(snapshots) && snapshots[at].Cause == contract.CauseRestore {
			at = indexOfSnapshot(snapshots[:at], snapshots[at].RestoredFrom)
			continue
		}
		if turn, found := savedIn[at]; found {
			return turn, true
		}
		at--
	}
	return contract.Turn{}, false
}

// firstSnapshotWith returns the index of the first snapshot that has a turn's changes, or len(snapshots) if none has yet.
// It reports false for a turn that changed nothing, or that is older than the snapshots that are kept.
func firstSnapshotWith(turn contract.Turn, snapshots []contract.Snapshot) (at int, changed bool) {
	if turn.Result.SnapshotID == "" { // The turn was interrupted, or its snapshot was late.
		at = slices.IndexFunc(snapshots, func(s contract.Snapshot) bool {
			return s.CreatedAt.After(turn.EndedAt) && s.Cause != contract.CauseRecovered
		})
		if at < 0 {
			return len(snapshots), true
		}
		return at, at > 0
	}
	at = indexOfSnapshot(snapshots, turn.Result.SnapshotID)
	if at < 0 {
		return 0, false
	}
	// A turn that changes nothing ends with the snapshot that it began with.
	switch s := snapshots[at]; s.Cause {
	case contract.CauseTurn:
		return at, s.RunID == turn.ControlRef.RunID
	case contract.CauseUse, contract.CauseCheckpoint:
		return at, s.CreatedAt.After(turn.CreatedAt)
	default:
		return at, false
	}
}

func indexOfSnapshot(snapshots []contract.Snapshot, id string) int {
	return slices.IndexFunc(snapshots, func(s contract.Snapshot) bool { return s.ID == id })
}
