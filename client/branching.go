package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// checkpoints holds Client's methods for checkpoints and forks.
type checkpoints struct{ caller *caller }

// Checkpoint captures an environment, or names one of its snapshots. Without an idempotency key it makes one up.
// The status is unknown if there is no outcome within request.Wait, which defaults to Config.Patience.
func (c *checkpoints) Checkpoint(ctx context.Context, request contract.CheckpointRequest) (contract.BranchReply, error) {
	b := newBranching(c.caller, events.CheckpointCreate, events.CheckpointLookup, request.IdempotencyKey, request.Wait)
	request.IdempotencyKey, request.Wait = b.key, new(contract.Millis)
	return b.run(ctx, request)
}

// Fork creates an environment from a checkpoint, and waits as Checkpoint does. By default the mesh chooses its place.
func (c *checkpoints) Fork(ctx context.Context, request contract.ForkRequest) (contract.BranchReply, error) {
	request.Placement.Kind = cmp.Or(request.Placement.Kind, contract.PlacementProvider)
	b := newBranching(c.caller, events.ForkCreate, events.ForkLookup, request.IdempotencyKey, request.Wait)
	request.IdempotencyKey, request.Wait = b.key, new(contract.Millis)
	return b.run(ctx, request)
}

// branching creates a checkpoint or a fork. It sends the create without a wait and then polls its key, because a create
// that was retried after a failure would start a new attempt.
type branching struct {
	caller *caller
	// create and lookup are the names of the two operations.
	create, lookup string
	key            string
	// ownKey says that the client made the key up, so that nobody else can have used it.
	ownKey   bool
	deadline time.Time
}

func newBranching(c *caller, create, lookup, key string, wait *contract.Millis) branching {
	timeout := c.patience
	if wait != nil {
		timeout = wait.Duration()
	}
	return branching{
		caller: c, create: create, lookup: lookup,
		key: cmp.Or(key, rand.Text()), ownKey: key == "",
		deadline: time.Now().Add(timeout),
	}
}

func (b branching) run(ctx context.Context, request any) (contract.BranchReply, error) {
	reply, err := call[contract.BranchReply](ctx, b.caller, b.create, request)
	created := b.ownKey || reply.Admitted || reply.Status == contract.BranchCreated
	poll := contract.LookupRequest{IdempotencyKey: reply.IdempotencyKey, RequestDigest: reply.RequestDigest}
	for err == nil && reply.Status == contract.BranchUnknown && time.Now().Before(b.deadline) {
		poll.Wait = pollWaitUntil(b.deadline)
		reply, err = call[contract.BranchReply](ctx, b.caller, b.lookup, poll)
	}
	switch reply.Status {
	case contract.BranchNotFound:
		if reply.Error != nil {
			return reply, reply.Error
		}
		return reply, contract.Errorf(contract.Gone, "what the key stood for is gone; use a new key")
	case contract.BranchUnknown:
		reply.Admitted = created
	case contract.BranchFound, contract.BranchReplayed:
		reply.Status = contract.BranchReplayed
		if created {
			reply.Status = contract.BranchCreated
		}
	}
	return reply, err
}

// LookupCheckpoint says what a checkpoint's key stands for.
func (c *checkpoints) LookupCheckpoint(ctx context.Context, request contract.LookupRequest) (contract.BranchReply, error) {
	return call[contract.BranchReply](ctx, c.caller, events.CheckpointLookup, request)
}

// LookupFork says what a fork's key stands for.
func (c *checkpoints) LookupFork(ctx context.Context, request contract.LookupRequest) (contract.BranchReply, error) {
	return call[contract.BranchReply](ctx, c.caller, events.ForkLookup, request)
}

// StoredCheckpoint returns a checkpoint by its id.
func (c *checkpoints) StoredCheckpoint(ctx context.Context, id string) (contract.StoredCheckpoint, error) {
	return call[contract.StoredCheckpoint](ctx, c.caller, events.CheckpointGet, contract.GetCheckpointRequest{CheckpointID: id})
}

// Checkpoints yields the checkpoints that are not deleted, oldest first. filter.Limit sets the page size.
func (c *checkpoints) Checkpoints(
	ctx context.Context, filter contract.ListCheckpointsRequest,
) iter.Seq2[contract.StoredCheckpoint, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.StoredCheckpoint, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListCheckpointsReply](ctx, c.caller, events.CheckpointList, request)
		return reply.Checkpoints, reply.NextCursor, err
	})
}

// DeleteCheckpoint deletes a checkpoint that has no live fork. Only a confirmed status means that it is gone.
func (c *checkpoints) DeleteCheckpoint(ctx context.Context, request contract.CleanupRequest) (contract.CleanupReply, error) {
	request.Kind = cmp.Or(request.Kind, contract.CleanupCheckpoint)
	return call[contract.CleanupReply](ctx, c.caller, events.CheckpointDelete, request)
}

// DestroyFork destroys a fork. Only a confirmed status means that it is gone.
func (c *checkpoints) DestroyFork(ctx context.Context, request contract.CleanupRequest) (contract.CleanupReply, error) {
	request.Kind = cmp.Or(request.Kind, contract.CleanupFork)
	return call[contract.CleanupReply](ctx, c.caller, events.ForkDestroy, request)
}

// VerifyAttestation says whether a fork is proven to be confidential.
func (c *checkpoints) VerifyAttestation(ctx context.Context, request contract.VerifyRequest) (contract.VerifyReply, error) {
	return call[contract.VerifyReply](ctx, c.caller, events.AttestationVerify, request)
}
