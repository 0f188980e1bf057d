package builtin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/clibridge"
	"github.com/agentmesh/agentmesh/providers/computesdk"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/local"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

// opener makes a provider. The sandboxes of this machine take their settings from flags.
type opener func(context.Context, local.Config) (_ providers.Provider, release func(), _ error)

// kind is a type of provider. It checks an entry's settings, and returns the way to open that provider.
type kind func(settings jsonx.Value) (opener, error)

var kinds = map[string]kind{
	local.Name:      onThisMachine(false),
	local.HostName:  onThisMachine(true),
	e2b.Name:        remote(e2b.New),
	daytona.Name:    remote(daytona.New),
	computesdk.Name: remote(computesdk.New),
	tangle.Name:     remote(tangle.New),
	clibridge.Name:  remote(clibridge.New),
}

func remote[Config any, P interface {
	providers.Provider
	Close()
}](open func(context.Context, Config) (P, error)) kind {
	return func(settings jsonx.Value) (opener, error) {
		var config Config
		_, err := jsonx.Decode(settings, &config)
		return func(ctx context.Context, _ local.Config) (providers.Provider, func(), error) {
			provider, err := open(ctx, config)
			return provider, provider.Close, err
		}, err
	}
}

func onThisMachine(unconfined bool) kind {
	return func(settings jsonx.Value) (opener, error) {
		_, err := jsonx.Decode(settings, &contract.Empty{})
		return func(ctx context.Context, config local.Config) (providers.Provider, func(), error) {
			config.Unconfined = unconfined
			if unconfined {
				zerolog.Ctx(ctx).Warn().Msg(hostWarning())
			}
			provider, err := local.New(ctx, config)
			if errors.Is(err, local.ErrNoNamespaces) {
				err = fmt.Errorf("%w\n  %s\n  Or run without isolation: --provider host", err, local.Remedy)
			}
			return provider, func() {}, err
		}, err
	}
}

func hostWarning() string {
	if local.CheckHostConfinement() != nil {
		return "the provider host runs commands UNCONFINED, with this user's files and network"
	}
	return "the provider host confines only files: commands share this user's network and processes"
}

// Local reports whether the entry's sandboxes are on the worker's own machine.
func (e Entry) Local() bool { return e.Type == local.Name || e.Type == local.HostName }

// Open returns the entry's provider, and the way to close it.
func (e Entry) Open(ctx context.Context, sandboxes local.Config) (providers.Provider, func(), error) {
	open, _ := kinds[e.Type](e.settings) // It was checked when it was read.
	provider, closeProvider, err := open(ctx, sandboxes)
	if err != nil {
		return nil, nil, fmt.Errorf("provider %s: %w", e.Type, err)
	}
	return provider, closeProvider, nil
}

// Role returns a worker for the entry alone, with queues and slots of its own, so that a slow provider delays no other.
func (e Entry) Role(config worker.Config, sandboxes local.Config) program.Role {
	config.Concurrency, config.Slots = cmp.Or(e.Concurrency, config.Concurrency), cmp.Or(e.Slots, config.Slots)
	return func(ctx context.Context, db *store.Store, ready func()) error {
		provider, closeProvider, err := e.Open(ctx, sandboxes)
		if err != nil {
			return err
		}
		defer closeProvider()
		return worker.Run(ctx, db, provider, config, ready)
	}
}
