package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// beginWake records what every send of a wake must repeat, in the write that takes the lease.
// A wake that has left its host, or has no sandbox, goes on as a create.
func beginWake(ctx context.Context, w *worker, env *model.Environment, now time.Time) error {
	if env.Instance.Adrift && env.Instance.Host != w.sandboxes.route.Host {
		if err := model.WakeOf(env).Relocate(true, now); err != nil {
			return err
		}
	}
	env.Instance.Adrift = false
	if err := renewInput(ctx, w.db, env); err != nil {
		return err
	}
	if env.Instance.Sent {
		planLifetime(w.sandboxes, env, now)
		return nil
	}
	return markSent(w.sandboxes, env, now)
}

// renewInput reads the stored secrets and the image that an environment names again. A secret that has been deleted is left out,
// so that revoking it neither goes unheeded nor keeps anybody from their files.
func renewInput(ctx context.Context, db *store.Store, env *model.Environment) error {
	if env.Image != (model.Object{}) {
		image, stored, err := db.Images.Get(ctx, env.Tenant, contract.ImageDigest(env.Input.Workspace.Image))
		if err != nil {
			return err
		}
		if stored {
			env.Image = image.Object
		}
	}
	if !env.SecretsByName {
		return nil
	}
	values := map[string]string{}
	for _, name := range env.Input.Secrets.Names {
		secret, stored, err := db.Secrets.Get(ctx, env.Tenant, name)
		if err != nil {
			return err
		}
		if stored {
			values[name] = secret.Value
		}
	}
	if len(jsonx.MustMarshal(env.Input))+len(jsonx.MustMarshal(values)) <= contract.MaxMessageBytes {
		env.RenewSecrets(values)
	}
	return nil
}

// waking is the work of having a sandbox that exists run again.
type waking struct{ *environmentJob }

// run leaves the environment running, stopped with an error, on its way to a new sandbox, or being destroyed.
func (w waking) run(ctx context.Context) error {
	if w.record.Instance.Origin == 0 {
		// The write that took the lease has given up a sandbox on another host, so this job is the first of a create.
		return newCreation(w.environmentJob, model.WorkCreate).run(ctx)
	}
	starting, cancel := context.WithTimeout(ctx, w.config.ReadyTimeout+w.record.LoadTime())
	defer cancel()
	var woken bool
	problem := w.unlessGone(starting, func(ctx context.Context) error {
		if err := retry(ctx, w.send); err != nil {
			return err
		}
		woken = true
		if err := retry(ctx, w.ready); err != nil {
			return err
		}
		if err := retry(ctx, w.reconnectGit); err != nil {
			return err
		}
		w.resumeServices(ctx)
		return nil
	})

	resumed := !model.WakeOf(&w.before).Unbegun()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(problem, kv.ErrLeaseLost):
		return problem
	case problem == nil:
		return w.succeed(ctx)
	case errors.Is(problem, providers.ErrNotFound) && !woken:
		return w.relocate(ctx)
	case errors.Is(problem, providers.ErrNotFound) && resumed:
		// The instance died together with the worker that woke it, and nothing has run in it.
		return w.updateUnlessGone(ctx, func(env *model.Environment) error {
			model.WakeOf(env).Again()
			return nil
		})
	default:
		return w.fail(ctx, redact.Error(ctx, problem))
	}
}

// retry repeats a call to the provider for as long as its outcome is open. When ctx ends it returns the last error.
func retry(ctx context.Context, call func(context.Context) error) error {
	for backoff := providerBackoff(); ; {
		err := call(ctx)
		if err == nil || refusalIn(err) != nil || errors.Is(err, providers.ErrNotFound) || backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// send asks the provider once. A wake needs room as a create does, so it is throttled as one.
func (w waking) send(ctx context.Context) error {
	if !w.record.Instance.Can.Stop {
		return nil // The sandbox has never stopped. Only its processes were ended.
	}
	if err := w.loadImage(ctx); err != nil {
		return err
	}
	if err := w.sandboxes.creates.wait(ctx); err != nil {
		return err
	}
	err := measured(ctx, w.sandboxes.descriptor.Name, "wake", func(ctx context.Context) error {
		return w.sandboxes.provider.(providers.Stopper).Wake(ctx, w.record.Instance.SandboxID, w.spec())
	})
	w.sandboxes.creates.note(err)
	return err
}

// ready returns nil once the sandbox answers, and has nothing left of the turns that a loss has interrupted.
func (w waking) ready(ctx context.Context) error {
	instance := w.record.Instance
	// A refusal is an answer too: the user may have made the workspace read-only, and must be able to undo that.
	if err := ignoreRefusal(w.sandboxes.probe(ctx, instance.SandboxID, startProbeTimeout)); err != nil {
		return err
	}
	if !instance.Unclean && len(w.record.Saved.AuthFiles) == 0 {
		return nil
	}
	// A provider whose files cannot be read at rest may have paused the processes instead of ending them.
	if instance.Unclean && instance.Can.Snapshot && !instance.Can.ReadAtRest {
		if err := ignoreRefusal(w.sandboxes.endProcesses(ctx, instance.Binding().AtProvider())); err != nil {
			return err
		}
	}
	return ignoreRefusal(w.sandboxes.scrub(ctx, instance.Binding().AtProvider()))
}

// reconnectGit returns no refusal, because nothing may keep a user from their files.
func (w waking) reconnectGit(ctx context.Context) error {
	route, has := gitRouteOf(w.worker, w.record)
	if !has {
		return nil
	}
	_, err := route.connect(ctx)
	return ignoreRefusal(err)
}

func (w waking) succeed(ctx context.Context) error {
	if w.record.Instance.Inspectable {
		if err := w.db.Live.Add(ctx, w.record); err != nil {
			return err
		}
	}
	return w.updateUnlessGone(ctx, func(env *model.Environment) error { return env.MarkRunning(store.Now()) })
}

// relocate is for a sandbox that is gone, or can never run again.
func (w waking) relocate(ctx context.Context) error {
	state, err := w.sandboxes.fate(ctx, w.record.Instance.SandboxID)
	if err != nil {
		return err
	}
	err = w.updateUnlessGone(ctx, func(env *model.Environment) error {
		return model.WakeOf(env).Relocate(state != providers.Absent, store.Now())
	})
	if err != nil || state == providers.Absent {
		return err
	}
	return w.db.Workers.AskForFullSweep(ctx, w.sandboxes.route) // No other sweep sees the sandbox that is left behind, since it is stopped.
}

func (w waking) fail(ctx context.Context, problem error) error {
	zerolog.Ctx(ctx).Warn().Err(problem).Msg("a wake did not succeed")
	failure := refusalIn(problem)
	if isThrottled(problem) {
		failure = contract.Errorf(contract.ResourceExhausted,
			"provider %s has no room to wake the sandbox; its files are kept, so try again later", w.sandboxes.descriptor.Name)
	}
	failure = cmp.Or(failure, contract.Errorf(contract.ProviderFailed,
		"the sandbox did not wake; its files are kept, and the worker's log has the cause; send the request again").WithRetry())
	return w.updateUnlessGone(ctx, func(env *model.Environment) error { return model.WakeOf(env).Fail(failure, store.Now()) })
}
