package worker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/store/objects"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// checkpointSlots is small, since each capture keeps a core busy.
	checkpointSlots = 8
	// quietPatience is how long a checkpoint waits for its source's turns to end.
	quietPatience = 5 * time.Second
)

// checkpointJob is a worker's hold on one checkpoint.
type checkpointJob struct {
	*Worker
	// record is as this job last wrote or read it.
	record state.Checkpoint
	lease  kv.Lease
}

// driveCheckpoint works on a record until it needs no worker.
func (w *Worker) driveCheckpoint(ctx context.Context, tenant, id string) error {
	row, err := w.store.Checkpoints(tenant).Update(ctx, id, func(record *state.Checkpoint) error {
		if host := record.Route().Host; !record.NeedsWorker() || (host != "" && host != w.route.Host) {
			return errNothingToDo // If it is another host's, that has a job of its own.
		}
		if rest := record.Trouble.Rest(); rest > 0 {
			return jsio.Later(rest)
		}
		return record.Lease.Acquire(ctx, w.id, w.store.WorkerAlive)
	})
	if err != nil {
		return err
	}
	job := &checkpointJob{w, row.Value, row.Value.Lease}
	ctx, span := telemetry.Start(telemetry.Continue(ctx, job.record.TraceParent), "job.checkpoint", "tenant", tenant, "checkpoint", id)
	defer span.End("")
	if job.record.Capturing() {
		err = job.capture(ctx)
	}
	if err == nil && job.record.NeedsWorker() {
		err = job.remove(ctx)
	}
	if err == nil {
		zerolog.Ctx(ctx).Info().Msg("checkpoint " + string(job.record.Status))
	}
	return err
}

// update changes the record, unless the lease has moved on.
func (j *checkpointJob) update(ctx context.Context, change func(*state.Checkpoint) error) error {
	row, err := j.store.Checkpoints(j.record.Tenant).Update(ctx, j.record.Ref.CheckpointID, func(record *state.Checkpoint) error {
		if record.Lease != j.lease {
			return kv.ErrLeaseLost
		}
		return change(record)
	})
	if err == nil {
		j.record = row.Value
	}
	return err
}

// capture takes the checkpoint, and records either its content or why there can be none.
func (j *checkpointJob) capture(ctx context.Context) error {
	var content state.Content
	err := j.quiesce(ctx)
	if err == nil {
		content, err = j.take(ctx)
	}
	failure := refusalIn(err)
	switch {
	case errors.Is(err, providers.ErrNotFound) || contract.CodeOf(err) == contract.NotFound:
		failure = contract.Errorf(contract.Gone, "the source's sandbox ended before it was captured").WithEnvironment(j.record.Ref.Source.EnvironmentID)
	case errors.Is(err, jsio.ErrFull): // Another attempt would only fill the disk again.
		failure = jsio.ErrFull
	case errors.Is(err, errUnwanted):
	case err != nil && (failure == nil || failure.Code == contract.Unavailable):
		return err
	}
	err = j.update(ctx, func(record *state.Checkpoint) error { return record.Settle(content, failure) })
	if kept := j.record.Content.Object; err == nil && kept.Owner != "" {
		_ = j.store.Archives.Keep(ctx, kept) // Otherwise a predecessor's chunks go with the checkpoint.
	}
	return err
}

// quiesce makes sure that no turn runs in the source, and that none starts until the capture has ended.
func (j *checkpointJob) quiesce(ctx context.Context) error {
	if j.record.Quiet {
		return nil
	}
	source := j.record.Ref.Source.EnvironmentID
	j.awaitTurns(ctx, source, quietPatience)
	if err := j.store.BeginCapture(ctx, j.record); err != nil {
		return err
	}
	if open, err := j.store.HasOpenTurns(ctx, source); err != nil {
		return err
	} else if open {
		return contract.Errorf(contract.FailedPrecondition, "environment %s has a turn that has not ended; send the request again once it has", source).WithEnvironment(source).WithRetry()
	}
	return j.update(ctx, func(record *state.Checkpoint) error { record.Quiet = true; return nil })
}

var errUnwanted = errors.New("the checkpoint is no longer this job's to take")

// take stops as soon as the checkpoint is deleted, given up or taken over.
func (j *checkpointJob) take(ctx context.Context) (content state.Content, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer wait.Go(ctx, func(ctx context.Context) {
		unwanted := func(record state.Checkpoint) bool { return !record.Capturing() || record.Lease != j.lease }
		if _, err := j.store.Checkpoints(j.record.Tenant).Await(ctx, j.record.Ref.CheckpointID, unwanted); err == nil {
			cancel(errUnwanted)
		}
	})()
	err = j.calls.do(ctx, "checkpoint", contract.MaxTransferTime, func(ctx context.Context) (err error) {
		if j.descriptor.Input {
			if _, err := j.provider.(providers.Executor).Exec(ctx, j.record.SandboxID, providers.Command{Script: acp.ScrubScript(), Timeout: contract.ToMillis(providerTimeout)}); err != nil {
				return err
			}
		}
		if snapshotter, keeps := j.provider.(providers.Snapshotter); keeps {
			// Stopping the call would not stop the provider, whose snapshot could then appear after its deletion.
			ctx, cancel := wait.Outlive(ctx, providerTimeout)
			defer cancel()
			content.Snapshot, err = snapshotter.Snapshot(ctx, j.record.SandboxID, j.snapshotName())
		} else {
			content.Object, err = j.archive(ctx)
		}
		return err
	})
	if errors.Is(context.Cause(ctx), errUnwanted) {
		err = errUnwanted
	}
	return content, err
}

func (j *checkpointJob) snapshotName() string {
	return "agentmesh-" + j.store.Keyring.Digest("snapshot", j.record.Owner())
}

func (j *checkpointJob) archive(ctx context.Context) (objects.Ref, error) {
	files, err := j.provider.(providers.Archiver).Archive(ctx, j.record.SandboxID)
	if err != nil {
		return objects.Ref{}, err
	}
	compressed := archive.Pipe(func(w io.Writer) error {
		encoder, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		if _, err := io.Copy(encoder, files); err != nil {
			return err
		}
		return encoder.Close()
	})
	defer compressed.Close()
	defer files.Close() // First, since the pipe waits for its reading to end.
	limit := min(contract.MaxTransferBytes, cmp.Or(j.record.Budget, contract.MaxTransferBytes))
	object, err := j.store.Archives.Put(ctx, j.record.Owner(), compressed, limit)
	if errors.Is(err, objects.ErrTooLarge) {
		err = contract.Errorf(contract.TooLarge, "compressed, the workspace and the home are larger than the %d bytes that there is room for; delete what forks do not need", limit)
	}
	return object, err
}

// remove deletes whatever the attempt has made, and records that.
func (j *checkpointJob) remove(ctx context.Context) error {
	if snapshotter, keeps := j.provider.(providers.Snapshotter); keeps {
		if err := j.calls.do(ctx, "delete_checkpoint", providerTimeout, func(ctx context.Context) error { return snapshotter.DeleteSnapshot(ctx, j.snapshotName()) }); err != nil {
			return providerError("delete the snapshot", err)
		}
	} else if err := j.store.Archives.Delete(ctx, j.record.Owner()); err != nil {
		return err
	}
	return j.update(ctx, (*state.Checkpoint).MarkRemoved)
}

// failCheckpoint gives up a capture that keeps failing, which holds up its source's turns. A deletion is tried for good.
func (w *Worker) failCheckpoint(ctx context.Context, tenant, id string, cause error) error {
	_, err := w.store.Checkpoints(tenant).Update(ctx, id, func(record *state.Checkpoint) error {
		if err := w.letGo(&record.Lease, &record.Trouble, cause); err != nil || !record.Capturing() || !record.Trouble.Hopeless(min(w.config.GiveUpAfter, w.config.ReadyTimeout)) {
			return err
		}
		return record.Settle(state.Content{}, contract.Errorf(contract.ProviderFailed, "taking the checkpoint kept failing; the worker's log has the cause").WithRetry())
	})
	return err
}
