package model

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Interaction is the record of one request of an agent, such as for permission.
// An answer, the timeout and the agent's withdrawal race to end it, and the first wins.
type Interaction struct {
	Request  contract.InteractionRequest `json:"request"`
	AskedAt  time.Time                   `json:"askedAt,omitzero"`
	Deadline time.Time                   `json:"deadline"`
	End      *contract.InteractionEnd    `json:"end,omitzero"`
	// OperationID and CommandDigest are those of the accepted answer.
	OperationID   string `json:"operationId,omitzero"`
	CommandDigest string `json:"commandDigest,omitzero"`
}

// Close ends the interaction without an answer, unless it has ended.
func (i *Interaction) Close(reason string) error {
	if i.End != nil {
		return kv.ErrUnchanged
	}
	i.End = &contract.InteractionEnd{ID: i.Request.ID, Reason: reason}
	return nil
}

// Answer applies a caller's answer to an interaction of the given turn. The reply's status says what became of the answer.
// The error is nil if the record has changed, and [kv.ErrUnchanged] otherwise.
func (i *Interaction) Answer(turn Turn, request contract.RespondRequest, now time.Time) (contract.RespondReply, error) {
	if request.Binding == nil {
		// The digest of the answer serves as its operation id, so that sending it again is recognized as a repeat.
		request = contract.NewRespondRequest("", i.Request, request.Response)
		request.OperationID = request.CommandDigest
	}
	reply := contract.RespondReply{OperationID: request.OperationID, Binding: *request.Binding, CommandDigest: request.CommandDigest}
	refuse := func(status contract.RespondStatus, message string) (contract.RespondReply, error) {
		reply.Status, reply.Message = status, message
		return reply, kv.ErrUnchanged
	}
	if request.Binding.RequestDigest != i.Request.RequestDigest {
		return refuse(contract.RespondBindingMismatch, "the binding's requestDigest is not this request's")
	}
	if lostItsAgent(turn) && (i.End == nil || i.End.Reason == contract.InteractionWithdrawn) {
		reply.Retryable = new(false)
		return refuse(contract.RespondTransportFailure, "the agent that asked was lost with its sandbox")
	}

	var outcome error
	switch {
	case i.End != nil:
		outcome = kv.ErrUnchanged
	case turn.Stop != nil || turn.Status().Ended():
		outcome = i.Close(contract.InteractionWithdrawn)
	case now.After(i.Deadline):
		outcome = i.Close(contract.InteractionExpired)
	default:
		if err := i.Request.CheckResponse(request.Response); err != nil {
			return refuse(contract.RespondInvalid, err.Error())
		}
		i.End = &contract.InteractionEnd{ID: i.Request.ID, Response: &request.Response}
		i.OperationID, i.CommandDigest = request.OperationID, request.CommandDigest
	}
	reply.Status = i.statusFor(request)
	return reply, outcome
}

// statusFor compares an answer with the way in which the interaction has ended.
func (i *Interaction) statusFor(request contract.RespondRequest) contract.RespondStatus {
	switch {
	case i.End.Reason == contract.InteractionExpired:
		return contract.RespondExpired
	case i.End.Response == nil:
		return contract.RespondCancelled
	case i.CommandDigest != request.CommandDigest:
		return contract.RespondAlreadyDifferent
	case i.OperationID != request.OperationID:
		return contract.RespondAlreadySame
	default:
		return contract.RespondAccepted
	}
}

// lostItsAgent reports whether the turn was lost with its sandbox or host. It looks at the stop as well as
// the result, because a worker withdraws the turn's requests before it writes the result.
func lostItsAgent(turn Turn) bool {
	result := turn.Result
	if result == nil && turn.Stop != nil {
		result = new(turn.Stop.Result())
	}
	return result != nil && (result.Reason == contract.ReasonInterrupted || result.Reason == contract.ReasonHostLost)
}
