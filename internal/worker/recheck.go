package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// recheckTimeout bounds a probe of a sandbox that is in use, and may be busy.
	recheckTimeout = 10 * time.Second
	// unreachableAfter is how long probes must have failed before an environment leaves running.
	unreachableAfter = 30 * time.Second
)

// ping returns nil if a sandbox that has been ready still answers. A refusal is an answer too:
// its user may have made the workspace read-only, and must be able to undo that.
func (w *Worker) ping(ctx context.Context, sandboxID string) error {
	err := w.calls.do(ctx, "probe", recheckTimeout, func(ctx context.Context) error { return w.provider.Probe(ctx, sandboxID) })
	return unlessRefusal(err)
}

func unlessRefusal(err error) error {
	if contract.CodeOf(err) == "" {
		return err
	}
	return nil
}

// recheck probes a sandbox that has failed to answer. Only the provider's word that it is gone ends the environment.
func (j *environmentJob) recheck(ctx context.Context) error {
	pinging, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	problem := j.ping(pinging, j.env.Attempt.SandboxID)
	unstopped := j.env.Outage.Unstopped
	if problem == nil {
		problem = j.stopTurns(ctx, j.env.Tenant, unstopped)
		if problem != nil && j.env.Trouble.Hopeless(j.config.GiveUpAfter) && j.ping(ctx, j.env.Attempt.SandboxID) == nil {
			zerolog.Ctx(ctx).Error().Err(problem).Msg("gave up stopping a turn that has ended")
			problem = nil
		}
	}
	_, throttled := errors.AsType[*providers.Throttled](problem)
	switch {
	case problem == nil:
		return j.update(ctx, func(env *state.Environment) error { return env.MarkReachable(unstopped) })
	case errors.Is(problem, providers.ErrNotFound):
		row, err := j.store.EndEnvironment(ctx, j.env.Tenant, j.env.ID, contract.ReasonSandboxLost)
		j.env = row.Value
		return err
	case throttled || j.env.MayBePaused():
		return j.keepHeld(ctx, jsio.ErrLater)
	case j.env.Trouble.Hopeless(min(unreachableAfter, j.config.GiveUpAfter)):
		if err := j.update(ctx, (*state.Environment).MarkUnreachable); err != nil {
			return err
		}
	}
	return j.keepHeld(ctx, providerError("probe the sandbox", problem))
}

// keepHeld keeps the provider from deleting a sandbox during its outage, and returns the failure with which the job ends.
func (j *environmentJob) keepHeld(ctx context.Context, failure error) error {
	if !j.env.NeedsExtension() {
		return failure
	}
	return errors.Join(failure, j.extend(ctx))
}

// stopTurns stops and releases turns that ended while their sandbox did not answer.
func (w *Worker) stopTurns(ctx context.Context, tenant string, runIDs []string) error {
	for _, runID := range runIDs {
		row, err := w.store.Turns(tenant).Get(ctx, runID)
		if contract.CodeOf(err) == contract.NotFound {
			continue
		}
		if err != nil {
			return err
		}
		if err := w.newTurnJob(row.Value).stopAndRelease(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (j *turnJob) stopAndRelease(ctx context.Context) error {
	if j.backend == nil {
		return errors.New("this worker has no backend " + j.record.Backend)
	}
	// A refusal would only be repeated.
	if err := j.call(ctx, "cancel", j.backend.Cancel); unlessRefusal(err) != nil {
		return err
	}
	return unlessRefusal(j.call(ctx, "release", j.backend.Release))
}
