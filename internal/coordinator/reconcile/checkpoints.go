package reconcile

import (
	"cmp"
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// Checkpoint implements [store.Reconciler].
func (r *Reconciler) Checkpoint(ctx context.Context, row store.CheckpointRow) (time.Time, error) {
	c := row.Value
	if c.Capturing() {
		lost, err := r.hosts.lost(ctx, c.Route())
		if err != nil {
			return never, err
		}
		if lost || r.now().After(c.CaptureDeadline()) {
			return never, store.IgnoreMissing(r.abandonCheckpoint(ctx, c))
		}
	} else if err := r.steps.Checkpoints.EndCapture(ctx, c); err != nil {
		return never, err
	}
	if err := r.steps.Checkpoints.Drive(ctx, row); err != nil {
		return never, err
	}
	if c.NeedsWorker() {
		return r.recheckAt(c.Route()), nil
	}
	next, err := r.retainCheckpoint(ctx, c)
	return next, store.IgnoreMissing(err) // Another reconciler may just have deleted the record.
}

func (r *Reconciler) abandonCheckpoint(ctx context.Context, c model.Checkpoint) error {
	if err := r.db.Jobs.Drop(ctx, c.Route(), c.Tenant, c.Ref.CheckpointID); err != nil {
		return err
	}
	return r.steps.Checkpoints.Fail(ctx, c, contract.Errorf(contract.ProviderFailed,
		"no worker finished the checkpoint in time; see provider.list for workers, and send the request again").WithRetry())
}

// retainCheckpoint deletes a checkpoint that has expired, and later frees its key.
func (r *Reconciler) retainCheckpoint(ctx context.Context, c model.Checkpoint) (time.Time, error) {
	now := r.now()
	if c.Status != contract.CheckpointReady {
		if until := c.ChangedAt.Add(r.config.KeyRetention); now.Before(until) {
			return until, nil
		}
		return never, r.steps.Checkpoints.Forget(ctx, c)
	}
	if c.ExpiresAt.IsZero() || now.Before(c.ExpiresAt) {
		return c.ExpiresAt, nil
	}
	// A live fork keeps the checkpoint, and the end of that fork does not change this record. So it is tried again.
	_, _, err := r.steps.Checkpoints.BeginDeleting(ctx, c.Tenant, c.Ref.CheckpointID)
	return now.Add(min(model.Recheck, cmp.Or(r.config.CheckpointRetention, model.Recheck))), err
}
