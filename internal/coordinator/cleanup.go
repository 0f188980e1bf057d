package coordinator

import (
	"context"
	"errors"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/kv"
)

// remover removes a clean-up's target. It calls bind once it has found nothing to refuse, and before any effect.
// Its reply has only the members that tell the outcome.
type remover func(ctx context.Context, tenant string, request contract.CleanupRequest, bind func() error) (contract.CleanupReply, error)

// cleanUp makes a handler that binds an operation id to its target, and says in its status what has become of that.
func (c *Coordinator) cleanUp(kind contract.CleanupKind, remove remover) func(context.Context, call, contract.CleanupRequest) (contract.CleanupReply, error) {
	return func(ctx context.Context, cmd call, request contract.CleanupRequest) (reply contract.CleanupReply, err error) {
		if request.Kind != kind {
			return reply, contract.Errorf(contract.InvalidArgument, "kind must be %q for %s", kind, cmd.Op).WithField("kind")
		}
		if request.OperationID, err = cmd.key("operationId", request.OperationID); err != nil {
			return reply, err
		}
		request.RequestDigest = request.Digest()
		reply, err = remove(ctx, cmd.Tenant, request, func() error { return c.claimCleanup(ctx, cmd.Tenant, request) })
		if other, conflicts := errors.AsType[errOtherMaterial](err); conflicts {
			reply, err = contract.CleanupReply{Status: contract.CleanupConflict, ExistingRequestDigest: other.digest, Message: "this operationId was first used for another target; use a new one"}, nil
		} else if err != nil && contract.Public(err).Code == contract.Unavailable && !cmd.submitted {
			reply, err = contract.CleanupReply{Status: contract.CleanupTransportFailure, Message: contract.Public(err).Message, Retryable: new(true)}, nil
		}
		reply.Kind, reply.TargetID, reply.Provider = request.Kind, request.TargetID, request.Provider
		reply.OperationID, reply.RequestDigest = request.OperationID, request.RequestDigest
		return reply, err
	}
}

func (c *Coordinator) claimCleanup(ctx context.Context, tenant string, request contract.CleanupRequest) error {
	if request.OperationID == "" {
		return nil
	}
	claims := c.store.Cancels.Expiring(c.config.CheckpointRetention + c.config.KeyRetention)
	_, err := claims.Upsert(ctx, state.CleanupKey(tenant, request.OperationID), func(claim *state.Cancel, exists bool) error {
		if !exists {
			claim.RequestDigest = request.RequestDigest
			return nil
		}
		if err := compareMaterial(claim.RequestDigest, request.RequestDigest); err != nil {
			return err
		}
		return kv.ErrUnchanged
	})
	return err
}

var alreadyAbsent = contract.CleanupReply{Status: contract.CleanupAlreadyAbsent}

func unconfirmed(message string) contract.CleanupReply {
	return contract.CleanupReply{Status: contract.CleanupUnknown, Message: message, Retryable: new(true)}
}

func checkTarget(request contract.CleanupRequest, provider string) error {
	if request.Provider != provider {
		return contract.Errorf(contract.InvalidArgument, "provider must be %q, that of the target", provider).WithField("provider")
	}
	return nil
}

func (c *Coordinator) deleteCheckpoint(ctx context.Context, tenant string, request contract.CleanupRequest, bind func() error) (reply contract.CleanupReply, _ error) {
	row, err := c.store.Checkpoints(tenant).Get(ctx, request.TargetID)
	if contract.CodeOf(err) == contract.NotFound {
		return alreadyAbsent, bind()
	}
	if err != nil {
		return reply, err
	}
	if err := checkTarget(request, row.Value.Ref.Provider); err != nil {
		return reply, err
	}
	if err := bind(); err != nil {
		return reply, err
	}
	row, reply, err = c.doomCheckpoint(ctx, tenant, request.TargetID)
	if err != nil || reply.Status != "" {
		return reply, err
	}
	if err := c.store.DriveCheckpoint(ctx, row); err != nil {
		return reply, err
	}
	record, err := c.awaitCheckpoint(ctx, row.Value, events.DestroyWait, contract.CheckpointDeleting)
	if record.Status == contract.CheckpointDeleting {
		return unconfirmed("no worker has confirmed the deletion yet; it goes on, and the same request will say"), err
	}
	return contract.CleanupReply{Status: contract.CleanupDeleted}, err
}

// doomCheckpoint begins to delete a checkpoint. The reply has a status only if there is no deletion to wait for.
func (c *Coordinator) doomCheckpoint(ctx context.Context, tenant, id string) (row state.CheckpointRow, reply contract.CleanupReply, err error) {
	row, err = c.store.Checkpoints(tenant).Update(ctx, id, func(record *state.Checkpoint) error {
		live, coming, err := c.store.LiveForks(ctx, record)
		switch reply = (contract.CleanupReply{}); {
		case err != nil:
			return err
		case record.Status == contract.CheckpointDeleting:
		case record.Status == contract.CheckpointDeleted:
			reply = alreadyAbsent
		case len(live) > 0:
			reply = contract.CleanupReply{Status: contract.CleanupInUse, BlockingTargetIDs: live, Message: "the checkpoint has live forks; destroy them, and send this request again"}
		case coming:
			reply = unconfirmed("a fork of the checkpoint is being admitted; send this request again")
		default:
			if record.BeginDeleting(); record.Status == contract.CheckpointDeleted {
				reply = alreadyAbsent
			}
			return nil
		}
		return kv.ErrUnchanged
	})
	return row, reply, err
}

func (c *Coordinator) destroyFork(ctx context.Context, tenant string, request contract.CleanupRequest, bind func() error) (reply contract.CleanupReply, _ error) {
	before, err := c.store.Environments(tenant).Get(ctx, request.TargetID)
	if contract.CodeOf(err) == contract.NotFound {
		return alreadyAbsent, bind()
	}
	if err != nil {
		return reply, err
	}
	if before.Value.Fork == nil {
		return reply, contract.Errorf(contract.InvalidArgument, "environment %s is not a fork; use env.destroy", request.TargetID).WithField("targetId")
	}
	if err := checkTarget(request, before.Value.Provider); err != nil {
		return reply, err
	}
	if err := bind(); err != nil {
		return reply, err
	}
	destroyed, err := c.destroy(ctx, call{Command: events.Command{Tenant: tenant}}, contract.DestroyRequest{EnvironmentID: request.TargetID})
	switch env := destroyed.Environment; {
	case !env.Status.Ended():
		reply = unconfirmed("no worker has confirmed that the sandbox is gone yet; that goes on, and the same request will say")
	case env.Error != nil:
		reply = contract.CleanupReply{Status: contract.CleanupUnknown, Message: env.Error.Message, Retryable: new(false)}
	case before.Value.Status().Ended():
		reply = alreadyAbsent
	default:
		reply.Status = contract.CleanupDeleted
	}
	return reply, err
}
