package worker

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// buryDead ends the running environments whose sandbox has died, so that no replay returns one.
func (w *Worker) buryDead(ctx context.Context, monitor providers.Monitor) {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	for dead, err := range monitor.Dead(ctx) {
		if err == nil {
			err = w.bury(ctx, dead)
		}
		if err != nil && contract.CodeOf(err) != contract.NotFound && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not check for dead sandboxes")
		}
	}
}

func (w *Worker) bury(ctx context.Context, dead providers.Sandbox) error {
	row, err := w.store.Environments(dead.Tenant).Get(ctx, dead.EnvironmentID)
	if env := row.Value; err == nil && env.Ready() && env.Attempt.SandboxID == dead.ID {
		_, err = w.store.EndEnvironment(ctx, env.Tenant, env.ID, contract.ReasonSandboxLost)
	}
	return err
}
