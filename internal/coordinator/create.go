package coordinator

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/providers"
)

func (c *Coordinator) create(ctx context.Context, cmd call, request contract.ParsedCreate) (contract.CreateReply, error) {
	key, err := cmd.key("input.idempotencyKey", request.Input.IdempotencyKey)
	if err != nil {
		return contract.CreateReply{}, err
	}
	if err := cmd.refuseInlineSecret("input.secrets", len(request.Input.Secrets.Values) > 0); err != nil {
		return contract.CreateReply{}, err
	}
	request.Identity = c.store.KeyIdentity(request.Identity)
	id := state.NewEnvironmentID(cmd.Tenant, key)
	return c.answerCreate(ctx, cmd, request.Wait, request.RequestDigest, claim{
		id: id, ttl: request.TTL.Duration(),
		build:   func() (state.Environment, error) { return c.newEnvironment(ctx, cmd, request, id) },
		compare: func(env state.Environment) error { return c.compareCreate(ctx, env, request) },
	})
}

// answerCreate makes a claim, and waits for its environment unless told not to.
func (c *Coordinator) answerCreate(ctx context.Context, cmd call, wait *bool, requestDigest string, claim claim) (reply contract.CreateReply, _ error) {
	env, creation, err := c.claimEnvironment(ctx, cmd, claim)
	if err != nil {
		return reply, err
	}
	if wait == nil || *wait {
		env, err = c.awaitStarted(ctx, env, c.config.CreateWait)
		if contract.CodeOf(err) == contract.NotFound {
			return reply, contract.Errorf(contract.IdempotencyConflict,
				"environment %s failed, and its key has since been used for other input; use a new key", env.ID).WithEnvironment(env.ID)
		}
		if err != nil {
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
		reply.RequestDigest = requestDigest // Otherwise the reply is stored.
	}
	return reply, nil
}

// newEnvironment resolves the request's defaults, and refuses what its provider cannot honour.
func (c *Coordinator) newEnvironment(ctx context.Context, cmd call, request contract.ParsedCreate, id string) (state.Environment, error) {
	if request.Provider == "" && c.config.NoDefault != "" {
		return state.Environment{}, contract.Errorf(contract.FailedPrecondition, "%s", c.config.NoDefault).WithField("provider")
	}
	provider, err := c.describe(ctx, cmp.Or(request.Provider, c.config.DefaultProvider))
	if err != nil {
		return state.Environment{}, err
	}
	input := request.Input
	if err := input.CheckVariableNames(); err != nil {
		return state.Environment{}, err
	}
	if input.Profile, err = c.resolveProfile(ctx, cmd, input.Profile, "input.profile"); err != nil {
		return state.Environment{}, err
	}
	evaluation, err := c.admitEvaluation(ctx, cmd, request.Evaluation, input)
	if err != nil {
		return state.Environment{}, err
	}
	input.Backend, input.IdempotencyKey = cmp.Or(input.Backend, catalog.DefaultBackend(provider, input.Profile.Inline)), ""
	if err := catalog.CheckCreate(provider, input); err != nil {
		return state.Environment{}, err
	}
	return state.Environment{
		Tenant: cmd.Tenant, ID: id, Provider: provider.Name, Input: input, Identity: request.Identity, Evaluation: evaluation,
		ProviderDefaulted: request.Provider == "", BackendDefaulted: request.Input.Backend == "",
		SecretsByName: len(input.Secrets.Names) > 0, TraceParent: cmd.TraceParent, CreatedAt: state.Now(),
	}, c.checkBillingOwner(cmd.Tenant, input.BillingOwner)
}

func (c *Coordinator) checkBillingOwner(tenant, owner string) error {
	if owner == "" || owner == tenant || slices.Contains(c.config.BillingOwners, tenant+":"+owner) || slices.Contains(c.config.BillingOwners, tenant+":*") {
		return nil
	}
	return contract.Errorf(contract.PermissionDenied, "tenant %s may not bill this owner; an operator can allow it in the coordinators' --billing-owners", tenant).
		WithField("input.billingOwner")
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
	conflict := contract.Conflict("idempotencyKey", differing).WithField("input.idempotencyKey").WithEnvironment(env.ID)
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
