package coordinator

import (
	"cmp"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// branch is what a key of a checkpoint or of a fork stands for, in the terms that the two share.
type branch struct {
	// digest is that of the request that claimed the key.
	digest string
	// open says that the outcome is not known yet, and absent why there is nothing, if there is not.
	open   bool
	absent *contract.Error

	checkpoint *contract.Checkpoint
	fork       *contract.Fork
}

// errOtherMaterial ends a claim whose key was first used for another request.
type errOtherMaterial struct{ digest string }

func (errOtherMaterial) Error() string { return "the key was first used for another request" }

func compareMaterial(existing, digest string) error {
	if existing != digest {
		return errOtherMaterial{existing}
	}
	return nil
}

// answerBranch makes a claim, and words its outcome.
func answerBranch(key, digest string, claim func() (branch, contract.Creation, error)) (contract.BranchReply, error) {
	b, creation, err := claim()
	if other, conflicts := errors.AsType[errOtherMaterial](err); conflicts {
		b, err = branch{digest: other.digest}, nil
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

// answerLookup words what a key stands for, given the error of reading its record.
func answerLookup(request contract.LookupRequest, b branch, err error) (contract.BranchReply, error) {
	if contract.CodeOf(err) == contract.NotFound {
		return contract.BranchReply{Status: contract.BranchNotFound, IdempotencyKey: request.IdempotencyKey, RequestDigest: request.RequestDigest}, nil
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

func branchWait(asked *contract.Millis) time.Duration {
	if asked == nil {
		return events.BranchWait
	}
	return min(asked.Duration(), contract.MaxCreateWait)
}
