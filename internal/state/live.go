package state

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/kv"
)

// The index of live sandboxes lets a worker compare its provider's list with
// the records, without reading all records. No tenant's name begins as its keys do.
func liveKey(route Route, tenant, id string) string {
	return "_live." + route.tokens() + "." + tenant + "." + id
}

func (e Environment) liveKey() string {
	return liveKey(Route{e.Provider, e.Attempt.Host}, e.Tenant, e.ID)
}

// IndexLive is called before an environment is marked as running.
func (s *Store) IndexLive(ctx context.Context, env Environment) error {
	return s.addToIndex(ctx, env.liveKey())
}

// Live names an environment that was in the index of live sandboxes.
type Live struct{ Tenant, ID string }

// ForgetLive removes an entry for good.
func (s *Store) ForgetLive(ctx context.Context, route Route, live Live) error {
	return s.index.Delete(ctx, liveKey(route, live.Tenant, live.ID))
}

// ListLive yields a route's running environments, and some that are starting or have ended.
func (s *Store) ListLive(ctx context.Context, route Route) iter.Seq2[Live, error] {
	return func(yield func(Live, error) bool) {
		for entry, err := range s.index.Scan(ctx, liveKey(route, "*", "*"), 0) {
			var live Live
			if tokens := strings.Split(entry.Key, "."); err == nil {
				live = Live{tokens[len(tokens)-2], tokens[len(tokens)-1]}
			}
			if !yield(live, err) {
				return
			}
		}
	}
}

// ClaimSweep reports whether a worker is the one to sweep a route in this period.
func (s *Store) ClaimSweep(ctx context.Context, route Route, worker string, period time.Duration) (bool, error) {
	row, err := s.sweeps.Expiring(max(period, time.Second)).Upsert(ctx, "sweep."+route.tokens(), func(sweeper *string, exists bool) error {
		if exists && *sweeper != worker {
			return kv.ErrUnchanged
		}
		*sweeper = worker
		return nil
	})
	return err == nil && row.Value == worker, err
}
