package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// cleanups holds what checkpoint.delete and fork.destroy share. Both bind an operation id to their target,
// and say in the reply's status what has become of that target.
type cleanups struct {
	operations store.Operations
	keptFor    time.Duration
}

// cleanupTarget is one kind of thing that can be cleaned up.
type cleanupTarget interface {
	// providerOf returns the provider of a target, or an error if there is no such target or it is of another kind.
	providerOf(ctx context.Context, tenant, id string) (string, error)
	// remove removes a target. Its reply has only the members that tell the outcome.
	remove(ctx context.Context, tenant, id string) (contract.CleanupReply, error)
}

func (c cleanups) handler(kind contract.CleanupKind, target cleanupTarget) handler {
	return decoded(func(ctx context.Context, cmd command, request contract.CleanupRequest) (reply contract.CleanupReply, err error) {
		if request.Kind != kind {
			return reply, contract.Errorf(contract.InvalidArgument, "kind must be %q for %s", kind, cmd.Op).WithField("kind")
		}
		if request.OperationID, err = cmd.key(request.OperationID); err != nil {
			return reply, err
		}
		request.RequestDigest = request.Digest()
		reply, err = c.cleanUp(ctx, cmd.Tenant, request, target)
		if err != nil {
			reply, err = failedCleanup(cmd, err)
		}
		reply.Kind, reply.TargetID, reply.Provider = request.Kind, request.TargetID, request.Provider
		reply.OperationID, reply.RequestDigest = request.OperationID, request.RequestDigest
		return reply, err
	})
}

// cleanUp claims the operation id after all refusals, and before any effect.
func (c cleanups) cleanUp(
	ctx context.Context, tenant string, request contract.CleanupRequest, target cleanupTarget,
) (contract.CleanupReply, error) {
	provider, err := target.providerOf(ctx, tenant, request.TargetID)
	if store.IsMissing(err) {
		return alreadyAbsent, c.claim(ctx, tenant, request)
	}
	if err != nil {
		return contract.CleanupReply{}, err
	}
	if request.Provider != provider {
		return contract.CleanupReply{}, contract.Errorf(contract.InvalidArgument, "provider must be %q, that of the target", provider).
			WithField("provider")
	}
	if err := c.claim(ctx, tenant, request); err != nil {
		return contract.CleanupReply{}, err
	}
	return target.remove(ctx, tenant, request.TargetID)
}

func (c cleanups) claim(ctx context.Context, tenant string, request contract.CleanupRequest) error {
	if request.OperationID == "" {
		return nil
	}
	id := store.CleanupID(tenant, request.OperationID, c.keptFor)
	holder, _, err := c.operations.Claim(ctx, id, model.Operation{RequestDigest: request.RequestDigest}, nil)
	if err != nil {
		return err
	}
	return compareDigests(holder.RequestDigest, request.RequestDigest)
}

// failedCleanup turns the errors that the contract gives a status into a reply, and returns any other as it is.
func failedCleanup(cmd command, err error) (contract.CleanupReply, error) {
	if other, conflicts := errors.AsType[otherRequestError](err); conflicts {
		return contract.CleanupReply{
			Status: contract.CleanupConflict, ExistingRequestDigest: other.digest,
			Message: "this operationId was first used for another target; use a new one",
		}, nil
	}
	// A submitted command keeps the error, which has it delivered again.
	if failure := contract.Public(err); failure.Code == contract.Unavailable && !cmd.submitted {
		return contract.CleanupReply{Status: contract.CleanupTransportFailure, Message: failure.Message, Retryable: new(true)}, nil
	}
	return contract.CleanupReply{}, err
}

var alreadyAbsent = contract.CleanupReply{Status: contract.CleanupAlreadyAbsent}

func unconfirmed(message string) contract.CleanupReply {
	return contract.CleanupReply{Status: contract.CleanupUnknown, Message: message, Retryable: new(true)}
}
