package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// turnDrainTimeout is how long a destroy waits for cancelled turns to store their last output.
const turnDrainTimeout = 2 * time.Second

// environments is the kind of job that does what [model.Environment.Next] asks for.
type environments struct{ *worker }

func newEnvironmentRunner(w *worker) *runner[model.Environment] {
	return &runner[model.Environment]{
		worker: w, kind: environments{w}, queue: store.EnvironmentJob, records: w.db.Environments,
		label: "environment", giveUpAfter: w.config.GiveUpAfter,
	}
}

func (environments) state(env *model.Environment) *model.JobState { return &env.JobState }

func (environments) due(env model.Environment, now time.Time) (bool, time.Duration) {
	plan := env.Next(now)
	return plan.Work != model.NoWork, plan.RetryDelay
}

// begin records a create or a wake that is about to be sent, in the same write that takes the lease.
func (k environments) begin(ctx context.Context, env *model.Environment) error {
	if !k.sandboxes.reaches(env.Route()) {
		return errNothingToDo
	}
	if err := k.refuseIfDrained(ctx, *env); err != nil {
		return err
	}
	now := store.Now()
	plan := env.Next(now)
	if model.WakeOf(env).Unbegun() || env.Instance.Adrift {
		return beginWake(ctx, k.worker, env, now)
	}
	if plan.Work == model.WorkCreate {
		return markSent(k.sandboxes, env, now)
	}
	// A provider that deduplicates can simply be asked again. With any other, there is nothing to do until the sandbox
	// shows or can no longer appear. That look is made without the lease, so that it costs no writes.
	canResend := plan.Work == model.WorkResumeCreate && k.sandboxes.descriptor.CreateGuarantee == contract.ExactlyOne
	if !plan.Unsettled || canResend {
		return nil
	}
	if _, err := k.sandboxes.lookup(ctx, *env); err != nil {
		const maxPause = 30 * time.Second
		return jsio.Later(min(time.Since(env.History.Current().At)/4, time.Until(env.Instance.SettlesAt), maxPause))
	}
	return nil
}

// refuseIfDrained leaves a job that any host can do to the others, if this one is to get no new sandboxes.
func (k environments) refuseIfDrained(ctx context.Context, env model.Environment) error {
	if k.sandboxes.route.Host == "" || env.Route().Host != "" {
		return nil
	}
	drained, err := k.db.Hosts.Drained(ctx, k.sandboxes.route)
	if drained {
		return jsio.Later(100 * time.Millisecond)
	}
	return err
}

// passOn queues the job for the environment's own host, if that is why this worker cannot do it.
func (k environments) passOn(ctx context.Context, row store.EnvironmentRow) error {
	return k.steps.Environments.Enqueue(ctx, row)
}

// giveUp ends an environment whose sandbox cannot be deleted, once the provider should have ended that by itself.
func (k environments) giveUp(ctx context.Context, env model.Environment, cause error) error {
	providerEnds := cmp.Or(env.Instance.HeldUntil, env.Instance.ProviderDeadline())
	if env.Status() != contract.EnvironmentDestroying || !time.Now().After(providerEnds) {
		return nil
	}
	var abandoned bool
	_, err := k.db.Environments.Update(ctx, env.Tenant, env.ID, func(current *model.Environment) error {
		abandoned = current.Lease == env.Lease && !current.Status().Ended()
		if !abandoned {
			return kv.ErrUnchanged // Another worker has taken it up meanwhile.
		}
		return current.Abandon(current.Reason, "deleting it kept failing", store.Now())
	})
	if err != nil || !abandoned {
		return err
	}
	telemetry.Abandoned.WithLabelValues(string(contract.ReasonAbandoned)).Inc()
	zerolog.Ctx(ctx).Error().Err(cause).Msg("gave up deleting a sandbox")
	return nil
}

func (k environments) work(ctx context.Context, held *leased[model.Environment]) error {
	env := held.record
	ctx, span := telemetry.Start(telemetry.Continue(ctx, env.TraceParent), "job.environment", "tenant", env.Tenant, "environment", env.ID)
	defer span.End("")
	ctx = redact.With(ctx, env.KnownSecrets()...)

	job := &environmentJob{k.worker, held}
	work := held.before.Next(store.Now()).Work
	for work != model.NoWork && held.holds(held.record) {
		if err := job.do(ctx, work); err != nil {
			return err
		}
		work = job.next(held.record)
	}
	if held.holds(held.record) {
		if err := job.update(ctx, func(*model.Environment) error { return nil }); err != nil {
			return err
		}
		work = job.next(held.record)
	}
	if work != model.NoWork {
		return jsio.ErrLater // The last step released the lease, as after a create with an open outcome.
	}
	zerolog.Ctx(ctx).Info().Msg("environment " + string(held.record.Status()))
	// This queues the wake that follows an order, and the turns that have waited for a wake.
	if held.record.Status().Gone() {
		return nil
	}
	return k.steps.Environments.Drive(ctx, store.EnvironmentRow{Value: held.record, Revision: held.revision})
}

// environmentJob is a worker's work on one environment.
type environmentJob struct {
	*worker
	*leased[model.Environment]
}

// next returns the work that this job goes on with. The first step of a create or a wake is left to a new job,
// whose begin records it. That job may also be another host's.
func (j *environmentJob) next(env model.Environment) model.Work {
	if model.WakeOf(&env).Unbegun() {
		return model.NoWork
	}
	return env.Next(store.Now()).Work
}

// update changes the record. The same write releases the lease if that leaves this job nothing to do.
func (j *environmentJob) update(ctx context.Context, change func(*model.Environment) error) error {
	return j.leased.update(ctx, func(env *model.Environment) error {
		err := change(env)
		if err == nil && j.next(*env) == model.NoWork {
			env.Lease.Release()
		}
		return err
	})
}

func (j *environmentJob) do(ctx context.Context, work model.Work) error {
	switch work {
	case model.WorkCreate, model.WorkResumeCreate:
		isNew := j.record.Status() != contract.EnvironmentWaking
		if err := newCreation(j, work).run(ctx); err != nil || !isNew {
			return err
		}
		j.warm.wantSpare(j.record)
		return nil
	case model.WorkCleanUp:
		if err := j.removeSandbox(ctx); err != nil {
			return err
		}
		return j.updateUnlessGone(ctx, func(env *model.Environment) error { return env.MarkFailed(store.Now()) })
	case model.WorkProbe:
		return j.probeOutage(ctx)
	case model.WorkExtend:
		return j.extend(ctx)
	case model.WorkSave:
		return j.save(ctx)
	case model.WorkStop:
		return stopping{j}.run(ctx)
	case model.WorkQuiet:
		return stopping{j}.quiet(ctx)
	case model.WorkWake:
		return waking{j}.run(ctx)
	case model.WorkDestroy:
		j.steps.Environments.AwaitNoTurns(ctx, j.record.ID, turnDrainTimeout)
		if err := j.removeSandbox(ctx); err != nil {
			return err
		}
		return j.update(ctx, func(env *model.Environment) error { return env.MarkEnded(nil, store.Now()) })
	default:
		return fmt.Errorf("this worker cannot do the work %q", work)
	}
}

// updateUnlessGone changes the record, unless a destroy has come meanwhile. The destroy wins over any other step.
func (j *environmentJob) updateUnlessGone(ctx context.Context, change func(*model.Environment) error) error {
	return j.update(ctx, func(env *model.Environment) error {
		if env.Status().Gone() {
			return kv.ErrUnchanged
		}
		return change(env)
	})
}

// unlessGone does a long piece of work, which a destroy cuts short. That is no error, and the job's record then shows the destroy.
func (j *environmentJob) unlessGone(ctx context.Context, work func(context.Context) error) error {
	err := j.while(ctx, func(env model.Environment) bool { return !env.Status().Gone() && j.holds(env) }, work)
	if !errors.Is(err, errUnwanted) {
		return err
	}
	if !j.holds(j.record) {
		return nil // The work's own last write has released the lease.
	}
	return j.update(ctx, func(*model.Environment) error { return kv.ErrUnchanged })
}

// removeSandbox returns nil once the instance is confirmed to have no sandbox.
func (j *environmentJob) removeSandbox(ctx context.Context) error {
	sandboxID, err := j.findSandbox(ctx)
	if err != nil {
		return err
	}
	if sandboxID != "" {
		if err := drainJournals(ctx, j.worker, j.record.Tenant, sandboxID); err != nil {
			return err
		}
		if err := j.sandboxes.destroy(ctx, sandboxID); err != nil {
			return err
		}
	}
	return j.sandboxes.discardExtras(ctx, j.record)
}

// findSandbox returns the id of the instance's sandbox, or "" if it is certain that there is none.
func (j *environmentJob) findSandbox(ctx context.Context) (string, error) {
	instance := j.record.Instance
	if instance.SandboxID != "" {
		return instance.SandboxID, nil
	}
	mayStillAppear := instance.MayStillAppear(time.Now())
	sandboxID, err := j.sandboxes.lookup(ctx, j.record)
	switch {
	case err == nil && (mayStillAppear || instance.NothingMade):
		// Save the id before deleting. Without it, a successor would take a deleted sandbox for one that has yet to appear,
		// or one that could not be deleted for one that was never made.
		return sandboxID, j.update(ctx, func(env *model.Environment) error {
			env.Instance.SandboxID = sandboxID
			return nil
		})
	case err == nil:
		return sandboxID, nil
	case instance.NothingMade:
		return "", nil // A provider that refused the create, for example for a wrong key, may refuse the look-up too.
	case !errors.Is(err, providers.ErrNotFound):
		return "", providerError("look the sandbox up", err)
	case mayStillAppear:
		return "", jsio.ErrLater
	default:
		return "", nil
	}
}

// extend has the provider hold the sandbox for as long as its environment is to live.
func (j *environmentJob) extend(ctx context.Context) error {
	instance := j.record.Instance
	until := instance.WantedUntil(model.ScheduleOf(j.record).Horizon())
	var err error = contract.Errorf(contract.Unsupported, "the provider no longer extends")
	if extender, ok := j.sandboxes.provider.(providers.Extender); ok {
		err = j.sandboxes.call(ctx, "extend", providerTimeout, func(ctx context.Context) error {
			return extender.Extend(ctx, instance.SandboxID, until)
		})
	}
	refused := refusalIn(err) != nil
	switch {
	case errors.Is(err, providers.ErrNotFound):
		return j.reportLoss(ctx)
	case refused:
		zerolog.Ctx(ctx).Warn().Err(err).Msg("the provider will not extend the sandbox, so the environment stops or expires early")
		until = instance.HeldUntil
	case err != nil:
		return providerError("extend the sandbox", err)
	}
	return j.updateUnlessGone(ctx, func(env *model.Environment) error {
		env.MarkHeld(until, refused)
		return nil
	})
}

// reportLoss tells the environment what has become of its sandbox, after a call has returned providers.ErrNotFound.
func (j *environmentJob) reportLoss(ctx context.Context) error {
	instance := j.record.Instance.Binding()
	state, err := j.sandboxes.fate(ctx, instance.SandboxID)
	if err != nil {
		return err
	}
	err = j.update(ctx, func(env *model.Environment) error {
		if env.Status() == contract.EnvironmentStopping {
			return model.LossOf(env).Sandbox(state, store.Now())
		}
		return model.LossOf(env).Observe(instance, state, store.Now())
	})
	if err != nil {
		return err
	}
	return j.steps.Environments.Drive(ctx, store.EnvironmentRow{Value: j.record, Revision: j.revision})
}
