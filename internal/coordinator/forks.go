package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// awaitFork returns what a fork's key stands for once it has started, or patience has run out.
func (c *Coordinator) awaitFork(ctx context.Context, env state.Environment, patience time.Duration) (branch, error) {
	open := func(status contract.EnvironmentStatus) bool {
		return status.Starting() || status == contract.EnvironmentUnknown
	}
	env, err := c.awaitStatus(ctx, env, patience, func(status contract.EnvironmentStatus) bool { return !open(status) })
	b := branch{digest: env.Fork.Ref.RequestDigest, open: open(env.Status()), fork: &env.Fork.Ref}
	if gone := env.RequireLive(); gone != nil {
		b.absent = contract.Public(gone)
	} else if failure := env.View().Error; failure != nil {
		b.absent = failure.WithEnvironment(env.ID)
	}
	return b, err
}

func (c *Coordinator) createFork(ctx context.Context, cmd call, request contract.ForkRequest) (contract.BranchReply, error) {
	key, err := cmd.key("idempotencyKey", request.IdempotencyKey)
	if err != nil {
		return contract.BranchReply{}, err
	}
	request.IdempotencyKey, request.RequestDigest = cmp.Or(key, rand.Text()), request.Digest()
	id := state.NewForkID(cmd.Tenant, request.IdempotencyKey)
	return answerBranch(request.IdempotencyKey, request.RequestDigest, func() (branch, contract.Creation, error) {
		env, creation, err := c.claimEnvironment(ctx, cmd, claim{
			id: id, ttl: request.TTL.Duration(),
			build: func() (state.Environment, error) { return c.newFork(ctx, cmd, request, id) },
			compare: func(env state.Environment) error {
				return compareMaterial(env.Fork.Ref.RequestDigest, request.RequestDigest)
			},
		})
		if err != nil {
			return branch{}, creation, err
		}
		b, err := c.awaitFork(ctx, env, branchWait(request.Wait))
		return b, creation, err
	})
}

// newFork gives a fork its source's input. The workspace comes from the checkpoint, and secrets from the tenant's store.
func (c *Coordinator) newFork(ctx context.Context, cmd call, request contract.ForkRequest, id string) (env state.Environment, _ error) {
	row, err := c.store.Checkpoints(cmd.Tenant).Get(ctx, request.Checkpoint.CheckpointID)
	if err != nil {
		return env, err
	}
	checkpoint, now := row.Value, state.Now()
	if !checkpoint.Ref.Equal(request.Checkpoint) {
		return env, contract.Errorf(contract.InvalidArgument, "checkpoint disagrees with the one that it names; pass the ref as checkpoint.create returned it").WithField("checkpoint")
	}
	if refusal := checkpoint.RequireReady(); refusal != nil {
		return env, refusal
	}
	provider, err := c.describe(ctx, checkpoint.Ref.Provider)
	if err != nil {
		return env, err
	}
	confidential := request.Confidential
	if confidential != nil && !confidential.Requested {
		confidential = nil
	}
	if confidential != nil && !provider.Capabilities.Branching.Confidential {
		return env, contract.Errorf(contract.Unsupported, "provider %s cannot attest, so it cannot run a confidential fork", provider.Name).WithField("confidential")
	}
	if err := c.checkPlacement(ctx, checkpoint, request.Placement); err != nil {
		return env, err
	}
	if err := c.checkBillingOwner(cmd.Tenant, checkpoint.Input.BillingOwner); err != nil {
		return env, err
	}
	input, source := checkpoint.Input, checkpoint.Ref.Source
	input.Name, input.Metadata, input.Workspace.ProviderOptions = request.Name, request.Metadata, nil
	return state.Environment{
		Tenant: cmd.Tenant, ID: id, Provider: provider.Name, Input: input, Evaluation: checkpoint.Evaluation,
		SecretsByName: len(input.Secrets.Names) > 0, TraceParent: cmd.TraceParent, CreatedAt: now, Masked: checkpoint.InheritedSecrets(),
		Fork: &state.Fork{Confidential: confidential, Content: checkpoint.Content, Ref: contract.Fork{
			Provider: provider.Name, EnvironmentID: id, SourceEnvironmentID: source.EnvironmentID, Source: source, SourceCheckpointID: checkpoint.Ref.CheckpointID,
			IdempotencyKey: request.IdempotencyKey, RequestDigest: request.RequestDigest, CreatedAt: contract.Timestamp(now),
			Placement: request.Placement, ConfidentialRequested: confidential != nil, Metadata: request.Metadata,
		}},
	}, nil
}

// checkPlacement refuses a placement that the fork's ref would repeat although it is not true.
func (c *Coordinator) checkPlacement(ctx context.Context, checkpoint state.Checkpoint, asked contract.Placement) error {
	refuse := func(member, why string) error {
		return contract.Errorf(contract.Unsupported, `provider %s cannot honour placement.%s: %s; the kind "provider" alone leaves the choice to the mesh`, checkpoint.Ref.Provider, member, why).
			WithField("placement." + member)
	}
	kind := contract.PlacementSandbox
	if checkpoint.Host != "" {
		kind = contract.PlacementLocal
	}
	options, _ := jsonx.Parse(asked.ProviderMetadata)
	switch {
	case asked.Kind != contract.PlacementProvider && asked.Kind != kind:
		return refuse("kind", fmt.Sprintf("its forks are of the kind %q", kind))
	case asked.SandboxID != "":
		return refuse("sandboxId", "a fork is a new sandbox")
	case asked.FleetID != "":
		return refuse("fleetId", "it has no fleets")
	case asked.Region != "":
		return refuse("region", "a fork stays in its checkpoint's")
	case len(options.Members) > 0:
		return refuse("providerMetadata", "it takes none")
	case asked.MachineID == "":
		return nil
	case checkpoint.Host == "":
		return refuse("machineId", "it chooses its own machines")
	}
	if providers.ValidName(asked.MachineID) {
		if present, err := c.store.HostPresent(ctx, state.Route{Provider: checkpoint.Ref.Provider, Host: asked.MachineID}); present || err != nil {
			return err
		}
	}
	return contract.Errorf(contract.FailedPrecondition, "machine %.64q has no worker; provider.list shows those that have", asked.MachineID).WithField("placement.machineId")
}

func (c *Coordinator) lookupFork(ctx context.Context, cmd call, request contract.LookupRequest) (contract.BranchReply, error) {
	var b branch
	row, err := c.store.Environments(cmd.Tenant).Claimed(ctx, state.NewForkID(cmd.Tenant, request.IdempotencyKey))
	if err == nil {
		b, err = c.awaitFork(ctx, c.confirm(ctx, row.Value), pollWait(request.Wait))
	}
	return answerLookup(request, b, err)
}
