package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// sendSlack is how long after a create is recorded it may still be sent.
const sendSlack = time.Second

// markSent records, before the provider is first called, everything that each send of the create must repeat.
func markSent(s *sandboxes, env *model.Environment, now time.Time) error {
	planLifetime(s, env, now)
	env.Instance.SettlesAt, env.GatewayHost = settlesAt(s.descriptor, env.Instance, now), catalog.GatewayHost(s.descriptor)
	return env.MarkSent(s.route.Host, now)
}

// planLifetime records what the provider can do for an instance, and for how long it is asked to let the sandbox run.
func planLifetime(s *sandboxes, env *model.Environment, now time.Time) {
	instance := &env.Instance
	_, inspects := s.provider.(providers.Inspector)
	_, monitors := s.provider.(providers.Monitor)
	instance.Inspectable = inspects && !monitors // A monitor tells of a dead sandbox without being asked.
	instance.Can = model.AbilitiesOf(s.descriptor)
	if instance.StartedAt.IsZero() && env.Keeping != nil {
		longest := env.Keeping.MaxLifetime.Duration()
		instance.StartClock(model.Lifetime{Max: longest, ProviderMax: s.descriptor.MaxLifetime.Duration(), Can: instance.Can}, now)
	}

	until := instance.ProviderDeadline()
	if _, extends := s.provider.(providers.Extender); extends {
		until = instance.WantedUntil(model.ScheduleOf(*env).Horizon())
		instance.HeldUntil = until
	}
	lifetime := max(until.Sub(now), 0).Truncate(time.Second) + time.Second
	if limit := s.descriptor.MaxLifetime.Duration().Truncate(time.Second); limit > 0 {
		lifetime = min(lifetime, limit)
	}
	instance.Lifetime = contract.ToMillis(lifetime)
}

// settlesAt returns the time by which a sandbox from a create that is about to be sent must show in a look-up.
func settlesAt(provider providers.Descriptor, instance model.Instance, now time.Time) time.Time {
	switch {
	case provider.Settle > 0:
		return now.Add(provider.Settle.Duration() + sendSlack)
	case provider.CreateGuarantee == contract.ExactlyOne:
		return time.Time{}
	default:
		return instance.ProviderDeadline() // The provider promises nothing, so only the end of the sandbox's life is certain.
	}
}

// creation is the work of getting an instance its sandbox, and waiting until that is ready.
// NATS cannot fence a call to a provider, so what may be sent again depends on the provider's create guarantee.
type creation struct {
	*environmentJob
	provider providers.Descriptor
	// nothingMade says that this job is the instance's first, and none of its sends can have had an effect.
	nothingMade bool
	// maySend says that sending the create cannot make a second sandbox that lasts.
	maySend bool
	// throttledFor is the provider's reason for the last create that it put off.
	throttledFor string
}

func newCreation(j *environmentJob, work model.Work) *creation {
	provider, first := j.sandboxes.descriptor, work == model.WorkCreate
	return &creation{
		environmentJob: j, provider: provider, nothingMade: first, maySend: first || provider.CreateGuarantee == contract.ExactlyOne,
	}
}

// obtained is the outcome of trying to get a sandbox. The zero value means that it is worth trying again.
type obtained struct {
	sandboxID string
	failure   *contract.Error
	// ending says that the environment is being destroyed, and no longer wants a sandbox.
	ending bool
}

// run leaves the environment running, unknown, with a failure to clean up after, or being destroyed.
func (c *creation) run(ctx context.Context) error {
	// starting bounds the calls to the provider. The writes that record their outcome use ctx, which lasts longer.
	starting, cancel := context.WithTimeout(ctx, c.readyTimeout())
	defer cancel()
	attempted := c.record
	outcome, err := c.obtain(ctx, starting)
	if outcome.failure != nil {
		err = c.fail(ctx, outcome.failure)
	} else if outcome.sandboxID != "" {
		err = c.awaitReady(ctx, starting, outcome.sandboxID)
	}
	if err != nil {
		// The outcome was not recorded, so nobody else may know about the sandbox.
		persist(ctx, func() error { return c.discardIfUnwanted(ctx, attempted, outcome.sandboxID) })
	}
	return err
}

func (c *creation) readyTimeout() time.Duration {
	if exact := c.record.Exact; exact != nil && exact.ProvisionTimeout > 0 {
		return exact.ProvisionTimeout.Duration()
	}
	return c.config.ReadyTimeout + c.record.LoadTime()
}

func providerBackoff() wait.Backoff {
	return wait.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
}

// obtain finds the instance's sandbox, or creates it if that is safe. It gives up when starting ends.
// Its error is the store's. What the provider does wrong becomes a failure.
func (c *creation) obtain(ctx, starting context.Context) (obtained, error) {
	if id := c.record.Instance.SandboxID; id != "" {
		return obtained{sandboxID: id}, nil
	}
	if refusal := refusalIn(c.checkClaims()); refusal != nil && c.nothingMade {
		return obtained{failure: refusal}, nil
	}
	backoff := providerBackoff()
	for starting.Err() == nil {
		if outcome, err := c.try(ctx, starting); err != nil || outcome != (obtained{}) {
			return outcome, err
		}
		_ = backoff.Wait(starting) // The loop ends with starting.
	}
	return obtained{failure: c.timeoutFailure()}, nil
}

// checkClaims refuses what the provider cannot honour. The coordinator has checked too, but perhaps against another release's claims.
func (c *creation) checkClaims() error {
	claims, env := c.provider.Capabilities, c.record
	lacksExact := env.Exact != nil && claims.ExactProcess == nil
	lacksFork := env.Fork != nil && (!claims.Branching.Fork || (env.Fork.Confidential != nil && !claims.Branching.Confidential))
	lacksKeeping := env.Keeping != nil && !model.AbilitiesOf(c.provider).Any()
	lacksSnapshots := !claims.HasSnapshots() && (env.Status() == contract.EnvironmentWaking || env.Template != nil)
	if lacksExact || lacksFork || lacksKeeping || lacksSnapshots {
		return contract.Errorf(contract.Unsupported,
			"provider %s no longer offers this kind of environment; see provider.list", c.provider.Name)
	}
	if env.Exact != nil {
		return nil
	}
	return catalog.CheckCreate(c.provider, c.input())
}

// try looks for the sandbox of an earlier send if it has to, and then sends the create if it may.
func (c *creation) try(ctx, starting context.Context) (obtained, error) {
	if !c.maySend {
		if outcome := c.look(starting); !c.maySend {
			return outcome, nil
		}
	}
	if problem := c.loadImage(starting); problem != nil {
		zerolog.Ctx(ctx).Warn().Err(problem).Msg("the image could not be loaded")
		return obtained{failure: refusalIn(problem)}, nil
	}
	if c.sandboxes.creates.wait(starting) != nil {
		return obtained{}, nil //nolint:nilerr // The time ran out while the provider throttled, which obtain reports.
	}
	if err := c.recordSend(ctx); err != nil {
		return obtained{}, err
	}
	if c.record.Status().Gone() {
		return obtained{ending: true}, nil
	}
	outcome := c.send(starting)
	if outcome.failure != nil && c.spec().Snapshot != "" && c.record.Fork.Content.SnapshotID != "" {
		// A provider's snapshot can lapse long before its checkpoint does. The mesh's own still has the workspace and the home.
		zerolog.Ctx(ctx).Warn().Err(outcome.failure).Msg("the provider refused its own snapshot, so the fork starts from the mesh's")
		return obtained{}, c.update(ctx, func(env *model.Environment) error {
			env.Fork.Content.ProviderSnapshot = ""
			return nil
		})
	}
	return outcome, nil
}

// look asks whether an earlier send has made a sandbox. If it is certain that none has, it may allow another send.
func (c *creation) look(ctx context.Context) obtained {
	settled := !c.record.Instance.MayStillAppear(time.Now())
	sandboxID, err := c.sandboxes.lookup(ctx, c.record)
	switch {
	case err == nil:
		return obtained{sandboxID: sandboxID}
	case !errors.Is(err, providers.ErrNotFound):
		return obtained{}
	case settled && c.provider.CreateGuarantee == contract.AtMostOnce:
		failure := contract.Errorf(contract.ProviderFailed, "provider %s made no sandbox; send the create again", c.provider.Name)
		return obtained{failure: failure.WithRetry()}
	case c.provider.Settle == 0:
		return obtained{failure: c.timeoutFailure()} // Waiting a little longer would prove nothing.
	default:
		c.maySend = settled
		return obtained{}
	}
}

// recordSend moves the time by which a sandbox must show, if the record does not cover the send that is about to be made.
func (c *creation) recordSend(ctx context.Context) error {
	settle := c.provider.Settle.Duration()
	if settle == 0 || (c.nothingMade && time.Until(c.record.Instance.SettlesAt) > settle) {
		return nil
	}
	return c.update(ctx, func(env *model.Environment) error {
		switch {
		case !env.Status().Gone():
			env.Instance.SettlesAt = settlesAt(c.provider, env.Instance, store.Now())
			env.Instance.MayHaveExtras = !c.nothingMade && c.provider.CreateGuarantee == contract.OneSurvivor
		case c.nothingMade:
			env.Instance.MarkNothingMade()
		default:
			return kv.ErrUnchanged
		}
		return nil
	})
}

// send asks the provider for the sandbox once.
func (c *creation) send(ctx context.Context) obtained {
	var sandboxID string
	err := measured(ctx, c.provider.Name, "create", func(ctx context.Context) (err error) {
		sandboxID, err = c.sandboxes.provider.Create(ctx, c.spec())
		return err
	})
	c.sandboxes.creates.note(err)
	if refusal := refusalIn(err); refusal != nil {
		return obtained{failure: refusal}
	}
	if throttled, ok := errors.AsType[*providers.Throttled](err); ok {
		c.throttledFor = redact.Secrets(throttled.Reason, redact.Known(ctx)...)
	} else {
		c.nothingMade = false
		c.maySend = c.provider.CreateGuarantee == contract.ExactlyOne
	}
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("a create did not succeed")
		return obtained{}
	}
	return obtained{sandboxID: sandboxID}
}

// timeoutFailure says why a create has no sandbox when its time is up.
func (c *creation) timeoutFailure() *contract.Error {
	name, timeout := c.provider.Name, c.readyTimeout()
	switch {
	case c.nothingMade && c.record.Image.Bytes > 0:
		return contract.Errorf(contract.ProviderFailed, "the image was not loaded within %v; send the create again", timeout).WithRetry()
	case c.nothingMade && c.throttledFor != "":
		return contract.Errorf(contract.ResourceExhausted,
			"provider %s has had no room for %v (%s); send the create again later", name, timeout, c.throttledFor)
	case c.nothingMade:
		return contract.Errorf(contract.ResourceExhausted,
			"provider %s has been at its rate or sandbox limit for %v; send the create again later", name, timeout)
	case c.record.Instance.SettlesAt.IsZero():
		return contract.Errorf(contract.ProviderFailed,
			"provider %s did not create the sandbox within %v; the worker's log has the cause", name, timeout).WithRetry()
	default:
		return contract.Errorf(contract.OutcomeUnknown,
			"provider %s did not say whether it created the sandbox; the mesh keeps trying to find out", name).WithRetry()
	}
}

// fail records why the create cannot succeed, or that its outcome is unknown. The status becomes failed only after the clean-up.
func (c *creation) fail(ctx context.Context, cause *contract.Error) error {
	if ctx.Err() != nil {
		return ctx.Err() // The worker is stopping, which says nothing about the create.
	}
	if cause.Code == contract.OutcomeUnknown {
		return c.updateUnlessGone(ctx, func(env *model.Environment) error { return env.MarkUnknown(cause, store.Now()) })
	}
	return c.update(ctx, func(env *model.Environment) error {
		env.Instance.Failure = cause
		if c.nothingMade {
			env.Instance.MarkNothingMade()
		}
		return nil
	})
}

// discardIfUnwanted deletes what was made for an instance, unless the record still has a use for it.
// The sandbox's id is empty if the provider never gave it.
func (c *creation) discardIfUnwanted(ctx context.Context, attempted model.Environment, sandboxID string) error {
	row, err := c.db.Environments.Get(ctx, attempted.Tenant, attempted.ID)
	if store.IgnoreMissing(err) != nil {
		return err
	}
	current := row.Value.Instance
	wanted := err == nil && current.CreatedIn() == attempted.Instance.Generation && row.Value.Desired() != model.DesiredAbsent
	if wanted && (sandboxID == "" || current.SandboxID == "" || current.SandboxID == sandboxID) {
		return nil
	}

	if sandboxID == "" {
		sandboxID, err = c.sandboxes.lookup(ctx, attempted)
		if errors.Is(err, providers.ErrNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	if _, unsaved := row.Value.Saved.Leftover(sandboxID); unsaved {
		return nil // A successor has put it to use since. The sweep saves its files first.
	}
	if err := c.sandboxes.destroy(ctx, sandboxID); err != nil {
		return err
	}
	zerolog.Ctx(ctx).Info().Msg("deleted a sandbox that is no longer wanted")
	return nil
}
