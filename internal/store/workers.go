package store

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Workers knows which workers are alive. A worker is alive for as long as it renews its presence,
// and each of its leases lasts exactly that long.
type Workers struct {
	bucket   *kv.Bucket
	presence kv.Table[workerPresence]
	sweepers kv.Table[string]
}

type workerPresence struct {
	ID       string `json:"id"`
	Provider string `json:"provider"`
	// Layout is the version that the worker writes. Workers of the first release leave it out.
	Layout int `json:"layout,omitzero"`
}

func newWorkers(registry *kv.Bucket, keyring *kv.Keyring) Workers {
	return Workers{registry, kv.NewTable[workerPresence](registry, keyring), kv.NewTable[string](registry, keyring)}
}

func workerKey(id string) string { return "worker." + id }

// Renew keeps a worker alive for ttl more, by the server's clock.
func (w Workers) Renew(ctx context.Context, id, provider string, ttl time.Duration) error {
	return w.presence.Expiring(ttl).Put(ctx, workerKey(id), workerPresence{ID: id, Provider: provider, Layout: layoutVersion})
}

// Remove ends a worker's presence, and with it all of its leases.
func (w Workers) Remove(ctx context.Context, id string) error {
	return w.bucket.Delete(ctx, workerKey(id))
}

// Alive reports whether a worker is still renewing its presence. It is a [kv.Presence].
func (w Workers) Alive(ctx context.Context, id string) (bool, error) {
	entry, err := w.bucket.Get(ctx, workerKey(id))
	return entry.Value != nil, err
}

// ClaimSweep reports whether a worker is the one that sweeps a route. The claim lasts for the period, and its holder can renew it.
func (w Workers) ClaimSweep(ctx context.Context, route model.Route, id string, period time.Duration) (bool, error) {
	sweepers := w.sweepers.Expiring(max(period, time.Second))
	row, err := sweepers.Upsert(ctx, "sweep."+route.Tokens(), func(sweeper *string, exists bool) error {
		if exists && *sweeper != id {
			return kv.ErrUnchanged
		}
		*sweeper = id
		return nil
	})
	return err == nil && row.Value == id, err
}

func fullSweepKey(route model.Route) string { return "fullsweep." + route.Tokens() }

// AskForFullSweep has the worker that next sweeps a route compare its stopped sandboxes too.
func (w Workers) AskForFullSweep(ctx context.Context, route model.Route) error {
	return w.sweepers.Expiring(24*time.Hour).Put(ctx, fullSweepKey(route), "asked")
}

// TakeFullSweep reports whether a full sweep of a route has been asked for since the last call.
func (w Workers) TakeFullSweep(ctx context.Context, route model.Route) (asked bool, _ error) {
	entry, err := w.bucket.Get(ctx, fullSweepKey(route))
	if err != nil || entry.Value == nil {
		return false, err
	}
	return true, w.bucket.Delete(ctx, entry.Key)
}

// all returns the live workers by id. The map drops the repeat of a worker that renews during the scan.
func (w Workers) all(ctx context.Context) (map[string]workerPresence, error) {
	workers := map[string]workerPresence{}
	for row, err := range w.presence.Scan(ctx, workerKey("*")) {
		if err != nil {
			return nil, err
		}
		workers[row.Value.ID] = row.Value
	}
	return workers, nil
}

// requireLayout returns an error while a worker of an earlier layout version is alive.
func (w Workers) requireLayout(ctx context.Context, version int) error {
	workers, err := w.all(ctx)
	for _, worker := range workers {
		if worker.Layout < version {
			return contract.Errorf(contract.Unavailable,
				"worker %s of provider %s is of an earlier release, which cannot serve beside this one; stop every such worker",
				worker.ID, worker.Provider)
		}
	}
	return err
}
