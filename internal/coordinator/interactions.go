package coordinator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// interactionHandler answers interaction.respond. It only writes the answer to the interaction's record.
// Whichever worker holds the turn passes it on to the agent.
type interactionHandler struct {
	turns        store.Records[model.Turn]
	interactions store.Interactions
}

func (h interactionHandler) addRoutes(r routes) {
	r[events.InteractionRespond] = decoded(h.respond)
}

// respond says in the reply's status, and not as an error, what became of a well-formed answer.
func (h interactionHandler) respond(ctx context.Context, cmd command, request contract.RespondRequest) (contract.RespondReply, error) {
	reply := contract.RespondReply{
		OperationID: request.OperationID, CommandDigest: request.CommandDigest,
		Binding: *cmp.Or(request.Binding, &contract.InteractionBinding{RunID: request.RunID, InteractionID: request.Response.ID}),
	}
	err := h.answer(ctx, cmd.Tenant, request, &reply)
	switch {
	case err == nil:
	case errors.Is(err, kv.ErrNotFound):
		reply.Status = contract.RespondUnknownInteraction
		reply.Message = "the run has no such interaction; turn.get shows those that are open"
	case store.IsMissing(err):
		reply.Status, reply.Message = contract.RespondUnknownRun, "there is no such run"
	case contract.Public(err).Code == contract.Unavailable:
		reply.Status, reply.Message = contract.RespondTransportFailure, "the answer may not have been stored; send it again"
		reply.Retryable = new(true)
	default:
		return reply, err
	}
	return reply, nil
}

// answer applies the request to the interaction that the reply's binding names, and fills in the reply.
func (h interactionHandler) answer(
	ctx context.Context, tenant string, request contract.RespondRequest, reply *contract.RespondReply,
) error {
	row, err := h.turns.Get(ctx, tenant, reply.Binding.RunID)
	if err != nil {
		return err
	}
	turn, binding := row.Value, reply.Binding
	binding.RequestDigest = "" // That member is compared with the interaction, and not with the turn.
	if request.Binding != nil && binding != turn.Ref.Bind(binding.InteractionID) {
		reply.Status, reply.Message = contract.RespondBindingMismatch, "the binding is not this run's; send the request's own"
		return nil
	}
	_, err = h.interactions.Update(ctx, turn.Ref, binding.InteractionID, func(interaction *model.Interaction) (err error) {
		*reply, err = interaction.Answer(turn, request, time.Now())
		return err
	})
	return err
}
