package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/providers"
)

// markSent fixes, before the first call, all that every send of the attempt must repeat.
func (w *Worker) markSent(env *state.Environment) error {
	now, attempt := time.Now(), &env.Attempt
	_, extends := w.provider.(providers.Extender)
	_, attempt.Inspectable = w.provider.(providers.Inspector)
	until := attempt.ProviderDeadline()
	if extends {
		until = env.WantedUntil()
		attempt.HeldUntil = until
	}
	lifetime := max(until.Sub(now), 0).Truncate(time.Second) + time.Second
	attempt.Lifetime = contract.ToMillis(min(lifetime, cmp.Or(w.descriptor.MaxLifetime.Duration().Truncate(time.Second), lifetime)))
	attempt.SettlesAt = w.settlesAt(*env)
	return env.MarkSent(w.route.Host)
}

// settlesAt is for a create that is sent within sendSlack from now.
func (w *Worker) settlesAt(env state.Environment) time.Time {
	switch settle := w.descriptor.Settle.Duration(); {
	case settle > 0:
		return time.Now().Add(settle + sendSlack)
	case w.descriptor.CreateGuarantee == contract.ExactlyOne:
		return time.Time{}
	default:
		return env.Attempt.ProviderDeadline()
	}
}

const sendSlack = time.Second

func (j *environmentJob) spec() providers.Spec {
	spec := providers.Spec{
		Token: j.token(j.env), Installation: j.installation, Tenant: j.env.Tenant, EnvironmentID: j.env.ID,
		Input:    catalog.ForProvider(j.descriptor, j.env.Input),
		Deadline: j.env.Attempt.ProviderDeadline(), Lifetime: j.env.Attempt.Lifetime.Duration(),
	}
	if fork := j.env.Fork; fork != nil {
		spec.Snapshot, spec.Confidential = fork.Content.Snapshot, fork.Confidential
	}
	if j.env.Exact != nil {
		spec.Exact = &j.env.Exact.Resources
	}
	return spec
}

// checkClaims refuses what the provider cannot honour. The coordinator has checked, but perhaps against another release's claims.
func (j *environmentJob) checkClaims() error {
	claims, fork := j.descriptor.Capabilities, j.env.Fork
	switch {
	case j.env.Exact != nil && claims.ExactProcess == nil,
		fork != nil && (!claims.Branching.Fork || (fork.Confidential != nil && !claims.Branching.Confidential)):
		return contract.Errorf(contract.Unsupported, "provider %s no longer offers this kind of environment; see provider.list", j.descriptor.Name)
	case j.env.Exact != nil:
		return nil
	}
	return catalog.CheckCreate(j.descriptor, j.env.Input)
}

// obtain returns the attempt's sandbox, creating it if that is safe. It gives
// up when starting ends. Its error is the store's: the provider's is a failure.
func (j *environmentJob) obtain(ctx, starting context.Context) (sandboxID string, failure *contract.Error, _ error) {
	if sandboxID = j.env.Attempt.SandboxID; sandboxID != "" {
		return sandboxID, nil, nil
	}
	if refusal := refusalIn(j.checkClaims()); refusal != nil && j.unsent {
		return "", refusal, nil
	}
	guarantee := j.descriptor.CreateGuarantee
	for backoff, send := providerBackoff(), j.unsent || guarantee == contract.ExactlyOne; starting.Err() == nil; _ = backoff.Wait(starting) {
		var problem error
		if began := time.Now(); !send {
			sandboxID, problem = j.lookup(starting, j.env)
			absent := errors.Is(problem, providers.ErrNotFound)
			switch send = absent && !j.env.Attempt.MayStillAppear(began); {
			case problem == nil:
				return sandboxID, nil, nil
			case send && guarantee == contract.AtMostOnce:
				return "", contract.Errorf(contract.ProviderFailed, "provider %s made no sandbox; send the create again", j.descriptor.Name).WithRetry(), nil
			case absent && j.descriptor.Settle == 0:
				return "", j.undecided(), nil
			case !send:
				continue
			}
		}
		if problem = j.loadImage(starting); refusalIn(problem) != nil {
			return "", refusalIn(problem), nil
		} else if problem != nil {
			zerolog.Ctx(ctx).Warn().Err(problem).Msg("the image could not be loaded")
			continue
		}
		if j.creates.wait(starting) != nil {
			break
		}
		if err := j.noteSend(ctx); err != nil || j.env.Status().Gone() {
			return "", nil, err
		}
		problem = observe(starting, j.descriptor.Name, "create", func(ctx context.Context) (err error) {
			sandboxID, err = j.provider.Create(ctx, j.spec())
			return err
		})
		if refusal := refusalIn(problem); !j.creates.note(problem) && refusal == nil {
			j.unsent, send = false, guarantee == contract.ExactlyOne
		} else if refusal != nil {
			return "", refusal, nil
		}
		if problem == nil {
			return sandboxID, nil, nil
		}
		if throttled, ok := errors.AsType[*providers.Throttled](problem); ok {
			j.throttledFor = redact.Secrets(throttled.Reason, redact.Known(ctx)...)
		}
		zerolog.Ctx(ctx).Warn().Err(problem).Msg("a create did not succeed")
	}
	return "", j.undecided(), nil
}

// noteSend keeps the record true to a create that is about to be sent.
func (j *environmentJob) noteSend(ctx context.Context) error {
	settle := j.descriptor.Settle.Duration()
	if settle == 0 || (j.unsent && time.Until(j.env.Attempt.SettlesAt) > settle) {
		return nil
	}
	return j.update(ctx, unlessGone(func(env *state.Environment) error {
		env.Attempt.SettlesAt = j.settlesAt(*env)
		env.Attempt.MayHaveExtras = !j.unsent && j.descriptor.CreateGuarantee == contract.OneSurvivor
		return nil
	}))
}

// undecided is the failure of a create that has run out of time.
func (j *environmentJob) undecided() *contract.Error {
	name, patience := j.descriptor.Name, j.readyTimeout()
	switch {
	case j.unsent && j.env.Image.Bytes > 0:
		return contract.Errorf(contract.ProviderFailed, "the image was not loaded within %v; send the create again", patience).WithRetry()
	case j.unsent && j.throttledFor != "":
		return contract.Errorf(contract.ResourceExhausted,
			"provider %s has had no room for %v (%s); send the create again later", name, patience, j.throttledFor)
	case j.unsent:
		return contract.Errorf(contract.ResourceExhausted, "provider %s has been at its rate or sandbox limit for %v; send the create again later", name, patience)
	case j.env.Attempt.SettlesAt.IsZero():
		return contract.Errorf(contract.ProviderFailed, "provider %s did not create the sandbox within %v; the worker's log has the cause", name, patience).WithRetry()
	default:
		return contract.Errorf(contract.OutcomeUnknown, "provider %s did not say whether it created the sandbox; the mesh keeps trying to find out", name).WithRetry()
	}
}

// discardExtras deletes what an attempt has made besides the sandbox that its record keeps.
func (j *environmentJob) discardExtras(ctx context.Context) error {
	lister, lists := j.provider.(providers.Lister)
	if !lists || !j.env.Attempt.MayHaveExtras {
		return nil
	}
	sandboxes, err := j.list(ctx, lister, j.token(j.env))
	for _, sandbox := range sandboxes {
		if sandbox.ID != j.env.Attempt.SandboxID {
			err = errors.Join(err, j.discard(ctx, sandbox, "an extra sandbox"))
		}
	}
	return err
}
