package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// forkHandlers create, find and destroy the environments that are made from checkpoints.
type forkHandlers struct {
	keys         environmentKeys
	environments environmentHandlers
	checkpoints  store.Records[model.Checkpoint]
	hosts        store.Hosts
	providers    providerDirectory
	billing      billingOwners
	cleanups     cleanups
}

func (h forkHandlers) addRoutes(r routes) {
	r[events.ForkCreate] = decoded(h.create)
	r[events.ForkLookup] = decoded(h.lookup)
	r[events.ForkDestroy] = h.cleanups.handler(contract.CleanupFork, h)
}

func (h forkHandlers) create(ctx context.Context, cmd command, request contract.ForkRequest) (contract.BranchReply, error) {
	key, err := cmd.key(request.IdempotencyKey)
	if err != nil {
		return contract.BranchReply{}, err
	}
	request.IdempotencyKey, request.RequestDigest = cmp.Or(key, rand.Text()), request.Digest()
	id := model.NewForkID(cmd.Tenant, request.IdempotencyKey)
	env, creation, err := h.keys.claim(ctx, cmd, keyRequest{
		id: id, key: key, ttl: request.TTL.Duration(), idle: request.Idle.Duration(), snapshots: request.Snapshots, budget: request.Budget,
		build: func() (model.Environment, error) { return h.build(ctx, cmd, request, id) },
		compare: func(env model.Environment) error {
			return compareDigests(env.Fork.Ref.RequestDigest, request.RequestDigest)
		},
	})
	var b branch
	if err == nil {
		b, err = h.await(ctx, env, branchWait(request.Wait))
	}
	return replyToCreate(request.IdempotencyKey, request.RequestDigest, b, creation, err)
}

// build gives a fork its source's input. The workspace comes from the checkpoint, and the secrets from the tenant's store.
func (h forkHandlers) build(ctx context.Context, cmd command, request contract.ForkRequest, id string) (model.Environment, error) {
	if request.Confidential != nil && !request.Confidential.Requested {
		request.Confidential = nil
	}
	checkpoint, err := h.admit(ctx, cmd.Tenant, request)
	if err != nil {
		return model.Environment{}, err
	}
	input, source, now := checkpoint.Input, checkpoint.Ref.Source, store.Now()
	input.Name, input.Metadata, input.Workspace.ProviderOptions = request.Name, request.Metadata, nil
	ref := contract.Fork{
		Provider: checkpoint.Ref.Provider, EnvironmentID: id, CreatedAt: contract.Timestamp(now),
		Source: source, SourceEnvironmentID: checkpoint.Ref.SourceEnvironmentID(), SourceCheckpointID: checkpoint.Ref.CheckpointID,
		IdempotencyKey: request.IdempotencyKey, RequestDigest: request.RequestDigest,
		Placement: request.Placement, ConfidentialRequested: request.Confidential != nil, Metadata: request.Metadata,
	}
	return model.Environment{
		Tenant: cmd.Tenant, ID: id, Provider: ref.Provider, TraceParent: cmd.TraceParent, CreatedAt: now,
		Spec: model.Spec{
			Input: input, ProfileName: checkpoint.ProfileName, Evaluation: checkpoint.Evaluation,
			SecretsByName: len(input.Secrets.Names) > 0, Masked: checkpoint.InheritedSecrets(),
			Fork: &model.Fork{Ref: ref, Confidential: request.Confidential, Content: checkpoint.Content},
		},
	}, nil
}

// admit returns the checkpoint that a request names, if it can be forked as the request asks.
func (h forkHandlers) admit(ctx context.Context, tenant string, request contract.ForkRequest) (model.Checkpoint, error) {
	checkpoint, err := readyCheckpoint(ctx, h.checkpoints, tenant, request.Checkpoint, "checkpoint")
	if err != nil {
		return checkpoint, err
	}

	provider, err := h.providers.describe(ctx, checkpoint.Ref.Provider)
	if err != nil {
		return checkpoint, err
	}
	if request.Confidential != nil && !provider.Capabilities.Branching.Confidential {
		return checkpoint, contract.Errorf(contract.Unsupported,
			"provider %s cannot attest, so it cannot run a confidential fork", provider.Name).WithField("confidential")
	}
	if request.Confidential != nil && checkpoint.Ref.EnvironmentID != "" {
		return checkpoint, contract.Errorf(contract.Unsupported,
			"an attestation names a turn, so a confidential fork needs a checkpoint that was taken with source").WithField("confidential")
	}
	if err := checkPlacement(checkpoint, request.Placement); err != nil {
		return checkpoint, err
	}
	machine := model.Route{Provider: provider.Name, Host: request.Placement.MachineID}
	if err := checkMachine(ctx, h.hosts, machine, "placement.machineId"); err != nil {
		return checkpoint, err
	}
	return checkpoint, h.billing.check(tenant, checkpoint.Input.BillingOwner)
}

// checkPlacement refuses a placement that cannot be honoured, because the fork's ref repeats the placement as a fact.
func checkPlacement(checkpoint model.Checkpoint, asked contract.Placement) error {
	refuse := func(member, why string) error {
		return contract.Errorf(contract.Unsupported,
			`provider %s cannot honour placement.%s: %s; the kind "provider" alone leaves the choice to the mesh`,
			checkpoint.Ref.Provider, member, why).WithField("placement." + member)
	}
	kind := contract.PlacementSandbox
	if checkpoint.HostBound() {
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
	case asked.MachineID != "" && !checkpoint.HostBound():
		return refuse("machineId", "it chooses its own machines")
	default:
		return nil
	}
}

// checkMachine refuses a machine that has no worker, or is being drained. An empty id leaves the choice to the mesh.
func checkMachine(ctx context.Context, hosts store.Hosts, machine model.Route, field string) (err error) {
	if machine.Host == "" {
		return nil
	}
	var present bool
	if providers.ValidName(machine.Host) {
		if present, err = hosts.Present(ctx, machine); err != nil {
			return err
		}
	}
	if !present {
		return contract.Errorf(contract.FailedPrecondition,
			"machine %.64q has no worker; provider.list shows those that have", machine.Host).
			WithField(field).WithReason(contract.ReasonNoWorker)
	}
	drained, err := hosts.Drained(ctx, machine)
	if drained {
		return contract.Errorf(contract.FailedPrecondition, "machine %s is being drained; choose another", machine.Host).WithField(field)
	}
	return err
}

// await returns what a fork's key stands for, once its outcome is known or the timeout has passed.
func (h forkHandlers) await(ctx context.Context, env model.Environment, timeout time.Duration) (branch, error) {
	decided := func(env model.Environment) bool {
		return hasStarted(env) && env.Status() != contract.EnvironmentUnknown
	}
	settled := func(env model.Environment) bool { return decided(env) && isSteady(env) }
	env, err := h.environments.records.AwaitFor(ctx, env, timeout, settled)
	b := branch{digest: env.Fork.Ref.RequestDigest, open: !decided(env), fork: &env.Fork.Ref}
	if gone := env.RequireLive(); gone != nil {
		b.absent = contract.Public(gone)
	} else if failure := env.View().Error; failure != nil && !env.Status().Asleep() {
		b.absent = failure.WithEnvironment(env.ID)
	}
	return b, err
}

func (h forkHandlers) lookup(ctx context.Context, cmd command, request contract.LookupRequest) (contract.BranchReply, error) {
	var b branch
	row, err := h.environments.records.Claimed(ctx, model.NewForkID(cmd.Tenant, request.IdempotencyKey))
	if err == nil {
		b, err = h.await(ctx, h.environments.refresh(ctx, row.Value), pollWait(request.Wait))
	}
	return replyToLookup(request, b, err)
}

func (h forkHandlers) providerOf(ctx context.Context, tenant, id string) (string, error) {
	row, err := h.environments.records.Get(ctx, tenant, id)
	if err == nil && row.Value.Fork == nil {
		return "", contract.Errorf(contract.InvalidArgument, "environment %s is not a fork; use env.destroy", id).WithField("targetId")
	}
	return row.Value.Provider, err
}

func (h forkHandlers) remove(ctx context.Context, tenant, id string) (contract.CleanupReply, error) {
	before, err := h.environments.records.Get(ctx, tenant, id)
	if err != nil {
		return contract.CleanupReply{}, err
	}
	env, err := h.environments.destroyAndWait(ctx, tenant, id)
	switch {
	case err != nil:
		return contract.CleanupReply{}, err
	case !env.Status.Ended():
		return unconfirmed("no worker has confirmed that the sandbox is gone yet; that goes on, and the same request will say"), nil
	case env.Error != nil:
		//nolint:nilerr // The fork was given up without confirmation, which the contract reports as a status.
		return contract.CleanupReply{Status: contract.CleanupUnknown, Message: env.Error.Message, Retryable: new(false)}, nil
	case before.Value.Status().Ended():
		return alreadyAbsent, nil
	default:
		return contract.CleanupReply{Status: contract.CleanupDeleted}, nil
	}
}
