package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// probeTimeout bounds one probe, since a sandbox that is not ready may hang.
const probeTimeout = 5 * time.Second

func providerBackoff() wait.Backoff {
	return wait.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
}

func (j *environmentJob) readyTimeout() time.Duration {
	if exact := j.env.Exact; exact != nil && exact.ProvisionTimeout > 0 {
		return exact.ProvisionTimeout.Duration()
	}
	return j.config.ReadyTimeout + j.env.LoadTime()
}

// preparation returns what makes a sandbox that has passed its probe fit for use, or nil if it is so already.
func (j *environmentJob) preparation(sandboxID string) func(context.Context) error {
	if j.env.Fork != nil {
		return func(ctx context.Context) error { return j.prepareFork(ctx, sandboxID) }
	}
	script := j.backends.Preparation(j.env.Input)
	if script == "" {
		return nil
	}
	return func(ctx context.Context) error {
		return workspace.Prepare(ctx, j.provider.(providers.ProcessRunner), sandboxID, script, j.env.Input, j.env.GitPassword)
	}
}

// provision takes the attempt to running, unknown or failing, or finds it being destroyed.
func (j *environmentJob) provision(ctx context.Context) error {
	starting, cancel := context.WithTimeout(ctx, j.readyTimeout())
	defer cancel()
	attempted := j.env
	sandboxID, failure, err := j.obtain(ctx, starting)
	if failure != nil {
		err = j.fail(ctx, failure)
	} else if sandboxID != "" {
		err = j.awaitReady(ctx, starting, sandboxID)
	}
	if err != nil {
		// The outcome was not recorded, so nobody else may know of the sandbox.
		persist(ctx, func() error { return j.discardIfUnwanted(ctx, attempted, sandboxID) })
	}
	return err
}

// awaitReady probes and prepares the sandbox until that succeeds or starting ends, and records the outcome.
func (j *environmentJob) awaitReady(ctx, starting context.Context, sandboxID string) error {
	preparation := j.preparation(sandboxID)
	if j.env.Attempt.Inspectable {
		if err := j.store.IndexLive(ctx, j.env); err != nil {
			return err
		}
	}
	// Where a look-up can lag, the id is too precious to wait for a probe.
	if j.env.Attempt.MayStillAppear(time.Now()) || j.env.Attempt.MayHaveExtras {
		if err := j.update(ctx, func(env *state.Environment) error { return env.Adopt(sandboxID) }); err != nil {
			return err
		}
		if err := j.discardExtras(ctx); err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("extra sandboxes are left to the sweep")
		}
	}
	for backoff := providerBackoff(); ; {
		problem := j.calls.do(starting, "probe", probeTimeout, func(ctx context.Context) error { return j.provider.Probe(ctx, sandboxID) })
		err := j.update(ctx, func(env *state.Environment) error {
			known := env.Attempt.SandboxID == sandboxID
			switch err := env.Adopt(sandboxID); {
			case err == nil && problem == nil && preparation == nil && !env.Status().Gone():
				return env.MarkRunning()
			case err == nil && known:
				return kv.ErrUnchanged
			default:
				return err
			}
		})
		if err != nil || j.env.Status() != contract.EnvironmentProvisioning {
			return err
		}
		if problem == nil {
			if problem = j.prepare(starting, preparation); problem == nil {
				return j.update(ctx, unlessGone((*state.Environment).MarkRunning))
			}
		}
		if refusal := refusalIn(problem); refusal != nil {
			return j.fail(ctx, refusal)
		}
		if errors.Is(problem, providers.ErrNotFound) {
			return j.fail(ctx, contract.Errorf(contract.ProviderFailed, "the sandbox died before it was ready; send the create again").WithRetry())
		}
		if backoff.Wait(starting) != nil {
			zerolog.Ctx(ctx).Warn().Err(problem).Msg("the last probe failed")
			return j.fail(ctx, contract.Errorf(contract.ProviderFailed, "the sandbox was not ready within %v and was deleted; send the create again", j.readyTimeout()).WithRetry())
		}
	}
}

// prepare runs the sandbox's preparation. A destroy ends the wait for it, and is no error.
func (j *environmentJob) prepare(ctx context.Context, preparation func(context.Context) error) error {
	environments, id := j.store.Environments(j.env.Tenant), j.env.ID
	errDoomed := errors.New("the environment is being destroyed")
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer wait.Go(ctx, func(ctx context.Context) {
		if _, err := environments.Await(ctx, id, func(env state.Environment) bool { return env.Status().Gone() }); err == nil {
			cancel(errDoomed)
		}
	})()
	err := redact.Error(ctx, preparation(ctx))
	if errors.Is(context.Cause(ctx), errDoomed) {
		return nil
	}
	return err
}

// fail records why the attempt cannot succeed. Its sandbox is removed before the status says failed.
func (j *environmentJob) fail(ctx context.Context, cause *contract.Error) error {
	if ctx.Err() != nil {
		return ctx.Err() // The worker is stopping, which says nothing about the attempt.
	}
	return j.update(ctx, func(env *state.Environment) error {
		switch {
		case cause.Code != contract.OutcomeUnknown:
			if env.Attempt.Failure = cause; j.unsent {
				env.Attempt.SettlesAt = time.Time{} // Every send was refused, so nothing can appear.
			}
			return nil
		case env.Status().Gone():
			return kv.ErrUnchanged
		default:
			return env.MarkUnknown(cause)
		}
	})
}

// discardIfUnwanted deletes what an attempt has made, unless the record still
// has a use for it. The sandbox's id is empty if the provider never gave it.
func (w *Worker) discardIfUnwanted(ctx context.Context, attempted state.Environment, sandboxID string) error {
	row, err := w.store.Environments(attempted.Tenant).Get(ctx, attempted.ID)
	if err != nil && contract.CodeOf(err) != contract.NotFound {
		return err
	}
	current := row.Value.Attempt
	inUse := err == nil && current.Number == attempted.Attempt.Number && current.Sent && current.Failure == nil && !row.Value.Status().Gone()
	if inUse && (sandboxID == "" || current.SandboxID == "" || current.SandboxID == sandboxID) {
		return nil
	}
	if sandboxID == "" {
		if sandboxID, err = w.lookup(ctx, attempted); errors.Is(err, providers.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
	}
	if err = w.destroy(ctx, sandboxID); err == nil {
		zerolog.Ctx(ctx).Info().Msg("deleted a sandbox that is no longer wanted")
	}
	return err
}
