package state

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Fork is what an environment that was made from a checkpoint has besides its input.
type Fork struct {
	Ref          contract.Fork                 `json:"ref"`
	Confidential *contract.ConfidentialRequest `json:"confidential,omitzero"`
	Content      Content                       `json:"content"`
}

// HoldFork keeps a checkpoint from being deleted for as long as an attempt at a fork may need it.
// Like a tenant's hold, it is taken before the fork's record is written.
func (s *Store) HoldFork(ctx context.Context, fork Environment) error {
	_, err := s.Checkpoints(fork.Tenant).Update(ctx, fork.Fork.Ref.SourceCheckpointID, func(c *Checkpoint) error {
		if refusal := c.RequireReady(); refusal != nil {
			return refusal
		}
		key := recordKey(fork.ID)
		if _, held := c.Forks[key]; !held && len(c.Forks) >= contract.MaxForks {
			if _, _, err := s.LiveForks(ctx, c); err != nil {
				return err
			}
			if len(c.Forks) >= contract.MaxForks {
				return contract.Errorf(contract.ResourceExhausted, "the checkpoint has its limit of %d live forks; destroy one", contract.MaxForks).WithRetryAfter(fullPause)
			}
		}
		if c.Forks == nil {
			c.Forks = holds{}
		}
		c.Forks[key] = hold{max(fork.Attempt.Number, c.Forks[key].Attempt), Now().Unix()}
		return nil
	})
	return err
}

// LiveForks returns the ids of a checkpoint's live forks, and whether another may be about to appear. It drops the other holds from c.
func (s *Store) LiveForks(ctx context.Context, c *Checkpoint) (live []string, coming bool, _ error) {
	for key, held := range c.Forks {
		row, err := s.environments.Get(ctx, key)
		if err != nil && !errors.Is(err, kv.ErrNotFound) {
			return nil, false, err
		}
		switch env := row.Value; {
		case err == nil && env.Fork.Ref.SourceCheckpointID != c.Ref.CheckpointID: // It lost the race for its key.
			delete(c.Forks, key)
		case err == nil && env.CountsAsLive():
			live = append(live, env.ID)
		case (err != nil || env.Attempt.Number < held.Attempt) && time.Since(time.Unix(held.TakenAt, 0)) < claimPatience:
			coming = true
		default:
			delete(c.Forks, key)
		}
	}
	slices.Sort(live)
	return live, coming, nil
}
