package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// quietTimeout is how long a checkpoint waits for its source's turns to end.
const quietTimeout = 5 * time.Second

// checkpoints is the kind of job that captures a checkpoint, or removes one.
type checkpoints struct{ *worker }

func newCheckpointRunner(w *worker) *runner[model.Checkpoint] {
	return &runner[model.Checkpoint]{
		worker: w, kind: checkpoints{w}, queue: store.CheckpointJob, records: w.db.Checkpoints,
		// A capture holds up its source's turns, so it is given up sooner than other jobs.
		label: "checkpoint", giveUpAfter: min(w.config.GiveUpAfter, w.config.ReadyTimeout),
	}
}

func (checkpoints) state(c *model.Checkpoint) *model.JobState { return &c.JobState }

func (k checkpoints) due(c model.Checkpoint, now time.Time) (bool, time.Duration) {
	return c.NeedsWorker() && k.sandboxes.reaches(c.Route()), c.Failures.RetryDelay(now)
}

func (checkpoints) begin(context.Context, *model.Checkpoint) error { return nil }

// passOn has nothing to do, because a capture on another host was queued for that host from the start.
func (checkpoints) passOn(context.Context, store.CheckpointRow) error { return nil }

// giveUp fails a capture. A deletion is never given up.
func (k checkpoints) giveUp(ctx context.Context, c model.Checkpoint, _ error) error {
	return k.steps.Checkpoints.Fail(ctx, c, contract.Errorf(contract.ProviderFailed,
		"taking the checkpoint kept failing; the worker's log has the cause").WithRetry())
}

func (k checkpoints) work(ctx context.Context, held *leased[model.Checkpoint]) error {
	c := held.record
	ctx, span := telemetry.Start(telemetry.Continue(ctx, c.TraceParent), "job.checkpoint",
		"tenant", c.Tenant, "checkpoint", c.Ref.CheckpointID)
	defer span.End("")

	job := &checkpointJob{k.worker, held}
	if held.record.Capturing() {
		if err := job.capture(ctx); err != nil {
			return err
		}
	}
	if held.record.NeedsWorker() {
		if err := job.remove(ctx); err != nil {
			return err
		}
	}
	zerolog.Ctx(ctx).Info().Msg("checkpoint " + string(held.record.Status))
	return nil
}

// checkpointJob is a worker's work on one checkpoint.
type checkpointJob struct {
	*worker
	*leased[model.Checkpoint]
}

// capture takes the checkpoint, and records either its content or why there can be none.
func (j *checkpointJob) capture(ctx context.Context) error {
	var content model.Content
	err := j.quiesce(ctx)
	if err == nil {
		content, err = j.take(ctx)
	}
	// If the capture became unwanted, the update below changes nothing, and reads the record as it now is.
	if err != nil && !errors.Is(err, errUnwanted) {
		return j.fail(ctx, err)
	}
	return j.update(ctx, func(c *model.Checkpoint) error { return c.MarkReady(content, store.Now()) })
}

// fail records a failure that another try would only repeat. It returns any other error, so that the job is tried again.
func (j *checkpointJob) fail(ctx context.Context, cause error) error {
	failure := refusalIn(cause)
	switch {
	case errors.Is(cause, providers.ErrNotFound) || store.IsMissing(cause):
		failure = contract.Errorf(contract.Gone, "the source's sandbox ended before it was captured").
			WithEnvironment(j.record.Ref.SourceEnvironmentID())
	case errors.Is(cause, jsio.ErrFull):
		failure = jsio.ErrFull // Another try would only fill the disk again.
	case failure == nil || failure.Code == contract.Unavailable:
		return cause
	}
	return j.update(ctx, func(c *model.Checkpoint) error { return c.Fail(c.Attempt, failure) })
}

// quiesce makes sure that no turn runs in the source, and that none starts until the capture has ended.
func (j *checkpointJob) quiesce(ctx context.Context) error {
	if j.record.Quiet || j.record.Of != "" {
		return nil
	}
	source := j.record.Ref.SourceEnvironmentID()
	j.steps.Environments.AwaitNoTurns(ctx, source, quietTimeout)
	if err := j.steps.Checkpoints.BeginCapture(ctx, j.record); err != nil {
		return err
	}
	open, err := j.db.Sessions.AnyOpen(ctx, source)
	if err != nil {
		return err
	}
	if open {
		return contract.Errorf(contract.FailedPrecondition,
			"environment %s has a turn that has not ended; send the request again once it has", source).WithEnvironment(source).WithRetry()
	}
	return j.update(ctx, func(c *model.Checkpoint) error {
		c.Quiet = true
		return nil
	})
}

// take captures the checkpoint. It returns errUnwanted as soon as that is deleted, given up or taken over.
func (j *checkpointJob) take(ctx context.Context) (content model.Content, _ error) {
	wanted := func(c model.Checkpoint) bool { return c.Capturing() && j.holds(c) }
	err := j.while(ctx, wanted, func(ctx context.Context) (err error) {
		if j.record.Of != "" {
			content, err = j.name(ctx, j.record.Of)
		} else {
			content, err = j.takeSandbox(ctx)
		}
		return err
	})
	return content, err
}

// takeSandbox captures the source as it is now, in each way that its provider has. A provider's own snapshot is taken beside
// the mesh's, because it also has what lies outside the workspace and the home.
func (j *checkpointJob) takeSandbox(ctx context.Context) (content model.Content, err error) {
	// Agents may have left credentials in their home, which a fork must not get.
	if err := j.sandboxes.scrub(ctx, j.record.AtProvider()); err != nil {
		return content, err
	}
	if j.sandboxes.descriptor.Capabilities.HasSnapshots() {
		if content, err = j.takeFiles(ctx); err != nil {
			return content, err
		}
	}
	snapshotter, ok := j.sandboxes.provider.(providers.Snapshotter)
	if !ok {
		return content, nil
	}
	err = j.sandboxes.call(ctx, "checkpoint", contract.MaxTransferTime, func(ctx context.Context) (err error) {
		// Cancelling the call would not stop the provider, and its snapshot could then appear after it was deleted.
		ctx, cancel := wait.Outlive(ctx, providerTimeout)
		defer cancel()
		content.ProviderSnapshot, err = snapshotter.Snapshot(ctx, j.record.SandboxID, j.snapshotName())
		return err
	})
	return content, err
}

func (j *checkpointJob) takeFiles(ctx context.Context) (model.Content, error) {
	source, err := j.db.Environments.Get(ctx, j.record.Tenant, j.record.Ref.SourceEnvironmentID())
	if err != nil {
		return model.Content{}, err
	}
	if !j.record.IsTo(source.Value.Instance) {
		return model.Content{}, providers.ErrNotFound
	}
	taken, err := snapshots{j.worker}.take(ctx, source.Value, snapshot.Taking{Cause: contract.CauseCheckpoint})
	if errors.Is(err, snapshot.ErrFenced) {
		return model.Content{}, providers.ErrNotFound
	}
	if err != nil {
		return model.Content{}, explainSnapshot(err)
	}
	return j.name(ctx, taken.ID)
}

// name makes one of the source's snapshots the checkpoint's. The checkpoint has a timeline of its own, and so outlives its source.
func (j *checkpointJob) name(ctx context.Context, snapshotID string) (model.Content, error) {
	c := j.record
	source, own := j.db.Snapshots.Of(c.Tenant, c.Ref.SourceEnvironmentID()), j.db.Snapshots.Of(c.Tenant, c.Owner())
	if err := source.Pin(ctx, snapshotID, c.Owner()); err != nil {
		return model.Content{}, err
	}
	if err := own.Share(ctx, source, snapshotID, true); err != nil {
		return model.Content{}, err
	}
	size, err := own.Collect(ctx)
	return model.Content{Timeline: c.Owner(), SnapshotID: snapshotID, Bytes: size}, err
}

func (j *checkpointJob) snapshotName() string {
	return "agentmesh-" + j.db.Keyring.Digest("snapshot", j.record.Owner())
}

// remove deletes whatever the attempt has made, and records that.
func (j *checkpointJob) remove(ctx context.Context) error {
	if err := j.deleteContent(ctx); err != nil {
		return err
	}
	return j.update(ctx, func(c *model.Checkpoint) error {
		c.MarkRemoved(store.Now())
		return nil
	})
}

func (j *checkpointJob) deleteContent(ctx context.Context) error {
	c := j.record
	if err := j.db.Snapshots.Of(c.Tenant, c.Ref.SourceEnvironmentID()).Unpin(ctx, c.Owner()); err != nil {
		return err
	}
	if err := j.db.Snapshots.Of(c.Tenant, c.Owner()).Delete(ctx); err != nil {
		return err
	}
	snapshotter, keepsItsOwn := j.sandboxes.provider.(providers.Snapshotter)
	if !keepsItsOwn {
		return j.db.Archives.Delete(ctx, c.Owner())
	}
	err := j.sandboxes.call(ctx, "delete_checkpoint", providerTimeout, func(ctx context.Context) error {
		return snapshotter.DeleteSnapshot(ctx, j.snapshotName())
	})
	return providerError("delete the snapshot", err)
}
