package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// turnSnapshots are the steps of a turn's job that keep the fourth promise.
type turnSnapshots struct{ *turnJob }

// prepare does what must come before the start is first sent. It keeps the turn's credentials out of snapshots,
// records the files in which the turn begins, and says if they are not those that the last turn left.
// It returns errUnwanted if the turn is cancelled meanwhile.
func (t turnSnapshots) prepare(ctx context.Context, env model.Environment) (refusal *contract.Error, _ error) {
	if env.Keeping == nil || t.record.Prepared {
		return nil, nil
	}
	var before contract.Snapshot
	if takesSnapshots(env) {
		var problem error
		before, problem = t.takeBefore(ctx, env)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if errors.Is(problem, providers.ErrNotFound) || errors.Is(problem, errUnwanted) {
			return nil, problem
		}
		if problem != nil {
			zerolog.Ctx(ctx).Warn().Err(problem).Msg("the turn begins without a snapshot, and cannot be undone")
		}
	}
	if refusal, err := t.tellEnvironment(ctx, env); refusal != nil || err != nil || !takesSnapshots(env) {
		return refusal, err
	}
	listening := t.ports.awaitBaseline(ctx)
	_, err := t.write(ctx, func(turn *model.Turn) error {
		turn.Prepared, turn.Before, turn.Listening = true, before.ID, listening
		return nil
	})
	return nil, err
}

// tellEnvironment records where the turn's credentials will be, and that the turn has announced a restore.
func (t turnSnapshots) tellEnvironment(ctx context.Context, env model.Environment) (refusal *contract.Error, _ error) {
	paths := agents.AuthFilePaths(t.record.Input)
	if env.Saved.Unannounced {
		if err := t.output.emit(ctx, t.output.at.Backend, restoredWarning(env)); err != nil {
			return nil, err
		}
	} else if len(paths) == 0 {
		return nil, nil
	}
	_, err := t.db.Environments.Update(ctx, env.Tenant, env.ID, func(current *model.Environment) error {
		current.Saved.Unannounced = false
		if len(paths) > 0 {
			refusal = refusalIn(current.Saved.KeepOut(t.record.Ref.RunID, paths))
		}
		return nil
	})
	return refusal, err
}

// takeBefore gives up when the turn is cancelled, which must not wait for a slow store.
func (t turnSnapshots) takeBefore(ctx context.Context, env model.Environment) (before contract.Snapshot, _ error) {
	ctx, cancel := context.WithTimeout(ctx, t.config.SnapshotWait)
	defer cancel()
	err := t.while(ctx, func(turn model.Turn) bool { return turn.Stop == nil }, func(ctx context.Context) (err error) {
		before, err = snapshots{t.worker}.take(ctx, env, snapshot.Taking{Cause: contract.CauseBeforeTurn, RunID: t.record.Ref.RunID})
		return err
	})
	return before, err
}

func takesSnapshots(env model.Environment) bool {
	return env.Keeping.Snapshots && env.Instance.Can.Snapshot
}

func restoredWarning(env model.Environment) contract.Event {
	return contract.WarningEvent(contract.Warning{
		Code: contract.WarningWorkspaceRestored,
		Message: "the sandbox was lost, and the files are those of snapshot " + env.Saved.RestoredFrom +
			"; what was written after that is missing",
	})
}

// saveAndFinish ends the turn of an environment that outlives its sandbox. The result is written only once a snapshot has
// all that the turn wrote. If there can be none in time, the turn ends with a warning, and without a snapshot's id.
func (t turnSnapshots) saveAndFinish(ctx context.Context, result contract.Result) error {
	env, err := t.recordUse(ctx)
	if store.IgnoreMissing(err) != nil {
		return err
	}
	if err != nil || !env.Ready() || !t.record.IsTo(env.Instance) || !takesSnapshots(env) {
		return t.finish(ctx, result)
	}

	taken, problem := t.takeAfter(ctx, env)
	if problem == nil {
		result.SnapshotID = taken.ID
		return t.finish(ctx, result)
	}
	if ctx.Err() != nil {
		return ctx.Err() // The worker is stopping, and its successor takes the snapshot.
	}
	if err := (snapshots{t.worker}).delay(ctx, env, problem); store.IgnoreMissing(err) != nil {
		return err
	}
	return t.finish(ctx, result, contract.WarningEvent(contract.Warning{
		Code:    contract.WarningSnapshotDelayed,
		Message: "the turn's files are not in a snapshot yet, and the mesh goes on trying: " + snapshotFailure(problem).Message,
	}))
}

// recordUse has the environment's idle time count from the end of the turn, and returns the environment as it now is.
func (t turnSnapshots) recordUse(ctx context.Context) (model.Environment, error) {
	row, err := t.db.Environments.Update(ctx, t.record.Tenant, t.record.Ref.EnvironmentID, func(env *model.Environment) error {
		if env.Status() != contract.EnvironmentRunning {
			return kv.ErrUnchanged
		}
		return env.Use(store.Now())
	})
	return row.Value, err
}

// takeAfter tries a few times, so that a passing fault does not cost a turn its snapshot, and a lasting one does not delay it.
func (t turnSnapshots) takeAfter(ctx context.Context, env model.Environment) (contract.Snapshot, error) {
	const maxTries = 3
	ctx, cancel := context.WithTimeout(ctx, t.config.SnapshotWait)
	defer cancel()
	backoff := wait.Backoff{Min: 200 * time.Millisecond, Max: time.Second}
	for try := 1; ; try++ {
		taken, err := snapshots{t.worker}.take(ctx, env, snapshot.Taking{Cause: contract.CauseTurn, RunID: t.record.Ref.RunID})
		final := errors.Is(err, providers.ErrNotFound) || errors.Is(err, snapshot.ErrFenced) || errors.Is(err, snapshot.ErrFull)
		if err == nil || final || try == maxTries || backoff.Wait(ctx) != nil {
			return taken, err
		}
	}
}
