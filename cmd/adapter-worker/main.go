// Command adapter-worker creates its providers' sandboxes and runs their turns.
package main

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/app/builtin"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers/local"
)

func main() {
	program.Main("adapter-worker", "Creates sandboxes and runs their turns. Run any number.", func(flags *pflag.FlagSet) program.Role {
		name := flags.String("provider", "", "a provider with its defaults: local, which is the default without --config; "+
			"e2b, daytona, tangle, cli-bridge; or host, which ISOLATES NOTHING")
		file := flags.String("config", "", "JSON file that lists the providers to serve, with their settings")
		data := flags.String("data", program.DefaultDataDir(),
			"directory of the sandboxes; workers that share it take over each other's turns")
		config, sandboxes := worker.Flags(flags), builtin.LocalFlags(flags)
		program.DrainFlag(flags, &config.DrainTimeout, program.DefaultDrainTimeout)

		return func(ctx context.Context, db *store.Store, ready func()) error {
			entries, err := builtin.Load(*file)
			if err != nil {
				return err
			}
			if *name != "" || *file == "" {
				entry, err := builtin.Named(cmp.Or(*name, local.Name))
				if err != nil {
					return err
				}
				entries = append(entries, entry)
			}
			config.Dir, sandboxes.Dir = filepath.Join(*data, "workers"), *data
			var roles []program.Role
			for _, entry := range entries {
				roles = append(roles, entry.Role(*config, *sandboxes))
			}
			return program.Together(roles...)(ctx, db, ready)
		}
	})
}
