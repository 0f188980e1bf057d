package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// checkpointHandlers take, find and delete checkpoints.
type checkpointHandlers struct {
	records      store.Records[model.Checkpoint]
	turns        store.Records[model.Turn]
	environments store.Records[model.Environment]
	index        store.Index
	steps        workflow.Steps
	snapshots    *snapshot.Store
	providers    providerDirectory
	cleanups     cleanups
	retention    time.Duration
}

func (h checkpointHandlers) addRoutes(r routes) {
	r[events.CheckpointCreate] = decoded(h.create)
	r[events.CheckpointLookup] = decoded(h.lookup)
	r[events.CheckpointGet] = decoded(h.get)
	r[events.CheckpointList] = decoded(h.list)
	r[events.CheckpointDelete] = h.cleanups.handler(contract.CleanupCheckpoint, h)
}

func (h checkpointHandlers) create(ctx context.Context, cmd command, request contract.CheckpointRequest) (contract.BranchReply, error) {
	key, err := cmd.key(request.IdempotencyKey)
	if err != nil {
		return contract.BranchReply{}, err
	}
	request.IdempotencyKey, request.RequestDigest = cmp.Or(key, rand.Text()), request.Digest()
	var b branch
	record, creation, err := h.claim(ctx, cmd, request)
	if err == nil {
		b, err = h.await(ctx, record, branchWait(request.Wait))
	}
	return replyToCreate(request.IdempotencyKey, request.RequestDigest, b, creation, err)
}

// claim binds a key to a new checkpoint and queues its job, or returns the checkpoint that the key is bound to.
func (h checkpointHandlers) claim(
	ctx context.Context, cmd command, request contract.CheckpointRequest,
) (_ model.Checkpoint, creation contract.Creation, _ error) {
	id := model.NewCheckpointID(cmd.Tenant, request.IdempotencyKey)
	fresh := model.Checkpoint{Tenant: cmd.Tenant, Name: request.Name, Of: request.SnapshotID, TraceParent: cmd.TraceParent}
	fresh.Ref = contract.Checkpoint{
		CheckpointID: id, Provider: request.Source.Provider, Source: request.Source, EnvironmentID: request.EnvironmentID,
		Metadata: request.Metadata, IdempotencyKey: request.IdempotencyKey, RequestDigest: request.RequestDigest,
		CreatedAt: contract.Timestamp(store.Now()),
	}
	var replaced *model.Checkpoint // The failed checkpoint that the key is taken from, if any.
	reads := 0
	row, err := h.records.Claim(ctx, id, func(record *model.Checkpoint, exists bool) error {
		reads++
		if record.Ref.CheckpointID == id {
			return kv.ErrUnchanged // This is the call's own write, whose acknowledgement was lost.
		}
		creation, replaced = contract.Created, nil
		conflict := compareDigests(record.Ref.RequestDigest, request.RequestDigest)
		retries := record.Status == contract.CheckpointFailed && cmd.retries(record.ChangedAt, reads)
		switch {
		case !exists:
			*record = fresh
		case !retries && conflict != nil:
			return conflict
		case !retries:
			creation = contract.Replayed
			return kv.ErrUnchanged
		case conflict != nil:
			// The reconciler will not see the failed record again, and may not yet have let its source's turns go on.
			if err := h.steps.Checkpoints.EndCapture(ctx, *record); err != nil {
				return err
			}
			replaced = new(*record)
			*record = fresh
			record.Attempt = replaced.Attempt
		}
		return h.beginAttempt(ctx, record)
	})
	if err == nil && replaced != nil {
		err = h.steps.Checkpoints.Unlist(ctx, *replaced)
	}
	if err == nil && row.Value.NeedsWorker() {
		err = h.steps.Checkpoints.Drive(ctx, row)
	}
	return row.Value, creation, err
}

// beginAttempt admits a new attempt, if the environment can be captured. A checkpoint of an earlier state wakes nothing.
func (h checkpointHandlers) beginAttempt(ctx context.Context, record *model.Checkpoint) error {
	if record.Ref.EnvironmentID == "" {
		if err := h.requireEnded(ctx, record.Tenant, record.Ref.Source); err != nil {
			return err
		}
	}
	env, provider, err := h.source(ctx, record.Tenant, record.Ref.SourceEnvironmentID())
	if err != nil {
		return err
	}
	if record.Ref.EnvironmentID != "" {
		record.Ref.Provider = env.Provider
	}
	if record.Of == "" {
		env, err = h.steps.Gate.Use(ctx, env)
	} else {
		err = requireSnapshot(ctx, h.snapshots, env, record.Of, "snapshotId")
	}
	if err != nil {
		return err
	}
	if env.Provider != record.Ref.Provider {
		return contract.Errorf(contract.FailedPrecondition,
			"environment %s has moved to provider %s since that turn; name it by environmentId instead", env.ID, env.Provider).
			WithField("source")
	}

	record.BeginAttempt(env, h.retention, store.Now())
	record.SourceHostBound = provider.HostBound
	return h.steps.Limits.AdmitCheckpoint(ctx, *record)
}

// requireEnded refuses a ref unless it is that of a turn which has ended.
func (h checkpointHandlers) requireEnded(ctx context.Context, tenant string, source contract.ControlRef) error {
	turn, err := h.turns.Get(ctx, tenant, source.RunID)
	if err != nil {
		return err
	}
	if turn.Value.Ref != source {
		return refMismatch("source", source.RunID)
	}
	_, result, err := h.steps.Turns.Settle(ctx, turn)
	if err != nil || result != nil {
		return err
	}
	return contract.Errorf(contract.FailedPrecondition, "run %s has not ended; wait for its result, or cancel it", source.RunID).
		WithField("source").WithRun(source.RunID).WithRetry()
}

// source returns an environment and its provider, if it is of a kind that can be checkpointed.
func (h checkpointHandlers) source(ctx context.Context, tenant, id string) (env model.Environment, _ providers.Descriptor, _ error) {
	row, err := h.environments.Get(ctx, tenant, id)
	if err != nil {
		return env, providers.Descriptor{}, err
	}
	env = row.Value
	provider, err := h.providers.describe(ctx, env.Provider)
	switch {
	case err != nil:
		return env, provider, err
	case !provider.Capabilities.Branching.Checkpoint:
		return env, provider, contract.Errorf(contract.Unsupported,
			"provider %s has no checkpoints; see provider.list for one that has", env.Provider)
	case env.Fork != nil && env.Fork.Confidential != nil:
		return env, provider, contract.Errorf(contract.Unsupported, "a checkpoint would take a confidential fork's files out of its TEE").
			WithEnvironment(env.ID)
	case env.Exact != nil:
		return env, provider, env.RequireOrdinary("checkpoints")
	default:
		return env, provider, env.RequireLive()
	}
}

// readyCheckpoint returns the checkpoint whose ref a request has in the given field, if an environment can start from it.
func readyCheckpoint(
	ctx context.Context, records store.Records[model.Checkpoint], tenant string, ref contract.Checkpoint, field string,
) (model.Checkpoint, error) {
	row, err := records.Get(ctx, tenant, ref.CheckpointID)
	if err != nil {
		return model.Checkpoint{}, err
	}
	if !row.Value.Ref.Equal(ref) {
		return row.Value, contract.Errorf(contract.InvalidArgument,
			"%s disagrees with the one that it names; pass the ref as checkpoint.create returned it", field).WithField(field)
	}
	if refusal := row.Value.RequireReady(); refusal != nil {
		return row.Value, refusal
	}
	return row.Value, nil
}

// await returns what a checkpoint's key stands for, once the checkpoint is no longer pending or the timeout has passed.
func (h checkpointHandlers) await(ctx context.Context, record model.Checkpoint, timeout time.Duration) (branch, error) {
	record, err := h.records.AwaitFor(ctx, record, timeout, func(c model.Checkpoint) bool { return c.Status != contract.CheckpointPending })
	return branch{
		digest: record.Ref.RequestDigest, checkpoint: &record.Ref,
		open: record.Status == contract.CheckpointPending, absent: record.RequireReady(),
	}, err
}

func (h checkpointHandlers) lookup(ctx context.Context, cmd command, request contract.LookupRequest) (contract.BranchReply, error) {
	var b branch
	row, err := h.records.Claimed(ctx, model.NewCheckpointID(cmd.Tenant, request.IdempotencyKey))
	if err == nil {
		b, err = h.await(ctx, row.Value, pollWait(request.Wait))
	}
	return replyToLookup(request, b, err)
}

func (h checkpointHandlers) get(
	ctx context.Context, cmd command, request contract.GetCheckpointRequest,
) (contract.StoredCheckpoint, error) {
	row, err := h.records.Get(ctx, cmd.Tenant, request.CheckpointID)
	return row.Value.View(), err
}

func (h checkpointHandlers) list(
	ctx context.Context, cmd command, request contract.ListCheckpointsRequest,
) (reply contract.ListCheckpointsReply, err error) {
	reply.Checkpoints, reply.NextCursor, err = listing[contract.StoredCheckpoint]{
		entries: func(after uint64) iter.Seq2[store.Entry, error] {
			return h.index.Checkpoints(ctx, cmd.Tenant, request.EnvironmentID, after)
		},
		load: func(id string) (contract.StoredCheckpoint, bool, error) {
			row, err := h.records.Get(ctx, cmd.Tenant, id)
			return row.Value.View(), row.Value.Status != contract.CheckpointDeleted, err
		},
	}.page(request.Cursor, request.Limit)
	return reply, err
}

func (h checkpointHandlers) providerOf(ctx context.Context, tenant, id string) (string, error) {
	row, err := h.records.Get(ctx, tenant, id)
	return row.Value.Ref.Provider, err
}

func (h checkpointHandlers) remove(ctx context.Context, tenant, id string) (contract.CleanupReply, error) {
	row, forks, err := h.steps.Checkpoints.BeginDeleting(ctx, tenant, id)
	switch {
	case err != nil:
		return contract.CleanupReply{}, err
	case len(forks.Live) > 0:
		return contract.CleanupReply{
			Status: contract.CleanupInUse, BlockingTargetIDs: forks.Live,
			Message: "the checkpoint has live forks; destroy them, and send this request again",
		}, nil
	case forks.Admitting:
		return unconfirmed("a fork of the checkpoint is being admitted; send this request again"), nil
	case row.Value.Status == contract.CheckpointDeleted:
		return alreadyAbsent, nil
	}
	if err := h.steps.Checkpoints.Drive(ctx, row); err != nil {
		return contract.CleanupReply{}, err
	}
	deleted := func(c model.Checkpoint) bool { return c.Status != contract.CheckpointDeleting }
	record, err := h.records.AwaitFor(ctx, row.Value, events.DestroyWait, deleted)
	if !deleted(record) {
		return unconfirmed("no worker has confirmed the deletion yet; it goes on, and the same request will say"), err
	}
	return contract.CleanupReply{Status: contract.CleanupDeleted}, err
}
