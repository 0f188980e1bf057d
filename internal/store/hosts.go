package store

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
)

// Hosts knows the machines of host-bound providers. A host is present while it has a worker.
// It is watched from the time that it has work, so that the reconciler notices if it stays away.
type Hosts struct {
	bucket *kv.Bucket
	table  kv.Table[string]
	// drained holds the number of sandboxes that are left on each host that is being drained.
	drained kv.Table[int]
}

const (
	presentPrefix = "host."
	watchedPrefix = "watched."
	drainedPrefix = "drained."
	givenUpPrefix = "given-up."
)

func newHosts(registry *kv.Bucket, keyring *kv.Keyring) Hosts {
	return Hosts{registry, kv.NewTable[string](registry, keyring), kv.NewTable[int](registry, keyring)}
}

// Renew says that a host has a worker, for ttl more.
func (h Hosts) Renew(ctx context.Context, host model.Route, ttl time.Duration) error {
	return h.table.Expiring(ttl).Put(ctx, presentPrefix+host.Tokens(), host.Host)
}

// Present reports whether a host has a worker.
func (h Hosts) Present(ctx context.Context, host model.Route) (bool, error) {
	return h.has(ctx, presentPrefix, host)
}

// Watch adds a host to those that are watched.
func (h Hosts) Watch(ctx context.Context, host model.Route) error {
	return h.table.Put(ctx, watchedPrefix+host.Tokens(), host.Host)
}

// Unwatch undoes Watch.
func (h Hosts) Unwatch(ctx context.Context, host model.Route) error {
	return h.bucket.Delete(ctx, watchedPrefix+host.Tokens())
}

// Watched returns the hosts that are watched.
func (h Hosts) Watched(ctx context.Context) ([]model.Route, error) { return h.list(ctx, watchedPrefix) }

// Drain keeps new sandboxes off a host, until Resume is called.
func (h Hosts) Drain(ctx context.Context, host model.Route) error {
	return h.drained.Put(ctx, drainedPrefix+host.Tokens(), math.MaxInt32)
}

// CountDrained records how many sandboxes a worker has found on its host, if that is being drained.
func (h Hosts) CountDrained(ctx context.Context, host model.Route, sandboxes int) error {
	_, err := h.drained.Upsert(ctx, drainedPrefix+host.Tokens(), func(left *int, exists bool) error {
		if !exists || *left == sandboxes {
			return kv.ErrUnchanged
		}
		*left = sandboxes
		return nil
	})
	return err
}

// LeftOn returns the last such count. It is very large until there is one, and 0 for a host that is not being drained.
func (h Hosts) LeftOn(ctx context.Context, host model.Route) (int, error) {
	row, err := h.drained.Get(ctx, drainedPrefix+host.Tokens())
	if errors.Is(err, kv.ErrNotFound) {
		return 0, nil
	}
	return row.Value, err
}

// Resume undoes Drain.
func (h Hosts) Resume(ctx context.Context, host model.Route) error {
	return h.bucket.Delete(ctx, drainedPrefix+host.Tokens())
}

// Drained reports whether new sandboxes are kept off a host.
func (h Hosts) Drained(ctx context.Context, host model.Route) (bool, error) {
	return h.has(ctx, drainedPrefix, host)
}

// GiveUp says that a host which has no worker will not come back, so that nobody waits for it.
func (h Hosts) GiveUp(ctx context.Context, host model.Route) error {
	if err := h.table.Put(ctx, givenUpPrefix+host.Tokens(), host.Host); err != nil {
		return err
	}
	if err := h.bucket.Delete(ctx, presentPrefix+host.Tokens()); err != nil { // Its last worker may have died only just now.
		return err
	}
	return h.Watch(ctx, host)
}

// Return undoes GiveUp, for a host that has come back after all.
func (h Hosts) Return(ctx context.Context, host model.Route) error {
	if givenUp, err := h.GivenUp(ctx, host); !givenUp {
		return err
	}
	return h.bucket.Delete(ctx, givenUpPrefix+host.Tokens())
}

// GivenUp reports whether GiveUp has been called since the host last had a worker.
func (h Hosts) GivenUp(ctx context.Context, host model.Route) (bool, error) {
	return h.has(ctx, givenUpPrefix, host)
}

func (h Hosts) has(ctx context.Context, prefix string, host model.Route) (bool, error) {
	entry, err := h.bucket.Get(ctx, prefix+host.Tokens())
	return entry.Value != nil, err
}

// Known returns the hosts that are present, watched or drained, in order.
func (h Hosts) Known(ctx context.Context) ([]model.Route, error) {
	return h.list(ctx, presentPrefix, watchedPrefix, drainedPrefix)
}

// list returns the hosts whose keys have one of the prefixes, in order and each once.
func (h Hosts) list(ctx context.Context, prefixes ...string) ([]model.Route, error) {
	var hosts []model.Route
	for _, prefix := range prefixes {
		for entry, err := range h.bucket.Scan(ctx, prefix+"*.*", 0) {
			if err != nil {
				return nil, err
			}
			provider, host, _ := strings.Cut(strings.TrimPrefix(entry.Key, prefix), ".")
			hosts = append(hosts, model.Route{Provider: provider, Host: host})
		}
	}
	slices.SortFunc(hosts, func(a, b model.Route) int { return strings.Compare(a.Tokens(), b.Tokens()) })
	return slices.Compact(hosts), nil
}
