// Command adapter-worker creates one provider's sandboxes and runs their turns.
package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/program"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/worker"
	"github.com/agentmesh/agentmesh/providers/local"
)

func main() {
	program.Main("adapter-worker", "Creates sandboxes and runs their turns. Run any number.", func(flags *pflag.FlagSet) program.Role {
		name := flags.String("provider", local.Name, "local, or host to run commands UNCONFINED")
		data := flags.String("data", program.DefaultDataDir(), "directory of the sandboxes; workers that share it take over each other's turns")
		config, sandboxes := program.WorkerFlags(flags)

		return func(ctx context.Context, store *state.Store, ready func()) error {
			if _, err := program.BuiltIn(*name); err != nil {
				return err
			}
			config.Dir, sandboxes.Dir = filepath.Join(*data, "workers"), *data
			if sandboxes.Unconfined = *name == local.HostName; sandboxes.Unconfined {
				zerolog.Ctx(ctx).Warn().Msg("the provider host runs commands UNCONFINED, with this user's files and network")
			}
			provider, err := local.New(ctx, *sandboxes)
			if errors.Is(err, local.ErrNoNamespaces) {
				return fmt.Errorf("%w\n  %s\n  Or run without confinement: --provider host", err, local.Remedy)
			}
			if err != nil {
				return err
			}
			return worker.Run(ctx, store, provider, *config, ready)
		}
	})
}
