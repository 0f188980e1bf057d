package coordinator

import (
	"context"
	"crypto/rand"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/kv"
)

// plainCancelID is the operation id that answers a cancel by run id alone.
const plainCancelID = "cancel"

func (c *Coordinator) cancel(ctx context.Context, cmd call, request contract.CancelRequest) (reply contract.CancelReply, err error) {
	runID := request.RunID
	if request.Run != nil {
		if reply, err = c.claimCancel(ctx, cmd.Tenant, request); err != nil || reply.Status == contract.CancelConflict {
			return reply, err
		}
		runID = request.Run.RunID
	}
	// A replay stops the turn too, in case the first call died after its claim.
	row, first, err := c.store.StopTurn(ctx, cmd.Tenant, runID, state.Stop{Reason: contract.ReasonRequested, Note: request.Reason})
	if err != nil {
		return reply, err
	}
	if request.Run == nil {
		reply = echo(contract.NewCancelRequest(plainCancelID, row.Value.Ref, request.Reason), first)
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

// claimCancel binds an operation id, within the run's environment, to the request's digest.
func (c *Coordinator) claimCancel(ctx context.Context, tenant string, request contract.CancelRequest) (contract.CancelReply, error) {
	mine := state.Cancel{RequestDigest: request.RequestDigest, Call: rand.Text()}
	claims := c.store.Cancels.Expiring(c.config.MaxLifetime + c.config.LogRetention)
	claim, err := claims.Upsert(ctx, state.CancelKey(tenant, request.Run.EnvironmentID, request.OperationID), func(claim *state.Cancel, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		row, err := c.store.Turns(tenant).Get(ctx, request.Run.RunID)
		if err == nil && row.Value.Ref != *request.Run {
			err = refMismatch("run", request.Run.RunID)
		}
		*claim = mine
		return err
	})
	reply := echo(request, claim.Value == mine)
	if existing := claim.Value.RequestDigest; existing != request.RequestDigest {
		reply.Status, reply.Effect, reply.ExistingRequestDigest = contract.CancelConflict, contract.EffectUnknown, existing
		reply.Message = "this operationId was first used for another cancellation; use a new one"
	}
	return reply, err
}

func echo(request contract.CancelRequest, first bool) contract.CancelReply {
	reply := contract.CancelReply{OperationID: request.OperationID, RequestDigest: request.RequestDigest, Run: *request.Run, Status: contract.CancelReplayed}
	if first {
		reply.Status = contract.CancelAccepted
	}
	return reply
}
