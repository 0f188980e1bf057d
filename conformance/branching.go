package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
)

// branchChecks is the check of checkpoints and forks.
type branchChecks struct{ *suite }

// brancher is the part of a client that the check of branching needs.
type brancher interface {
	Checkpoint(context.Context, contract.CheckpointRequest) (contract.BranchReply, error)
	Fork(context.Context, contract.ForkRequest) (contract.BranchReply, error)
	LookupCheckpoint(context.Context, contract.LookupRequest) (contract.BranchReply, error)
	LookupFork(context.Context, contract.LookupRequest) (contract.BranchReply, error)
	DeleteCheckpoint(context.Context, contract.CleanupRequest) (contract.CleanupReply, error)
	DestroyFork(context.Context, contract.CleanupRequest) (contract.CleanupReply, error)
}

// keyed holds the calls that create, look up and remove one checkpoint or one fork under its key.
type keyed struct {
	kind        contract.CleanupKind
	key, digest string
	// create sends the request with the given name. Another name makes it a different request.
	create func(name string) (contract.BranchReply, error)
	lookup func(context.Context, contract.LookupRequest) (contract.BranchReply, error)
	remove func(context.Context, contract.CleanupRequest) (contract.CleanupReply, error)
}

func (s branchChecks) branching(ctx context.Context) error {
	mesh, env, err := extendedAndShared[brancher](ctx, s.suite)
	if err != nil {
		return err
	}
	source, _, err := s.say(ctx, env.ID, s.script("branching", "echo before | tee branched"), "before")
	if err != nil {
		return err
	}
	taking := contract.CheckpointRequest{
		Source: source, Metadata: json.RawMessage(`{"a":1}`), IdempotencyKey: s.run + "-checkpoint",
	}
	if !s.claims.Capabilities.Branching.Checkpoint {
		_, err := mesh.Checkpoint(ctx, taking)
		return refused("a checkpoint, which is not claimed,", err, contract.Unsupported)
	}
	checkpoint := keyed{
		kind: contract.CleanupCheckpoint, key: taking.IdempotencyKey, digest: taking.Digest(),
		lookup: mesh.LookupCheckpoint, remove: mesh.DeleteCheckpoint,
		create: func(name string) (contract.BranchReply, error) {
			taking.Name = name
			return mesh.Checkpoint(ctx, taking)
		},
	}
	taken, err := s.checkKey(ctx, checkpoint)
	if err != nil {
		return err
	}
	if _, _, err := s.say(ctx, env.ID, s.script("branched", "echo after | tee branched"), "after"); err != nil {
		return err
	}
	forking := contract.ForkRequest{
		Checkpoint: *taken.Checkpoint, Placement: contract.Placement{Kind: contract.PlacementProvider},
		IdempotencyKey: s.run + "-fork", TTL: contract.ToMillis(lifetime),
	}
	fork := keyed{
		kind: contract.CleanupFork, key: forking.IdempotencyKey, digest: forking.Digest(),
		lookup: mesh.LookupFork, remove: mesh.DestroyFork,
		create: func(name string) (contract.BranchReply, error) {
			forking.Name = name
			return mesh.Fork(ctx, forking)
		},
	}
	forked, err := s.checkKey(ctx, fork)
	if err != nil {
		return err
	}
	id := forked.Environment.EnvironmentID
	if _, _, err := s.say(ctx, id, s.script("t", "cat branched"), "before"); err != nil {
		return fmt.Errorf("in the fork: %w", err)
	}
	blocked, err := checkpoint.remove(ctx, s.cleanupOf(checkpoint, taken.Checkpoint.CheckpointID))
	if err != nil {
		return err
	}
	if err := errors.Join(
		expect(taken.Checkpoint.Source == source && forked.Environment.Source == source && id != env.ID,
			"the refs %+v and %+v do not repeat their source", taken.Checkpoint, forked.Environment),
		expect(blocked.Status == contract.CleanupInUse && slices.Equal(blocked.BlockingTargetIDs, []string{id}),
			"deleting a checkpoint that has a fork gave %+v", blocked),
	); err != nil {
		return err
	}
	if err := checkpoint.looksUpAs(ctx, contract.BranchFound); err != nil {
		return err
	}
	if err := fork.looksUpAs(ctx, contract.BranchFound); err != nil {
		return err
	}
	if err := s.checkRemoval(ctx, fork, id); err != nil {
		return err
	}
	return s.checkRemoval(ctx, checkpoint, taken.Checkpoint.CheckpointID)
}

func (k keyed) looksUpAs(ctx context.Context, want contract.BranchStatus) error {
	reply, err := k.lookup(ctx, contract.LookupRequest{IdempotencyKey: k.key, RequestDigest: k.digest})
	if err != nil {
		return err
	}
	return expect(reply.Status == want, "the %s was looked up as %s, not as %s", k.kind, reply.Status, want)
}

// checkKey creates a checkpoint or a fork, and then requires its key to replay, to be found, and to refuse another
// request.
func (s branchChecks) checkKey(ctx context.Context, k keyed) (contract.BranchReply, error) {
	// The removal goes first in the list, because a checkpoint cannot be deleted before its fork.
	s.afterCheck = slices.Insert(s.afterCheck, 0, removal{
		what:   fmt.Sprintf("the %s with the key %s", k.kind, k.key),
		remove: func(ctx context.Context) error { return s.removeKeyed(ctx, k) },
	})
	first, err := k.create("")
	if err != nil {
		return first, err
	}
	if err := expect(first.Status == contract.BranchCreated, "a new %s is %s", k.kind, first.Status); err != nil {
		return first, err
	}
	again, err := k.create("")
	if err != nil {
		return first, err
	}
	found, err := k.lookup(ctx, contract.LookupRequest{IdempotencyKey: k.key, RequestDigest: k.digest})
	if err != nil {
		return first, err
	}
	replies := map[contract.BranchStatus]contract.BranchReply{contract.BranchReplayed: again, contract.BranchFound: found}
	for want, got := range replies {
		wanted := contract.BranchReply{
			Status: want, IdempotencyKey: k.key, RequestDigest: k.digest, Checkpoint: first.Checkpoint,
			Environment: first.Environment,
		}
		if !reflect.DeepEqual(got, wanted) {
			return first, fmt.Errorf("the %s's key gave %+v, not %+v", k.kind, got, wanted)
		}
	}
	other, err := k.create("other")
	if err != nil {
		return first, err
	}
	return first, expect(other.Status == contract.BranchConflict && other.ExistingRequestDigest == k.digest,
		"another %s under the key gave %+v", k.kind, other)
}

func (s branchChecks) cleanupOf(k keyed, id string) contract.CleanupRequest {
	return contract.CleanupRequest{Kind: k.kind, TargetID: id, Provider: s.Provider, OperationID: k.key}
}

func (s branchChecks) checkRemoval(ctx context.Context, k keyed, id string) error {
	var statuses []contract.CleanupStatus
	for _, target := range []string{id, id, "another-target"} {
		reply, err := k.remove(ctx, s.cleanupOf(k, target))
		if err != nil {
			return err
		}
		statuses = append(statuses, reply.Status)
	}
	want := []contract.CleanupStatus{contract.CleanupDeleted, contract.CleanupAlreadyAbsent, contract.CleanupConflict}
	if err := expect(slices.Equal(statuses, want), "removing the %s gave %s, not %s", k.kind, statuses, want); err != nil {
		return err
	}
	return k.looksUpAs(ctx, contract.BranchNotFound)
}

func (s branchChecks) removeKeyed(ctx context.Context, k keyed) error {
	found, err := k.lookup(ctx, contract.LookupRequest{IdempotencyKey: k.key, Wait: contract.ToMillis(contract.MaxPollWait)})
	var id string
	switch {
	case err != nil || found.Status == contract.BranchNotFound:
		return err
	case found.Checkpoint != nil:
		id = found.Checkpoint.CheckpointID
	case found.Environment != nil:
		id = found.Environment.EnvironmentID
	default:
		return errors.New(found.Message)
	}
	reply, err := k.remove(ctx, s.cleanupOf(k, id))
	if err != nil {
		return err
	}
	return expect(reply.Status.Confirmed(), "%s: %s", reply.Status, reply.Message)
}
