package coordinator

import (
	"cmp"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/store"
)

// branch is what the key of a checkpoint or of a fork stands for, in the terms that the two share.
// Their operations report a conflict or an open outcome in the reply's status, and not as an error.
type branch struct {
	// digest is that of the request that claimed the key.
	digest string
	// open says that the outcome is not known yet.
	open bool
	// absent, if set, says why the key stands for nothing.
	absent *contract.Error

	checkpoint *contract.Checkpoint
	fork       *contract.Fork
}

// otherRequestError says that a key was first used for the request with this digest, which is not the present one.
type otherRequestError struct{ digest string }

func (otherRequestError) Error() string { return "the key was first used for another request" }

func compareDigests(existing, digest string) error {
	if existing != digest {
		return otherRequestError{existing}
	}
	return nil
}

// replyToCreate builds the reply to a request with the given key and digest, from the outcome of its claim.
func replyToCreate(key, digest string, b branch, creation contract.Creation, err error) (contract.BranchReply, error) {
	if other, conflicts := errors.AsType[otherRequestError](err); conflicts {
		return branch{digest: other.digest}.reply(key, digest), nil
	}
	if err != nil {
		return contract.BranchReply{}, err
	}
	reply := b.reply(key, digest)
	switch {
	case reply.Status == contract.BranchNotFound:
		return reply, b.absent
	case reply.Status == contract.BranchUnknown:
		reply.Admitted = creation == contract.Created
	case reply.Status == contract.BranchFound && creation == contract.Created:
		reply.Status = contract.BranchCreated
	case reply.Status == contract.BranchFound:
		reply.Status = contract.BranchReplayed
	}
	return reply, nil
}

// replyToLookup builds the reply to a look-up, from the outcome of reading the key's record.
func replyToLookup(request contract.LookupRequest, b branch, err error) (contract.BranchReply, error) {
	if store.IsMissing(err) {
		return contract.BranchReply{
			Status: contract.BranchNotFound, IdempotencyKey: request.IdempotencyKey, RequestDigest: request.RequestDigest,
		}, nil
	}
	return b.reply(request.IdempotencyKey, cmp.Or(request.RequestDigest, b.digest)), err
}

func (b branch) reply(key, digest string) contract.BranchReply {
	reply := contract.BranchReply{IdempotencyKey: key, RequestDigest: digest}
	switch {
	case b.digest != digest:
		reply.Status, reply.ExistingRequestDigest = contract.BranchConflict, b.digest
		reply.Message = "this idempotencyKey was first used for another request; send that one again, or use a new key"
	case b.open:
		reply.Status, reply.Retryable = contract.BranchUnknown, new(true)
		reply.Message = "it is still being made, or its provider has yet to say; look the key up, and see provider.list for workers"
	case b.absent != nil:
		reply.Status, reply.Error = contract.BranchNotFound, b.absent
	default:
		reply.Status, reply.Checkpoint, reply.Environment = contract.BranchFound, b.checkpoint, b.fork
	}
	return reply
}

// branchWait returns how long a create waits for its outcome, given the request's waitMs.
func branchWait(asked *contract.Millis) time.Duration {
	if asked == nil {
		return events.BranchWait
	}
	return min(asked.Duration(), contract.MaxCreateWait)
}
