package coordinator

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// startHandler answers turn.start. This is where a turn is admitted: it is checked, its turn id is claimed,
// and it joins its session's queue. A worker starts it later.
type startHandler struct {
	records      store.Records[model.Turn]
	environments store.Records[model.Environment]
	sessions     store.Sessions
	index        store.Index
	secrets      store.Named[model.Secret]
	keyring      *kv.Keyring
	steps        workflow.Steps
	providers    providerDirectory
	evaluations  evaluationHandlers
	budgets      budgetHandlers
	logRetention time.Duration
	maxLifetime  time.Duration

	// admitting lets this process admit one turn to a session at a time. Checking for room and joining the session
	// are two steps, so turns that race can overfill it, but only by one for each coordinator.
	admitting wait.Locks[sessionName]
}

type sessionName struct{ environmentID, sessionID string }

func (h *startHandler) addRoutes(r routes) {
	r[events.TurnStart] = parsed(contract.ParseStartTurn, h.start)
}

func (h *startHandler) start(ctx context.Context, cmd command, request contract.ParsedTurn) (reply contract.StartTurnReply, err error) {
	if backend := request.Turn.ProviderOptions.Backend; backend != nil {
		hasSecret := backend.Model.APIKey != "" || len(backend.Model.AuthFiles) > 0
		if err := cmd.refuseInlineSecret("turn.providerOptions.backend.model", hasSecret); err != nil {
			return reply, err
		}
	}
	if request.Turn.ControlRef != nil {
		return h.replayByRef(ctx, cmd.Tenant, request)
	}
	if request.Turn.TurnID, err = cmd.key(request.Turn.TurnID); err != nil {
		return reply, err
	}
	env, err := h.environments.Get(ctx, cmd.Tenant, request.EnvironmentID)
	if err != nil {
		return reply, err
	}
	if request.Turn.SessionID != "" {
		unlock, err := h.admitting.Lock(ctx, sessionName{env.Value.ID, request.Turn.SessionID})
		if err != nil {
			return reply, err
		}
		defer unlock()
	}
	row, creation, err := h.claim(ctx, cmd, env.Value, request)
	if err != nil {
		return reply, err
	}
	reply = contract.StartTurnReply{ControlRef: row.Value.Ref, Creation: creation}
	if row.Value.Status() != contract.TurnQueued {
		return reply, nil
	}
	// A replay repeats both steps, in case the first caller died before or between them.
	if err := h.index.Add(ctx, store.TurnEntry(row.Value)); err != nil {
		return reply, err
	}
	_, err = h.steps.Turns.Drive(ctx, row)
	return reply, err
}

// claim binds a turn id to a new turn, or returns the turn that the id is bound to.
func (h *startHandler) claim(
	ctx context.Context, cmd command, env model.Environment, request contract.ParsedTurn,
) (store.TurnRow, contract.Creation, error) {
	runID := model.NewRunID(cmd.Tenant, env.ID, request.Turn.TurnID)
	ref, identity := h.identify(request, env.Provider, runID)
	row, err := h.records.Claim(ctx, runID, func(turn *model.Turn, exists bool) error {
		if !exists {
			*turn = model.Turn{
				Tenant: cmd.Tenant, Ref: ref, Identity: identity, Input: request.Turn, TraceParent: cmd.TraceParent,
				Interrupts: request.Interrupt, InteractionTimeout: request.InteractionTimeout,
			}
			return h.admit(ctx, env, turn, request.Budget)
		}
		ref, identity := ref, identity
		if turn.Ref.Provider != env.Provider { // The environment has moved since, and the provider is part of a turn's identity.
			ref, identity = h.identify(request, turn.Ref.Provider, runID)
		}
		if err := compareTurn(*turn, ref, identity); err != nil {
			return err
		}
		return kv.ErrUnchanged
	})
	if row.Value.Ref.RunID != runID {
		return row, contract.Replayed, err
	}
	return row, contract.Created, err
}

// admit refuses a new turn that cannot run in its environment. Otherwise it completes the record, and makes it queued.
func (h *startHandler) admit(ctx context.Context, env model.Environment, turn *model.Turn, budget contract.Budget) error {
	if turn.Input.LastEventID != "" {
		return contract.Errorf(contract.CursorInvalid,
			"lastEventId resumes a turn, and this one does not exist; leave it out to start one").
			WithField("turn.lastEventId")
	}
	if turn.InteractionTimeout.Duration() > h.maxLifetime {
		return contract.Errorf(contract.InvalidArgument,
			"interactionTimeoutMs must be at most %d, since no turn lasts longer than --max-lifetime", contract.ToMillis(h.maxLifetime)).
			WithField("interactionTimeoutMs")
	}
	if err := env.RequireOrdinary("turns"); err != nil {
		return err
	}
	if err := h.evaluations.admitTurn(ctx, env, turn.Input); err != nil {
		return err
	}
	if err := h.resolveBackend(ctx, env, turn, budget); err != nil {
		return err
	}
	if err := h.steps.Attachments.AdmitTurn(ctx, env, turn.Input); err != nil {
		return err
	}
	if err := h.checkSessionRoom(ctx, *turn); err != nil {
		return err
	}
	// The turn waits in its queue for a wake, so that the caller has its run id at once.
	env, err := h.steps.Gate.Request(ctx, env)
	if err != nil {
		return err
	}
	turn.AdmittedIn = env.Instance.Generation
	turn.BillingOwner = env.Input.BillingOwner
	turn.MayAsk = *turn.Input.Options().Interactions != contract.BackendInteractions{}
	if err := turn.Admit(store.Now()); err != nil {
		return err
	}
	return h.steps.Limits.AdmitTurn(ctx, turn, h.logRetention)
}

// resolveBackend gives a turn its backend, its model, the stored secrets that it names, and the terms of its calls.
func (h *startHandler) resolveBackend(ctx context.Context, env model.Environment, turn *model.Turn, budget contract.Budget) error {
	provider, err := h.providers.describe(ctx, env.Provider)
	if err != nil {
		return err
	}
	admission, err := catalog.Admit(provider, env, turn.Input, func(name string) (string, error) {
		secret, _, err := h.secrets.Get(ctx, env.Tenant, name)
		return secret.Value, err
	})
	if err != nil {
		return err
	}
	if len(admission.Secrets) > 0 && jsonSize(turn.Input)+jsonSize(admission.Secrets) > contract.MaxMessageBytes {
		return contract.Errorf(contract.TooLarge,
			"with the secrets that it names the turn is larger than the limit of %d KiB", contract.MaxMessageBytes>>10).WithField("turn")
	}
	turn.Backend, turn.Model, turn.Secrets = admission.Backend, admission.Model, admission.Secrets
	turn.Terms, err = h.budgets.termsFor(env, turn.Ref.RunID, admission, budget)
	return err
}

func (h *startHandler) checkSessionRoom(ctx context.Context, turn model.Turn) error {
	if turn.Input.SessionID == "" || turn.Interrupts {
		return nil // It gets a session of its own, or makes room.
	}
	session, err := h.sessions.Get(ctx, turn.Ref)
	if len(session.Queue) >= model.MaxOpenTurns {
		return contract.Errorf(contract.ResourceExhausted,
			"the session has the limit of %d open turns; send this one again when some have ended", model.MaxOpenTurns).
			WithField("turn.sessionId")
	}
	return err
}

// identify returns the control ref and the keyed identity that a request would have as the given run.
func (h *startHandler) identify(request contract.ParsedTurn, provider, runID string) (contract.ControlRef, contract.Identity) {
	turn := request.Turn
	scope := contract.TurnScope{Provider: provider, EnvironmentID: request.EnvironmentID}
	if turn.TurnID != "" {
		scope.SessionID = cmp.Or(turn.SessionID, contract.DeriveSessionID(provider, request.EnvironmentID, turn.TurnID))
	} else {
		scope.SessionID = cmp.Or(turn.SessionID, "session-"+strings.TrimPrefix(runID, "run_"))
	}
	if turn.TurnID == "" && turn.ExecutionID == "" {
		scope.Nonce = runID
	}
	digests, identity := request.Identify(scope)
	return contract.ControlRef{
		RunID: runID, Provider: provider, EnvironmentID: request.EnvironmentID,
		SessionID: scope.SessionID, ExecutionID: digests.ExecutionID, RequestDigest: digests.Request,
	}, store.KeyIdentity(h.keyring, identity)
}

// compareTurn returns a conflict unless a request is the same as the one that made an existing turn.
func compareTurn(existing model.Turn, ref contract.ControlRef, identity contract.Identity) error {
	if existing.Ref.RequestDigest == ref.RequestDigest {
		return nil
	}
	conflict := contract.Conflict("turnId", existing.Identity.Differing(identity)).WithField("turn.turnId").
		WithRun(existing.Ref.RunID).WithEnvironment(existing.Ref.EnvironmentID)
	conflict.Message = "run " + existing.Ref.RunID + " exists: " + conflict.Message
	return conflict
}

// replayByRef answers a request that names its run by a control ref. It never admits a turn.
func (h *startHandler) replayByRef(ctx context.Context, tenant string, request contract.ParsedTurn) (contract.StartTurnReply, error) {
	given := *request.Turn.ControlRef
	row, err := h.records.Get(ctx, tenant, given.RunID)
	if err != nil {
		return contract.StartTurnReply{}, err
	}
	existing := row.Value
	if !given.Selects(existing.Ref) || request.EnvironmentID != existing.Ref.EnvironmentID {
		return contract.StartTurnReply{}, refMismatch("turn.controlRef", given.RunID)
	}
	reply := contract.StartTurnReply{ControlRef: existing.Ref, Creation: contract.Replayed}
	if request.Turn.Prompt == "" && request.Turn.Parts == nil {
		return reply, nil
	}
	request.Turn.TurnID = cmp.Or(request.Turn.TurnID, existing.Input.TurnID)
	request.Turn.SessionID = cmp.Or(request.Turn.SessionID, existing.Ref.SessionID)
	ref, identity := h.identify(request, existing.Ref.Provider, given.RunID)
	return reply, compareTurn(existing, ref, identity)
}

func refMismatch(field, runID string) error {
	return contract.Errorf(contract.InvalidArgument,
		"%s disagrees with the run that it names; pass the controlRef as turn.start returned it", field).WithField(field).WithRun(runID)
}
