package coordinator

import (
	"cmp"
	"context"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// createHandler answers env.create.
type createHandler struct {
	keys        environmentKeys
	keyring     *kv.Keyring
	providers   providerDirectory
	profiles    profileHandlers
	evaluations evaluationHandlers
	checkpoints store.Records[model.Checkpoint]
	billing     billingOwners
	// noDefault, if set, is the reason why a new create must name its provider.
	noDefault string
}

func (h createHandler) addRoutes(r routes) {
	r[events.EnvCreate] = parsed(contract.ParseCreate, h.create)
}

func (h createHandler) create(ctx context.Context, cmd command, request contract.ParsedCreate) (contract.CreateReply, error) {
	key, err := cmd.key(request.Input.IdempotencyKey)
	if err != nil {
		return contract.CreateReply{}, err
	}
	if err := cmd.refuseInlineSecret("input.secrets", len(request.Input.Secrets.Values) > 0); err != nil {
		return contract.CreateReply{}, err
	}
	request.Identity = store.KeyIdentity(h.keyring, request.Identity)
	id := model.NewEnvironmentID(cmd.Tenant, key)
	return h.keys.create(ctx, cmd, keyRequest{
		id: id, key: key, ttl: request.TTL.Duration(), idle: request.Idle.Duration(), snapshots: request.Snapshots, budget: request.Budget,
		build:   func() (model.Environment, error) { return h.build(ctx, cmd, request, id) },
		compare: func(env model.Environment) error { return h.compare(ctx, env, request) },
	}, request.Wait, request.RequestDigest)
}

// build resolves the request's defaults, and refuses what its provider cannot honour.
func (h createHandler) build(ctx context.Context, cmd command, request contract.ParsedCreate, id string) (model.Environment, error) {
	if request.Provider == "" && h.noDefault != "" {
		return model.Environment{}, contract.Errorf(contract.FailedPrecondition, "%s", h.noDefault).WithField("provider")
	}
	provider, err := h.providers.describe(ctx, h.providers.orDefault(request.Provider))
	if err != nil {
		return model.Environment{}, err
	}
	input := request.Input
	if err := input.CheckVariableNames(); err != nil {
		return model.Environment{}, err
	}
	if input.Profile, err = h.profiles.resolve(ctx, cmd.Tenant, input.Profile, "input.profile"); err != nil {
		return model.Environment{}, err
	}
	evaluation, err := h.evaluations.admitCreate(ctx, cmd.Tenant, request.Evaluation, input)
	if err != nil {
		return model.Environment{}, err
	}
	input.Backend = cmp.Or(input.Backend, catalog.DefaultBackend(provider, input.Profile.Inline))
	input.IdempotencyKey = ""
	if err := catalog.CheckCreate(provider, input); err != nil {
		return model.Environment{}, err
	}
	if err := h.billing.check(cmd.Tenant, input.BillingOwner); err != nil {
		return model.Environment{}, err
	}
	spec := model.Spec{
		Input: input, ProfileName: request.Input.Profile.Name, Evaluation: evaluation, SecretsByName: len(input.Secrets.Names) > 0,
	}
	if err := h.resolveTemplate(ctx, cmd.Tenant, &spec); err != nil {
		return model.Environment{}, err
	}
	return model.Environment{
		Tenant: cmd.Tenant, ID: id, Provider: provider.Name, TraceParent: cmd.TraceParent, CreatedAt: store.Now(),
		Identity: request.Identity, ProviderDefaulted: request.Provider == "", BackendDefaulted: request.Input.Backend == "",
		Spec: spec,
	}, nil
}

// resolveTemplate puts the content of the checkpoint that an input names in the place of its ref.
// The checkpoint's files may hold its source's secrets, so those are masked in this environment too.
func (h createHandler) resolveTemplate(ctx context.Context, tenant string, spec *model.Spec) error {
	const field = "input.workspace.checkpoint"
	ref := spec.Input.Workspace.Checkpoint
	if ref == nil {
		return nil
	}
	checkpoint, err := readyCheckpoint(ctx, h.checkpoints, tenant, *ref, field)
	if err != nil {
		return err
	}
	if checkpoint.Content.SnapshotID == "" {
		return contract.Errorf(contract.Unsupported,
			"checkpoint %s is not a snapshot, and can only be forked; fork it, and take a checkpoint of the fork", ref.CheckpointID).
			WithField(field)
	}
	spec.Template = &model.Template{CheckpointID: ref.CheckpointID, Content: checkpoint.Content}
	spec.Input.Workspace.Checkpoint, spec.Masked = nil, checkpoint.InheritedSecrets()
	return nil
}

// compare returns a conflict unless the request is the same create as the one that made env.
func (h createHandler) compare(ctx context.Context, env model.Environment, request contract.ParsedCreate) error {
	differing := env.Identity.Differing(request.Identity)
	// If both requests left a choice to the mesh they are equal, even if the default has changed in between.
	provider, backend := request.Provider, request.Input.Backend
	if !env.ProviderDefaulted {
		provider = h.providers.orDefault(provider)
	}
	if backend == "" && !env.BackendDefaulted {
		descriptor, err := h.providers.describe(ctx, cmp.Or(env.FirstProvider, env.Provider))
		if err != nil {
			return err
		}
		backend = catalog.DefaultBackend(descriptor, env.Input.Profile.Inline)
	}
	if backend != "" && backend != env.Input.Backend {
		differing = append(differing, "backend")
	}
	if provider != "" && provider != cmp.Or(env.FirstProvider, env.Provider) {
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

// billingOwners says, as "tenant:owner", whom a tenant may bill besides itself. The owner "*" is anybody.
type billingOwners []string

func (b billingOwners) check(tenant, owner string) error {
	if owner == "" || owner == tenant || slices.Contains(b, tenant+":"+owner) || slices.Contains(b, tenant+":*") {
		return nil
	}
	return contract.Errorf(contract.PermissionDenied,
		"tenant %s may not bill this owner; an operator can allow it in the coordinators' --billing-owners", tenant).
		WithField("input.billingOwner")
}
