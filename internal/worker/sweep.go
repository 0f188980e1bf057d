package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// sweeper compares the provider's sandboxes with the records. It deletes the sandboxes that no record wants,
// and tells the records whose sandboxes have died.
type sweeper struct {
	*worker
	// fullSweepAt is when the stopped sandboxes are next compared too. They can be very many, and seldom change.
	fullSweepAt time.Time
	// needsFull says that this worker has a reason for a full sweep, which it must pass on if another worker sweeps the route.
	needsFull bool
}

// fullSweepInterval is the time between two full sweeps of a worker that stays present.
const fullSweepInterval = 24 * time.Hour

// start sweeps from time to time, until stop is called. It makes a full sweep whenever sweepDue fires,
// because environments may have ended or gone elsewhere while the worker was away, or because its host is being drained.
func (s *sweeper) start(ctx context.Context, sweepDue <-chan struct{}) (stop func()) {
	stopMonitoring := func() {}
	if monitor, ok := s.sandboxes.provider.(providers.Monitor); ok {
		// The first check comes before any job is served, because a reboot has ended every sandbox.
		s.reportDead(ctx, monitor)
		stopMonitoring = wait.Every(ctx, s.config.Lease, func(ctx context.Context) { s.reportDead(ctx, monitor) })
	}
	stopSweeping := wait.Go(ctx, func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-sweepDue:
				s.needsFull = true
			case <-time.After(s.config.SweepInterval):
			}
			if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("the sweep is incomplete")
			}
		}
	})
	return func() {
		stopSweeping()
		stopMonitoring()
	}
}

// reportDead reports the sandboxes that the provider knows to have died, so that no replay of a key returns one.
func (s *sweeper) reportDead(ctx context.Context, monitor providers.Monitor) {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	for dead, err := range monitor.Dead(ctx) {
		if err == nil {
			err = s.confirmDead(ctx, dead)
		}
		if store.IgnoreMissing(err) != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not check for dead sandboxes")
		}
	}
}

// confirmDead asks again once it has read the record, because the sandbox may have been woken since it was listed.
func (s *sweeper) confirmDead(ctx context.Context, dead providers.Sandbox) error {
	row, err := s.db.Environments.Get(ctx, dead.Tenant, dead.EnvironmentID)
	env, state := row.Value, providers.Stopped
	if err != nil || env.Instance.SandboxID != dead.ID {
		return err
	}
	if env.Instance.Can.Stop {
		if state, err = s.sandboxes.state(ctx, dead.ID); err != nil || state == providers.Running {
			return err
		}
	}
	_, err = s.steps.Environments.ReportSandbox(ctx, env.Tenant, env.ID, env.Instance.Binding(), state)
	return err
}

// sweep makes one comparison, unless another worker of the route makes it in this period.
func (s *sweeper) sweep(ctx context.Context) error {
	_, lists := s.sandboxes.provider.(providers.Lister)
	_, inspects := s.sandboxes.provider.(providers.Inspector)
	if !lists && !inspects {
		return nil
	}
	mine, err := s.claim(ctx)
	if !mine {
		return err
	}
	listedAt := store.Now()
	full := !listedAt.Before(s.fullSweepAt)
	listed, err := s.sandboxes.list(ctx, providers.Filter{Awake: !full})
	if err != nil {
		return err
	}
	err = s.compareListed(ctx, listed, listedAt)
	if full && s.sandboxes.route.Host != "" {
		err = errors.Join(err, s.db.Hosts.CountDrained(ctx, s.sandboxes.route, len(listed)))
	}
	if err != nil {
		s.fullSweepAt = time.Time{} // What has failed may be a stopped sandbox, which only a full sweep finds again.
	} else if full {
		s.fullSweepAt = listedAt.Add(fullSweepInterval)
	}
	if !inspects {
		return err
	}
	return errors.Join(err, s.reportMissing(ctx, listed))
}

// claim reports whether this worker sweeps the route in this period. It sets fullSweepAt if any worker needs a full sweep.
func (s *sweeper) claim(ctx context.Context) (mine bool, _ error) {
	route := s.sandboxes.route
	if s.needsFull {
		if err := s.db.Workers.AskForFullSweep(ctx, route); err != nil {
			return false, err
		}
		s.needsFull = false
	}
	if mine, err := s.db.Workers.ClaimSweep(ctx, route, s.id, s.config.SweepInterval*3/2); !mine {
		return false, err
	}
	asked, err := s.db.Workers.TakeFullSweep(ctx, route)
	if asked {
		s.fullSweepAt = time.Time{}
	}
	return err == nil, err
}

// compareListed deletes orphans and extras. A record is written before its create is sent,
// and is read here after the list was made. So a create in flight is never mistaken for an orphan.
func (s *sweeper) compareListed(ctx context.Context, listed []providers.Sandbox, listedAt time.Time) (firstProblem error) {
	for _, sandbox := range listed {
		row, err := s.db.Environments.Get(ctx, sandbox.Tenant, sandbox.EnvironmentID)
		switch {
		case store.IsMissing(err):
			err = s.sandboxes.discard(ctx, sandbox, "a sandbox that has no record")
		case err != nil:
			return err
		default:
			err = s.compare(ctx, row.Value, sandbox, listedAt)
		}
		if firstProblem == nil {
			firstProblem = err
		}
	}
	return firstProblem
}

// compare deals with one listed sandbox of an environment.
func (s *sweeper) compare(ctx context.Context, env model.Environment, sandbox providers.Sandbox, listedAt time.Time) error {
	instance, changedAt := env.Instance, env.History.Current().At
	current := instance.Sent && sandbox.Token == s.sandboxes.token(env)
	leftover, unsaved := env.Saved.Leftover(sandbox.ID)
	switch {
	case env.Provider != s.sandboxes.descriptor.Name && (current || env.FirstProvider == ""):
		// Another configured provider uses the same account. Only an environment that has moved can have left a sandbox here.
		return nil
	case env.Status().Ended() && !changedAt.Before(listedAt):
		return nil // It was destroyed after the list was made. If it is still there, the next sweep finds it.
	case unsaved && !env.Status().Gone():
		return s.recoverFiles(ctx, env, sandbox, leftover)
	case !current || env.Status().Ended():
		return s.sandboxes.discard(ctx, sandbox, "a sandbox that its record has given up")
	case instance.SandboxID != "" && instance.SandboxID != sandbox.ID:
		return s.sandboxes.discard(ctx, sandbox, "an extra sandbox")
	case env.Status() == contract.EnvironmentStopped && (!sandbox.Stopped || instance.HostLost):
		// Its host is back, or the sandbox was woken behind the mesh's back. The list may lag, so the provider is asked.
		state, err := s.sandboxes.state(ctx, sandbox.ID)
		if err == nil {
			_, err = s.steps.Environments.ReportSandbox(ctx, env.Tenant, env.ID, instance.Binding(), state)
		}
		return err
	default:
		return nil
	}
}

// recoverFiles is for a sandbox whose environment has gone on elsewhere. It ends its processes, makes a snapshot of its
// unsaved files, and only then deletes it. One whose files cannot be read is kept for as long as the environment.
func (s *sweeper) recoverFiles(ctx context.Context, env model.Environment, sandbox providers.Sandbox, left model.Leftover) error {
	instance := providers.Instance{SandboxID: sandbox.ID}
	if err := s.sandboxes.stop(ctx, instance); err != nil && !errors.Is(err, providers.ErrNotFound) {
		return providerError("stop a sandbox that was left behind", err)
	}
	if !s.sandboxes.descriptor.FilesAtRest {
		return nil
	}
	taking := snapshot.Taking{Cause: contract.CauseRecovered, Verify: true}
	recovered, err := snapshots{s.worker}.takeOf(ctx, env, instance, left.KeptOut, taking)
	if err != nil {
		return providerError("save the files of a sandbox that was left behind", err)
	}
	zerolog.Ctx(ctx).Warn().Str("environment", env.ID).Str("snapshot", recovered.ID).
		Msg("saved the files of a sandbox that was left behind")
	_, err = s.db.Environments.Update(ctx, env.Tenant, env.ID, func(env *model.Environment) error {
		env.Saved.Recovered(sandbox.ID)
		return nil
	})
	if err != nil {
		return err
	}
	return s.sandboxes.discard(ctx, sandbox, "a sandbox that was left behind")
}

// reportMissing asks about each live environment's sandbox that the list does not show as running.
// A list may lag, so being absent from it proves nothing.
func (s *sweeper) reportMissing(ctx context.Context, listed []providers.Sandbox) (firstProblem error) {
	running := map[string]bool{}
	for _, sandbox := range listed {
		running[sandbox.EnvironmentID] = running[sandbox.EnvironmentID] || !sandbox.Stopped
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

func (s *sweeper) checkLive(ctx context.Context, live store.RecordID) error {
	row, err := s.db.Environments.Get(ctx, live.Tenant, live.ID)
	env := row.Value
	if store.IsMissing(err) || (err == nil && !needsWatching(env, s.sandboxes.route)) {
		return s.unlist(ctx, live)
	}
	if !env.Ready() {
		return err
	}
	state, err := s.sandboxes.state(ctx, env.Instance.SandboxID)
	if err != nil || state == providers.Running {
		return err
	}
	_, err = s.steps.Environments.ReportSandbox(ctx, env.Tenant, env.ID, env.Instance.Binding(), state)
	return err
}

func needsWatching(env model.Environment, on model.Route) bool {
	return env.Route() == on && !env.Status().Gone() && env.Status() != contract.EnvironmentStopped
}

// unlist takes an environment off the route's list. It puts it back if it has woken meanwhile, and may have found itself listed.
func (s *sweeper) unlist(ctx context.Context, live store.RecordID) error {
	if err := s.db.Live.Remove(ctx, s.sandboxes.route, live); err != nil {
		return err
	}
	row, err := s.db.Environments.Get(ctx, live.Tenant, live.ID)
	if err != nil || !needsWatching(row.Value, s.sandboxes.route) {
		return store.IgnoreMissing(err)
	}
	return s.db.Live.Add(ctx, row.Value)
}
