package coordinator

import (
	"context"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// exactHandlers create and find exact environments, which run given programs on a given image and have no agent.
type exactHandlers struct {
	keys         environmentKeys
	keyring      *kv.Keyring
	providers    providerDirectory
	environments environmentHandlers
}

func (h exactHandlers) addRoutes(r routes) {
	r[events.ExactCreate] = decoded(h.create)
	r[events.ExactGet] = decoded(h.get)
	r[events.ExactList] = decoded(h.list)
}

func (h exactHandlers) create(ctx context.Context, cmd command, request contract.CreateExactRequest) (contract.CreateReply, error) {
	in, provider := request.Input, h.providers.orDefault(request.Provider)
	key, err := cmd.key(in.IdempotencyKey)
	if err != nil {
		return contract.CreateReply{}, err
	}
	id, identity := model.NewExactID(cmd.Tenant, key), store.KeyIdentity(h.keyring, in.Identity(provider))
	build := func() (model.Environment, error) {
		return model.Environment{
			Tenant: cmd.Tenant, ID: id, Provider: provider, Identity: identity, TraceParent: cmd.TraceParent, CreatedAt: store.Now(),
			Spec: model.Spec{
				Input: contract.CreateInput{Workspace: contract.Workspace{Image: in.Image}, Egress: &in.Egress, Metadata: in.Metadata},
				Exact: &model.Exact{Resources: in.Resources, ProvisionTimeout: in.ProvisionTimeout},
			},
		}, h.checkProvider(ctx, provider, in)
	}
	compare := func(env model.Environment) error {
		if differing := env.Identity.Differing(identity); len(differing) > 0 {
			return contract.Conflict("idempotencyKey", differing).WithField("input.idempotencyKey").WithEnvironment(env.ID)
		}
		return nil
	}
	claim := keyRequest{id: id, key: key, ttl: in.MaxLifetime.Duration(), build: build, compare: compare}
	return h.keys.create(ctx, cmd, claim, request.Wait, in.Digest(provider, ""))
}

func (h exactHandlers) checkProvider(ctx context.Context, name string, in contract.ExactInput) error {
	provider, err := h.providers.describe(ctx, name)
	if err != nil {
		return err
	}
	claimed := provider.Capabilities.ExactProcess
	if claimed == nil {
		return contract.Errorf(contract.Unsupported, "provider %s has no exact processes; see provider.list for one that has", name).
			WithField("provider")
	}
	if !slices.Contains(claimed.Egress, in.Egress.Mode) {
		return contract.Errorf(contract.Unsupported,
			"provider %s cannot enforce the egress mode %s for exact processes", name, in.Egress.Mode).
			WithField("input.egress.mode")
	}
	return nil
}

// isLiveExact includes an environment whose sandbox does not answer just now, because its processes may still run.
func isLiveExact(env model.Environment) bool { return env.Exact != nil && env.Ready() }

func (h exactHandlers) get(ctx context.Context, cmd command, request contract.EnvironmentRequest) (contract.ExactReply, error) {
	row, err := h.environments.records.Get(ctx, cmd.Tenant, request.EnvironmentID)
	if err != nil || !isLiveExact(row.Value) {
		return contract.ExactReply{}, store.IgnoreMissing(err)
	}
	return contract.ExactReply{Environment: new(row.Value.View())}, nil
}

func (h exactHandlers) list(ctx context.Context, cmd command, request contract.ListExactRequest) (contract.ListEnvironmentsReply, error) {
	filter := contract.ListEnvironmentsRequest{Metadata: request.Metadata, Limit: request.Limit, Cursor: request.Cursor}
	return h.environments.page(ctx, cmd.Tenant, filter, isLiveExact)
}
