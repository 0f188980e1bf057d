package daytona

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// post asks for a change of a sandbox.
func (p *Provider) post(ctx context.Context, sandboxID string, change ...any) error {
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: pathOf(sandboxID) + fmt.Sprint(change...)}, nil)
	return rest.AboutSandbox(err)
}

// Stop implements [providers.Stopper].
func (p *Provider) Stop(ctx context.Context, instance providers.Instance) error {
	if err := p.CheckBeforeStop(ctx, instance); err != nil {
		return err
	}
	return rest.Await(ctx, "being stopped", func() (bool, error) {
		found, err := p.get(ctx, instance.SandboxID)
		switch {
		case err != nil:
			return false, err
		case found.doomed():
			return false, providers.ErrNotFound
		case found.atRest() || found.failed():
			return true, nil
		case !found.ready():
			return false, nil
		case !found.keptWhenStopped() || found.AutoDestroyAt != "":
			return false, contract.Errorf(contract.Unsupported, "Daytona would delete this sandbox once it is stopped")
		}
		return false, unlessBusy(p.post(ctx, instance.SandboxID, "/stop"))
	})
}

// unlessBusy returns nil in place of the answer that another change of the sandbox is under way.
func unlessBusy(err error) error {
	if rest.StatusOf(err) == http.StatusConflict {
		return nil
	}
	return err
}

// Wake implements [providers.Stopper]. It waits until the sandbox has started, which for an archived one can take minutes.
func (p *Provider) Wake(ctx context.Context, sandboxID string, spec providers.Spec) error {
	var found sandbox
	asked := false
	err := rest.Await(ctx, "being started", func() (_ bool, err error) {
		found, err = p.get(ctx, sandboxID)
		change := "/start"
		switch {
		case err != nil:
			return false, err
		case found.ready():
			return true, nil
		case found.doomed() || (found.failed() && !found.Recoverable):
			return false, providers.ErrNotFound
		case found.failed() && asked:
			return false, found.failure()
		case found.failed():
			change = "/recover"
		case !found.atRest():
			return false, nil
		}
		err = p.post(ctx, sandboxID, change)
		asked = asked || err == nil
		return false, p.startError(unlessBusy(err), spec)
	})
	if err != nil {
		return err
	}
	if err := p.hold(ctx, found, spec.Lifetime); err != nil {
		return err
	}
	return p.BeginInstance(ctx, sandboxID, spec)
}

// startError classes the error of a start. One that does not fit in the quota can succeed later.
func (p *Provider) startError(err error, spec providers.Spec) error {
	if failed, ok := errors.AsType[*rest.StatusError](err); ok && failed.Status == http.StatusBadRequest {
		if message := rest.Explain(failed.Body, nil); noRoom.MatchString(message) {
			return &providers.Throttled{Reason: message}
		}
	}
	return rest.OrRefused(err, p.Describe().Name, spec.Input.Secrets.Values)
}

// Extend implements [providers.Extender].
func (p *Provider) Extend(ctx context.Context, sandboxID string, until time.Time) error {
	found, err := p.get(ctx, sandboxID)
	if err != nil {
		return err
	}
	if found.down() {
		return providers.ErrNotFound
	}
	return p.hold(ctx, found, time.Until(until))
}

// hold keeps a sandbox running for at least so long. After that, one that is kept when stopped stops, and any other is deleted.
func (p *Provider) hold(ctx context.Context, s sandbox, duration time.Duration) (err error) {
	minutes := rest.Whole(duration, time.Minute)
	if s.keptWhenStopped() {
		// The interval counts from the last activity, so that is renewed first.
		if err = p.post(ctx, s.ID, "/last-activity"); err == nil {
			err = p.post(ctx, s.ID, "/autostop/", minutes)
		}
	} else {
		err = p.post(ctx, s.ID, "/ttl/", minutes)
	}
	if rest.StatusOf(err) == http.StatusConflict { // Its state is changing.
		return err
	}
	return rest.OrRefused(err, p.Describe().Name, nil)
}
