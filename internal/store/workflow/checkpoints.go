package workflow

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// Checkpoints has the steps that follow from the changes of a checkpoint.
type Checkpoints struct{ db *store.Store }

// Drive takes the steps that follow from a checkpoint's status: it lists the checkpoint, and queues its job or counts its size.
func (s Checkpoints) Drive(ctx context.Context, row store.CheckpointRow) error {
	c, id := row.Value, row.Value.Ref.CheckpointID
	if c.Status == contract.CheckpointPending || c.Status == contract.CheckpointReady {
		if err := s.db.Index.Add(ctx, store.CheckpointEntry(c)); err != nil {
			return err
		}
	}
	if !c.NeedsWorker() {
		return s.db.StoredBytes.Keep(ctx, c.Tenant, id, c.Content.Size())
	}
	return s.db.Jobs.Enqueue(ctx, store.NewJob(c.Route(), store.CheckpointJob, c.Tenant, id), c.Lease, row.Revision)
}

// BeginCapture holds back new turns of a checkpoint's source, which must be running. The same write records the use.
func (s Checkpoints) BeginCapture(ctx context.Context, c model.Checkpoint) error {
	_, err := s.db.Environments.Update(ctx, c.Tenant, c.Ref.SourceEnvironmentID(), func(env *model.Environment) error {
		now := store.Now()
		if !c.IsTo(env.Instance) {
			return contract.Errorf(contract.FailedPrecondition, "environment %s has stopped meanwhile; send the request again", env.ID).
				WithEnvironment(env.ID).WithRetry()
		}
		if err := env.Use(now); err != nil && !errors.Is(err, kv.ErrUnchanged) {
			return err
		}
		env.Captures.Begin(c, now)
		return nil
	})
	return err
}

// EndCapture lets the turns of a checkpoint's source go on.
func (s Checkpoints) EndCapture(ctx context.Context, c model.Checkpoint) error {
	_, err := s.db.Environments.Update(ctx, c.Tenant, c.Ref.SourceEnvironmentID(), func(env *model.Environment) error {
		return env.Captures.End(c, store.Now())
	})
	return store.IgnoreMissing(err)
}

// AwaitCaptures returns once no checkpoint that is being taken of env needs it any longer, or once giveUp returns true.
func (s Checkpoints) AwaitCaptures(ctx context.Context, env model.Environment, giveUp func() bool) error {
	for _, capture := range env.Captures {
		if !capture.Active(time.Now()) {
			continue
		}
		_, err := s.db.Checkpoints.Await(ctx, env.Tenant, capture.CheckpointID, func(c model.Checkpoint) bool {
			return !c.Capturing() || c.Attempt != capture.Attempt || giveUp()
		})
		if store.IgnoreMissing(err) != nil {
			return err
		}
	}
	return nil
}

// Fail gives up the attempt that c shows, unless that attempt has ended. A worker then removes what it wrote.
func (s Checkpoints) Fail(ctx context.Context, c model.Checkpoint, failure *contract.Error) error {
	_, err := s.db.Checkpoints.Update(ctx, c.Tenant, c.Ref.CheckpointID, func(current *model.Checkpoint) error {
		return current.Fail(c.Attempt, failure)
	})
	return err
}

// HoldForFork keeps a checkpoint from being deleted while a fork may need it. It is called before the fork's record is written.
func (s Checkpoints) HoldForFork(ctx context.Context, fork model.Environment) error {
	_, err := s.db.Checkpoints.Update(ctx, fork.Tenant, fork.Fork.Ref.SourceCheckpointID, func(c *model.Checkpoint) error {
		if refusal := c.RequireReady(); refusal != nil {
			return refusal
		}
		if c.Forks.Full(fork.ID, contract.MaxForks) {
			if _, err := s.auditForks(ctx, c); err != nil {
				return err
			}
		}
		if c.Forks.Full(fork.ID, contract.MaxForks) {
			return contract.Errorf(contract.ResourceExhausted,
				"the checkpoint has its limit of %d live forks; destroy one", contract.MaxForks).
				WithRetryAfter(store.QuotaRetryAfter)
		}
		c.Forks.Take(fork.ID, fork.Instance.Generation, store.Now())
		return nil
	})
	return err
}

// Forks are the forks that keep a checkpoint from being deleted.
type Forks struct {
	// Live holds environment ids, in order.
	Live []string
	// Admitting says that another fork has taken its hold, and its record may be about to appear.
	Admitting bool
}

// auditForks returns the forks that still need a checkpoint, and drops the holds of all others from c.
func (s Checkpoints) auditForks(ctx context.Context, c *model.Checkpoint) (forks Forks, _ error) {
	for key, hold := range c.Forks {
		row, err := s.db.Environments.AtKey(ctx, key)
		if store.IgnoreMissing(err) != nil {
			return Forks{}, err
		}
		env, exists := row.Value, err == nil
		written := exists && env.Instance.Generation >= hold.Generation
		switch {
		case exists && env.Fork.Ref.SourceCheckpointID != c.Ref.CheckpointID:
			delete(c.Forks, key) // A fork of another checkpoint won the race for the key.
		case exists && env.CountsAsLive():
			forks.Live = append(forks.Live, env.ID)
		case !written && !hold.Leaked(time.Now()):
			forks.Admitting = true
		default:
			delete(c.Forks, key)
		}
	}
	slices.Sort(forks.Live)
	return forks, nil
}

// BeginDeleting begins to delete a checkpoint unless it has forks, which it then returns.
// A fork takes its hold in the same record, so the two cannot race.
func (s Checkpoints) BeginDeleting(ctx context.Context, tenant, id string) (_ store.CheckpointRow, blockers Forks, _ error) {
	row, err := s.db.Checkpoints.Update(ctx, tenant, id, func(c *model.Checkpoint) (err error) {
		blockers = Forks{}
		if c.Status == contract.CheckpointDeleting || c.Status == contract.CheckpointDeleted {
			return kv.ErrUnchanged
		}
		if blockers, err = s.auditForks(ctx, c); err != nil {
			return err
		}
		if len(blockers.Live) > 0 || blockers.Admitting {
			return kv.ErrUnchanged
		}
		c.BeginDeleting(store.Now())
		return nil
	})
	return row, blockers, err
}

// Unlist removes all that is stored of a deleted or failed checkpoint, except its record.
func (s Checkpoints) Unlist(ctx context.Context, c model.Checkpoint) error {
	// A worker has removed the content already. This removes what another may have written after losing its lease.
	if err := s.db.Archives.Delete(ctx, c.Owner()); err != nil {
		return err
	}
	if err := s.db.Snapshots.Of(c.Tenant, c.Owner()).Delete(ctx); err != nil {
		return err
	}
	return s.db.Index.Remove(ctx, store.CheckpointEntry(c))
}

// Forget deletes the record of a deleted or failed checkpoint, which frees its key.
func (s Checkpoints) Forget(ctx context.Context, c model.Checkpoint) error {
	if err := s.Unlist(ctx, c); err != nil {
		return err
	}
	_, err := s.db.Checkpoints.Update(ctx, c.Tenant, c.Ref.CheckpointID, func(current *model.Checkpoint) error {
		if current.Attempt != c.Attempt {
			return kv.ErrUnchanged
		}
		return kv.ErrDelete
	})
	return err
}
