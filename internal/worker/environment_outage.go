package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/providers"
)

// unreachableAfter is how long probes must have failed before an environment leaves the status running.
const unreachableAfter = 30 * time.Second

// probeOutage probes a sandbox that has failed to answer. Only the provider's word that it is gone ends the environment.
func (j *environmentJob) probeOutage(ctx context.Context) error {
	env := j.record
	problem := j.pingAndStopTurns(ctx)
	switch {
	case problem == nil:
		return j.update(ctx, func(current *model.Environment) error {
			return current.MarkReachable(env.Outage.Unstopped, store.Now())
		})
	case errors.Is(problem, providers.ErrNotFound):
		return j.reportLoss(ctx)
	case isThrottled(problem) || env.Captures.Active(time.Now()):
		return j.keepHeld(ctx, jsio.ErrLater)
	case env.Failures.Spans(min(unreachableAfter, j.config.GiveUpAfter)):
		if err := j.update(ctx, func(env *model.Environment) error { return env.MarkUnreachable(store.Now()) }); err != nil {
			return err
		}
	}
	return j.keepHeld(ctx, providerError("probe the sandbox", problem))
}

// pingAndStopTurns returns nil if the sandbox answers, and the turns that ended during its outage no longer run in it.
func (j *environmentJob) pingAndStopTurns(ctx context.Context) error {
	env := j.record
	pinging, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if err := j.sandboxes.ping(pinging, env.Instance.SandboxID); err != nil {
		return err
	}
	err := stopLeftoverTurns(ctx, j.worker, env)
	if err != nil && env.Failures.Spans(j.config.GiveUpAfter) && j.sandboxes.ping(ctx, env.Instance.SandboxID) == nil {
		zerolog.Ctx(ctx).Error().Err(err).Msg("gave up stopping a turn that has ended")
		return nil
	}
	return err
}

// keepHeld keeps the provider from deleting the sandbox during its outage. It returns the failure with which the job ends.
func (j *environmentJob) keepHeld(ctx context.Context, failure error) error {
	if env := j.record; !env.Ready() || !env.Instance.NeedsExtension(model.ScheduleOf(env).Horizon()) {
		return failure
	}
	return errors.Join(failure, j.extend(ctx))
}

// stopLeftoverTurns stops and releases the turns of an environment that ended while its sandbox did not answer.
func stopLeftoverTurns(ctx context.Context, w *worker, env model.Environment) error {
	for _, runID := range env.Outage.Unstopped {
		row, err := w.db.Turns.Get(ctx, env.Tenant, runID)
		if store.IsMissing(err) {
			continue
		}
		if err != nil {
			return err
		}
		if err := newExecution(w, row.Value).stopAndRelease(ctx); err != nil {
			return err
		}
	}
	return nil
}
