package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// Asking says how to make an agent ask.
type Asking struct {
	// Prompt must lead to a request for permission.
	Prompt string
	// Question and Plan, if set, must lead to a question and to a plan.
	Question, Plan string
	// Backend defaults to that of Options.Input.
	Backend string
	// Command, for [Run], starts that backend in a sandbox, as an agent that speaks ACP.
	Command string
}

// interactionChecks are the checks of an agent's requests.
type interactionChecks struct{ *suite }

// responder is the part of a client that the checks of interactions need.
type responder interface {
	Respond(context.Context, contract.RespondRequest) (contract.RespondReply, error)
}

// question is an open request.
type question struct {
	contract.InteractionRequest
	mesh responder
}

// ask returns a request for permission.
func (s interactionChecks) ask(ctx context.Context) (question, error) {
	if s.Asking.Prompt == "" {
		return question{}, skip("no prompt that makes an agent ask for permission was given")
	}
	return s.raise(ctx, contract.InteractionPermission, s.Asking.Prompt)
}

// raise returns the first request of a turn that enables one kind, in an environment that ends with the check.
func (s interactionChecks) raise(ctx context.Context, kind, prompt string) (q question, err error) {
	if q.mesh, err = extended[responder](s.Mesh); err != nil {
		return q, err
	}
	request, turn := s.ownRequest("asking"), s.Turn
	request.Input.Backend = cmp.Or(s.Asking.Backend, request.Input.Backend)
	created, err := s.Mesh.Create(ctx, request)
	if err != nil {
		return q, err
	}
	turn.Prompt, turn.SessionID = prompt, "asking-"+kind
	turn.Interactions = map[string]bool{kind: true}
	started, err := s.Mesh.StartTurn(ctx, created.Environment.ID, turn)
	if err != nil {
		return q, err
	}
	asked := false
	_, err = read(ctx, s.Mesh, started.ControlRef.RunID, "", func(log transcript) bool {
		q.InteractionRequest, asked = log[len(log)-1].Interaction()
		return asked
	})
	if err != nil {
		return q, err
	}
	return q, expect(asked && q.Kind == kind, "the turn did not make a request of the kind %s", kind)
}

// alteration spoils an answer before it is sent.
type alteration func(*contract.InteractionBinding, *contract.InteractionResponse)

// answer sends a grant, changed by alter if that is not nil, and requires the reply to have a status.
func (q question) answer(ctx context.Context, operationID, grant string, want contract.RespondStatus, alter alteration) error {
	response := contract.NewGrant(q.ID, grant)
	if alter != nil {
		alter(&q.Binding, &response)
	}
	request := contract.NewRespondRequest(operationID, q.InteractionRequest, response)
	reply, err := q.mesh.Respond(ctx, request)
	if err != nil {
		return err
	}
	return errors.Join(
		expect(reply.Status == want, "the answer %q is %s, not %s", operationID, reply.Status, want),
		expect(reply.OperationID == operationID && reply.Binding == *request.Binding && reply.CommandDigest == request.CommandDigest,
			"the reply to %q does not repeat it", operationID),
	)
}

func (s interactionChecks) interactionResponse(ctx context.Context) error {
	q, err := s.ask(ctx)
	if err != nil {
		return err
	}
	type (
		binding  = contract.InteractionBinding
		response = contract.InteractionResponse
	)
	const allow, deny = contract.GrantAllowOnce, contract.GrantDeny
	answers := []struct {
		operationID, grant string
		want               contract.RespondStatus
		alter              alteration
	}{
		{"wrong run", deny, contract.RespondUnknownRun, func(b *binding, _ *response) { b.RunID += "x" }},
		{"wrong environment", deny, contract.RespondBindingMismatch, func(b *binding, _ *response) { b.EnvironmentID += "x" }},
		{"wrong session", deny, contract.RespondBindingMismatch, func(b *binding, _ *response) { b.SessionID += "x" }},
		{"wrong interaction", deny, contract.RespondUnknownInteraction, func(b *binding, r *response) {
			b.InteractionID, r.ID = "other", "other"
		}},
		{"undeclared field", deny, contract.RespondInvalid, func(_ *binding, r *response) {
			r.Data = []byte(`{"grant":["deny"],"other":1}`)
		}},
		{"first", deny, contract.RespondAccepted, nil},
		{"first", deny, contract.RespondAccepted, nil},
		{"second", deny, contract.RespondAlreadySame, nil},
		{"third", allow, contract.RespondAlreadyDifferent, nil},
		{"first", allow, contract.RespondAlreadyDifferent, nil},
	}
	for _, a := range answers {
		if err := q.answer(ctx, a.operationID, a.grant, a.want, a.alter); err != nil {
			return err
		}
	}
	return errors.Join(
		s.formIsAnswered(ctx, contract.InteractionQuestion, s.Asking.Question),
		s.formIsAnswered(ctx, contract.InteractionPlan, s.Asking.Plan),
	)
}

func (s interactionChecks) interactionCancelled(ctx context.Context) error {
	q, err := s.ask(ctx)
	if err != nil {
		return err
	}
	_, err = s.Mesh.Cancel(ctx, contract.CancelRequest{RunID: q.Binding.RunID})
	if err != nil {
		return err
	}
	return q.answer(ctx, "after a cancel", contract.GrantDeny, contract.RespondCancelled, nil)
}

// longestExpiry is how long the suite waits for a request to expire.
const longestExpiry = 30 * time.Second

func (s interactionChecks) interactionExpired(ctx context.Context) error {
	if s.Hurry != nil && s.Asking.Prompt != "" {
		restore, err := s.Hurry(ctx)
		if err != nil {
			return err
		}
		s.removeAfterCheck("the workers' short patience", restore)
	}
	q, err := s.ask(ctx)
	if err != nil {
		return err
	}
	if q.Timeout.Duration() > longestExpiry {
		return skip(fmt.Sprint("a request takes ", q.Timeout.Duration(), " to expire"))
	}
	_, err = read(ctx, s.Mesh, q.Binding.RunID, "", func(log transcript) bool {
		_, ended := log[len(log)-1].InteractionEnd()
		return ended
	})
	if err != nil {
		return err
	}
	return q.answer(ctx, "too late", contract.GrantDeny, contract.RespondExpired, nil)
}

// interactionLost deletes the sandbox behind the mesh's back, so that an answer has nowhere to go.
func (s interactionChecks) interactionLost(ctx context.Context) error {
	lister, lists := s.Adapter.(providers.Lister)
	if !lists || s.Installation == "" {
		return skip("the suite cannot find this deployment's sandboxes")
	}
	q, err := s.ask(ctx)
	if err != nil {
		return err
	}
	for sandbox, err := range lister.List(ctx, providers.Filter{Installation: s.Installation}) {
		if err == nil && sandbox.EnvironmentID == q.Binding.EnvironmentID {
			err = s.Adapter.Destroy(ctx, sandbox.ID)
		}
		if err != nil {
			return err
		}
	}
	_, _, err = s.finish(ctx, q.Binding.RunID, contract.TurnFailed)
	if err != nil {
		return err
	}
	return q.answer(ctx, "to a lost agent", contract.GrantDeny, contract.RespondTransportFailure, nil)
}
