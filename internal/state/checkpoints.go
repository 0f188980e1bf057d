package state

import (
	"cmp"
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// CheckpointRow is a checkpoint's record at one revision.
type CheckpointRow = kv.Row[Checkpoint]

// Checkpoints returns a tenant's view of the checkpoints.
func (s *Store) Checkpoints(tenant string) Records[Checkpoint] {
	return Records[Checkpoint]{
		table: s.checkpoints, prefix: checkpointPrefix, tenant: tenant,
		owner: func(c Checkpoint) (string, string) { return c.Tenant, c.Ref.CheckpointID },
		missing: func() error {
			return contract.Errorf(contract.NotFound, "there is no such checkpoint; checkpoint.list shows those that exist")
		},
	}
}

func checkpointIndexKey(tenant, environmentID, id string) string {
	return tenant + ".ckp." + environmentID + "." + id
}

func (c Checkpoint) indexKey() string {
	return checkpointIndexKey(c.Tenant, c.Ref.Source.EnvironmentID, c.Ref.CheckpointID)
}

// ListCheckpoints yields a tenant's checkpoints after a position: one environment's, or all.
func (s *Store) ListCheckpoints(ctx context.Context, tenant, environmentID string, after uint64) iter.Seq2[IndexEntry, error] {
	if environmentID != "" && !validID(environmentPrefix, environmentID) {
		return func(func(IndexEntry, error) bool) {}
	}
	return s.list(ctx, checkpointIndexKey(tenant, cmp.Or(environmentID, "*"), "*"), after)
}

// DriveCheckpoint takes the steps that follow from a checkpoint's status.
func (s *Store) DriveCheckpoint(ctx context.Context, row CheckpointRow) error {
	c := row.Value
	if c.Status == contract.CheckpointPending || c.Status == contract.CheckpointReady {
		if err := s.addToIndex(ctx, c.indexKey()); err != nil {
			return err
		}
	}
	if !c.NeedsWorker() {
		return s.keep(ctx, c.Tenant, c.Ref.CheckpointID, c.Content.Object.Bytes)
	}
	return s.enqueue(ctx, Job{c.Route(), CheckpointJob, c.Tenant, c.Ref.CheckpointID}, c.Lease, row.Revision)
}

// UnlistCheckpoint removes all that is stored of a deleted or failed checkpoint, other than its record.
func (s *Store) UnlistCheckpoint(ctx context.Context, c Checkpoint) error {
	// Once more, for what a worker wrote after it had lost its lease.
	if err := s.Archives.Delete(ctx, c.Owner()); err != nil {
		return err
	}
	return s.index.Delete(ctx, c.indexKey())
}

// ForgetCheckpoint deletes the record of a checkpoint that is deleted or failed, which frees its key.
func (s *Store) ForgetCheckpoint(ctx context.Context, c Checkpoint) error {
	if err := s.UnlistCheckpoint(ctx, c); err != nil {
		return err
	}
	_, err := s.Checkpoints(c.Tenant).Update(ctx, c.Ref.CheckpointID, func(current *Checkpoint) error {
		if current.Attempt != c.Attempt {
			return kv.ErrUnchanged
		}
		return kv.ErrDelete
	})
	return err
}
