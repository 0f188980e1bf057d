package store

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Operations holds the claims of operation ids, by which execs, cancels and clean-ups are safe to send again.
type Operations struct{ table kv.Table[model.Operation] }

// OperationID names a claim, and says how long it is kept.
type OperationID struct {
	key     string
	keptFor time.Duration
}

// ExecID names the claim of an exec. Its operation id counts within one environment.
func ExecID(tenant, environmentID, operationID string, keptFor time.Duration) OperationID {
	return OperationID{"exec." + kv.Hash(tenant, "exec", environmentID, operationID), keptFor}
}

// CancelID names the claim of a turn's cancel. Its operation id counts within one environment.
func CancelID(tenant, environmentID, operationID string, keptFor time.Duration) OperationID {
	return OperationID{"cancel." + kv.Hash(tenant, "cancel", environmentID, operationID), keptFor}
}

// CleanupID names the claim of a checkpoint.delete or a fork.destroy. Its operation id counts within the tenant.
func CleanupID(tenant, operationID string, keptFor time.Duration) OperationID {
	return OperationID{"cancel." + kv.Hash(tenant, "cleanup", operationID), keptFor}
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
	return row.Value, err == nil && row.Value.Call == mine.Call, err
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
