package coordinator

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/state"
)

func withoutDigests(set contract.HeldOutSet) contract.HeldOutSet {
	set.ScenarioDigests = nil
	return set
}

func (c *Coordinator) putHeldOut(ctx context.Context, cmd call, request contract.PutHeldOutRequest) (contract.HeldOutSet, error) {
	set, err := c.store.PutHeldOut(ctx, cmd.Tenant, request)
	return withoutDigests(set), err
}

func (c *Coordinator) getHeldOut(ctx context.Context, cmd call, request contract.HeldOutNameRequest) (contract.HeldOutSet, error) {
	return c.heldOut(ctx, cmd.Tenant, request.Name, "name")
}

func (c *Coordinator) listHeldOut(ctx context.Context, cmd call, _ contract.Empty) (contract.ListHeldOutReply, error) {
	sets, err := state.Summaries(ctx, c.store.HeldOut, cmd.Tenant, withoutDigests)
	return contract.ListHeldOutReply{Sets: sets}, err
}

func (c *Coordinator) deleteHeldOut(ctx context.Context, cmd call, request contract.HeldOutNameRequest) (contract.Empty, error) {
	return contract.Empty{}, c.store.HeldOut.Delete(ctx, cmd.Tenant, request.Name)
}

func (c *Coordinator) heldOut(ctx context.Context, tenant, name, field string) (contract.HeldOutSet, error) {
	set, stored, err := c.store.HeldOut.Get(ctx, tenant, name)
	if err == nil && !stored {
		err = contract.Errorf(contract.NotFound, "there is no held-out set named %.64q; store it with heldout.put", name).WithField(field)
	}
	return set, err
}

// checkArm refuses a profile, inline or named, that was trained on the set. It returns the profile's provenance, if any.
func (c *Coordinator) checkArm(ctx context.Context, cmd call, set contract.HeldOutSet, ref contract.ProfileRef, field string) (*contract.Training, error) {
	ref, err := c.resolveProfile(ctx, cmd, ref, field)
	if err != nil || ref.Inline == nil {
		return nil, err
	}
	if err := ref.Inline.Check(); err != nil { // A stored profile has not been decoded.
		return nil, contract.Errorf(contract.InvalidArgument, "%s: %v", field, err).WithField(field)
	}
	training, _ := ref.Inline.Training()
	if training.Exposed(set.ScenarioDigests) {
		return nil, contract.Errorf(contract.FailedPrecondition,
			"%s was trained or validated on the held-out set, by its own receipt or an ancestor's; evaluate it on another set", field).WithField(field).WithReason(contract.ReasonExposed)
	}
	return training, nil
}

func checkModel(training *contract.Training, model contract.BackendModel, field string) error {
	if training.Accounts(model.Provider + "/" + model.Model) {
		return nil
	}
	return contract.Errorf(contract.InvalidArgument, "%s is a trained model, so in an evaluation it needs a profile with its receipt", field).WithField(field)
}

// admitEvaluation checks both arms of a create whose profile is resolved, the baseline first.
func (c *Coordinator) admitEvaluation(ctx context.Context, cmd call, request *contract.EvaluationRequest, input contract.CreateInput) (*contract.Evaluation, error) {
	if request == nil {
		return nil, nil
	}
	set, err := c.heldOut(ctx, cmd.Tenant, request.HeldOutSet, "evaluation.heldOutSet")
	if err != nil {
		return nil, err
	}
	if _, err := c.checkArm(ctx, cmd, set, request.BaselineProfile, "evaluation.baselineProfile"); err != nil {
		return nil, err
	}
	training, err := c.checkArm(ctx, cmd, set, input.Profile, "input.profile")
	if err != nil {
		return nil, err
	}
	defaults, _ := agents.ParseDefaults(input) // Whether the provider takes them is not decided here.
	err = checkModel(training, defaults.Model, "input.providerOptions.backend.model.model")
	return &contract.Evaluation{HeldOutSet: set.Name, HeldOutDigest: set.Digest}, err
}

// checkEvaluatedTurn holds a turn's own profile and model to its environment's held-out set.
func (c *Coordinator) checkEvaluatedTurn(ctx context.Context, env state.Environment, turn contract.TurnInput) error {
	const profileField = "turn.providerOptions.backend.profile"
	options := turn.Options()
	if env.Evaluation == nil || (options.Profile == nil && options.Model.Model == "" && options.Model.Provider == "") {
		return nil
	}
	training, err := cmp.Or(options.Profile, env.Input.Profile.Inline, &contract.Profile{}).Training()
	if err != nil {
		return contract.Refusal(err)
	}
	if options.Profile != nil && training != nil {
		set, stored, err := c.store.HeldOut.Get(ctx, env.Tenant, env.Evaluation.HeldOutSet)
		if err == nil {
			_, err = c.checkArm(ctx, call{}, set, contract.ProfileRef{Inline: options.Profile}, profileField)
		}
		if err != nil {
			return err
		}
		if !stored || set.Digest != env.Evaluation.HeldOutDigest {
			return contract.Errorf(contract.FailedPrecondition, "the environment's held-out set has been replaced or deleted; store it again as it was, or create another environment").
				WithField(profileField)
		}
	}
	return checkModel(training, options.Model, "turn.model")
}

// checkProfile gives the verdict that a create with these arms would get.
func (c *Coordinator) checkProfile(ctx context.Context, cmd call, request contract.CheckProfileRequest) (contract.CheckProfileReply, error) {
	set, err := c.heldOut(ctx, cmd.Tenant, request.HeldOutSet, "heldOutSet")
	if err != nil {
		return contract.CheckProfileReply{}, err
	}
	for _, arm := range []struct {
		name, field string
		profile     json.RawMessage
	}{{"baseline", "baselineProfile", request.BaselineProfile}, {"candidate", "profile", request.Profile}} {
		if arm.profile == nil {
			continue
		}
		ref, _, err := contract.ValidateProfileRequest{Profile: arm.profile}.DecodeProfile()
		if err == nil {
			_, err = c.checkArm(ctx, cmd, set, ref, arm.field)
		}
		switch code := contract.CodeOf(err); {
		case code == contract.InvalidArgument:
			return contract.CheckProfileReply{Verdict: contract.VerdictInvalid, Arm: arm.name, Message: contract.Public(err).Message}, nil
		case code == contract.FailedPrecondition:
			return contract.CheckProfileReply{Verdict: contract.VerdictExposed, Arm: arm.name, Message: contract.Public(err).Message}, nil
		case err != nil:
			return contract.CheckProfileReply{}, err
		}
	}
	return contract.CheckProfileReply{Verdict: contract.VerdictClean}, nil
}
