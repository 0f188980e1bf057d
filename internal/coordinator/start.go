package coordinator

import (
	"cmp"
	"context"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

func (c *Coordinator) startTurn(ctx context.Context, cmd call, request contract.ParsedTurn) (reply contract.StartTurnReply, err error) {
	if backend := request.Turn.ProviderOptions.Backend; backend != nil {
		if err := cmd.refuseInlineSecret("turn.providerOptions.backend.model", backend.Model.APIKey != "" || len(backend.Model.AuthFiles) > 0); err != nil {
			return reply, err
		}
	}
	if request.Turn.ControlRef != nil {
		return c.resendByRef(ctx, cmd, request)
	}
	if request.Turn.TurnID, err = cmd.key("turn.turnId", request.Turn.TurnID); err != nil {
		return reply, err
	}
	env, err := c.store.Environments(cmd.Tenant).Get(ctx, request.EnvironmentID)
	if err != nil {
		return reply, err
	}
	if session := request.Turn.SessionID; session != "" {
		// The check for room and the append to the session are two steps. This
		// keeps racing turns from overfilling it by more than one for each coordinator.
		unlock, err := c.admissions.Lock(ctx, [2]string{env.Value.ID, session})
		if err != nil {
			return reply, err
		}
		defer unlock()
	}

	runID := state.NewRunID(cmd.Tenant, env.Value.ID, request.Turn.TurnID)
	ref, identity := c.identify(request, env.Value.Provider, runID)
	row, err := c.store.Turns(cmd.Tenant).Claim(ctx, runID, func(turn *state.Turn, exists bool) error {
		if exists {
			if err := compareTurn(*turn, ref, identity); err != nil {
				return err
			}
			return kv.ErrUnchanged
		}
		admission, err := c.admit(ctx, env.Value, ref, request.Turn)
		if err != nil {
			return err
		}
		*turn = state.Turn{
			Tenant: cmd.Tenant, Ref: ref, Input: request.Turn, Secrets: admission.Secrets, Identity: identity, TraceParent: cmd.TraceParent,
			Backend: admission.Backend, Model: admission.Model, BillingOwner: env.Value.Input.BillingOwner, MayAsk: *request.Turn.Options().Interactions != contract.BackendInteractions{},
			Host: env.Value.Attempt.Host, SandboxID: env.Value.Attempt.SandboxID,
		}
		if err := turn.Become(contract.TurnQueued); err != nil {
			return err
		}
		return c.admitTurn(ctx, turn)
	})
	if err != nil {
		return reply, err
	}

	reply = contract.StartTurnReply{ControlRef: row.Value.Ref, Creation: contract.Replayed}
	if row.Value.Ref.RunID == runID {
		reply.Creation = contract.Created
	}
	if row.Value.Status() != contract.TurnQueued {
		return reply, nil
	}
	// A retry repeats both steps, in case the first caller died between them.
	if err := c.store.IndexTurn(ctx, row.Value); err != nil {
		return reply, err
	}
	_, err = c.store.DriveTurn(ctx, row)
	return reply, err
}

// identify returns the control ref and the keyed identity that a request has as the given run.
func (c *Coordinator) identify(request contract.ParsedTurn, provider, runID string) (contract.ControlRef, contract.Identity) {
	scope := contract.TurnScope{Provider: provider, EnvironmentID: request.EnvironmentID}
	if turn := request.Turn; turn.TurnID != "" {
		scope.SessionID = cmp.Or(turn.SessionID, contract.DeriveSessionID(provider, request.EnvironmentID, turn.TurnID))
	} else {
		scope.SessionID = cmp.Or(turn.SessionID, "session-"+strings.TrimPrefix(runID, "run_"))
		if turn.ExecutionID == "" {
			scope.Nonce = runID
		}
	}
	digests, identity := request.Identify(scope)
	return contract.ControlRef{
		RunID: runID, Provider: provider, EnvironmentID: request.EnvironmentID,
		SessionID: scope.SessionID, ExecutionID: digests.ExecutionID, RequestDigest: digests.Request,
	}, c.store.KeyIdentity(identity)
}

func compareTurn(existing state.Turn, ref contract.ControlRef, identity contract.Identity) error {
	if existing.Ref.RequestDigest == ref.RequestDigest {
		return nil
	}
	conflict := contract.Conflict("turnId", existing.Identity.Differing(identity)).WithField("turn.turnId").
		WithRun(existing.Ref.RunID).WithEnvironment(existing.Ref.EnvironmentID)
	conflict.Message = "run " + existing.Ref.RunID + " exists: " + conflict.Message
	return conflict
}

// admit decides whether a new turn may be claimed.
func (c *Coordinator) admit(ctx context.Context, env state.Environment, ref contract.ControlRef, turn contract.TurnInput) (admission catalog.Admission, _ error) {
	if turn.LastEventID != "" {
		return admission, contract.Errorf(contract.CursorInvalid, "lastEventId resumes a turn, and this one does not exist; leave it out to start one").WithField("turn.lastEventId")
	}
	if err := env.RequireOrdinary("turns"); err != nil {
		return admission, err
	}
	if err := c.checkEvaluatedTurn(ctx, env, turn); err != nil {
		return admission, err
	}
	provider, err := c.describe(ctx, env.Provider)
	if err != nil {
		return admission, err
	}
	admission, err = catalog.Admit(provider, env.Input, turn, func(name string) (string, error) {
		secret, _, err := c.store.Secrets.Get(ctx, env.Tenant, name)
		return secret.Value, err
	})
	if err != nil {
		return admission, err
	}
	if len(admission.Secrets) > 0 && len(jsonx.MustMarshal(turn))+len(jsonx.MustMarshal(admission.Secrets)) > contract.MaxMessageBytes {
		return admission, contract.Errorf(contract.TooLarge, "with the secrets that it names the turn is larger than the limit of %d KiB", contract.MaxMessageBytes>>10).WithField("turn")
	}
	if err := env.RequireRunning(); err != nil || turn.SessionID == "" {
		return admission, err
	}
	return admission, c.checkSessionRoom(ctx, ref)
}

func (c *Coordinator) checkSessionRoom(ctx context.Context, ref contract.ControlRef) error {
	open, err := c.store.OpenTurns(ctx, ref)
	if len(open) >= state.MaxOpenTurns {
		return contract.Errorf(contract.ResourceExhausted, "the session has the limit of %d open turns; send this one again when some have ended", state.MaxOpenTurns).
			WithField("turn.sessionId")
	}
	return err
}

// resendByRef answers a turn that names its run. It never starts one.
func (c *Coordinator) resendByRef(ctx context.Context, cmd call, request contract.ParsedTurn) (reply contract.StartTurnReply, err error) {
	given := *request.Turn.ControlRef
	row, err := c.store.Turns(cmd.Tenant).Get(ctx, given.RunID)
	if err != nil {
		return reply, err
	}
	existing := row.Value
	if !given.Selects(existing.Ref) || request.EnvironmentID != existing.Ref.EnvironmentID {
		return reply, refMismatch("turn.controlRef", given.RunID)
	}
	if turn := &request.Turn; turn.Prompt != "" || turn.Parts != nil {
		turn.TurnID, turn.SessionID = cmp.Or(turn.TurnID, existing.Input.TurnID), cmp.Or(turn.SessionID, existing.Ref.SessionID)
		ref, identity := c.identify(request, existing.Ref.Provider, given.RunID)
		err = compareTurn(existing, ref, identity)
	}
	return contract.StartTurnReply{ControlRef: existing.Ref, Creation: contract.Replayed}, err
}

func refMismatch(field, runID string) error {
	return contract.Errorf(contract.InvalidArgument, "%s disagrees with the run that it names; pass the controlRef as turn.start returned it", field).
		WithField(field).WithRun(runID)
}
