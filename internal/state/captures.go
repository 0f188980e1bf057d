package state

import (
	"context"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Capture tells an environment's turns to wait for one attempt at a checkpoint. It is written before
// the checkpoint looks for open turns, and a turn is open before it reads this, so one of the two sees the other.
type Capture struct {
	CheckpointID string    `json:"checkpointId"`
	Attempt      int       `json:"attempt"`
	Until        time.Time `json:"until"`
}

// resumeTime is how long a provider may still report a sandbox as paused after its snapshot.
const resumeTime = 2 * time.Second

// MayBePaused reports whether a sandbox that seems to have stopped may only be standing still for a checkpoint.
func (e Environment) MayBePaused() bool {
	return !e.Status().Gone() && slices.ContainsFunc(e.Captures, Capture.current)
}

func (c Capture) current() bool { return time.Now().Before(c.Until) }

// BeginCapture holds back the turns of a checkpoint's source, which must be running.
func (s *Store) BeginCapture(ctx context.Context, c Checkpoint) error {
	_, err := s.Environments(c.Tenant).Update(ctx, c.Ref.Source.EnvironmentID, func(env *Environment) error {
		env.Captures = slices.DeleteFunc(env.Captures, func(other Capture) bool {
			return !other.current() || other.CheckpointID == c.Ref.CheckpointID && other.Attempt <= c.Attempt
		})
		env.Captures = append(env.Captures, Capture{c.Ref.CheckpointID, c.Attempt, c.ChangedAt.Add(contract.MaxTransferTime)})
		return env.RequireRunning()
	})
	return err
}

// EndCapture undoes BeginCapture.
func (s *Store) EndCapture(ctx context.Context, c Checkpoint) error {
	_, err := s.Environments(c.Tenant).Update(ctx, c.Ref.Source.EnvironmentID, func(env *Environment) error {
		ends := Now().Add(resumeTime)
		for i, capture := range env.Captures {
			if capture.CheckpointID == c.Ref.CheckpointID && capture.Attempt == c.Attempt && capture.Until.After(ends) {
				env.Captures[i].Until = ends
				return nil
			}
		}
		return kv.ErrUnchanged
	})
	if contract.CodeOf(err) == contract.NotFound {
		return nil
	}
	return err
}

// AwaitCaptures returns once the checkpoints that env knows of no longer need it, or stop says so.
func (s *Store) AwaitCaptures(ctx context.Context, env Environment, stop func() bool) error {
	for _, capture := range env.Captures {
		if !capture.current() {
			continue
		}
		_, err := s.Checkpoints(env.Tenant).Await(ctx, capture.CheckpointID, func(c Checkpoint) bool {
			return !c.Capturing() || c.Attempt != capture.Attempt || stop()
		})
		if err != nil && contract.CodeOf(err) != contract.NotFound {
			return err
		}
	}
	return nil
}
