package coordinator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// claim is what sets a create, a fork and an exact create apart.
type claim struct {
	// id is newly minted from the key.
	id  string
	ttl time.Duration
	// build returns the record for a key that is free, or a refusal.
	build func() (state.Environment, error)
	// compare returns a conflict unless the key was claimed by the same request.
	compare func(state.Environment) error
}

// claimEnvironment binds a key to an environment and queues it, or finds it so bound.
func (c *Coordinator) claimEnvironment(ctx context.Context, cmd call, claim claim) (env state.Environment, creation contract.Creation, _ error) {
	reads := 0
	// failed is the environment, if any, that this claim takes the key from.
	var failed state.Environment
	row, err := c.store.Environments(cmd.Tenant).Claim(ctx, claim.id, func(env *state.Environment, exists bool) error {
		reads++
		creation = contract.Created
		if env.ID == claim.id {
			return kv.ErrUnchanged // This call's own write, whose acknowledgement was lost.
		}
		if failed = (state.Environment{}); !exists {
			return c.bindKey(ctx, env, claim)
		}
		conflict := claim.compare(*env)
		if conflict != nil && !isConflict(conflict) {
			return conflict
		}
		if failedAt, leftNothing := env.FailedAt(); leftNothing && cmd.retries(failedAt, reads) {
			switch {
			case conflict == nil && env.Status() == contract.EnvironmentFailed:
				return c.beginAttempt(ctx, env, claim.ttl)
			// A late retry must not undo a destroy, so an equal request stays gone after one.
			case conflict != nil || env.Status() == contract.EnvironmentExpired:
				failed = *env
				return c.rebindKey(ctx, env, claim)
			}
		}
		if creation = contract.Replayed; conflict != nil {
			return conflict
		}
		return kv.ErrUnchanged
	})
	if err != nil {
		return env, creation, err
	}
	if env = row.Value; creation == contract.Replayed {
		env = c.confirm(ctx, env)
	}
	if env.ID == claim.id {
		if err := c.chargeEnvironment(ctx, env); err != nil {
			return env, creation, err
		}
	}
	if failed.ID != "" {
		if err := c.store.UnlistEnvironment(ctx, failed); err != nil {
			return env, creation, err
		}
	}
	if !env.Status().Starting() {
		return env, creation, nil
	}
	// A retry repeats both steps, in case the first caller died between them.
	if err := c.store.WakeEnvironment(ctx, row); err != nil {
		return env, creation, err
	}
	return env, creation, c.store.IndexEnvironment(ctx, env)
}

// isConflict tells a comparison that found a difference from one that could not be made.
func isConflict(err error) bool {
	_, otherMaterial := errors.AsType[errOtherMaterial](err)
	return otherMaterial || contract.CodeOf(err) == contract.IdempotencyConflict
}

// bindKey puts a new environment in a key's record. Attempts are numbered on from the record's
// last, so that the late release of a predecessor's holds cannot drop those of this one.
func (c *Coordinator) bindKey(ctx context.Context, env *state.Environment, claim claim) error {
	fresh, err := claim.build()
	if err != nil {
		return err
	}
	fresh.Attempt.Number = env.Attempt.Number
	*env = fresh
	return c.beginAttempt(ctx, env, claim.ttl)
}

// rebindKey is bindKey for the record of a failed create. The record is the outbox of its events, so those go out first.
func (c *Coordinator) rebindKey(ctx context.Context, env *state.Environment, claim claim) error {
	if err := c.store.AnnounceEnvironment(ctx, *env); err != nil {
		return err
	}
	return c.bindKey(ctx, env, claim)
}

// beginAttempt queues an environment with the present values of the secrets
// that it names. They are copied to its record, so that every resend of this
// attempt has the same ones.
func (c *Coordinator) beginAttempt(ctx context.Context, env *state.Environment, ttl time.Duration) error {
	provider, err := c.describe(ctx, env.Provider)
	if err != nil {
		return err
	}
	lifetime := state.Lifetime{TTL: cmp.Or(ttl, c.config.DefaultTTL), Startup: c.config.CreateWait, Max: c.config.MaxLifetime, ProviderMax: provider.MaxLifetime.Duration()}
	if ttl > lifetime.Longest() {
		field := map[bool]string{false: "ttlMs", true: "input.maxLifetimeMs"}[env.Exact != nil]
		return contract.Errorf(contract.InvalidArgument, "%s must be at most %d, the maximum lifetime on provider %s", field, lifetime.Longest().Milliseconds(), provider.Name).WithField(field)
	}
	if err := c.resolveSecrets(ctx, env); err != nil {
		return err
	}
	if provider.Images && env.Input.Workspace.Image != "" {
		if err := c.resolveImage(ctx, env); err != nil {
			return err
		}
	}
	if len(jsonx.MustMarshal(env.Input)) > contract.MaxMessageBytes {
		return contract.Errorf(contract.TooLarge, "with its named secrets and profile the input is larger than the limit of %d KiB; name fewer or smaller ones", contract.MaxMessageBytes>>10).
			WithField("input")
	}
	if err := env.BeginAttempt(lifetime); err != nil {
		return err
	}
	if err := c.admitAttempt(ctx, *env); err != nil || env.Fork == nil {
		return err
	}
	return c.store.HoldFork(ctx, *env)
}

func (c *Coordinator) resolveSecrets(ctx context.Context, env *state.Environment) (err error) {
	if env.SecretsByName {
		values := map[string]string{}
		for _, name := range env.Input.Secrets.WithoutValues().Names {
			if values[name], err = c.requireSecret(ctx, env.Tenant, name, "input.secrets"); err != nil {
				return err
			}
		}
		env.Input.Secrets = contract.Secrets{Values: values}
	}
	if git, _ := workspace.Check(env.Input.Workspace); git.Secret != "" {
		if env.GitPassword = env.Input.Secrets.Values[git.Secret]; env.GitPassword == "" {
			env.GitPassword, err = c.requireSecret(ctx, env.Tenant, git.Secret, "input.workspace.providerOptions.gitSecret")
		}
	}
	return err
}
