package coordinator

import (
	"cmp"
	"context"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/providers"
)

// providerDirectory finds providers by name, among those that workers have announced and those that are configured.
type providerDirectory struct {
	announced   *store.Providers
	configured  []providers.Descriptor
	defaultName string
}

func newProviderDirectory(announced *store.Providers, config Config) providerDirectory {
	d := providerDirectory{announced: announced, defaultName: config.DefaultProvider}
	for _, descriptor := range config.Providers {
		d.configured = append(d.configured, catalog.Offer(descriptor, preset.All()))
	}
	return d
}

// orDefault returns the name of the provider that a request means.
func (d providerDirectory) orDefault(name string) string { return cmp.Or(name, d.defaultName) }

func (d providerDirectory) list(ctx context.Context) ([]contract.Provider, error) {
	return d.announced.List(ctx, d.configured)
}

// describe returns a provider's announced descriptor, or else its configured one.
func (d providerDirectory) describe(ctx context.Context, name string) (providers.Descriptor, error) {
	descriptor, known, err := d.announced.Get(ctx, name)
	if known || err != nil {
		return descriptor, err
	}
	for _, descriptor := range d.configured {
		if descriptor.Name == name {
			return descriptor, nil
		}
	}
	list, err := d.list(ctx)
	if err != nil {
		return providers.Descriptor{}, err
	}
	names := make([]string, len(list))
	for i, provider := range list {
		names[i] = provider.Name
	}
	return providers.Descriptor{}, contract.Errorf(contract.InvalidArgument,
		"provider %.64q is not configured and no worker has ever announced it; the providers are: %s", name, strings.Join(names, ", ")).
		WithField("provider")
}
