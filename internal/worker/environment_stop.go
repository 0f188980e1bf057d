package worker

import (
	"context"
	"errors"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// stopping is the work of carrying out an order: a stop, a move or a restore. Each step is recorded or safe to repeat,
// so a successor goes on where this job has left off.
type stopping struct{ *environmentJob }

func (s stopping) instance() providers.Instance { return s.record.Instance.Binding().AtProvider() }

func (s stopping) run(ctx context.Context) error {
	if !s.record.Order.Committed {
		return s.commit(ctx)
	}
	problem := s.unlessGone(ctx, s.carryOut)
	switch {
	case problem == nil && s.record.Status().Gone():
		return nil
	case problem == nil:
		return s.updateUnlessGone(ctx, func(env *model.Environment) error { return model.StopOf(env).Finish(store.Now()) })
	case errors.Is(problem, providers.ErrNotFound):
		return s.reportLoss(ctx)
	default:
		return s.fail(ctx, problem)
	}
}

// commit calls the order off if a turn has started, or if it is a restore that would undo work which it protects.
// Any turn that starts later sees that the environment is stopping.
func (s stopping) commit(ctx context.Context) error {
	if err := s.steps.Checkpoints.AwaitCaptures(ctx, s.record, func() bool { return false }); err != nil {
		return err
	}
	running, err := s.steps.Turns.Running(ctx, s.record)
	if err != nil {
		return err
	}
	refusal := model.ErrTurnOpen
	if len(running) == 0 {
		refusal = s.guardEarly(ctx)
	}
	return s.updateUnlessGone(ctx, func(env *model.Environment) error {
		if refusal != nil {
			return model.StopOf(env).Abort(refusal, store.Now())
		}
		model.StopOf(env).Commit()
		return nil
	})
}

// guardEarly finds what has happened since the coordinator looked, while a refusal still costs no process.
// If it cannot tell, it leaves the answer to the guard that follows the undo snapshot.
func (s stopping) guardEarly(ctx context.Context) *contract.Error {
	if s.record.Order.Reason != contract.ReasonRestoring {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.config.SnapshotWait)
	defer cancel()
	refusal := refusalIn(s.steps.Restores().Guard(ctx, s.record, s.record.Restore, func() (string, error) {
		taking := snapshot.Taking{Cause: contract.CauseUse, Keep: s.record.Restore.SnapshotID}
		present, err := snapshots{s.worker}.take(ctx, s.record, taking)
		return present.ID, err
	}))
	if refusal == nil || refusal.Code != contract.FailedPrecondition {
		return nil
	}
	return refusal
}

func (s stopping) carryOut(ctx context.Context) error {
	switch order := s.record.Order; {
	case order.Reason == contract.ReasonRestoring:
		return s.restore(ctx)
	case order.Discard:
		return s.discard(ctx)
	default:
		return s.pause(ctx)
	}
}

// fail has the job tried again, and gives the order up once that is of no use. It never gives up a sandbox that is deleted or
// restored in part.
func (s stopping) fail(ctx context.Context, problem error) error {
	if errors.Is(problem, kv.ErrLeaseLost) || ctx.Err() != nil {
		return problem
	}
	env, refusal := s.record, refusalIn(explainSnapshot(problem))
	hopeless := (refusal != nil && refusal.Code != contract.Unavailable) || env.Failures.Reportable()
	if !hopeless || env.Order.FilesSaved || model.RestoreOf(&env).Midway() {
		return providerError("carry out the "+string(env.Order.Reason)+" order", problem)
	}
	zerolog.Ctx(ctx).Warn().Err(problem).Str("reason", string(env.Order.Reason)).Msg("gave up stopping, moving or restoring")
	return s.updateUnlessGone(ctx, func(env *model.Environment) error {
		return model.StopOf(env).Fail(snapshotFailure(problem), store.Now())
	})
}

// pause has the provider stop the sandbox. The snapshot comes after that if it can, when nothing writes any longer.
func (s stopping) pause(ctx context.Context) error {
	atRest := s.record.Instance.Can.ReadAtRest
	if !atRest && !s.record.Order.Paused {
		if err := s.trySnapshot(ctx, contract.CauseStop); err != nil {
			return err
		}
	}
	err := s.sandboxes.stop(ctx, s.instance())
	if contract.CodeOf(err) == contract.Unsupported && s.record.Instance.Can.Snapshot {
		return s.discardInstead(ctx)
	}
	if err != nil {
		return err
	}
	if atRest {
		return s.trySnapshot(ctx, contract.CauseStop)
	}
	return s.update(ctx, func(env *model.Environment) error {
		env.Order.Paused = true
		return nil
	})
}

// discardInstead is for a sandbox that its provider would delete if it stopped.
func (s stopping) discardInstead(ctx context.Context) error {
	err := s.update(ctx, func(env *model.Environment) error {
		env.Order.Discard, env.Instance.Can.Stop = true, false
		return nil
	})
	if err != nil {
		return err
	}
	return s.discard(ctx)
}

// trySnapshot takes a snapshot that the order does not depend on, because the sandbox keeps the files either way.
func (s stopping) trySnapshot(ctx context.Context, cause contract.SnapshotCause) error {
	if !takesSnapshots(s.record) && cause != contract.CauseRestore {
		return nil
	}
	taking, cancel := context.WithTimeout(ctx, s.config.SnapshotWait)
	defer cancel()
	_, problem := snapshots{s.worker}.take(taking, s.record, snapshot.Taking{Cause: cause})
	if problem == nil || errors.Is(problem, providers.ErrNotFound) {
		return problem
	}
	return snapshots{s.worker}.delay(ctx, s.record, problem)
}

// discard deletes the sandbox, once a snapshot that has been read back has all its files.
func (s stopping) discard(ctx context.Context) error {
	if !s.record.Order.FilesSaved {
		if _, err := s.lastSnapshot(ctx, snapshot.Taking{Cause: contract.CauseStop, Verify: true}); err != nil {
			return err
		}
		err := s.update(ctx, func(env *model.Environment) error {
			env.Order.FilesSaved = true
			return nil
		})
		if err != nil {
			return err
		}
	}
	return s.sandboxes.destroy(ctx, s.record.Instance.SandboxID)
}

// lastSnapshot ends the processes, and then saves what they have left.
func (s stopping) lastSnapshot(ctx context.Context, taking snapshot.Taking) (contract.Snapshot, error) {
	if err := s.sandboxes.endProcesses(ctx, s.instance()); err != nil {
		return contract.Snapshot{}, err
	}
	return snapshots{s.worker}.take(ctx, s.record, taking)
}

// restore saves the present files and reads them back, because that may be their only copy.
// It then makes them those of the snapshot.
func (s stopping) restore(ctx context.Context) error {
	target := s.record.Restore.SnapshotID
	if s.record.Restore.Undo == "" {
		undo, err := s.lastSnapshot(ctx, snapshot.Taking{Cause: contract.CauseBeforeRestore, Keep: target, Verify: true})
		if err != nil {
			return err
		}
		// Nothing can change the files any longer, so this answer is final.
		if err := s.steps.Restores().Guard(ctx, s.record, s.record.Restore, func() (string, error) { return undo.ID, nil }); err != nil {
			return err
		}
		err = s.update(ctx, func(env *model.Environment) error {
			model.RestoreOf(env).MarkUndo(undo.ID)
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !s.record.Restore.Applied {
		if err := s.apply(ctx, target); err != nil {
			return err
		}
	}
	return s.trySnapshot(ctx, contract.CauseRestore)
}

// apply changes the files. If it has changed some and cannot change the rest, it takes those changes back.
func (s stopping) apply(ctx context.Context, target string) error {
	mark := func(touched bool) func(*model.Environment) error {
		return func(env *model.Environment) error {
			env.Restore.Touched = touched
			return nil
		}
	}
	problem := s.putBack(ctx, target, nil, mark(true))
	if problem == nil {
		return s.update(ctx, func(env *model.Environment) error {
			model.RestoreOf(env).MarkApplied()
			return nil
		})
	}
	if refusalIn(problem) == nil || !s.record.Restore.Touched {
		return problem
	}
	if err := s.putBack(ctx, s.record.Restore.Undo, nil, mark(true)); err != nil {
		return err
	}
	if err := s.update(ctx, mark(false)); err != nil {
		return err
	}
	return problem
}

// quiet stops the sandbox of an environment that is stopped already, as when its supervisor has died or its host is back.
func (s stopping) quiet(ctx context.Context) error {
	err := s.sandboxes.stop(ctx, s.instance())
	if errors.Is(err, providers.ErrNotFound) {
		if err = s.reportLoss(ctx); err == nil && s.next(s.record) != model.WorkQuiet {
			return nil
		}
	}
	if ignoreRefusal(err) != nil {
		return providerError("stop the sandbox", err)
	}
	return s.update(ctx, func(env *model.Environment) error {
		env.Instance.Restless = false
		return nil
	})
}
