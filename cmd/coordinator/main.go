// Command coordinator answers the mesh's commands and reconciles its records.
package main

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/coordinator"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/providers/local"
)

func main() {
	program.Main("coordinator", "Answers commands and reconciles records. Run any number.", func(flags *pflag.FlagSet) program.Role {
		config := program.CoordinatorFlags(flags)
		program.DrainFlag(flags, &config.DrainTimeout, program.DefaultDrainTimeout)
		flags.StringSliceVar(&config.Tenants, "tenants", config.Tenants, "tenants besides those of \"agentmesh tenant add\"")
		flags.StringVar(&config.DefaultProvider, "default-provider", config.DefaultProvider, "provider of a create that names none")
		known := flags.StringSlice("providers", []string{local.Name}, "built-in providers whose work queues up before any worker has announced them")

		return func(ctx context.Context, store *state.Store, ready func()) (err error) {
			if config.Providers, err = program.BuiltIn(*known...); err != nil {
				return err
			}
			return coordinator.Run(ctx, store, *config, ready)
		}
	})
}
