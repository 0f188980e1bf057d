package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/kv"
)

func checkpointBranch(record state.Checkpoint) branch {
	return branch{digest: record.Ref.RequestDigest, open: record.Status == contract.CheckpointPending, absent: record.RequireReady(), checkpoint: &record.Ref}
}

func (c *Coordinator) awaitCheckpoint(ctx context.Context, record state.Checkpoint, patience time.Duration, while contract.CheckpointStatus) (state.Checkpoint, error) {
	return awaitRecord(ctx, c.store.Checkpoints(record.Tenant), record.Ref.CheckpointID, record, patience, func(record state.Checkpoint) bool { return record.Status != while })
}

func (c *Coordinator) createCheckpoint(ctx context.Context, cmd call, request contract.CheckpointRequest) (contract.BranchReply, error) {
	key, err := cmd.key("idempotencyKey", request.IdempotencyKey)
	if err != nil {
		return contract.BranchReply{}, err
	}
	request.IdempotencyKey, request.RequestDigest = cmp.Or(key, rand.Text()), request.Digest()
	return answerBranch(request.IdempotencyKey, request.RequestDigest, func() (branch, contract.Creation, error) {
		row, creation, err := c.claimCheckpoint(ctx, cmd, request)
		if err == nil && row.Value.NeedsWorker() {
			err = c.store.DriveCheckpoint(ctx, row)
		}
		if err == nil {
			row.Value, err = c.awaitCheckpoint(ctx, row.Value, branchWait(request.Wait), contract.CheckpointPending)
		}
		return checkpointBranch(row.Value), creation, err
	})
}

func (c *Coordinator) claimCheckpoint(ctx context.Context, cmd call, request contract.CheckpointRequest) (row state.CheckpointRow, creation contract.Creation, err error) {
	id, reads := state.NewCheckpointID(cmd.Tenant, request.IdempotencyKey), 0
	fresh := state.Checkpoint{Tenant: cmd.Tenant, Name: request.Name, TraceParent: cmd.TraceParent, Ref: contract.Checkpoint{
		CheckpointID: id, Provider: request.Source.Provider, Source: request.Source, Metadata: request.Metadata,
		IdempotencyKey: request.IdempotencyKey, RequestDigest: request.RequestDigest, CreatedAt: contract.Timestamp(state.Now()),
	}}
	// failed is the checkpoint, if any, that this claim takes the key from.
	var failed state.Checkpoint
	row, err = c.store.Checkpoints(cmd.Tenant).Claim(ctx, id, func(record *state.Checkpoint, exists bool) error {
		reads++
		creation = contract.Created
		if record.Ref.CheckpointID == id {
			return kv.ErrUnchanged // This call's own write, whose acknowledgement was lost.
		}
		conflict := compareMaterial(record.Ref.RequestDigest, request.RequestDigest)
		switch failed = (state.Checkpoint{}); {
		case !exists:
			*record = fresh
		case record.Status != contract.CheckpointFailed || !cmd.retries(record.ChangedAt, reads):
			if creation = contract.Replayed; conflict != nil {
				return conflict
			}
			return kv.ErrUnchanged
		case conflict != nil:
			// The reconciler will not see the failed record again, and may not yet have let its source's turns go on.
			if err := c.store.EndCapture(ctx, *record); err != nil {
				return err
			}
			failed, *record = *record, fresh
			record.Attempt = failed.Attempt
		}
		if err := c.store.Space.Check(); err != nil {
			return err
		}
		source, err := c.admitSource(ctx, cmd.Tenant, request.Source)
		if err != nil {
			return err
		}
		record.BeginAttempt(source, c.config.CheckpointRetention)
		record.Budget, err = c.store.Room(ctx, cmd.Tenant, sizeOf(record.Input))
		return err
	})
	if err == nil && failed.Tenant != "" {
		err = c.store.UnlistCheckpoint(ctx, failed)
	}
	return row, creation, err
}

// admitSource returns the environment of a turn, if it can be checkpointed.
func (c *Coordinator) admitSource(ctx context.Context, tenant string, source contract.ControlRef) (state.Environment, error) {
	turn, err := c.store.Turns(tenant).Get(ctx, source.RunID)
	if err != nil {
		return state.Environment{}, err
	}
	if turn.Value.Ref != source {
		return state.Environment{}, refMismatch("source", source.RunID)
	}
	row, err := c.store.Environments(tenant).Get(ctx, source.EnvironmentID)
	if err != nil {
		return row.Value, err
	}
	env := row.Value
	provider, err := c.describe(ctx, env.Provider)
	switch {
	case err != nil:
		return env, err
	case !provider.Capabilities.Branching.Checkpoint:
		return env, contract.Errorf(contract.Unsupported, "provider %s has no checkpoints; see provider.list for one that has", env.Provider)
	case env.Fork != nil && env.Fork.Confidential != nil:
		return env, contract.Errorf(contract.Unsupported, "a checkpoint would take a confidential fork's files out of its TEE").WithEnvironment(env.ID)
	}
	if err := env.RequireRunning(); err != nil {
		return env, err
	}
	_, result, err := c.store.SettleTurn(ctx, turn)
	if err == nil && result == nil {
		err = contract.Errorf(contract.FailedPrecondition, "run %s has not ended; wait for its result, or cancel it", source.RunID).WithField("source").WithRun(source.RunID).WithRetry()
	}
	return env, err
}

func (c *Coordinator) lookupCheckpoint(ctx context.Context, cmd call, request contract.LookupRequest) (contract.BranchReply, error) {
	row, err := c.store.Checkpoints(cmd.Tenant).Claimed(ctx, state.NewCheckpointID(cmd.Tenant, request.IdempotencyKey))
	if err == nil {
		row.Value, err = c.awaitCheckpoint(ctx, row.Value, pollWait(request.Wait), contract.CheckpointPending)
	}
	return answerLookup(request, checkpointBranch(row.Value), err)
}

func (c *Coordinator) getCheckpoint(ctx context.Context, cmd call, request contract.GetCheckpointRequest) (contract.StoredCheckpoint, error) {
	row, err := c.store.Checkpoints(cmd.Tenant).Get(ctx, request.CheckpointID)
	return row.Value.View(), err
}

func (c *Coordinator) listCheckpoints(ctx context.Context, cmd call, request contract.ListCheckpointsRequest) (reply contract.ListCheckpointsReply, err error) {
	after, err := parseListCursor(request.Cursor)
	if err != nil {
		return reply, err
	}
	reply.Checkpoints, reply.NextCursor, err = fillPage(c.store.ListCheckpoints(ctx, cmd.Tenant, request.EnvironmentID, after), request.Limit,
		func(id string) (contract.StoredCheckpoint, bool, error) {
			view, err := c.getCheckpoint(ctx, cmd, contract.GetCheckpointRequest{CheckpointID: id})
			return view, view.Status != contract.CheckpointDeleted, err
		})
	return reply, err
}

// ReconcileCheckpoint implements [state.Reconciler].
func (c *Coordinator) ReconcileCheckpoint(ctx context.Context, row state.CheckpointRow) (next time.Time, err error) {
	record, now := row.Value, state.Now()
	if record.Capturing() && (now.Sub(record.ChangedAt) > contract.MaxTransferTime || c.hostLost(record.Route())) {
		return next, ignoreMissing(c.abandonCheckpoint(ctx, record))
	}
	if !record.Capturing() {
		if err := c.store.EndCapture(ctx, record); err != nil {
			return next, err
		}
	}
	if err := c.store.DriveCheckpoint(ctx, row); err != nil {
		return next, err
	}
	switch {
	case record.NeedsWorker():
		return c.nextHostCheck(record.Route().Host, now.Add(recheck)), nil
	case record.Status != contract.CheckpointReady:
		if next = record.ChangedAt.Add(c.config.KeyRetention); now.Before(next) {
			return next, nil
		}
		return time.Time{}, ignoreMissing(c.store.ForgetCheckpoint(ctx, record))
	case now.Before(record.ExpiresAt):
		return record.ExpiresAt, nil
	default:
		_, _, err := c.doomCheckpoint(ctx, record.Tenant, record.Ref.CheckpointID)
		return now.Add(min(recheck, c.config.CheckpointRetention)), ignoreMissing(err)
	}
}

func (c *Coordinator) abandonCheckpoint(ctx context.Context, given state.Checkpoint) error {
	if err := c.store.DropJobs(ctx, given.Route(), given.Tenant, given.Ref.CheckpointID); err != nil {
		return err
	}
	_, err := c.store.Checkpoints(given.Tenant).Update(ctx, given.Ref.CheckpointID, func(record *state.Checkpoint) error {
		if record.Attempt != given.Attempt {
			return kv.ErrUnchanged
		}
		return record.Settle(state.Content{}, contract.Errorf(contract.ProviderFailed, "no worker finished the checkpoint in time; see provider.list for workers, and send the request again").WithRetry())
	})
	return err
}
