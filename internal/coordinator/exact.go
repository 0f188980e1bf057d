package coordinator

import (
	"cmp"
	"context"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
)

func (c *Coordinator) createExact(ctx context.Context, cmd call, request contract.CreateExactRequest) (reply contract.CreateReply, _ error) {
	in, provider := request.Input, cmp.Or(request.Provider, c.config.DefaultProvider)
	if _, err := cmd.key("input.idempotencyKey", in.IdempotencyKey); err != nil {
		return reply, err
	}
	id, identity := state.NewExactID(cmd.Tenant, in.IdempotencyKey), c.store.KeyIdentity(in.Identity(provider))
	return c.answerCreate(ctx, cmd, request.Wait, in.Digest(provider, ""), claim{
		id: id, ttl: in.MaxLifetime.Duration(),
		build: func() (state.Environment, error) {
			return state.Environment{
				Tenant: cmd.Tenant, ID: id, Provider: provider, Identity: identity, TraceParent: cmd.TraceParent, CreatedAt: state.Now(),
				Input: contract.CreateInput{Workspace: contract.Workspace{Image: in.Image}, Egress: &in.Egress, Metadata: in.Metadata},
				Exact: &state.Exact{Resources: in.Resources, ProvisionTimeout: in.ProvisionTimeout},
			}, c.checkExact(ctx, provider, in)
		},
		compare: func(env state.Environment) error {
			if differing := env.Identity.Differing(identity); len(differing) > 0 {
				return contract.Conflict("idempotencyKey", differing).WithField("input.idempotencyKey").WithEnvironment(env.ID)
			}
			return nil
		},
	})
}

func (c *Coordinator) checkExact(ctx context.Context, name string, in contract.ExactInput) error {
	provider, err := c.describe(ctx, name)
	switch claimed := provider.Capabilities.ExactProcess; {
	case err != nil:
		return err
	case claimed == nil:
		return contract.Errorf(contract.Unsupported, "provider %s has no exact processes; see provider.list for one that has", name).WithField("provider")
	case !slices.Contains(claimed.Egress, in.Egress.Mode):
		return contract.Errorf(contract.Unsupported, "provider %s cannot enforce the egress mode %s for exact processes", name, in.Egress.Mode).WithField("input.egress.mode")
	}
	return nil
}

// liveExact includes an environment whose sandbox does not answer just now, since its processes may still run.
func liveExact(env state.Environment) bool { return env.Exact != nil && env.Ready() }

func (c *Coordinator) getExact(ctx context.Context, cmd call, request contract.EnvironmentRequest) (reply contract.ExactReply, _ error) {
	row, err := c.store.Environments(cmd.Tenant).Get(ctx, request.EnvironmentID)
	if liveExact(row.Value) {
		reply.Environment = new(row.Value.View())
	}
	return reply, ignoreMissing(err)
}

func (c *Coordinator) listExact(ctx context.Context, cmd call, request contract.ListExactRequest) (contract.ListEnvironmentsReply, error) {
	filter := contract.ListEnvironmentsRequest{Metadata: request.Metadata, Limit: request.Limit, Cursor: request.Cursor}
	return c.pageOfEnvironments(ctx, cmd, filter, liveExact)
}
