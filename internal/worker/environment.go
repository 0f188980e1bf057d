package worker

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// drainGrace is how long a destroy waits for cancelled turns to store their last output.
const drainGrace = 2 * time.Second

var errOtherHost = errors.New("the sandbox is on another host")

// environmentJob is a worker's hold on one environment.
type environmentJob struct {
	*Worker
	// env is the record as this job last wrote or read it.
	env   state.Environment
	lease kv.Lease
	// unsent says that no call to the provider can have had an effect in this attempt.
	unsent bool
	// throttledFor is the provider's reason for the last create that it put off.
	throttledFor string
}

// driveEnvironment works on a record until it needs no worker.
func (w *Worker) driveEnvironment(ctx context.Context, tenant, id string) error {
	job := &environmentJob{Worker: w}
	records := w.store.Environments(tenant)
	row, err := records.Update(ctx, id, func(env *state.Environment) error { return job.acquire(ctx, env) })
	if errors.Is(err, errOtherHost) {
		if row, err = records.Get(ctx, id); err != nil {
			return err
		}
		return w.store.WakeEnvironment(ctx, row)
	}
	if err != nil {
		return err
	}
	job.env, job.lease = row.Value, row.Value.Lease
	ctx, span := telemetry.Start(telemetry.Continue(ctx, job.env.TraceParent), "job.environment", "tenant", tenant, "environment", id)
	defer span.End("")
	ctx = redact.With(ctx, job.env.KnownSecrets()...)

	for err == nil && job.env.NeedsWorker() {
		switch {
		case job.env.Lease != job.lease:
			return jsio.ErrLater // The outcome is unknown; look again later.
		case job.env.Status() == contract.EnvironmentDestroying:
			job.awaitTurns(ctx, id, drainGrace)
			err = job.removeSandbox(ctx, (*state.Environment).MarkEnded)
		case job.env.Outage.Suspected:
			err = job.recheck(ctx)
		case job.env.Status() == contract.EnvironmentRunning:
			err = job.extend(ctx)
		case job.env.Attempt.Failure != nil:
			err = job.removeSandbox(ctx, unlessGone((*state.Environment).MarkFailed))
		default:
			err = job.provision(ctx)
		}
	}
	if err == nil {
		zerolog.Ctx(ctx).Info().Msg("environment " + string(job.env.Status()))
	}
	return err
}

// acquire takes the lease, and notes the coming provider call in the same write.
func (j *environmentJob) acquire(ctx context.Context, env *state.Environment) error {
	if !env.NeedsWorker() {
		return errNothingToDo
	}
	if rest := env.Trouble.Rest(); rest > 0 {
		return jsio.Later(rest)
	}
	if err := env.Lease.Acquire(ctx, j.id, j.store.WorkerAlive); err != nil {
		return err
	}
	if host := env.Attempt.Host; host != "" && host != j.route.Host {
		return errOtherHost
	}
	if j.unsent = !env.Attempt.Sent; j.unsent {
		return j.markSent(env)
	}

	// While all that can be done is to look, the record is left as it is.
	resends := env.Status() == contract.EnvironmentUnknown && env.Attempt.Failure == nil && j.descriptor.CreateGuarantee == contract.ExactlyOne
	waits := env.Status() != contract.EnvironmentProvisioning || env.Attempt.Failure != nil
	if waits && !resends && env.Attempt.MayStillAppear(time.Now()) {
		if _, err := j.lookup(ctx, *env); err != nil {
			const longestLook = 30 * time.Second
			return jsio.Later(min(time.Since(env.History.Current().At)/4, time.Until(env.Attempt.SettlesAt), longestLook))
		}
	}
	return nil
}

// update changes the record, unless the lease has moved on.
func (j *environmentJob) update(ctx context.Context, change func(*state.Environment) error) error {
	row, err := j.store.Environments(j.env.Tenant).Update(ctx, j.env.ID, func(env *state.Environment) error {
		if env.Lease != j.lease {
			return kv.ErrLeaseLost
		}
		return change(env)
	})
	if err == nil {
		j.env = row.Value
	}
	return err
}

// unlessGone lets a destroy that came meanwhile win over a step of the create.
func unlessGone(change func(*state.Environment) error) func(*state.Environment) error {
	return func(env *state.Environment) error {
		if env.Status().Gone() {
			return kv.ErrUnchanged
		}
		return change(env)
	}
}

// token names an attempt to the provider. It does not depend on the worker or
// its epoch, so a successor sends the same one.
func (w *Worker) token(env state.Environment) string {
	return w.store.Keyring.Digest("provider token", env.ID, strconv.Itoa(env.Attempt.Number))
}

func (w *Worker) lookup(ctx context.Context, env state.Environment) (sandboxID string, _ error) {
	err := w.calls.do(ctx, "lookup", providerTimeout, func(ctx context.Context) (err error) {
		sandboxID, err = w.provider.Lookup(ctx, w.token(env))
		return err
	})
	return sandboxID, err
}

func (w *Worker) destroy(ctx context.Context, sandboxID string) error {
	if err := w.calls.do(ctx, "destroy", providerTimeout, func(ctx context.Context) error { return w.provider.Destroy(ctx, sandboxID) }); err != nil {
		return providerError("destroy the sandbox", err)
	}
	return nil
}

// providerError drops the type of a provider's error, whose code must not pass for the store's.
func providerError(doing string, err error) error { return errors.New(doing + ": " + err.Error()) }

// removeSandbox confirms that the attempt has no sandbox, and then records that.
func (j *environmentJob) removeSandbox(ctx context.Context, record func(*state.Environment) error) (err error) {
	began, sandboxID := time.Now(), j.env.Attempt.SandboxID
	if sandboxID == "" {
		sandboxID, err = j.lookup(ctx, j.env)
	}
	switch {
	case err == nil:
		// Once deleted it would look like one that is yet to appear, to a worker that did not have its id.
		if j.env.Attempt.MayStillAppear(began) {
			err = j.update(ctx, func(env *state.Environment) error { env.Attempt.SandboxID = sandboxID; return nil })
		}
		if err == nil {
			err = j.destroy(ctx, sandboxID)
		}
	case j.unsent:
		err = nil // A provider that refused the create, as for a wrong key, may well refuse the look-up.
	case !errors.Is(err, providers.ErrNotFound):
		err = providerError("look the sandbox up", err)
	case j.env.Attempt.MayStillAppear(began):
		err = jsio.ErrLater
	default:
		err = nil
	}
	if err == nil {
		err = j.discardExtras(ctx)
	}
	if err != nil {
		return err
	}
	return j.update(ctx, record)
}

// extend has the provider hold the sandbox for as long as its environment is to live.
func (j *environmentJob) extend(ctx context.Context) error {
	until := j.env.WantedUntil()
	var problem error = contract.Errorf(contract.Unsupported, "the provider no longer extends")
	if extender, ok := j.provider.(providers.Extender); ok {
		problem = j.calls.do(ctx, "extend", providerTimeout, func(ctx context.Context) error { return extender.Extend(ctx, j.env.Attempt.SandboxID, until) })
	}
	switch {
	case errors.Is(problem, providers.ErrNotFound):
		row, err := j.store.EndEnvironment(ctx, j.env.Tenant, j.env.ID, contract.ReasonSandboxLost)
		j.env = row.Value
		return err
	case refusalIn(problem) != nil:
		zerolog.Ctx(ctx).Warn().Err(problem).Msg("the provider will not extend the sandbox, so the environment expires early")
		until = j.env.Attempt.HeldUntil
	case problem != nil:
		return providerError("extend the sandbox", problem)
	}
	return j.update(ctx, unlessGone(func(env *state.Environment) error {
		env.MarkHeld(until, problem != nil)
		return nil
	}))
}

// awaitTurns returns once an environment has no open turn, or patience has run out.
func (w *Worker) awaitTurns(ctx context.Context, environmentID string, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	backoff := wait.Backoff{Min: 5 * time.Millisecond, Max: 100 * time.Millisecond}
	for {
		if open, _ := w.store.HasOpenTurns(ctx, environmentID); !open || backoff.Wait(ctx) != nil {
			return
		}
	}
}
