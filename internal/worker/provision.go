package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// probeTimeout bounds one probe, since a sandbox that is not ready may hang.
const probeTimeout = 5 * time.Second

func providerBackoff() wait.Backoff {
	return wait.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
}

// provision takes the attempt to running, unknown or failing, or finds it being destroyed.
func (j *environmentJob) provision(ctx context.Context) error {
	starting, cancel := context.WithTimeout(ctx, j.config.ReadyTimeout)
	defer cancel()
	sandboxID, failure := j.obtain(starting)
	if failure != nil {
		return j.fail(ctx, failure)
	}
	attempt := j.env.Attempt.Number
	err := j.awaitReady(ctx, starting, sandboxID)
	if errors.Is(err, kv.ErrLeaseLost) || contract.CodeOf(err) == contract.NotFound {
		return errors.Join(j.discardIfUnwanted(ctx, attempt, sandboxID), err)
	}
	return err
}

// obtain returns the attempt's sandbox, creating it if that is safe.
func (j *environmentJob) obtain(ctx context.Context) (sandboxID string, failure *contract.Error) {
	if sandboxID = j.env.Attempt.SandboxID; sandboxID != "" {
		return sandboxID, nil
	}
	// The coordinator has checked, but perhaps against another release's claims.
	if refusal := refusalIn(j.descriptor.CheckCreate(j.env.Input)); refusal != nil && j.unsent {
		return "", refusal
	}
	spec := providers.Spec{Token: j.token(j.env), EnvironmentID: j.env.ID, Input: j.env.Input, Deadline: providerDeadline(j.env)}
	resendable := j.descriptor.CreateGuarantee == contract.ExactlyOne
	for backoff := providerBackoff(); ; {
		var err error
		sending := j.unsent || resendable
		if j.unsent = false; sending {
			sandboxID, err = j.provider.Create(ctx, spec)
		} else {
			sandboxID, err = j.lookup(ctx, j.env)
		}
		if refusal := refusalIn(err); err == nil || (sending && refusal != nil) {
			return sandboxID, refusal
		}
		zerolog.Ctx(ctx).Warn().Err(err).Msg("the outcome of a create is unclear")
		if (!sending && errors.Is(err, providers.ErrNotFound)) || backoff.Wait(ctx) != nil {
			break
		}
	}
	if resendable {
		return "", contract.Errorf(contract.ProviderFailed, "provider %s did not create the sandbox within %v; the worker's log has the cause",
			j.descriptor.Name, j.config.ReadyTimeout).WithRetry()
	}
	return "", contract.Errorf(contract.OutcomeUnknown, "provider %s did not say whether it created the sandbox; the mesh keeps looking for it, and creates no other",
		j.descriptor.Name).WithRetry()
}

// awaitReady probes the sandbox until it passes or starting ends, and records the outcome.
func (j *environmentJob) awaitReady(ctx, starting context.Context, sandboxID string) error {
	for backoff := providerBackoff(); ; {
		probing, cancel := context.WithTimeout(starting, probeTimeout)
		problem := j.provider.Probe(probing, sandboxID)
		cancel()
		err := j.update(ctx, func(env *state.Environment) error {
			known := env.Attempt.SandboxID == sandboxID
			switch err := env.Adopt(sandboxID); {
			case err == nil && problem == nil && !env.Status().Gone():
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
		if refusal := refusalIn(problem); refusal != nil {
			return j.fail(ctx, refusal)
		}
		if errors.Is(problem, providers.ErrNotFound) {
			return j.fail(ctx, contract.Errorf(contract.ProviderFailed, "the sandbox died before it was ready; send the create again").WithRetry())
		}
		if backoff.Wait(starting) != nil {
			zerolog.Ctx(ctx).Warn().Err(problem).Msg("the last probe failed")
			return j.fail(ctx, contract.Errorf(contract.ProviderFailed, "the sandbox was not ready within %v and was deleted; send the create again", j.config.ReadyTimeout).WithRetry())
		}
	}
}

// fail records why the attempt cannot succeed. Its sandbox is removed before the status says failed.
func (j *environmentJob) fail(ctx context.Context, cause *contract.Error) error {
	if ctx.Err() != nil {
		return ctx.Err() // The worker is stopping, which says nothing about the attempt.
	}
	return j.update(ctx, func(env *state.Environment) error {
		switch {
		case cause.Code != contract.OutcomeUnknown:
			env.Attempt.Failure = cause
			return nil
		case env.Status().Gone():
			return kv.ErrUnchanged
		default:
			return env.MarkUnknown(cause)
		}
	})
}

// discardIfUnwanted deletes a sandbox that was made under a lease since lost,
// unless the new holder is using it.
func (j *environmentJob) discardIfUnwanted(ctx context.Context, attempt int, sandboxID string) error {
	row, err := j.store.Environments(j.env.Tenant).Get(ctx, j.env.ID)
	if err != nil && contract.CodeOf(err) != contract.NotFound {
		return err
	}
	current := row.Value.Attempt
	if err == nil && current.Number == attempt && current.Sent && current.Failure == nil && !row.Value.Status().Gone() &&
		(current.SandboxID == "" || current.SandboxID == sandboxID) {
		return nil
	}
	if err = j.destroy(ctx, sandboxID); err == nil {
		zerolog.Ctx(ctx).Info().Msg("deleted a sandbox that is no longer wanted")
	}
	return err
}
