package state

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// workerPresence exists for as long as a worker keeps renewing it. Every lease
// of that worker lasts exactly as long.
type workerPresence struct {
	ID       string `json:"id"`
	Provider string `json:"provider"`
	// Layout is the version that the worker writes. The first release left it out.
	Layout int `json:"layout,omitzero"`
}

func workerKey(id string) string { return "worker." + id }

func providerKey(name string) string { return "provider." + name }

// RenewWorker keeps a worker present for ttl more, by the server's clock.
func (s *Store) RenewWorker(ctx context.Context, id, provider string, ttl time.Duration) error {
	return s.workers.Expiring(ttl).Put(ctx, workerKey(id), workerPresence{id, provider, layoutVersion})
}

// RemoveWorker ends all of a worker's leases at once.
func (s *Store) RemoveWorker(ctx context.Context, id string) error {
	return s.registry.Delete(ctx, workerKey(id))
}

// WorkerAlive is a [kv.Presence].
func (s *Store) WorkerAlive(ctx context.Context, id string) (bool, error) {
	entry, err := s.registry.Get(ctx, workerKey(id))
	return entry.Value != nil, err
}

// AnnounceProvider makes a provider known for good, so that its work queues up while no worker runs.
func (s *Store) AnnounceProvider(ctx context.Context, descriptor providers.Descriptor) error {
	return s.providers.Put(ctx, providerKey(descriptor.Name), descriptor)
}

// descriptorFreshness is how long a descriptor is used after it was read. A worker checks its own claims again.
const descriptorFreshness = 100 * time.Millisecond

type readDescriptor struct {
	providers.Descriptor
	at time.Time
}

// Provider returns the last descriptor that was announced under a name, which the caller must not change.
func (s *Store) Provider(ctx context.Context, name string) (_ providers.Descriptor, known bool, _ error) {
	if !providers.ValidName(name) {
		return providers.Descriptor{}, false, nil
	}
	// Every create asks, and a descriptor is large and seldom changes.
	cached, _ := s.descriptors.Load(name)
	last, _ := cached.(readDescriptor)
	if time.Since(last.at) < descriptorFreshness {
		return last.Descriptor, true, nil
	}
	began := time.Now()
	row, err := s.providers.Get(ctx, providerKey(name))
	if errors.Is(err, kv.ErrNotFound) {
		return providers.Descriptor{}, false, nil
	}
	if err == nil {
		s.descriptors.Store(name, readDescriptor{row.Value, began})
	}
	return row.Value, err == nil, err
}

// Providers returns, by name, the configured providers and those ever announced.
func (s *Store) Providers(ctx context.Context, configured []providers.Descriptor) ([]contract.Provider, error) {
	descriptors := map[string]providers.Descriptor{}
	for _, descriptor := range configured {
		descriptors[descriptor.Name] = descriptor
	}
	for row, err := range s.providers.Scan(ctx, providerKey("*")) {
		if err != nil {
			return nil, err
		}
		descriptors[row.Value.Name] = row.Value
	}
	// A worker that renews during the scan is seen twice.
	workers := map[workerPresence]bool{}
	counts := map[string]int{}
	for row, err := range s.workers.Scan(ctx, workerKey("*")) {
		if err != nil {
			return nil, err
		}
		if !workers[row.Value] {
			workers[row.Value] = true
			counts[row.Value.Provider]++
		}
	}
	machines, err := s.machines(ctx)
	if err != nil {
		return nil, err
	}
	var list []contract.Provider
	for _, name := range slices.Sorted(maps.Keys(descriptors)) {
		d := descriptors[name]
		list = append(list, contract.Provider{
			Name: name, Capabilities: d.Capabilities, CreateGuarantee: d.CreateGuarantee, Backends: d.BackendNames(), Workers: counts[name], Machines: machines[name],
			Reattach: d.Processes || slices.ContainsFunc(d.Backends, func(b providers.Backend) bool { return b.Driver == "" }),
		})
	}
	return list, nil
}

// RenewHost says for ttl more that a host has a worker.
func (s *Store) RenewHost(ctx context.Context, route Route, ttl time.Duration) error {
	return s.hosts.Expiring(ttl).Put(ctx, "host."+route.tokens(), route.Host)
}

// HostPresent reports whether a host has a worker.
func (s *Store) HostPresent(ctx context.Context, route Route) (bool, error) {
	entry, err := s.registry.Get(ctx, "host."+route.tokens())
	return entry.Value != nil, err
}

// machines returns the hosts that have a worker, by provider.
func (s *Store) machines(ctx context.Context) (map[string][]string, error) {
	machines := map[string][]string{}
	for entry, err := range s.registry.Scan(ctx, "host.*.*", 0) {
		if err != nil {
			return nil, err
		}
		tokens := strings.Split(entry.Key, ".")
		if at, seen := slices.BinarySearch(machines[tokens[1]], tokens[2]); !seen {
			machines[tokens[1]] = slices.Insert(machines[tokens[1]], at, tokens[2])
		}
	}
	return machines, nil
}
