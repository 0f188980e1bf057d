package workflow

import (
	"context"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// Environments has the steps that follow from the changes of an environment.
type Environments struct {
	db     *store.Store
	limits *Limits
}

func (s Environments) turns() Turns { return Turns(s) }

// Enqueue queues a job if the environment has work for a worker, and no worker holds it.
func (s Environments) Enqueue(ctx context.Context, row store.EnvironmentRow) error {
	env := row.Value
	if env.Next(store.Now()).Work == model.NoWork {
		return nil
	}
	return s.db.Jobs.Enqueue(ctx, store.NewJob(env.Route(), store.EnvironmentJob, env.Tenant, env.ID), env.Lease, row.Revision)
}

// Drive takes the steps that follow from an environment's status. It queues its work, stops the turns of one that is ending,
// and moves on the queued turns of one that has stopped or woken.
func (s Environments) Drive(ctx context.Context, row store.EnvironmentRow) error {
	env := row.Value
	if env.Status().Gone() {
		if err := s.stopTurns(ctx, env); err != nil {
			return err
		}
	}
	if err := s.Enqueue(ctx, row); err != nil {
		return err
	}
	return s.ResumeTurns(ctx, env)
}

// ResumeTurns queues the jobs of the turns that have waited for an environment to wake, or has it wake for them.
func (s Environments) ResumeTurns(ctx context.Context, env model.Environment) error {
	hasSlept := len(env.History) > 1 && env.History[len(env.History)-2].Status.Asleep()
	if env.Status() != contract.EnvironmentStopped && (env.Status() != contract.EnvironmentRunning || !hasSlept) {
		return nil
	}
	for head, err := range s.turns().Heads(ctx, env) {
		if err == nil && head.Value.Status() == contract.TurnQueued {
			err = s.turns().enqueue(ctx, head)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s Environments) stopTurns(ctx context.Context, env model.Environment) error {
	for session, err := range s.db.Sessions.Of(ctx, env.ID) {
		if err != nil {
			return err
		}
		// The last turn is stopped first, so that ending one turn does not start the next.
		for _, runID := range slices.Backward(session.Value.Queue) {
			if _, _, err := s.turns().Stop(ctx, env.Tenant, runID, model.StopFor(env.Reason)); store.IgnoreMissing(err) != nil {
				return err
			}
		}
	}
	return nil
}

// Change applies a transition to an environment, and then drives it. If the transition wakes it, the tenant must have room.
func (s Environments) Change(
	ctx context.Context, tenant, id string, transition func(*model.Environment) error,
) (store.EnvironmentRow, error) {
	row, err := s.db.Environments.Update(ctx, tenant, id, func(env *model.Environment) error {
		wasStopped := env.Status() == contract.EnvironmentStopped
		if err := transition(env); err != nil || !wasStopped || env.Status() != contract.EnvironmentWaking {
			return err
		}
		return s.limits.admitWake(ctx, *env, env.Instance.Generation)
	})
	if err != nil {
		return row, err
	}
	return row, s.Drive(ctx, row)
}

// Destroy ends an environment at its owner's request. A worker then removes the sandbox.
func (s Environments) Destroy(ctx context.Context, tenant, id string) (store.EnvironmentRow, error) {
	return s.Change(ctx, tenant, id, func(env *model.Environment) error {
		return env.BeginEnding(contract.ReasonRequested, store.Now())
	})
}

// Retire stops an environment whose instance is old or on a host that is being drained, unless a turn is running in it.
// It reports whether that instance is now on its way out.
func (s Environments) Retire(ctx context.Context, env model.Environment) (bool, error) {
	if running, err := s.turns().Running(ctx, env); len(running) > 0 || err != nil {
		return false, err
	}
	var retired bool
	_, err := s.Change(ctx, env.Tenant, env.ID, func(current *model.Environment) error {
		retired = current.Instance.Generation != env.Instance.Generation || current.Status() != contract.EnvironmentRunning
		if retired {
			return kv.ErrUnchanged
		}
		err := model.StopOf(current).Retire(store.Now())
		retired = err == nil
		return err
	})
	return retired, err
}

// CallOffWake makes an environment stopped again, unless a worker has taken up its wake by now.
func (s Environments) CallOffWake(ctx context.Context, env model.Environment) error {
	var calledOff bool
	_, err := s.Change(ctx, env.Tenant, env.ID, func(current *model.Environment) error {
		wake := model.WakeOf(current)
		if calledOff = wake.Unbegun() && current.Instance.Generation == env.Instance.Generation; !calledOff {
			return kv.ErrUnchanged
		}
		return wake.Fail(contract.Errorf(contract.ProviderFailed,
			"no worker of provider %s has taken up the wake; see provider.list for workers", env.Provider).
			WithRetry().WithReason(contract.ReasonNoWorker), store.Now())
	})
	if err != nil || !calledOff {
		return err
	}
	return s.db.Jobs.Drop(ctx, env.Route(), env.Tenant, env.ID)
}

// ReportSandbox tells an environment what its provider says about an instance, and returns the environment as it then is.
// [model.Loss.Observe] decides what that means.
func (s Environments) ReportSandbox(
	ctx context.Context, tenant, id string, instance model.Binding, state providers.State,
) (model.Environment, error) {
	row, err := s.Change(ctx, tenant, id, func(env *model.Environment) error {
		return model.LossOf(env).Observe(instance, state, store.Now())
	})
	return row.Value, err
}

// SuspectOutage has a worker probe a running environment's sandbox, after a call to it has failed.
func (s Environments) SuspectOutage(ctx context.Context, tenant, id string) error {
	_, err := s.Change(ctx, tenant, id, (*model.Environment).SuspectOutage)
	return store.IgnoreMissing(err)
}

// LeaveUnstopped records that a turn is about to end although its sandbox has not confirmed that it stopped.
// The environment is unreachable until a worker has stopped the turn there.
func (s Environments) LeaveUnstopped(ctx context.Context, turn model.Turn) error {
	_, err := s.Change(ctx, turn.Tenant, turn.Ref.EnvironmentID, func(env *model.Environment) error {
		if !turn.IsTo(env.Instance) {
			return kv.ErrUnchanged
		}
		if env.Keeping != nil {
			env.Saved.Owe()
		}
		return env.MarkUnreachable(store.Now(), turn.Ref.RunID)
	})
	return store.IgnoreMissing(err)
}

// AwaitNoTurns returns once an environment has no open turn, or after the timeout.
func (s Environments) AwaitNoTurns(ctx context.Context, id string, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	backoff := wait.Backoff{Min: 5 * time.Millisecond, Max: 100 * time.Millisecond}
	for {
		if open, _ := s.db.Sessions.AnyOpen(ctx, id); !open || backoff.Wait(ctx) != nil {
			return
		}
	}
}

// Announce publishes the status events that the environment still owes.
func (s Environments) Announce(ctx context.Context, env model.Environment) error {
	return announce(ctx, s.db, announcement[contract.EnvironmentStatus]{
		tenant: env.Tenant, id: env.ID, traceParent: env.TraceParent, entry: store.EnvironmentEntry(env), history: env.History,
		describe: func(t model.Transition[contract.EnvironmentStatus]) events.Envelope {
			return events.New(events.TypeEnvironmentStatus, jsonx.MustMarshal(contract.EnvironmentReply{Environment: env.ViewAt(t)}))
		},
	})
}

// Unlist removes what is stored for a failed environment whose record has been given to another. The reconciler never sees it again.
func (s Environments) Unlist(ctx context.Context, failed model.Environment) error {
	if failed.Template != nil || failed.Fork != nil {
		if err := s.db.Snapshots.Of(failed.Tenant, failed.ID).Delete(ctx); err != nil {
			return err
		}
	}
	if err := s.db.Attachments().Forget(ctx, failed); err != nil {
		return err
	}
	if err := s.db.StoredBytes.Keep(ctx, failed.Tenant, failed.ID, 0); err != nil {
		return err
	}
	return s.db.Index.Remove(ctx, store.EnvironmentEntry(failed))
}

// Forget deletes the record of an environment that has ended, which frees its key.
func (s Environments) Forget(ctx context.Context, env model.Environment) error {
	if err := s.db.Index.Remove(ctx, store.EnvironmentEntry(env)); err != nil {
		return err
	}
	if env.Instance.Host != "" {
		if err := s.db.Live.Remove(ctx, env.Route(), store.RecordID{Tenant: env.Tenant, ID: env.ID}); err != nil {
			return err
		}
	}
	if env.Keeping != nil {
		if err := s.db.Operations.Forget(ctx, env.ID); err != nil {
			return err
		}
	}
	if err := s.db.Attachments().Forget(ctx, env); err != nil {
		return err
	}
	_, err := s.db.Environments.Update(ctx, env.Tenant, env.ID, func(*model.Environment) error { return kv.ErrDelete })
	return err
}
