package worker

import (
	"context"
	"errors"
	"iter"
	"path"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/snapshot"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/providers"
)

// snapshots takes the snapshots of environments, and tells their records.
type snapshots struct{ *worker }

// errMoreSecrets says that a turn was given credentials while a snapshot was being taken.
var errMoreSecrets = errors.New("the snapshot may hold a turn's credentials")

// excluded returns the paths that no snapshot has: the turns' own files, and the credentials that they were given.
func (s snapshots) excluded(ctx context.Context, instance providers.Instance, authFiles []string) (_ []string, err error) {
	paths := []string{path.Join(providers.HomeFolder, agents.TurnsFolder)}
	for _, inHome := range authFiles {
		name := path.Join(providers.HomeFolder, inHome)
		if namer, ok := s.sandboxes.provider.(providers.HomeNamer); ok {
			if name, err = namer.NameInHome(ctx, instance, inHome); err != nil {
				return nil, err
			}
		}
		paths = append(paths, name)
	}
	return paths, nil
}

// take makes a durable snapshot of the instance that env shows. By the time it returns, the record names that snapshot or a later one.
func (s snapshots) take(ctx context.Context, env model.Environment, taking snapshot.Taking) (taken contract.Snapshot, err error) {
	if !taking.Verify { // A tenant's limit never stands in the way of a stop, a move or a restore.
		if taking.Budget, err = s.steps.Limits.SnapshotBudget(ctx, env.Tenant); err != nil {
			return taken, err
		}
	}
	if taking.Cause == contract.CauseRestore {
		taking.RestoredFrom = env.Saved.WakeFrom
	}
	began, known := store.Now(), env.Saved
	taking.Confirm = func(ctx context.Context) error {
		row, err := s.db.Environments.Get(ctx, env.Tenant, env.ID)
		switch current := row.Value; {
		case store.IgnoreMissing(err) != nil:
			return err
		case err != nil || current.Status().Gone() || current.Instance.Binding() != env.Instance.Binding():
			return snapshot.ErrFenced
		case current.Saved.AuthTurns != known.AuthTurns:
			known = current.Saved
			return errMoreSecrets
		default:
			return nil
		}
	}
	for err = errMoreSecrets; errors.Is(err, errMoreSecrets); {
		taken, err = s.takeOf(ctx, env, env.Instance.Binding().AtProvider(), known.KeptOut(), taking)
	}
	if err != nil {
		return taken, err
	}

	ofTurn := taking.Cause == contract.CauseBeforeTurn || taking.Cause == contract.CauseTurn
	if ofTurn && taken.ID == env.Saved.SnapshotID && !env.Saved.Owed() {
		return taken, nil // Most turns find nothing changed at least once, which is not worth a write.
	}
	_, err = s.db.Environments.Update(ctx, env.Tenant, env.ID, func(current *model.Environment) error {
		current.Saved.Record(taken, env.Saved, began)
		return nil
	})
	return taken, err
}

// takeOf adds a snapshot of any sandbox to an environment's timeline.
func (s snapshots) takeOf(
	ctx context.Context, env model.Environment, instance providers.Instance, authFiles []string, taking snapshot.Taking,
) (taken contract.Snapshot, _ error) {
	files := snapshot.Files{Volume: s.sandboxes.provider.(providers.Volume), Instance: instance}
	err := s.sandboxes.call(ctx, "snapshot", contract.MaxTransferTime, func(ctx context.Context) (err error) {
		if taking.Exclude, err = s.excluded(ctx, instance, authFiles); err != nil {
			return err
		}
		taken, err = s.db.Snapshots.Of(env.Tenant, env.ID).Take(ctx, files, taking)
		return err
	})
	return taken, err
}

// takeNow answers a coordinator that needs the files as they are now.
func (s snapshots) takeNow(ctx context.Context, env model.Environment, _ contract.EnvironmentRequest) (contract.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, events.DiffWait)
	defer cancel()
	taken, err := s.take(ctx, env, snapshot.Taking{Cause: contract.CauseUse})
	if err == nil {
		return taken, nil
	}
	if errors.Is(err, providers.ErrNotFound) {
		return taken, s.explain(ctx, env, err, errCallFailed)
	}
	zerolog.Ctx(ctx).Warn().Err(err).Str("environment", env.ID).Msg("a snapshot failed")
	return taken, snapshotFailure(err)
}

// delay records that a snapshot has failed. The environment's job then goes on trying.
func (s snapshots) delay(ctx context.Context, env model.Environment, cause error) error {
	telemetry.JobFailures.WithLabelValues(s.sandboxes.route.Provider, "snapshot").Inc()
	zerolog.Ctx(ctx).Warn().Err(cause).Msg("a snapshot failed, and will be tried again")
	_, err := s.db.Environments.Update(ctx, env.Tenant, env.ID, func(current *model.Environment) error {
		current.Saved.Delay(store.Now())
		return nil
	})
	return err
}

// explainSnapshot makes a refusal of a failure that another try would only repeat. It returns any other error as it is.
func explainSnapshot(err error) error {
	switch {
	case errors.Is(err, snapshot.ErrFull):
		return contract.Errorf(contract.ResourceExhausted,
			"there is no room for snapshots, in the tenant's limit or in the store; destroy environments or delete checkpoints")
	case errors.Is(err, snapshot.ErrDamaged):
		return contract.Errorf(contract.FailedPrecondition,
			"the snapshot's data is missing or damaged, so no file was changed; restore another, from snapshot.list")
	default:
		return err
	}
}

// snapshotFailure says to a tenant why a snapshot could not be taken or put back.
func snapshotFailure(err error) *contract.Error {
	if refusal := refusalIn(explainSnapshot(err)); refusal != nil && refusal.Code != contract.Unavailable {
		return refusal
	}
	return contract.Errorf(contract.ProviderFailed,
		"the sandbox or the store of snapshots did not answer in time; the worker's log has the cause").WithRetry()
}

// save takes a snapshot that no turn and no stop has taken. A change of status cuts it short, so it delays nobody.
func (j *environmentJob) save(ctx context.Context) error {
	env, cause := j.record, contract.CauseUse
	switch {
	case env.Saved.SnapshotID == "":
		cause = contract.CauseReady
	case env.Saved.WakeFrom != "":
		cause = contract.CauseRestore
	case env.Status() == contract.EnvironmentStopped:
		cause = contract.CauseStop
	}
	ctx, cancel := untilStopping(ctx, j.worker)
	defer cancel()
	wanted := func(current model.Environment) bool { return j.next(current) == model.WorkSave }
	problem := j.while(ctx, wanted, func(ctx context.Context) error {
		_, err := snapshots{j.worker}.take(ctx, env, snapshot.Taking{Cause: cause})
		return err
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(problem, providers.ErrNotFound) {
		if j.reportLoss(ctx) == nil && j.next(j.record) != model.WorkSave {
			return nil
		}
	}
	if problem != nil && !errors.Is(problem, errUnwanted) {
		if err := (snapshots{j.worker}).delay(ctx, env, problem); err != nil {
			return err
		}
	}
	return j.update(ctx, func(*model.Environment) error { return nil })
}

// putBack makes the instance's files those of a snapshot. It writes the record just before the first file changes.
// That also checks the lease, so a worker that was frozen meanwhile cannot overwrite what has been done since.
func (j *environmentJob) putBack(
	ctx context.Context, id string, keep func(string) bool, beforeChange func(*model.Environment) error,
) error {
	env := j.record
	volume := guardedVolume{j.sandboxes.provider.(providers.Volume), func() error {
		return providerError("record the restore", j.update(ctx, beforeChange))
	}}
	files := snapshot.Files{Volume: volume, Instance: env.Instance.Binding().AtProvider()}
	err := j.sandboxes.call(ctx, "restore", contract.MaxTransferTime, func(ctx context.Context) error {
		return j.db.Snapshots.Of(env.Tenant, env.ID).Restore(ctx, files, id, keep)
	})
	if contract.CodeOf(err) == contract.Unavailable {
		return providerError("restore the snapshot", err) // This is the store's, and no refusal.
	}
	return explainSnapshot(err)
}

// guardedVolume calls guard once the changes are staged, and lets them be applied only if it succeeds.
type guardedVolume struct {
	providers.Volume
	guard func() error
}

func (v guardedVolume) ChangeFiles(ctx context.Context, instance providers.Instance, changes iter.Seq2[providers.FileChange, error]) error {
	return v.Volume.ChangeFiles(ctx, instance, func(yield func(providers.FileChange, error) bool) {
		for change, err := range changes {
			if !yield(change, err) || err != nil {
				return
			}
		}
		if err := v.guard(); err != nil {
			yield(providers.FileChange{}, err)
		}
	})
}
