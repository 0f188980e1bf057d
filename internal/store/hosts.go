package store

import (
	"context"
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
}

const (
	presentPrefix = "host."
	watchedPrefix = "watched."
)

func newHosts(registry *kv.Bucket, keyring *kv.Keyring) Hosts {
	return Hosts{registry, kv.NewTable[string](registry, keyring)}
}

// Renew says that a host has a worker, for ttl more.
func (h Hosts) Renew(ctx context.Context, host model.Route, ttl time.Duration) error {
	return h.table.Expiring(ttl).Put(ctx, presentPrefix+host.Tokens(), host.Host)
}

// Present reports whether a host has a worker.
func (h Hosts) Present(ctx context.Context, host model.Route) (bool, error) {
	entry, err := h.bucket.Get(ctx, presentPrefix+host.Tokens())
	return entry.Value != nil, err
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

// list returns the hosts whose keys have a prefix, in order and each once.
func (h Hosts) list(ctx context.Context, prefix string) ([]model.Route, error) {
	var hosts []model.Route
	for entry, err := range h.bucket.Scan(ctx, prefix+"*.*", 0) {
		if err != nil {
			return nil, err
		}
		provider, host, _ := strings.Cut(strings.TrimPrefix(entry.Key, prefix), ".")
		hosts = append(hosts, model.Route{Provider: provider, Host: host})
	}
	slices.SortFunc(hosts, func(a, b model.Route) int { return strings.Compare(a.Tokens(), b.Tokens()) })
	return slices.Compact(hosts), nil
}
