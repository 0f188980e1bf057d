package coordinator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/kv"
)

// respondToInteraction says in its status, and not as an error, what became of a well-formed answer.
func (c *Coordinator) respondToInteraction(ctx context.Context, cmd call, request contract.RespondRequest) (contract.RespondReply, error) {
	reply := contract.RespondReply{
		OperationID: request.OperationID, CommandDigest: request.CommandDigest,
		Binding: *cmp.Or(request.Binding, &contract.InteractionBinding{RunID: request.RunID, InteractionID: request.Response.ID}),
	}
	row, err := c.store.Turns(cmd.Tenant).Get(ctx, reply.Binding.RunID)
	if err == nil {
		turn, claimed := row.Value, reply.Binding
		if claimed.RequestDigest = ""; request.Binding != nil && claimed != turn.Ref.Bind(claimed.InteractionID) {
			return withStatus(reply, contract.RespondBindingMismatch, "the binding is not this run's; send the request's own"), nil
		}
		_, err = c.store.Asks(turn).Update(ctx, claimed.InteractionID, func(ask *state.Ask) (err error) {
			reply, err = answer(turn, ask, request)
			return err
		})
	}
	switch {
	case errors.Is(err, kv.ErrNotFound):
		return withStatus(reply, contract.RespondUnknownInteraction, "the run has no such interaction; turn.get shows those that are open"), nil
	case contract.CodeOf(err) == contract.NotFound:
		return withStatus(reply, contract.RespondUnknownRun, "there is no such run"), nil
	case err != nil && contract.Public(err).Code == contract.Unavailable:
		reply.Retryable = new(true)
		return withStatus(reply, contract.RespondTransportFailure, "the answer may not have been stored; send it again"), nil
	}
	return reply, err
}

func withStatus(reply contract.RespondReply, status contract.RespondStatus, message string) contract.RespondReply {
	reply.Status, reply.Message = status, message
	return reply
}

// answer applies a request to an interaction. Its error is that of a change to the record.
func answer(turn state.Turn, ask *state.Ask, request contract.RespondRequest) (_ contract.RespondReply, change error) {
	if request.Binding == nil {
		// The answer is its own operation id, so a retry of it is a repeat.
		request = contract.NewRespondRequest("", ask.Request, request.Response)
		request.OperationID = request.CommandDigest
	}
	reply := contract.RespondReply{OperationID: request.OperationID, Binding: *request.Binding, CommandDigest: request.CommandDigest}
	if request.Binding.RequestDigest != ask.Request.RequestDigest {
		return withStatus(reply, contract.RespondBindingMismatch, "the binding's requestDigest is not this request's"), kv.ErrUnchanged
	}
	change = kv.ErrUnchanged
	switch {
	case lostItsAgent(turn) && (ask.End == nil || ask.End.Reason == contract.InteractionWithdrawn):
		reply.Retryable = new(false)
		return withStatus(reply, contract.RespondTransportFailure, "the agent that asked was lost with its sandbox"), change
	case ask.End != nil:
	case turn.Stop != nil || turn.Status().Ended():
		change = ask.Close(contract.InteractionWithdrawn)
	case time.Now().After(ask.Deadline):
		change = ask.Close(contract.InteractionExpired)
	default:
		if err := ask.Request.CheckResponse(request.Response); err != nil {
			return withStatus(reply, contract.RespondInvalid, err.Error()), change
		}
		ask.End = &contract.InteractionEnd{ID: ask.Request.ID, Response: &request.Response}
		ask.OperationID, ask.CommandDigest, change = request.OperationID, request.CommandDigest, nil
	}
	reply.Status = statusOf(*ask, request)
	return reply, change
}

// lostItsAgent goes by a stop too, since the worker that sees one withdraws the turn's requests before it has a result.
func lostItsAgent(turn state.Turn) bool {
	result := turn.Result
	if result == nil && turn.Stop != nil {
		result = new(turn.Stop.Result())
	}
	return result != nil && (result.Reason == contract.ReasonInterrupted || result.Reason == contract.ReasonHostLost)
}

// statusOf says how a request stands to an interaction that has ended.
func statusOf(ask state.Ask, request contract.RespondRequest) contract.RespondStatus {
	switch {
	case ask.End.Reason == contract.InteractionExpired:
		return contract.RespondExpired
	case ask.End.Response == nil:
		return contract.RespondCancelled
	case ask.CommandDigest != request.CommandDigest:
		return contract.RespondAlreadyDifferent
	case ask.OperationID != request.OperationID:
		return contract.RespondAlreadySame
	default:
		return contract.RespondAccepted
	}
}
