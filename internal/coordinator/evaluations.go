package coordinator

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// evaluationHandlers store held-out sets, and keep a profile from being evaluated on a set that it was trained on.
// An evaluation has two arms: the baseline profile and the candidate.
type evaluationHandlers struct {
	sets     store.HeldOut
	profiles profileHandlers
}

func (h evaluationHandlers) addRoutes(r routes) {
	r[events.HeldOutPut] = decoded(h.put)
	r[events.HeldOutGet] = decoded(h.get)
	r[events.HeldOutList] = decoded(h.list)
	r[events.HeldOutDelete] = decoded(h.delete)
	r[events.ProfileCheck] = parsed(contract.ParseCheckProfile, h.checkProfile)
}

func withoutDigests(set contract.HeldOutSet) contract.HeldOutSet {
	set.ScenarioDigests = nil
	return set
}

func (h evaluationHandlers) put(ctx context.Context, cmd command, request contract.PutHeldOutRequest) (contract.HeldOutSet, error) {
	set, err := h.sets.PutPart(ctx, cmd.Tenant, request)
	return withoutDigests(set), err
}

func (h evaluationHandlers) get(ctx context.Context, cmd command, request contract.HeldOutNameRequest) (contract.HeldOutSet, error) {
	return h.find(ctx, cmd.Tenant, request.Name, "name")
}

func (h evaluationHandlers) list(ctx context.Context, cmd command, _ contract.Empty) (contract.ListHeldOutReply, error) {
	sets, err := store.Summaries(ctx, h.sets.Named, cmd.Tenant, withoutDigests)
	return contract.ListHeldOutReply{Sets: sets}, err
}

func (h evaluationHandlers) delete(ctx context.Context, cmd command, request contract.HeldOutNameRequest) (contract.Empty, error) {
	return contract.Empty{}, h.sets.Delete(ctx, cmd.Tenant, request.Name)
}

// find returns the set that the given field of a request names.
func (h evaluationHandlers) find(ctx context.Context, tenant, name, field string) (contract.HeldOutSet, error) {
	set, stored, err := h.sets.Get(ctx, tenant, name)
	if err == nil && !stored {
		return set, contract.Errorf(contract.NotFound, "there is no held-out set named %.64q; store it with heldout.put", name).
			WithField(field)
	}
	return set, err
}

// checkArm refuses a profile, inline or named, that was trained on the set. It returns the profile's training receipt, if any.
func (h evaluationHandlers) checkArm(
	ctx context.Context, tenant string, set contract.HeldOutSet, ref contract.ProfileRef, field string,
) (*contract.Training, error) {
	ref, err := h.profiles.resolve(ctx, tenant, ref, field)
	if err != nil || ref.Inline == nil {
		return nil, err
	}
	// A profile that was read from the store has not been through the decoder's checks.
	if err := ref.Inline.Check(); err != nil {
		return nil, contract.Errorf(contract.InvalidArgument, "%s: %v", field, err).WithField(field)
	}
	training, _ := ref.Inline.Training()
	if training.Exposed(set.ScenarioDigests) {
		return nil, contract.Errorf(contract.FailedPrecondition,
			"%s was trained or validated on the held-out set, by its own receipt or an ancestor's; evaluate it on another set", field).
			WithField(field).WithReason(contract.ReasonExposed)
	}
	return training, nil
}

// checkModel refuses a trained model that the profile's receipt does not cover.
func checkModel(training *contract.Training, chosen contract.BackendModel, field string) error {
	if training.Accounts(chosen.Provider + "/" + chosen.Model) {
		return nil
	}
	return contract.Errorf(contract.InvalidArgument,
		"%s is a trained model, so in an evaluation it needs a profile with its receipt", field).WithField(field)
}

// admitCreate checks both arms of a create whose profile is resolved, the baseline first. The request is nil for most creates.
func (h evaluationHandlers) admitCreate(
	ctx context.Context, tenant string, request *contract.EvaluationRequest, input contract.CreateInput,
) (*contract.Evaluation, error) {
	if request == nil {
		return nil, nil
	}
	set, err := h.find(ctx, tenant, request.HeldOutSet, "evaluation.heldOutSet")
	if err != nil {
		return nil, err
	}
	if _, err := h.checkArm(ctx, tenant, set, request.BaselineProfile, "evaluation.baselineProfile"); err != nil {
		return nil, err
	}
	training, err := h.checkArm(ctx, tenant, set, input.Profile, "input.profile")
	if err != nil {
		return nil, err
	}
	defaults, _ := agents.ParseDefaults(input) // Malformed defaults are refused later, with the rest of the input.
	if err := checkModel(training, defaults.Model, "input.providerOptions.backend.model.model"); err != nil {
		return nil, err
	}
	return &contract.Evaluation{HeldOutSet: set.Name, HeldOutDigest: set.Digest}, nil
}

// admitTurn checks a turn's own profile and model against its environment's held-out set, if it has one.
func (h evaluationHandlers) admitTurn(ctx context.Context, env model.Environment, turn contract.TurnInput) error {
	options := turn.Options()
	if env.Evaluation == nil || (options.Profile == nil && options.Model.Model == "" && options.Model.Provider == "") {
		return nil
	}
	training, err := cmp.Or(options.Profile, env.Input.Profile.Inline, &contract.Profile{}).Training()
	if err != nil {
		return contract.Refusal(err)
	}
	if options.Profile != nil && training != nil {
		if err := h.checkTurnProfile(ctx, env, options.Profile); err != nil {
			return err
		}
	}
	return checkModel(training, options.Model, "turn.model")
}

func (h evaluationHandlers) checkTurnProfile(ctx context.Context, env model.Environment, profile *contract.Profile) error {
	const field = "turn.providerOptions.backend.profile"
	set, stored, err := h.sets.Get(ctx, env.Tenant, env.Evaluation.HeldOutSet)
	if err != nil {
		return err
	}
	if _, err := h.checkArm(ctx, env.Tenant, set, contract.ProfileRef{Inline: profile}, field); err != nil {
		return err
	}
	if !stored || set.Digest != env.Evaluation.HeldOutDigest {
		return contract.Errorf(contract.FailedPrecondition,
			"the environment's held-out set has been replaced or deleted; store it again as it was, or create another environment").
			WithField(field)
	}
	return nil
}

// checkProfile gives the verdict that a create with these arms would get.
func (h evaluationHandlers) checkProfile(
	ctx context.Context, cmd command, request contract.CheckProfileRequest,
) (contract.CheckProfileReply, error) {
	set, err := h.find(ctx, cmd.Tenant, request.HeldOutSet, "heldOutSet")
	if err != nil {
		return contract.CheckProfileReply{}, err
	}
	arms := []struct {
		name, field string
		profile     json.RawMessage
	}{
		{"baseline", "baselineProfile", request.BaselineProfile},
		{"candidate", "profile", request.Profile},
	}
	for _, arm := range arms {
		if arm.profile == nil {
			continue
		}
		ref, _, err := contract.ValidateProfileRequest{Profile: arm.profile}.DecodeProfile()
		if err == nil {
			_, err = h.checkArm(ctx, cmd.Tenant, set, ref, arm.field)
		}
		if err != nil {
			return verdictOf(arm.name, err)
		}
	}
	return contract.CheckProfileReply{Verdict: contract.VerdictClean}, nil
}

// verdictOf turns the refusal of an arm into a verdict. It returns any other error as it is.
func verdictOf(arm string, err error) (contract.CheckProfileReply, error) {
	reply := contract.CheckProfileReply{Arm: arm, Message: contract.Public(err).Message}
	switch contract.CodeOf(err) {
	case contract.InvalidArgument:
		reply.Verdict = contract.VerdictInvalid
	case contract.FailedPrecondition:
		reply.Verdict = contract.VerdictExposed
	default:
		return contract.CheckProfileReply{}, err
	}
	return reply, nil
}
