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

// Checkpoint captures an environment after a turn. Without an idempotency key it makes one up.
// The status is unknown if the outcome is still open after request.Wait, or else the client's patience.
func (c *Client) Checkpoint(ctx context.Context, request contract.CheckpointRequest) (contract.BranchReply, error) {
	b := c.newBranching(events.CheckpointCreate, events.CheckpointLookup, &request.IdempotencyKey, &request.Wait)
	return b.run(ctx, request)
}

// Fork creates an environment from a checkpoint, and waits as Checkpoint does. By default the mesh chooses its place.
func (c *Client) Fork(ctx context.Context, request contract.ForkRequest) (contract.BranchReply, error) {
	request.Placement.Kind = cmp.Or(request.Placement.Kind, contract.PlacementProvider)
	b := c.newBranching(events.ForkCreate, events.ForkLookup, &request.IdempotencyKey, &request.Wait)
	return b.run(ctx, request)
}

// branching claims a key and then polls it, so that no retry can start a new attempt after a failure.
type branching struct {
	client         *Client
	create, lookup string
	ownKey         bool
	giveUp         time.Time
}

// newBranching gives a request its key, and takes over its wait.
func (c *Client) newBranching(create, lookup string, key *string, wait **contract.Millis) branching {
	b := branching{c, create, lookup, *key == "", time.Now().Add(c.patience)}
	if *wait != nil {
		b.giveUp = time.Now().Add((*wait).Duration())
	}
	*key, *wait = cmp.Or(*key, rand.Text()), new(contract.Millis)
	return b
}

func (b branching) run(ctx context.Context, request any) (contract.BranchReply, error) {
	reply, err := call[contract.BranchReply](ctx, b.client, b.create, request)
	created := b.ownKey || reply.Admitted || reply.Status == contract.BranchCreated
	poll := contract.LookupRequest{IdempotencyKey: reply.IdempotencyKey, RequestDigest: reply.RequestDigest}
	for err == nil && reply.Status == contract.BranchUnknown && time.Now().Before(b.giveUp) {
		poll.Wait = contract.ToMillis(max(0, min(pollWait, time.Until(b.giveUp))))
		reply, err = call[contract.BranchReply](ctx, b.client, b.lookup, poll)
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
		if reply.Status = contract.BranchReplayed; created {
			reply.Status = contract.BranchCreated
		}
	}
	return reply, err
}

// LookupCheckpoint says what a checkpoint's key stands for.
func (c *Client) LookupCheckpoint(ctx context.Context, request contract.LookupRequest) (contract.BranchReply, error) {
	return call[contract.BranchReply](ctx, c, events.CheckpointLookup, request)
}

// LookupFork says what a fork's key stands for.
func (c *Client) LookupFork(ctx context.Context, request contract.LookupRequest) (contract.BranchReply, error) {
	return call[contract.BranchReply](ctx, c, events.ForkLookup, request)
}

// StoredCheckpoint returns a checkpoint by its id.
func (c *Client) StoredCheckpoint(ctx context.Context, id string) (contract.StoredCheckpoint, error) {
	return call[contract.StoredCheckpoint](ctx, c, events.CheckpointGet, contract.GetCheckpointRequest{CheckpointID: id})
}

// Checkpoints yields the checkpoints that are not deleted, oldest first. filter.Limit sets the page size.
func (c *Client) Checkpoints(ctx context.Context, filter contract.ListCheckpointsRequest) iter.Seq2[contract.StoredCheckpoint, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.StoredCheckpoint, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListCheckpointsReply](ctx, c, events.CheckpointList, request)
		return reply.Checkpoints, reply.NextCursor, err
	})
}

// DeleteCheckpoint deletes a checkpoint that has no live fork. Only a confirmed status means that it is gone.
func (c *Client) DeleteCheckpoint(ctx context.Context, request contract.CleanupRequest) (contract.CleanupReply, error) {
	request.Kind = cmp.Or(request.Kind, contract.CleanupCheckpoint)
	return call[contract.CleanupReply](ctx, c, events.CheckpointDelete, request)
}

// DestroyFork destroys a fork. Only a confirmed status means that it is gone.
func (c *Client) DestroyFork(ctx context.Context, request contract.CleanupRequest) (contract.CleanupReply, error) {
	request.Kind = cmp.Or(request.Kind, contract.CleanupFork)
	return call[contract.CleanupReply](ctx, c, events.ForkDestroy, request)
}

// VerifyAttestation says whether a fork is proven to be confidential.
func (c *Client) VerifyAttestation(ctx context.Context, request contract.VerifyRequest) (contract.VerifyReply, error) {
	return call[contract.VerifyReply](ctx, c, events.AttestationVerify, request)
}
