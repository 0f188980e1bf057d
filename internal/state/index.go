package state

import (
	"cmp"
	"context"
	"iter"
	"strings"

	"github.com/agentmesh/agentmesh/kv"
)

// An index entry is written once and never changed, so the order of revisions
// is the order of creation, and a revision is a cursor. Its value is only its format version.
var indexValue = []byte("1")

func environmentIndexKey(tenant, id string) string { return tenant + ".env." + id }

func turnIndexKey(tenant, environmentID, runID string) string {
	return tenant + ".run." + environmentID + "." + runID
}

func usageIndexKey(tenant, owner, environmentID, runID string) string {
	return tenant + ".usage." + owner + "." + environmentID + "." + runID
}

func (t Turn) usageIndexKey() string {
	return usageIndexKey(t.Tenant, kv.Hash(t.BillingOwner), t.Ref.EnvironmentID, t.Ref.RunID)
}

// IndexEnvironment makes an environment appear in lists.
func (s *Store) IndexEnvironment(ctx context.Context, env Environment) error {
	return s.addToIndex(ctx, environmentIndexKey(env.Tenant, env.ID))
}

// UnlistEnvironment undoes IndexEnvironment.
func (s *Store) UnlistEnvironment(ctx context.Context, env Environment) error {
	return s.index.Delete(ctx, environmentIndexKey(env.Tenant, env.ID))
}

// IndexTurn makes a turn appear in lists.
func (s *Store) IndexTurn(ctx context.Context, turn Turn) error {
	return s.addToIndex(ctx, turnIndexKey(turn.Tenant, turn.Ref.EnvironmentID, turn.Ref.RunID))
}

// addToIndex does not bring back an entry that retention has removed.
func (s *Store) addToIndex(ctx context.Context, key string) error {
	return s.index.Insert(ctx, key, indexValue)
}

// IndexEntry is the id of a record, and its place in the index.
type IndexEntry struct {
	ID       string
	Position uint64
}

// ListEnvironments yields a tenant's environments after a position.
func (s *Store) ListEnvironments(ctx context.Context, tenant string, after uint64) iter.Seq2[IndexEntry, error] {
	return s.list(ctx, environmentIndexKey(tenant, "*"), after)
}

// ListTurns yields an environment's turns after a position.
func (s *Store) ListTurns(ctx context.Context, tenant, environmentID string, after uint64) iter.Seq2[IndexEntry, error] {
	if !validID(environmentPrefix, environmentID) {
		return func(func(IndexEntry, error) bool) {}
	}
	return s.list(ctx, turnIndexKey(tenant, environmentID, "*"), after)
}

// ListUsage yields the turns that have usage or a billing owner, after a position. An empty filter matches all.
func (s *Store) ListUsage(ctx context.Context, tenant, billingOwner, environmentID string, after uint64) iter.Seq2[IndexEntry, error] {
	if environmentID != "" && !validID(environmentPrefix, environmentID) {
		return func(func(IndexEntry, error) bool) {}
	}
	owner := "*"
	if billingOwner != "" {
		owner = kv.Hash(billingOwner)
	}
	return s.list(ctx, usageIndexKey(tenant, owner, cmp.Or(environmentID, "*"), "*"), after)
}

func (s *Store) list(ctx context.Context, filter string, after uint64) iter.Seq2[IndexEntry, error] {
	return func(yield func(IndexEntry, error) bool) {
		for entry, err := range s.index.Browse(ctx, filter, after) {
			if !yield(IndexEntry{entry.Key[strings.LastIndexByte(entry.Key, '.')+1:], entry.Revision}, err) {
				return
			}
		}
	}
}

// ForgetEnvironment deletes an ended environment's record, which frees its key.
func (s *Store) ForgetEnvironment(ctx context.Context, env Environment) error {
	if err := s.UnlistEnvironment(ctx, env); err != nil {
		return err
	}
	_, err := s.Environments(env.Tenant).Update(ctx, env.ID, func(*Environment) error { return kv.ErrDelete })
	return err
}

// ForgetTurn deletes an ended turn's record, and its interactions.
func (s *Store) ForgetTurn(ctx context.Context, turn Turn) error {
	if err := s.index.Delete(ctx, turnIndexKey(turn.Tenant, turn.Ref.EnvironmentID, turn.Ref.RunID)); err != nil {
		return err
	}
	if turn.Result.Usage != nil || turn.BillingOwner != "" {
		if err := s.index.Delete(ctx, turn.usageIndexKey()); err != nil {
			return err
		}
	}
	if turn.MayAsk {
		if err := s.forgetAsks(ctx, turn.Ref.RunID); err != nil {
			return err
		}
	}
	_, err := s.Turns(turn.Tenant).Update(ctx, turn.Ref.RunID, func(*Turn) error { return kv.ErrDelete })
	return err
}
