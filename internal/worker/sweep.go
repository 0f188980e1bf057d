package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// sweeper compares the provider's sandboxes with the records. It deletes the sandboxes that no record wants,
// and tells the records whose sandboxes have died.
type sweeper struct{ *worker }

// start sweeps from time to time, until stop is called.
func (s sweeper) start(ctx context.Context) (stop func()) {
	stopMonitoring := func() {}
	if monitor, ok := s.sandboxes.provider.(providers.Monitor); ok {
		// The first check comes before any job is served, because a reboot has ended every sandbox.
		s.reportDead(ctx, monitor)
		stopMonitoring = wait.Every(ctx, s.config.Lease, func(ctx context.Context) { s.reportDead(ctx, monitor) })
	}
	stopSweeping := wait.Every(ctx, s.config.SweepInterval, func(ctx context.Context) {
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("the sweep is incomplete")
		}
	})
	return func() {
		stopSweeping()
		stopMonitoring()
	}
}

// reportDead reports the sandboxes that the provider knows to have died, so that no replay of a key returns one.
func (s sweeper) reportDead(ctx context.Context, monitor providers.Monitor) {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	for dead, err := range monitor.Dead(ctx) {
		if err == nil {
			_, err = s.steps.Environments.ReportSandbox(ctx, dead.Tenant, dead.EnvironmentID, dead.ID, providers.Stopped)
		}
		if store.IgnoreMissing(err) != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not check for dead sandboxes")
		}
	}
}

// sweep makes one comparison, unless another worker of the route makes it in this period.
func (s sweeper) sweep(ctx context.Context) error {
	_, lists := s.sandboxes.provider.(providers.Lister)
	_, inspects := s.sandboxes.provider.(providers.Inspector)
	if !lists && !inspects {
		return nil
	}
	mine, err := s.db.Workers.ClaimSweep(ctx, s.sandboxes.route, s.id, s.config.SweepInterval*3/2)
	if !mine {
		return err
	}
	listedAt := store.Now()
	listed, err := s.sandboxes.list(ctx, "")
	if err != nil {
		return err
	}
	err = s.removeUnwanted(ctx, listed, listedAt)
	if !inspects {
		return err
	}
	return errors.Join(err, s.reportMissing(ctx, listed))
}

// removeUnwanted deletes orphans and extras. A record is written before its create is sent,
// and is read here after the list was made. So a create in flight is never mistaken for an orphan.
func (s sweeper) removeUnwanted(ctx context.Context, listed []providers.Sandbox, listedAt time.Time) (firstProblem error) {
	for _, sandbox := range listed {
		row, err := s.db.Environments.Get(ctx, sandbox.Tenant, sandbox.EnvironmentID)
		if store.IgnoreMissing(err) != nil {
			return err
		}
		what := "a sandbox that has no record"
		if err == nil {
			what = s.unwantedAs(row.Value, sandbox, listedAt)
		}
		if what == "" {
			continue
		}
		if err := s.sandboxes.discard(ctx, sandbox, what); firstProblem == nil {
			firstProblem = err
		}
	}
	return firstProblem
}

// unwantedAs describes a listed sandbox that its environment does not want. It returns "" for one that must be left alone.
func (s sweeper) unwantedAs(env model.Environment, sandbox providers.Sandbox, listedAt time.Time) string {
	instance := env.Instance
	switch {
	case env.Provider != s.sandboxes.descriptor.Name:
		return "" // Another configured provider uses the same account.
	case !env.View().EndedAt.Before(listedAt):
		return "" // It was destroyed after the list was made. If it is still there, the next sweep finds it.
	case !instance.Sent || env.Status().Ended() || sandbox.Token != s.sandboxes.token(env):
		return "a sandbox that its record has given up"
	case instance.SandboxID != "" && instance.SandboxID != sandbox.ID:
		return "an extra sandbox"
	default:
		return ""
	}
}

// reportMissing asks about each live environment's sandbox that the list does not show as running.
// A list may lag, so being absent from it proves nothing.
func (s sweeper) reportMissing(ctx context.Context, listed []providers.Sandbox) (firstProblem error) {
	running := map[string]bool{}
	for _, sandbox := range listed {
		running[sandbox.EnvironmentID] = !sandbox.Stopped
	}
	for live, err := range s.db.Live.On(ctx, s.sandboxes.route) {
		if err != nil {
			return err
		}
		if running[live.ID] {
			continue
		}
		if err := s.checkLive(ctx, live); firstProblem == nil {
			firstProblem = err
		}
	}
	return firstProblem
}

func (s sweeper) checkLive(ctx context.Context, live store.RecordID) error {
	row, err := s.db.Environments.Get(ctx, live.Tenant, live.ID)
	env := row.Value
	if store.IsMissing(err) || env.Status().Gone() {
		return s.db.Live.Remove(ctx, s.sandboxes.route, live)
	}
	if !env.Ready() {
		return err
	}
	state, err := s.sandboxes.state(ctx, env.Instance.SandboxID)
	if err != nil || state == providers.Running {
		return err
	}
	_, err = s.steps.Environments.ReportSandbox(ctx, env.Tenant, env.ID, env.Instance.SandboxID, state)
	return err
}
