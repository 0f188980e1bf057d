package worker

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/providers"
)

// listTimeout bounds a whole list, with all its pages.
const listTimeout = 5 * time.Minute

// sweep compares the provider's sandboxes with the records, unless another worker does so in this period.
func (w *Worker) sweep(ctx context.Context) {
	lister, lists := w.provider.(providers.Lister)
	_, inspects := w.provider.(providers.Inspector)
	if !lists && !inspects {
		return
	}
	mine, err := w.store.ClaimSweep(ctx, w.route, w.id, w.config.SweepInterval*3/2)
	var listed []providers.Sandbox
	began := state.Now()
	if mine && lists {
		listed, err = w.list(ctx, lister, "")
	}
	if mine && err == nil {
		err = errors.Join(w.removeUnwanted(ctx, listed, began), w.buryMissing(ctx, listed))
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("the sweep is incomplete")
	}
}

// list returns this installation's sandboxes, or those of one token.
func (w *Worker) list(ctx context.Context, lister providers.Lister, token string) (sandboxes []providers.Sandbox, _ error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	err := w.calls.do(ctx, "list", listTimeout, func(ctx context.Context) error {
		sandboxes = nil
		for sandbox, err := range lister.List(ctx, providers.Filter{Installation: w.installation, Token: token}) {
			if err != nil {
				return err
			}
			sandboxes = append(sandboxes, sandbox)
		}
		return nil
	})
	if err != nil {
		return sandboxes, providerError("list the sandboxes", err)
	}
	return sandboxes, nil
}

// removeUnwanted deletes orphans and extras. A record is written before its create is sent,
// and is read here after the list was made, so a create in flight is never mistaken for one.
func (w *Worker) removeUnwanted(ctx context.Context, listed []providers.Sandbox, listedAt time.Time) (problem error) {
	for _, sandbox := range listed {
		row, err := w.store.Environments(sandbox.Tenant).Get(ctx, sandbox.EnvironmentID)
		switch env, attempt := row.Value, row.Value.Attempt; {
		case contract.CodeOf(err) == contract.NotFound:
			err = w.discard(ctx, sandbox, "a sandbox that has no record")
		case err != nil:
			return err
		case env.Provider != w.descriptor.Name: // Another entry uses the same account.
		case !env.View().EndedAt.Before(listedAt): // It has been destroyed since. If it is still there, the next sweep sees it.
		case !attempt.Sent || env.Status().Ended() || sandbox.Token != w.token(env):
			err = w.discard(ctx, sandbox, "a sandbox that its record has given up")
		case attempt.SandboxID != "" && attempt.SandboxID != sandbox.ID:
			err = w.discard(ctx, sandbox, "an extra sandbox")
		}
		if problem == nil {
			problem = err
		}
	}
	return problem
}

func (w *Worker) discard(ctx context.Context, sandbox providers.Sandbox, what string) error {
	err := w.destroy(ctx, sandbox.ID)
	if err == nil {
		telemetry.SweptSandboxes.WithLabelValues(w.descriptor.Name).Inc()
		zerolog.Ctx(ctx).Warn().Str("sandbox", sandbox.ID).Str("of", sandbox.EnvironmentID).Msg("deleted " + what)
	}
	return err
}

// buryMissing ends the running environments whose sandbox has died. A list may lag, so it only says which need no asking.
func (w *Worker) buryMissing(ctx context.Context, listed []providers.Sandbox) (problem error) {
	working := map[string]bool{}
	for _, sandbox := range listed {
		working[sandbox.EnvironmentID] = !sandbox.Stopped
	}
	for live, err := range w.store.ListLive(ctx, w.route) {
		if err != nil {
			return err
		}
		if working[live.ID] {
			continue
		}
		row, err := w.store.Environments(live.Tenant).Get(ctx, live.ID)
		switch status := row.Value.Status(); {
		case contract.CodeOf(err) == contract.NotFound || status.Gone():
			err = w.store.ForgetLive(ctx, w.route, live)
		case row.Value.Ready():
			if err = w.inspect(ctx, row.Value); errors.Is(err, providers.ErrNotFound) {
				_, err = w.store.EndEnvironment(ctx, live.Tenant, live.ID, contract.ReasonSandboxLost)
			}
		}
		if problem == nil {
			problem = err
		}
	}
	return problem
}

// inspect returns providers.ErrNotFound if the provider says that a running environment's sandbox has died.
func (w *Worker) inspect(ctx context.Context, env state.Environment) error {
	inspector, inspects := w.provider.(providers.Inspector)
	if !inspects {
		return nil
	}
	return w.calls.do(ctx, "inspect", providerTimeout, func(ctx context.Context) error {
		state, err := inspector.State(ctx, env.Attempt.SandboxID)
		if err == nil && state != providers.Running {
			return providers.ErrNotFound
		}
		return err
	})
}
