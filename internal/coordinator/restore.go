package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// restore keeps the latest restore in the environment's record, and files the one before it away as it places a new one.
// So an operation id is in one of the two places from the moment that it has any effect.
func (h snapshotHandlers) restore(ctx context.Context, cmd command, request contract.RestoreRequest) (contract.RestoreReply, error) {
	operationID, err := cmd.key(request.OperationID)
	if err != nil {
		return contract.RestoreReply{}, err
	}
	env, err := h.withSnapshots(ctx, cmd, request.EnvironmentID)
	if err != nil {
		return contract.RestoreReply{}, err
	}
	restore := model.Restore{OperationID: cmp.Or(operationID, rand.Text()), RequestDigest: kv.Hash(request.SnapshotID, request.BeforeRunID)}
	restores := h.orders.steps.Restores()

	env, failure := h.orders.place(ctx, env, placing{
		wanted: func(env model.Environment) (bool, error) {
			if undo, err := h.earlierOutcome(ctx, env, restore); undo != "" || err != nil {
				return false, err
			}
			if err := h.aim(ctx, env, request, &restore); err != nil {
				return false, err
			}
			// A refusal from here disturbs nothing, and comes before that of an open turn, which the caller might go on to cancel.
			// A worker asks again. An environment without a sandbox needs none, and cannot change unless it wakes.
			return true, explainUnreadable(ctx, restores.Guard(ctx, env, restore, func() (string, error) { return h.present(ctx, env) }))
		},
		begin: func(env *model.Environment) error {
			if env.Restore.Done && env.Restore.Error == nil {
				if err := h.operations.KeepRestore(ctx, *env); err != nil {
					return err
				}
			}
			if err := restores.Keep(ctx, *env); err != nil {
				return err
			}
			return model.RestoreOf(env).Begin(restore, store.Now())
		},
	})
	// A restore that has changed the files has succeeded, also if the wake after it has not.
	undo, err := h.earlierOutcome(ctx, env, restore)
	if undo == "" && failure != nil {
		return contract.RestoreReply{}, failure
	}
	return contract.RestoreReply{Environment: env.View(), UndoSnapshotID: undo}, err
}

// earlierOutcome returns the undo snapshot of a restore that has succeeded under the same operation id, or "".
func (h snapshotHandlers) earlierOutcome(ctx context.Context, env model.Environment, restore model.Restore) (undo string, err error) {
	earlier := model.Operation{RequestDigest: env.Restore.RequestDigest, Undo: env.Restore.Undo}
	found := env.Restore.Done && env.Restore.Error == nil
	if env.Restore.OperationID != restore.OperationID {
		earlier, found, err = h.operations.Restore(ctx, env.ID, restore.OperationID)
	}
	switch {
	case !found:
		return "", err
	case earlier.RequestDigest != restore.RequestDigest:
		return "", contract.Conflict("operationId", []string{"snapshotId", "beforeRunId"}).WithField("operationId").WithEnvironment(env.ID)
	default:
		return earlier.Undo, nil
	}
}

// aim fills in where a restore goes back to, and whose turns it may undo.
func (h snapshotHandlers) aim(
	ctx context.Context, env model.Environment, request contract.RestoreRequest, restore *model.Restore,
) (err error) {
	if request.BeforeRunID == "" {
		restore.SnapshotID = request.SnapshotID
		restore.To, err = h.momentOf(ctx, env, request.SnapshotID)
		return err
	}
	turn, err := h.begunTurn(ctx, env, request.BeforeRunID, "beforeRunId")
	if err != nil {
		return err
	}
	restore.SnapshotID, restore.To = turn.Before, model.MomentOf(turn)
	if request.ProtectOtherWork {
		restore.OnlySession = turn.Ref.SessionID
	}
	_, err = h.snapshots.Of(env.Tenant, env.ID).Get(ctx, turn.Before)
	if store.IsMissing(err) {
		return contract.Errorf(contract.NotFound,
			"the snapshot from before run %s is so old that the environment keeps it no longer; go back to a later turn", turn.Ref.RunID).
			WithField("beforeRunId").WithRun(turn.Ref.RunID)
	}
	return err
}

// momentOf returns the moment that a snapshot stands for.
func (h snapshotHandlers) momentOf(ctx context.Context, env model.Environment, snapshotID string) (model.Moment, error) {
	if err := requireSnapshot(ctx, h.snapshots, env, snapshotID, "snapshotId"); err != nil {
		return model.Moment{}, err
	}
	target, err := h.snapshots.Of(env.Tenant, env.ID).Get(ctx, snapshotID)
	if err != nil {
		return model.Moment{}, err
	}
	if target.Cause == contract.CauseBeforeTurn { // It was taken once its turn had started, and has nothing of that turn.
		row, err := h.turns.Get(ctx, env.Tenant, target.RunID)
		if err != nil {
			return model.Moment{}, err
		}
		target.CreatedAt = row.Value.StartedAt()
	}
	lineage, err := h.orders.steps.Restores().Of(ctx, env)
	return lineage.MomentOfSnapshot(target), err
}
