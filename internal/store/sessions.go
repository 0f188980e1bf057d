package store

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Sessions holds the order of each session's open turns.
type Sessions struct{ table kv.Table[model.Session] }

func sessionKey(ref contract.ControlRef) string {
	return "session." + ref.EnvironmentID + "." + kv.Hash(ref.SessionID)
}

// Get returns the session of a turn. It is empty if the session has no open turn.
func (s Sessions) Get(ctx context.Context, ref contract.ControlRef) (model.Session, error) {
	return getOrZero(ctx, s.table, sessionKey(ref))
}

// Sync applies [model.Session.Sync] to the session of ref, and returns the session as it then is.
func (s Sessions) Sync(
	ctx context.Context, tenant string, ref contract.ControlRef, runID string, status contract.TurnStatus,
) (model.Session, error) {
	row, err := s.table.Upsert(ctx, sessionKey(ref), func(session *model.Session, _ bool) error {
		session.Tenant = tenant
		return session.Sync(runID, status)
	})
	return row.Value, err
}

// Of yields the sessions of an environment that have open turns.
func (s Sessions) Of(ctx context.Context, environmentID string) iter.Seq2[kv.Row[model.Session], error] {
	return s.table.Scan(ctx, "session."+environmentID+".*")
}

// OpenTurns returns the run ids of a tenant's open turns. An empty environment matches all.
// A turn may just have ended, and one that the first release admitted may be another tenant's.
func (s Sessions) OpenTurns(ctx context.Context, tenant, environmentID string) ([]string, error) {
	if environmentID != "" && !model.KindEnvironment.Valid(environmentID) {
		return nil, nil
	}
	var runIDs []string
	for row, err := range s.Of(ctx, cmp.Or(environmentID, "*")) {
		if err != nil {
			return nil, err
		}
		if cmp.Or(row.Value.Tenant, tenant) == tenant {
			runIDs = append(runIDs, row.Value.Queue...)
		}
	}
	slices.Sort(runIDs)
	return slices.Compact(runIDs), nil // A session that is written during the scan comes again at its end.
}

// AnyOpen reports whether any turn of an environment is queued or running.
func (s Sessions) AnyOpen(ctx context.Context, environmentID string) (bool, error) {
	for _, err := range s.Of(ctx, environmentID) {
		return err == nil, err
	}
	return false, nil
}
