package coordinator

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

func (c *Coordinator) create(ctx context.Context, cmd call, request contract.ParsedCreate) (reply contract.CreateReply, err error) {
	row, creation, err := c.claimEnvironment(ctx, cmd, request)
	if err != nil {
		return reply, err
	}
	env := row.Value
	if creation == contract.Replayed {
		env = c.confirm(ctx, env)
	} else if err := c.chargeEnvironment(ctx, env); err != nil {
		return reply, err
	}
	if env.Status().Starting() {
		// A retry repeats both steps, in case the first caller died between them.
		if err := c.store.WakeEnvironment(ctx, row); err != nil {
			return reply, err
		}
		if err := c.store.IndexEnvironment(ctx, env); err != nil {
			return reply, err
		}
	}
	if request.Wait == nil || *request.Wait {
		if env, err = c.awaitStarted(ctx, env, c.config.CreateWait); err != nil {
			return reply, err
		}
		if env.Status().Starting() {
			return reply, contract.Errorf(contract.DeadlineExceeded,
				"environment %s is still %s after %v; see provider.list for workers, and ask again with the same key or by env.get",
				env.ID, env.Status(), c.config.CreateWait).WithEnvironment(env.ID)
		}
	}
	if err := env.RequireLive(); err != nil {
		return reply, err
	}
	reply = contract.CreateReply{Environment: env.View(), Creation: creation}
	if failure := reply.Environment.Error; failure != nil {
		return reply, failure.WithEnvironment(env.ID)
	}
	if !cmd.unattended {
		reply.RequestDigest = request.RequestDigest // Otherwise the reply is stored.
	}
	return reply, nil
}

// claimEnvironment binds the request's key to its input, or finds it so bound.
func (c *Coordinator) claimEnvironment(ctx context.Context, cmd call, request contract.ParsedCreate) (row state.EnvironmentRow, creation contract.Creation, err error) {
	key, err := cmd.key("input.idempotencyKey", request.Input.IdempotencyKey)
	if err = cmp.Or(err, cmd.refuseInlineSecret("input.secrets", len(request.Input.Secrets.Values) > 0)); err != nil {
		return row, "", err
	}
	request.Identity = c.store.KeyIdentity(request.Identity)

	id := state.NewEnvironmentID(cmd.Tenant, key)
	reads := 0
	row, err = c.store.Environments(cmd.Tenant).Claim(ctx, id, func(env *state.Environment, exists bool) (err error) {
		reads++
		creation = contract.Created
		if !exists {
			if *env, err = c.newEnvironment(ctx, cmd, request, id); err != nil {
				return err
			}
			return c.beginAttempt(ctx, env, request.TTL.Duration())
		}
		if env.ID == id {
			return kv.ErrUnchanged // This call's own write, whose acknowledgement was lost.
		}
		if err := c.compareCreate(ctx, *env, request); err != nil {
			return err
		}
		// Only a command that came after a failure retries it. Those that
		// raced with it, or were stored before it, share its outcome.
		current := env.History.Current()
		if current.Status == contract.EnvironmentFailed && reads == 1 && (!cmd.submitted || cmd.received.After(current.At)) {
			return c.beginAttempt(ctx, env, request.TTL.Duration())
		}
		creation = contract.Replayed
		return kv.ErrUnchanged
	})
	return row, creation, err
}

// newEnvironment resolves the request's defaults, and refuses what its provider cannot honour.
func (c *Coordinator) newEnvironment(ctx context.Context, cmd call, request contract.ParsedCreate, id string) (state.Environment, error) {
	provider, err := c.describe(ctx, cmp.Or(request.Provider, c.config.DefaultProvider))
	if err != nil {
		return state.Environment{}, err
	}
	input := request.Input
	if input.Profile, err = c.resolveProfile(ctx, cmd, input.Profile, "input.profile"); err != nil {
		return state.Environment{}, err
	}
	evaluation, err := c.admitEvaluation(ctx, cmd, request.Evaluation, input)
	if err != nil {
		return state.Environment{}, err
	}
	input.Backend, input.IdempotencyKey = cmp.Or(input.Backend, catalog.DefaultBackend(provider, input.Profile.Inline)), ""
	return state.Environment{
		Tenant: cmd.Tenant, ID: id, Provider: provider.Name, Input: input, Identity: request.Identity, Evaluation: evaluation,
		ProviderDefaulted: request.Provider == "", BackendDefaulted: request.Input.Backend == "",
		SecretsByName: len(input.Secrets.Names) > 0, TraceParent: cmd.TraceParent, CreatedAt: state.Now(),
	}, cmp.Or(catalog.CheckCreate(provider, input), c.checkBillingOwner(cmd.Tenant, input.BillingOwner))
}

func (c *Coordinator) checkBillingOwner(tenant, owner string) error {
	if owner == "" || owner == tenant || slices.Contains(c.config.BillingOwners, tenant+":"+owner) || slices.Contains(c.config.BillingOwners, tenant+":*") {
		return nil
	}
	return contract.Errorf(contract.PermissionDenied, "tenant %s may not bill this owner; an operator can allow it in the coordinators' --billing-owners", tenant).
		WithField("input.billingOwner")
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
		return contract.Errorf(contract.InvalidArgument, "ttlMs must be at most %d, the maximum lifetime on provider %s", lifetime.Longest().Milliseconds(), provider.Name).WithField("ttlMs")
	}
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
			if env.GitPassword, err = c.requireSecret(ctx, env.Tenant, git.Secret, "input.workspace.providerOptions.gitSecret"); err != nil {
				return err
			}
		}
	}
	if len(jsonx.MustMarshal(env.Input)) > contract.MaxMessageBytes {
		return contract.Errorf(contract.TooLarge, "with its named secrets and profile the input is larger than the limit of %d KiB; name fewer or smaller ones", contract.MaxMessageBytes>>10).
			WithField("input")
	}
	if err := env.BeginAttempt(lifetime); err != nil {
		return err
	}
	return c.admitAttempt(ctx, *env)
}

// compareCreate returns a conflict unless the request is the same create as the one that made env.
func (c *Coordinator) compareCreate(ctx context.Context, env state.Environment, request contract.ParsedCreate) error {
	differing := env.Identity.Differing(request.Identity)
	// A default that both requests left to the mesh is equal, even if it has since changed.
	provider, backend := request.Provider, request.Input.Backend
	if provider == "" && !env.ProviderDefaulted {
		provider = c.config.DefaultProvider
	}
	if backend == "" && !env.BackendDefaulted {
		descriptor, err := c.describe(ctx, env.Provider)
		if err != nil {
			return err
		}
		backend = catalog.DefaultBackend(descriptor, env.Input.Profile.Inline)
	}
	if backend != "" && backend != env.Input.Backend {
		differing = append(differing, "backend")
	}
	if provider != "" && provider != env.Provider {
		differing = append(differing, "provider")
	}
	if len(differing) == 0 {
		return nil
	}
	slices.Sort(differing)
	conflict := state.Conflict("idempotencyKey", differing).WithField("input.idempotencyKey").WithEnvironment(env.ID)
	conflict.Message = "environment " + env.ID + " exists: " + conflict.Message
	return conflict
}

// describe returns a provider's announced descriptor, or else its configured one.
func (c *Coordinator) describe(ctx context.Context, name string) (providers.Descriptor, error) {
	descriptor, known, err := c.store.Provider(ctx, name)
	if known || err != nil {
		return descriptor, err
	}
	if i := slices.IndexFunc(c.config.Providers, func(d providers.Descriptor) bool { return d.Name == name }); i >= 0 {
		return c.config.Providers[i], nil
	}
	list, err := c.store.Providers(ctx, c.config.Providers)
	if err != nil {
		return descriptor, err
	}
	names := make([]string, len(list))
	for i, provider := range list {
		names[i] = provider.Name
	}
	return descriptor, contract.Errorf(contract.InvalidArgument,
		"provider %.64q is not configured and no worker has ever announced it; the providers are: %s", name, strings.Join(names, ", ")).WithField("provider")
}
