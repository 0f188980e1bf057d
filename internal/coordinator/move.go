package coordinator

import (
	"cmp"
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/providers"
)

func (h orderHandlers) move(ctx context.Context, cmd command, request contract.MoveRequest) (contract.EnvironmentReply, error) {
	env, err := h.kept(ctx, cmd, request.EnvironmentID)
	if err != nil {
		return contract.EnvironmentReply{}, err
	}
	target := model.Route{Provider: cmp.Or(request.Provider, env.Provider), Host: request.MachineID}
	if err := h.checkTarget(ctx, env, target); err != nil {
		return contract.EnvironmentReply{}, err
	}
	elsewhere := func(env model.Environment) (bool, error) {
		return env.Provider != target.Provider || (target.Host != "" && env.Instance.Host != target.Host), nil
	}
	if moves, _ := elsewhere(env); moves {
		if env, err = h.leaveIfOutOfReach(ctx, env, request.FromSnapshot); err != nil {
			return contract.EnvironmentReply{}, err
		}
	}
	env, err = h.place(ctx, env, placing{wanted: elsewhere, begin: func(env *model.Environment) error {
		order := model.Order{Reason: contract.ReasonMoving, Discard: true, Wake: true, Target: target}
		return model.StopOf(env).Begin(order, store.Now())
	}})
	return contract.EnvironmentReply{Environment: env.View()}, err
}

// checkTarget refuses a move before anything stops, unless the target can run the environment as it was asked for.
func (h orderHandlers) checkTarget(ctx context.Context, env model.Environment, target model.Route) error {
	from, err := h.providers.describe(ctx, env.Provider)
	if err != nil {
		return err
	}
	to, err := h.providers.describe(ctx, target.Provider)
	if err != nil {
		return err
	}
	for _, provider := range []providers.Descriptor{from, to} {
		if !provider.Capabilities.HasSnapshots() {
			return contract.Errorf(contract.Unsupported,
				"provider %s has no snapshots, which a move needs; see provider.list", provider.Name)
		}
	}
	if env.Input.Workspace.Image != "" && from.Images != to.Images {
		return contract.Errorf(contract.Unsupported, "provider %s does not have the images of provider %s", to.Name, from.Name).
			WithField("input.workspace.image")
	}
	if err := catalog.CheckCreate(to, env.InputForWake()); err != nil {
		return err
	}
	if err := catalog.CheckGateway(to, env.Input, env.Budget); err != nil {
		return err
	}
	served, err := h.providers.announced.Served(ctx, model.Route{Provider: to.Name})
	if err != nil {
		return err
	}
	if !served {
		return contract.Errorf(contract.FailedPrecondition, "provider %s has no worker; start one, and send the request again", to.Name).
			WithField("provider").WithReason(contract.ReasonNoWorker)
	}
	return checkMachine(ctx, h.hosts, target, "machineId")
}

// leaveIfOutOfReach gives up a sandbox whose files cannot be saved now, so that the move can start from the latest snapshot.
// If that may lack some of them, the caller must have said that it will do.
func (h orderHandlers) leaveIfOutOfReach(ctx context.Context, env model.Environment, fromSnapshot bool) (model.Environment, error) {
	env, why, err := h.reach(ctx, env)
	if err != nil || why == "" {
		return env, err
	}
	allSaved := env.Status() == contract.EnvironmentStopped && (!env.Saved.Owed() || env.Instance.HostLost)
	if env.Saved.SnapshotID == "" {
		return env, contract.Errorf(contract.FailedPrecondition, "the environment has no snapshot to move with, and %s", why)
	}
	if !allSaved && !fromSnapshot {
		return env, contract.Errorf(contract.FailedPrecondition,
			"the latest snapshot may lack some files, and %s; try again later, or set fromSnapshot to move without them", why).
			WithField("fromSnapshot")
	}
	if err := h.requireNoTurns(ctx, env); err != nil {
		return env, err
	}
	env, err = h.begin(ctx, env, func(env *model.Environment) error { return model.LossOf(env).Leave(store.Now()) })
	if errors.Is(err, errUnsteady) {
		return env, nil // Somebody has reached it meanwhile.
	}
	return env, err
}

// reach wakes an environment that has a sandbox, if it can. It returns why that sandbox is out of reach, or "".
func (h orderHandlers) reach(ctx context.Context, env model.Environment) (_ model.Environment, why string, _ error) {
	served, err := h.providers.announced.Served(ctx, env.Route())
	if err != nil {
		return env, "", err
	}
	if !served && model.WakeOf(&env).Unbegun() {
		if err := h.steps.Environments.CallOffWake(ctx, env); err != nil {
			return env, "", err
		}
		row, err := h.records.Get(ctx, env.Tenant, env.ID)
		if err != nil {
			return env, "", err
		}
		env = row.Value
	}
	stopped := env.Status() == contract.EnvironmentStopped
	switch {
	case env.Instance.SandboxID == "" || (!stopped && !env.Ready()):
		return env, "", nil
	case !served:
		return env, "no worker can reach its sandbox", nil
	case env.Unreachable():
		return env, "its sandbox does not answer", nil
	case !stopped:
		return env, "", nil
	}
	generation := env.Instance.Generation + 1
	env, err = h.steps.Gate.UseWithin(ctx, env, h.wait)
	if failure := model.WakeOf(&env).Failure(generation); failure != nil && env.Instance.SandboxID != "" {
		return env, "its sandbox did not wake (" + failure.Message + ")", nil
	}
	return env, "", err
}
