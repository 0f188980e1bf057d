package worker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/internal/wait"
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
	// unsent says that no worker can have called the provider for this attempt.
	unsent bool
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
	job.env, job.lease = row.Value, row.Value.Lease

	for err == nil && job.env.NeedsWorker() {
		switch {
		case job.env.Lease != job.lease:
			return jsio.ErrLater // The outcome is unknown; look again later.
		case job.env.Status() == contract.EnvironmentDestroying:
			job.awaitTurns(ctx)
			err = job.removeSandbox(ctx, (*state.Environment).MarkEnded)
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
	if err := env.Lease.Acquire(ctx, j.id, j.store.WorkerAlive); err != nil {
		return err
	}
	if j.unsent = !env.Attempt.Sent; j.unsent {
		return env.MarkSent(j.route.Host)
	}
	if env.Attempt.Host != j.route.Host {
		return errOtherHost
	}
	if env.Status() != contract.EnvironmentProvisioning && j.mayStillAppear(*env) {
		if _, err := j.lookup(ctx, *env); err != nil {
			return jsio.ErrLater
		}
	}
	return nil
}

// mayStillAppear reports whether an empty look-up proves nothing: a create went
// unanswered, cannot be resent to find out, and its sandbox would still be alive.
func (j *environmentJob) mayStillAppear(env state.Environment) bool {
	return j.descriptor.CreateGuarantee != contract.ExactlyOne &&
		env.Attempt.SandboxID == "" && env.Attempt.Failure == nil && time.Now().Before(providerDeadline(env))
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

// providerDeadline leaves the mesh time to end a sandbox itself, and to say why.
func providerDeadline(env state.Environment) time.Time { return env.Attempt.Deadline.Add(time.Minute) }

func (w *Worker) lookup(ctx context.Context, env state.Environment) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	return w.provider.Lookup(ctx, w.token(env))
}

func (w *Worker) destroy(ctx context.Context, sandboxID string) error {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	if err := w.provider.Destroy(ctx, sandboxID); err != nil {
		return fmt.Errorf("destroy the sandbox: %v", err) //nolint:errorlint // A provider's code must not pass for the store's.
	}
	return nil
}

// removeSandbox confirms that the attempt has no sandbox, and then records that.
func (j *environmentJob) removeSandbox(ctx context.Context, record func(*state.Environment) error) (err error) {
	sandboxID := j.env.Attempt.SandboxID
	if sandboxID == "" {
		sandboxID, err = j.lookup(ctx, j.env)
	}
	switch {
	case err == nil:
		err = j.destroy(ctx, sandboxID)
	case !errors.Is(err, providers.ErrNotFound):
		err = fmt.Errorf("look the sandbox up: %v", err) //nolint:errorlint // A provider's code must not pass for the store's.
	case j.mayStillAppear(j.env):
		err = jsio.ErrLater
	default:
		err = nil
	}
	if err != nil {
		return err
	}
	return j.update(ctx, record)
}

func (j *environmentJob) awaitTurns(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, drainGrace)
	defer cancel()
	backoff := wait.Backoff{Min: 5 * time.Millisecond, Max: 100 * time.Millisecond}
	for {
		if open, _ := j.store.HasOpenTurns(ctx, j.env.ID); !open || backoff.Wait(ctx) != nil {
			return
		}
	}
}
