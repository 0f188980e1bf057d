package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
)

// lasting holds Client's methods for work that outlives a sandbox: stopping, waking, moving and snapshots.
type lasting struct{ caller *caller }

// Stop returns once an environment runs nothing. It keeps its files, and any use wakes it. A stop is refused while a turn is open.
func (c *lasting) Stop(ctx context.Context, id string) (contract.Environment, error) {
	request := contract.EnvironmentRequest{EnvironmentID: id}
	reply, err := transition[contract.EnvironmentReply](ctx, c.caller, events.EnvStop, id, request)
	return reply.Environment, err
}

// Wake returns once an environment is running. Any use wakes it too, so this only gets the delay out of the way.
func (c *lasting) Wake(ctx context.Context, id string) (contract.Environment, error) {
	return wake(ctx, c.caller, id)
}

func wake(ctx context.Context, c *caller, id string) (contract.Environment, error) {
	reply, err := transition[contract.EnvironmentReply](ctx, c, events.EnvWake, id, contract.EnvironmentRequest{EnvironmentID: id})
	return reply.Environment, err
}

// Move returns once an environment runs, with its files, on another provider or host.
func (c *lasting) Move(ctx context.Context, request contract.MoveRequest) (contract.Environment, error) {
	reply, err := transition[contract.EnvironmentReply](ctx, c.caller, events.EnvMove, request.EnvironmentID, request)
	return reply.Environment, err
}

// Restore puts back the files and the agent's memory, and ends every process. It is refused while a turn is open.
// With ProtectOtherWork it is also refused if it would undo another session's turn or a user's edit, and the error's
// Details.Reason says which. Without an OperationID it makes one up, so that its own retries are safe.
func (c *lasting) Restore(ctx context.Context, request contract.RestoreRequest) (contract.RestoreReply, error) {
	request.OperationID = cmp.Or(request.OperationID, rand.Text())
	return transition[contract.RestoreReply](ctx, c.caller, events.EnvRestore, request.EnvironmentID, request)
}

// Snapshots yields the snapshots that an environment keeps, oldest first. filter.Limit sets the page size.
func (c *lasting) Snapshots(ctx context.Context, filter contract.ListSnapshotsRequest) iter.Seq2[contract.Snapshot, error] {
	return paged(filter.Cursor, func(cursor string) ([]contract.Snapshot, string, error) {
		request := filter
		request.Cursor = cursor
		reply, err := call[contract.ListSnapshotsReply](ctx, c.caller, events.SnapshotList, request)
		return reply.Snapshots, reply.NextCursor, err
	})
}

// Diff returns what a turn changed in the workspace, or what has changed since a snapshot.
func (c *lasting) Diff(ctx context.Context, request contract.DiffRequest) (contract.DiffReply, error) {
	return call[contract.DiffReply](ctx, c.caller, events.EnvDiff, request)
}

// transition sends a request that stops or wakes an environment and is safe to repeat, and returns its outcome.
// The work may outlast the wait for one reply. It is then followed by polling, and the request is sent again once it is over.
func transition[Reply any](ctx context.Context, c *caller, op, id string, request any) (Reply, error) {
	deadline := time.Now().Add(c.patience)
	retry := newRetrier(c)
	for {
		reply, err := callOnce[Reply](ctx, c, op, request)
		// An open turn is not waited for. A restore that did so would wipe out work which the caller has not seen.
		if err == nil || contract.CodeOf(err) == contract.FailedPrecondition {
			return reply, err
		}
		if errors.Is(err, natsio.ErrNoReply) || contract.CodeOf(err) == contract.DeadlineExceeded {
			env, followed := awaitSettled(ctx, c, id, deadline)
			switch {
			case !followed:
			case inTransition(env):
				return reply, errStill(env, c.patience)
			case env.Error != nil && op != events.EnvStop: // The wake has failed, and a new attempt is the caller's decision.
				return reply, env.Error.WithEnvironment(id)
			default:
				continue
			}
		}
		if err := retry.failed(ctx, err); err != nil {
			return reply, err
		}
	}
}

// awaitSettled polls an environment while it is stopping or waking, up to a deadline.
// It reports false if the environment was doing neither, or if the mesh does not answer.
func awaitSettled(ctx context.Context, c *caller, id string, deadline time.Time) (_ contract.Environment, followed bool) {
	request := contract.GetEnvironmentRequest{EnvironmentID: id}
	for {
		reply, err := callOnce[contract.EnvironmentReply](ctx, c, events.EnvGet, request)
		if err != nil {
			return contract.Environment{}, false
		}
		if !inTransition(reply.Environment) {
			return reply.Environment, followed
		}
		if time.Now().After(deadline) {
			return reply.Environment, true
		}
		followed, request.Wait = true, pollWaitUntil(deadline)
	}
}

func inTransition(env contract.Environment) bool {
	return env.Status == contract.EnvironmentStopping || env.Status == contract.EnvironmentWaking
}
