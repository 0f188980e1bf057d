// Package adapter makes a worker of a provider that is not part of the mesh.
package adapter

import (
	"context"
	"flag"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers"
)

// Main is the whole of a worker program. It has the flags and variables of
// adapter-worker that apply to any provider, and those of [flag.CommandLine].
// open is called once they are parsed. Main serves until SIGINT or SIGTERM, and exits on a failure.
func Main(name string, open func(context.Context) (providers.Provider, error)) {
	program.Main(name, "Creates sandboxes and runs their turns. Run any number.", func(flags *pflag.FlagSet) program.Role {
		flags.AddGoFlagSet(flag.CommandLine)
		config := worker.Flags(flags)
		program.DrainFlag(flags, &config.DrainTimeout, program.DefaultDrainTimeout)
		return func(ctx context.Context, db *store.Store, ready func()) error {
			provider, err := open(ctx)
			if err != nil {
				return err
			}
			return worker.Run(ctx, db, provider, *config, ready)
		}
	})
}
