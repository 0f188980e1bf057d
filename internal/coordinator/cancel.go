package coordinator

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
)

// plainCancelID is the operation id in the reply to a cancel that gives only a run id.
const plainCancelID = "cancel"

// cancelHandler answers turn.cancel.
type cancelHandler struct {
	records      store.Records[model.Turn]
	environments store.Records[model.Environment]
	operations   store.Operations
	steps        workflow.Turns
	// keptFor is how long an operation id stays claimed.
	keptFor time.Duration
}

func (h cancelHandler) addRoutes(r routes) {
	r[events.TurnCancel] = decoded(h.cancel)
}

func (h cancelHandler) cancel(ctx context.Context, cmd command, request contract.CancelRequest) (reply contract.CancelReply, err error) {
	runID := request.RunID
	if request.Run != nil {
		if reply, err = h.claim(ctx, cmd.Tenant, request); err != nil || reply.Status == contract.CancelConflict {
			return reply, err
		}
		runID = request.Run.RunID
	}
	// A replay stops the turn too, in case the first caller died after its claim.
	row, first, err := h.steps.Stop(ctx, cmd.Tenant, runID, model.Stop{Reason: contract.ReasonRequested, Note: request.Reason})
	if err != nil {
		return reply, err
	}
	if request.Run == nil {
		reply = acknowledgeCancel(contract.NewCancelRequest(plainCancelID, row.Value.Ref, request.Reason), first)
	}
	switch status := row.Value.Status(); {
	case status == contract.TurnCancelled:
		reply.Effect = contract.EffectCancelled
	case status.Ended():
		reply.Effect = contract.EffectNotLive
	default:
		reply.Effect = contract.EffectRequested
	}
	return reply, nil
}

// claim binds the request's operation id to its digest.
func (h cancelHandler) claim(ctx context.Context, tenant string, request contract.CancelRequest) (contract.CancelReply, error) {
	env, err := h.environments.Get(ctx, tenant, request.Run.EnvironmentID)
	if store.IgnoreMissing(err) != nil {
		return contract.CancelReply{}, err
	}
	id := store.CancelID(tenant, request.Run.EnvironmentID, request.OperationID, h.keptFor).LastingWith(env.Value)
	holder, first, err := h.operations.Claim(ctx, id, model.Operation{RequestDigest: request.RequestDigest}, func() error {
		row, err := h.records.Get(ctx, tenant, request.Run.RunID)
		if err == nil && row.Value.Ref != *request.Run {
			return refMismatch("run", request.Run.RunID)
		}
		return err
	})
	if err != nil {
		return contract.CancelReply{}, err
	}
	reply := acknowledgeCancel(request, first)
	if holder.RequestDigest != request.RequestDigest {
		reply.Status, reply.Effect, reply.ExistingRequestDigest = contract.CancelConflict, contract.EffectUnknown, holder.RequestDigest
		reply.Message = "this operationId was first used for another cancellation; use a new one"
	}
	return reply, nil
}

func acknowledgeCancel(request contract.CancelRequest, first bool) contract.CancelReply {
	reply := contract.CancelReply{
		OperationID: request.OperationID, RequestDigest: request.RequestDigest, Run: *request.Run, Status: contract.CancelReplayed,
	}
	if first {
		reply.Status = contract.CancelAccepted
	}
	return reply
}
