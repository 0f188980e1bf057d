package state

import (
	"context"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// maxUnstopped bounds Outage.Unstopped. An unreachable environment admits no turn, so only turns that were open add to it.
const maxUnstopped = 1024

// Outage is what is known of a ready sandbox that has failed to answer. An outage deletes nothing:
// the environment is unknown while it lasts, and runs again afterwards.
type Outage struct {
	// Suspected says that a worker must probe the sandbox until it answers.
	Suspected bool `json:"suspected,omitzero"`
	// Unstopped holds the run ids of turns that have ended, and whose commands or agents may still run.
	Unstopped []string `json:"unstopped,omitzero"`
}

// Unreachable reports whether the environment has been running, and its sandbox does not answer.
func (e Environment) Unreachable() bool {
	return e.Status() == contract.EnvironmentUnknown && e.Outage.Suspected
}

// Ready reports whether the environment has a sandbox in use, whether or not that answers just now.
func (e Environment) Ready() bool {
	return e.Status() == contract.EnvironmentRunning || e.Unreachable()
}

// MarkUnreachable takes a running environment out of service until its sandbox answers.
func (e *Environment) MarkUnreachable() error {
	if e.Status() != contract.EnvironmentRunning {
		return kv.ErrUnchanged
	}
	e.Outage.Suspected = true
	cause := contract.Errorf(contract.ProviderFailed,
		"the sandbox does not answer; nothing is deleted, and the environment runs again as soon as it does").WithRetry()
	return e.History.advance(contract.EnvironmentUnknown, cause)
}

// MarkReachable notes that the sandbox has answered, and that the given turns are stopped in it.
func (e *Environment) MarkReachable(stopped []string) error {
	if !e.Ready() {
		return kv.ErrUnchanged
	}
	e.Outage.Unstopped = slices.DeleteFunc(e.Outage.Unstopped, func(runID string) bool { return slices.Contains(stopped, runID) })
	if len(e.Outage.Unstopped) > 0 {
		return nil // Another turn has been left behind meanwhile.
	}
	e.Outage, e.Trouble = Outage{}, Trouble{}
	e.Lease.Release()
	if e.Status() == contract.EnvironmentRunning {
		return nil
	}
	return e.History.advance(contract.EnvironmentRunning, nil)
}

// SuspectOutage has a worker probe a running environment's sandbox, after a call to it has failed.
func (s *Store) SuspectOutage(ctx context.Context, tenant, id string) error {
	return s.changeAndWake(ctx, tenant, id, func(env *Environment) error {
		if env.Status() != contract.EnvironmentRunning || env.Outage.Suspected {
			return kv.ErrUnchanged
		}
		env.Outage.Suspected = true
		return nil
	})
}

// LeaveUnstopped records that a turn is about to end although its sandbox has not confirmed a stop.
// The environment is unreachable until a worker has stopped the turn there.
func (s *Store) LeaveUnstopped(ctx context.Context, turn Turn) error {
	return s.changeAndWake(ctx, turn.Tenant, turn.Ref.EnvironmentID, func(env *Environment) error {
		unstopped := env.Outage.Unstopped
		if !env.Ready() || slices.Contains(unstopped, turn.Ref.RunID) || len(unstopped) == maxUnstopped {
			return kv.ErrUnchanged
		}
		env.Outage.Unstopped = append(env.Outage.Unstopped, turn.Ref.RunID)
		if env.Unreachable() {
			return nil
		}
		return env.MarkUnreachable()
	})
}

// changeAndWake treats an environment whose record is gone as one that needs no change.
func (s *Store) changeAndWake(ctx context.Context, tenant, id string, change func(*Environment) error) error {
	row, err := s.Environments(tenant).Update(ctx, id, change)
	if contract.CodeOf(err) == contract.NotFound {
		return nil
	}
	if err != nil {
		return err
	}
	return s.WakeEnvironment(ctx, row)
}
