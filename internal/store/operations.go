package store

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Operations holds the claims of operation ids, by which execs, cancels, clean-ups and restores are safe to send again.
type Operations struct {
	bucket *kv.Bucket
	table  kv.Table[model.Operation]
}

// OperationID names a claim, and says how long it is kept.
type OperationID struct {
	key     string
	keptFor time.Duration
	// lasting, if set, is the key of a copy of the claim, without its outcome, which is kept for as long as its environment.
	lasting string
}

// LastingWith has the claim last as long as an environment that outlives its sandbox. Its outcome, which can be large, does not.
func (id OperationID) LastingWith(env model.Environment) OperationID {
	if env.Keeping != nil {
		id.lasting = lastingKey(env.ID, id.key)
	}
	return id
}

// lastingPrefix begins the keys that last as long as an environment.
func lastingPrefix(environmentID string) string { return "op." + environmentID + "." }

func lastingKey(environmentID, name string) string {
	return lastingPrefix(environmentID) + kv.Hash(name)
}

// ExecID names the claim of an exec. Its operation id counts within one environment.
func ExecID(tenant, environmentID, operationID string, keptFor time.Duration) OperationID {
	return OperationID{key: "exec." + kv.Hash(tenant, "exec", environmentID, operationID), keptFor: keptFor}
}

// CancelID names the claim of a turn's cancel. Its operation id counts within one environment.
func CancelID(tenant, environmentID, operationID string, keptFor time.Duration) OperationID {
	return OperationID{key: "cancel." + kv.Hash(tenant, "cancel", environmentID, operationID), keptFor: keptFor}
}

// CleanupID names the claim of a checkpoint.delete or a fork.destroy. Its operation id counts within the tenant.
func CleanupID(tenant, operationID string, keptFor time.Duration) OperationID {
	return OperationID{key: "cancel." + kv.Hash(tenant, "cleanup", operationID), keptFor: keptFor}
}

// Claim stores an operation under an id that is free, and returns whichever operation then has the id.
// It reports whether that is the caller's. If admit is not nil it is called before a free id is taken, and can refuse.
func (s Operations) Claim(
	ctx context.Context, id OperationID, mine model.Operation, admit func() error,
) (holder model.Operation, first bool, _ error) {
	// The call tells this claim from an equal one, also if the write is applied and its acknowledgement is lost.
	mine.Call = rand.Text()
	row, err := s.table.Expiring(id.keptFor).Upsert(ctx, id.key, func(stored *model.Operation, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		*stored = mine
		if admit == nil {
			return nil
		}
		return admit()
	})
	if first = err == nil && row.Value.Call == mine.Call; !first || id.lasting == "" {
		return row.Value, first, err
	}

	row, err = s.table.Upsert(ctx, id.lasting, func(stored *model.Operation, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		*stored = mine
		return nil
	})
	if err != nil || row.Value.Call == mine.Call {
		return row.Value, err == nil, err
	}
	// The id was used so long ago that its outcome is gone. The claim goes back to that first use.
	return row.Value, false, s.table.Expiring(id.keptFor).Put(ctx, id.key, row.Value)
}

// Complete stores the outcome of an operation that the caller has claimed.
func (s Operations) Complete(ctx context.Context, id OperationID, done model.Operation) error {
	return s.changeOwn(ctx, id, done.Call, func(stored *model.Operation) error {
		*stored = done
		return nil
	})
}

// Release frees the id of an operation that the caller has claimed, and that had no effect.
func (s Operations) Release(ctx context.Context, id OperationID, claimed model.Operation) error {
	if id.lasting != "" {
		if err := s.bucket.Delete(ctx, id.lasting); err != nil {
			return err
		}
	}
	return s.changeOwn(ctx, id, claimed.Call, func(*model.Operation) error { return kv.ErrDelete })
}

func (s Operations) changeOwn(ctx context.Context, id OperationID, call string, change func(*model.Operation) error) error {
	_, err := s.table.Expiring(id.keptFor).Update(ctx, id.key, func(stored *model.Operation) error {
		if stored.Call != call {
			return kv.ErrUnchanged
		}
		return change(stored)
	})
	return err
}

// Await returns an operation as soon as done accepts it. The error is [kv.ErrNotFound] if its id has been released.
func (s Operations) Await(ctx context.Context, id OperationID, done func(model.Operation) bool) (model.Operation, error) {
	row, err := s.table.Await(ctx, id.key, done)
	return row.Value, err
}

// KeepRestore remembers a restore that has succeeded, once the environment's record is to tell of another.
func (s Operations) KeepRestore(ctx context.Context, env model.Environment) error {
	done := model.Operation{RequestDigest: env.Restore.RequestDigest, Undo: env.Restore.Undo}
	return s.table.Put(ctx, lastingKey(env.ID, "restore."+env.Restore.OperationID), done)
}

// Restore returns what KeepRestore has remembered under an operation id, and reports whether there is anything.
func (s Operations) Restore(ctx context.Context, environmentID, operationID string) (model.Operation, bool, error) {
	row, err := s.table.Get(ctx, lastingKey(environmentID, "restore."+operationID))
	if errors.Is(err, kv.ErrNotFound) {
		return model.Operation{}, false, nil
	}
	return row.Value, err == nil, err
}

// Forget deletes the claims that have lasted with an environment, and its [Lineages].
func (s Operations) Forget(ctx context.Context, environmentID string) error {
	for entry, err := range s.bucket.Scan(ctx, lastingPrefix(environmentID)+">", 0) {
		if err == nil {
			err = s.bucket.Delete(ctx, entry.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
