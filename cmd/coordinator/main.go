// Command coordinator answers the mesh's commands and reconciles its records.
package main

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/coordinator"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local/claims"
)

func main() {
	program.Main("coordinator", "Answers commands and reconciles records. Run any number.", func(flags *pflag.FlagSet) program.Role {
		config := coordinator.Flags(flags)
		program.DrainFlag(flags, &config.DrainTimeout, program.DefaultDrainTimeout)
		flags.StringSliceVar(&config.Tenants, "tenants", config.Tenants, "tenants besides those of \"agentmesh tenant add\"")
		flags.StringVar(&config.DefaultProvider, "default-provider", config.DefaultProvider, "provider of a create that names none")
		config.PreviewDomain.Flag(flags)
		known := flags.StringSlice("providers", []string{claims.Local},
			"built-in providers whose work queues up before any worker has announced them")

		return func(ctx context.Context, db *store.Store, ready func()) (err error) {
			if config.Providers, err = describe(*known...); err != nil {
				return err
			}
			config.PreviewDomain = config.PreviewDomain.OnBridge(program.DefaultHTTPPort)
			return coordinator.Run(ctx, db, *config, ready)
		}
	})
}

// describe returns the descriptors of built-in providers whose claims depend on no settings.
func describe(names ...string) ([]providers.Descriptor, error) {
	var descriptors []providers.Descriptor
	for _, name := range names {
		descriptor, ok := claims.Describe(name)
		if !ok {
			return nil, fmt.Errorf("provider %q is known once a worker has announced it; only %s and %s can be known before",
				name, claims.Local, claims.Host)
		}
		descriptors = append(descriptors, descriptor)
	}
	return descriptors, nil
}
