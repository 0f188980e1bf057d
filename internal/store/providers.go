package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// descriptorFreshness is how long a descriptor is used after it was read. Every create needs one, and it is large and
// seldom changes. A stale one does no harm, because the worker checks the request against its own claims again.
const descriptorFreshness = 100 * time.Millisecond

// Providers holds what each provider claims to support.
type Providers struct {
	table   kv.Table[providers.Descriptor]
	workers Workers
	hosts   Hosts
	// cache holds a cachedDescriptor for each name.
	cache sync.Map
}

type cachedDescriptor struct {
	descriptor providers.Descriptor
	readAt     time.Time
}

func providerKey(name string) string { return "provider." + name }

// Announce makes a provider known. It stays known when its workers stop, so that work for it can queue up.
func (p *Providers) Announce(ctx context.Context, descriptor providers.Descriptor) error {
	return p.table.Put(ctx, providerKey(descriptor.Name), descriptor)
}

// Get returns the last descriptor that was announced under a name. The caller must not change it.
func (p *Providers) Get(ctx context.Context, name string) (_ providers.Descriptor, known bool, _ error) {
	if !providers.ValidName(name) {
		return providers.Descriptor{}, false, nil
	}
	entry, _ := p.cache.Load(name)
	if cached, ok := entry.(cachedDescriptor); ok && time.Since(cached.readAt) < descriptorFreshness {
		return cached.descriptor, true, nil
	}
	began := time.Now()
	row, err := p.table.Get(ctx, providerKey(name))
	if errors.Is(err, kv.ErrNotFound) {
		return providers.Descriptor{}, false, nil
	}
	if err != nil {
		return providers.Descriptor{}, false, err
	}
	p.cache.Store(name, cachedDescriptor{row.Value, began})
	return row.Value, true, nil
}

// Served reports whether a route has a worker.
func (p *Providers) Served(ctx context.Context, route model.Route) (bool, error) {
	if route.Host != "" {
		return p.hosts.Present(ctx, route)
	}
	workers, err := p.workers.all(ctx)
	for _, worker := range workers {
		if worker.Provider == route.Provider {
			return true, nil
		}
	}
	return false, err
}

// List returns the configured providers and those that were ever announced, by name, with their workers and machines.
func (p *Providers) List(ctx context.Context, configured []providers.Descriptor) ([]contract.Provider, error) {
	descriptors := map[string]providers.Descriptor{}
	for _, descriptor := range configured {
		descriptors[descriptor.Name] = descriptor
	}
	for row, err := range p.table.Scan(ctx, providerKey("*")) {
		if err != nil {
			return nil, err
		}
		descriptors[row.Value.Name] = row.Value
	}
	workers, err := p.workers.all(ctx)
	if err != nil {
		return nil, err
	}
	hosts, err := p.hosts.list(ctx, presentPrefix)
	if err != nil {
		return nil, err
	}
	workerCounts, machines := map[string]int{}, map[string][]string{}
	for _, worker := range workers {
		workerCounts[worker.Provider]++
	}
	for _, host := range hosts {
		machines[host.Provider] = append(machines[host.Provider], host.Host)
	}

	var list []contract.Provider
	for _, name := range slices.Sorted(maps.Keys(descriptors)) {
		d := descriptors[name]
		runsTurnsItself := slices.ContainsFunc(d.Backends, func(b providers.Backend) bool { return b.Driver == "" })
		list = append(list, contract.Provider{
			Name: name, Capabilities: d.Capabilities, CreateGuarantee: d.CreateGuarantee, Backends: d.BackendNames(),
			Workers: workerCounts[name], Machines: machines[name], Reattach: d.Processes || runsTurnsItself, Gateway: d.HasMeshGateway(),
		})
	}
	return list, nil
}
