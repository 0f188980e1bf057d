package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// startProbeTimeout bounds one probe of a new sandbox, because one that is not ready may hang.
const startProbeTimeout = 5 * time.Second

// awaitReady probes and prepares a new sandbox until that succeeds or starting ends, and records the outcome.
func (c *creation) awaitReady(ctx, starting context.Context, sandboxID string) error {
	if err := c.adoptEarly(ctx, sandboxID); err != nil {
		return err
	}
	began := time.Now()
	preparing, cancel := context.WithTimeout(ctx, c.readyTimeout()+c.extraTime())
	defer cancel()

	prepare, backoff := c.preparation(sandboxID), providerBackoff()
	for {
		problem := c.sandboxes.probe(starting, sandboxID, startProbeTimeout)
		if err := c.adopt(ctx, sandboxID, problem == nil && prepare == nil); err != nil {
			return err
		}
		if c.record.Ready() || c.record.Status().Gone() {
			return nil
		}
		if problem == nil {
			problem = c.runPreparation(preparing, prepare)
		}
		if problem == nil {
			return c.updateUnlessGone(ctx, func(env *model.Environment) error { return env.MarkRunning(store.Now()) })
		}
		if refusal := refusalIn(problem); refusal != nil {
			return c.fail(ctx, refusal)
		}
		if errors.Is(problem, providers.ErrNotFound) {
			return c.fail(ctx, contract.Errorf(contract.ProviderFailed,
				"the sandbox died before it was ready; send the request again").WithRetry())
		}
		if backoff.Wait(starting) != nil {
			zerolog.Ctx(ctx).Warn().Err(problem).Msg("the last probe failed")
			return c.fail(ctx, contract.Errorf(contract.ProviderFailed,
				"the sandbox was not ready within %v and was deleted; the worker's log has the cause; send the request again",
				max(c.readyTimeout(), time.Since(began).Truncate(time.Minute))).WithRetry())
		}
	}
}

// adoptEarly writes what must not wait for the first probe.
func (c *creation) adoptEarly(ctx context.Context, sandboxID string) error {
	instance := c.record.Instance
	if instance.Inspectable {
		if err := c.db.Live.Add(ctx, c.record); err != nil {
			return err
		}
	}
	if !instance.MayStillAppear(time.Now()) && !instance.MayHaveExtras {
		return nil
	}
	// Save the id before probing: after a crash, a look-up may not find the sandbox yet, or may find an extra one.
	if err := c.update(ctx, func(env *model.Environment) error { return env.Adopt(sandboxID, store.Now()) }); err != nil {
		return err
	}
	if err := c.sandboxes.discardExtras(ctx, c.record); err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("extra sandboxes are left to the sweep")
	}
	return nil
}

// adopt saves the sandbox's id. If the sandbox is ready, the same write makes the environment running.
func (c *creation) adopt(ctx context.Context, sandboxID string, ready bool) error {
	return c.update(ctx, func(env *model.Environment) error {
		saved, now := env.Instance.SandboxID == sandboxID && env.Status() != contract.EnvironmentUnknown, store.Now()
		if err := env.Adopt(sandboxID, now); err != nil {
			return err
		}
		if ready && !env.Status().Gone() {
			return env.MarkRunning(now)
		}
		if saved {
			return kv.ErrUnchanged
		}
		return nil
	})
}

// preparation returns what makes a sandbox that has passed its probe fit for use, such as a clone. It is nil if nothing is needed.
func (c *creation) preparation(sandboxID string) func(context.Context) error {
	env := c.record
	var fill func(context.Context) error
	steps := func(git workspace.GitLogin) workspace.Preparation { return c.backends.Preparation(env.Input, git) }
	afterRestore := func(workspace.GitLogin) workspace.Preparation { return c.backends.PreparationAfterRestore(env.Input) }
	switch {
	case env.Status() == contract.EnvironmentWaking:
		fill, steps = c.fillFromSnapshot, afterRestore
	case env.Fork != nil:
		fill, steps = func(ctx context.Context) error { return c.prepareFork(ctx, sandboxID) }, afterRestore
	case env.Template != nil:
		fill = c.fillFromTemplate
	case steps(workspace.GitLogin{}) == nil:
		return nil
	}

	return func(ctx context.Context) error {
		if fill != nil {
			if err := fill(ctx); err != nil {
				return err
			}
		}
		git, err := c.gitLogin(ctx)
		if err != nil {
			return err
		}
		if steps := steps(git); steps != nil {
			if err := steps.Run(ctx, c.sandboxes.provider.(providers.ProcessRunner), c.record.Instance.Binding().AtProvider()); err != nil {
				return err
			}
		}
		refreshGitRoute(ctx, c.worker, c.record) // This takes the clone's wider access away.
		c.resumeServices(ctx)
		return nil
	}
}

// gitLogin gets a new sandbox ready to reach its repository.
func (c *creation) gitLogin(ctx context.Context) (workspace.GitLogin, error) {
	if route, has := gitRouteOf(c.worker, c.record); has {
		return route.connect(ctx)
	}
	return workspace.GitLogin{Password: c.record.GitPassword}, nil
}

// extraTime is what a preparation gets beyond the time in which the sandbox itself must be ready.
func (c *creation) extraTime() time.Duration {
	if c.record.Status() == contract.EnvironmentWaking {
		return contract.MaxTransferTime
	}
	if options, _ := workspace.Check(c.record.Input.Workspace); options.Setup != "" {
		return model.SetupTime
	}
	return 0
}

// runPreparation runs a preparation. A destroy ends the wait for it, and is no error.
func (c *creation) runPreparation(ctx context.Context, prepare func(context.Context) error) error {
	err := c.while(ctx, func(env model.Environment) bool { return !env.Status().Gone() }, prepare)
	if errors.Is(err, errUnwanted) {
		return nil
	}
	return redact.Error(ctx, err)
}
