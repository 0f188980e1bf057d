package coordinator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// environmentKeys binds idempotency keys to environments. This is where "one key, one sandbox" begins,
// for env.create, exact.create and fork.create alike.
type environmentKeys struct {
	records      store.Records[model.Environment]
	index        store.Index
	steps        workflow.Steps
	environments environmentHandlers
	providers    providerDirectory
	secrets      secretHandlers
	images       imageHandlers
	budgets      budgetHandlers

	createWait, defaultTTL, defaultIdle, maxLifetime, keyRetention time.Duration
}

// keyRequest is what differs between the three kinds of create.
type keyRequest struct {
	// id was newly made from the key.
	id string
	// key is "" if the request has none.
	key string
	// ttl and idle are 0, and snapshots is nil, if the request does not say.
	ttl, idle time.Duration
	snapshots *bool
	budget    contract.Budget
	// build returns the environment for a key that is free, or a refusal.
	build func() (model.Environment, error)
	// compare returns a conflict unless the given environment was made by the same request.
	compare func(model.Environment) error
}

// keyOutcome says what a claim did.
type keyOutcome struct {
	creation contract.Creation
	// replaced is the failed environment that the key was taken from, if any.
	replaced *model.Environment
}

// claim binds a key to a new environment and queues its job, or returns the environment that the key is bound to.
func (k environmentKeys) claim(ctx context.Context, cmd command, request keyRequest) (model.Environment, contract.Creation, error) {
	outcome, reads := keyOutcome{}, 0
	row, err := k.records.Claim(ctx, request.id, func(env *model.Environment, exists bool) (err error) {
		reads++
		switch {
		case env.ID == request.id:
			return kv.ErrUnchanged // This is the call's own write, whose acknowledgement was lost.
		case !exists:
			outcome = keyOutcome{creation: contract.Created}
			return k.bind(ctx, env, request)
		default:
			outcome, err = k.claimBound(ctx, env, request, func(failedAt time.Time) bool { return cmd.retries(failedAt, reads) })
			return err
		}
	})
	if err != nil {
		return model.Environment{}, "", err
	}
	env := row.Value
	if outcome.creation == contract.Replayed {
		env = k.environments.refresh(ctx, env)
	}
	if env.ID == request.id {
		if err := k.steps.Limits.ChargeEnvironment(ctx, env, env.TTL.Duration()+k.keyRetention); err != nil {
			return env, "", err
		}
	}
	if outcome.replaced != nil {
		if err := k.steps.Environments.Unlist(ctx, *outcome.replaced); err != nil {
			return env, "", err
		}
	}
	if env.Keeping != nil && (env.Status().Asleep() || env.Status() == contract.EnvironmentRunning) {
		env, err = k.steps.Gate.Request(ctx, env) // A replay is use.
		return env, outcome.creation, err
	}
	if !env.Status().Starting() {
		return env, outcome.creation, nil
	}
	// A replay repeats both steps, in case the first caller died before or between them.
	if err := k.steps.Environments.Enqueue(ctx, row); err != nil {
		return env, "", err
	}
	return env, outcome.creation, k.index.Add(ctx, store.EnvironmentEntry(env))
}

// claimBound handles a key that has an environment. The request is a replay or a conflict, unless that environment has failed.
func (k environmentKeys) claimBound(
	ctx context.Context, env *model.Environment, request keyRequest, retries func(failedAt time.Time) bool,
) (keyOutcome, error) {
	conflict := request.compare(*env)
	if conflict != nil && !isConflict(conflict) {
		return keyOutcome{}, conflict
	}
	if failedAt, failed := env.FailedAt(); failed && retries(failedAt) {
		if conflict == nil && env.Status() == contract.EnvironmentFailed {
			return keyOutcome{creation: contract.Created}, k.beginInstance(ctx, env, request)
		}
		// After a destroy an equal request does not get here, because a late retry must not undo the destroy.
		if conflict != nil || env.Status() == contract.EnvironmentExpired {
			return k.rebind(ctx, env, request)
		}
	}
	if conflict != nil {
		return keyOutcome{}, conflict
	}
	return keyOutcome{creation: contract.Replayed}, kv.ErrUnchanged
}

// isConflict tells a comparison that found a difference from one that could not be made.
func isConflict(err error) bool {
	_, otherRequest := errors.AsType[otherRequestError](err)
	return otherRequest || contract.CodeOf(err) == contract.IdempotencyConflict
}

// bind puts a new environment in a key's record.
func (k environmentKeys) bind(ctx context.Context, env *model.Environment, request keyRequest) error {
	fresh, err := request.build()
	if err != nil {
		return err
	}
	// Generations go on from the record's last, so that a late release of a predecessor's hold cannot drop the new one.
	fresh.Instance.Generation = env.Instance.Generation
	fresh.Key = request.key
	*env = fresh
	return k.beginInstance(ctx, env, request)
}

// rebind replaces a failed environment. Status events are published from the record, so the old ones go out first.
func (k environmentKeys) rebind(ctx context.Context, env *model.Environment, request keyRequest) (keyOutcome, error) {
	failed := *env
	if err := k.steps.Environments.Announce(ctx, failed); err != nil {
		return keyOutcome{}, err
	}
	return keyOutcome{creation: contract.Created, replaced: &failed}, k.bind(ctx, env, request)
}

// beginInstance admits a new instance of an environment. The present values of the secrets that the input names
// are copied to the record, so that every send of this instance's create has the same ones.
func (k environmentKeys) beginInstance(ctx context.Context, env *model.Environment, request keyRequest) error {
	provider, err := k.providers.describe(ctx, env.Provider)
	if err != nil {
		return err
	}
	lifetime, err := k.planLife(env, provider, request)
	if err != nil {
		return err
	}

	if err := k.budgets.give(ctx, env, request.budget); err != nil {
		return err
	}
	if err := k.secrets.resolve(ctx, env); err != nil {
		return err
	}
	if provider.Images && env.Input.Workspace.Image != "" {
		if err := k.images.resolve(ctx, env); err != nil {
			return err
		}
	}
	if jsonSize(env.Input) > contract.MaxMessageBytes {
		return contract.Errorf(contract.TooLarge,
			"with its named secrets and profile the input is larger than the limit of %d KiB; name fewer or smaller ones",
			contract.MaxMessageBytes>>10).WithField("input")
	}
	if err := env.BeginInstance(lifetime, store.Now()); err != nil {
		return err
	}
	if err := k.steps.Limits.AdmitInstance(ctx, *env); err != nil {
		return err
	}
	if env.Fork == nil {
		return nil
	}
	return k.steps.Checkpoints.HoldForFork(ctx, *env)
}

// planLife decides whether an environment outlives its sandbox, and how long each of the two may last.
func (k environmentKeys) planLife(env *model.Environment, provider providers.Descriptor, request keyRequest) (model.Lifetime, error) {
	lifetime := model.Lifetime{
		TTL: cmp.Or(request.ttl, k.defaultTTL), Startup: k.createWait, Max: k.maxLifetime, ProviderMax: provider.MaxLifetime.Duration(),
	}
	if options, _ := workspace.Check(env.Input.Workspace); options.Setup != "" {
		lifetime.Startup += model.SetupTime
	}
	// A snapshot would take a confidential fork's files out of its TEE, and a woken one would not have attested.
	if confidential := env.Fork != nil && env.Fork.Confidential != nil; env.Exact == nil && !confidential {
		lifetime.Can = model.AbilitiesOf(provider)
	}

	unsupported := func(field string) error {
		return contract.Errorf(contract.Unsupported,
			"provider %s cannot honour %s for this environment; leave it out, or see the capability lifecycle in provider.list",
			provider.Name, field).WithField(field)
	}
	switch {
	case request.idle > 0 && !lifetime.Can.Any():
		return lifetime, unsupported("idleMs")
	case request.snapshots != nil && *request.snapshots && !lifetime.Can.Snapshot:
		return lifetime, unsupported("snapshots")
	case request.ttl > lifetime.Longest():
		field := "ttlMs"
		if env.Exact != nil {
			field = "input.maxLifetimeMs"
		}
		return lifetime, contract.Errorf(contract.InvalidArgument, "%s must be at most %d, the maximum lifetime on provider %s",
			field, lifetime.Longest().Milliseconds(), provider.Name).WithField(field)
	}

	env.Keeping = nil
	if !lifetime.Can.Any() {
		lifetime.TTL = cmp.Or(lifetime.TTL, lifetime.Longest())
		return lifetime, nil
	}
	env.Keeping = &model.Keeping{
		Idle: contract.ToMillis(cmp.Or(request.idle, k.defaultIdle)), Snapshots: request.snapshots == nil || *request.snapshots,
	}
	return lifetime, nil
}

// create claims a key, and answers as env.create and exact.create do. It waits for the environment unless wait is false.
func (k environmentKeys) create(
	ctx context.Context, cmd command, request keyRequest, wait *bool, requestDigest string,
) (contract.CreateReply, error) {
	env, creation, err := k.claim(ctx, cmd, request)
	if err != nil {
		return contract.CreateReply{}, err
	}
	if wait == nil || *wait {
		if env, err = k.awaitStarted(ctx, env); err != nil {
			return contract.CreateReply{}, err
		}
	}
	if err := env.RequireLive(); err != nil {
		return contract.CreateReply{}, err
	}
	reply := contract.CreateReply{Environment: env.View(), Creation: creation}
	if failure := reply.Environment.Error; failure != nil {
		return contract.CreateReply{}, failure.WithEnvironment(env.ID)
	}
	// The digest is not keyed, and so is left out of a reply that is stored.
	if !cmd.unattended {
		reply.RequestDigest = requestDigest
	}
	return reply, nil
}

func (k environmentKeys) awaitStarted(ctx context.Context, env model.Environment) (model.Environment, error) {
	if env.Status().Asleep() {
		return k.steps.Gate.UseWithin(ctx, env, k.createWait)
	}
	env, err := k.records.AwaitFor(ctx, env, k.createWait, hasStarted)
	if store.IsMissing(err) {
		return env, contract.Errorf(contract.IdempotencyConflict,
			"environment %s failed, and its key has since been used for other input; use a new key", env.ID).WithEnvironment(env.ID)
	}
	if err == nil && !hasStarted(env) {
		return env, k.steps.Gate.Overdue(ctx, env, k.createWait, "that goes on", "ask again with the same key or by env.get")
	}
	return env, err
}
