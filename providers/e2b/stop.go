package e2b

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// Stop implements [providers.Stopper]. It pauses the sandbox, which keeps its memory and processes too.
func (p *Provider) Stop(ctx context.Context, instance providers.Instance) error {
	if err := p.CheckBeforeStop(ctx, instance); err != nil {
		return err
	}
	return p.pause(ctx, instance.SandboxID)
}

func (p *Provider) pause(ctx context.Context, sandboxID string) error {
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: pathOf(sandboxID) + "/pause"}, nil)
	if rest.StatusOf(err) != http.StatusConflict {
		return rest.AboutSandbox(err)
	}
	// It is paused already, or is busy with something else, such as a snapshot.
	if found, lookupErr := p.get(ctx, sandboxID); lookupErr != nil || found.paused() {
		return lookupErr
	}
	return err
}

// Wake implements [providers.Stopper].
func (p *Provider) Wake(ctx context.Context, sandboxID string, spec providers.Spec) error {
	if err := p.endEarlierStretch(ctx, providers.Instance{SandboxID: sandboxID, Generation: spec.Generation}); err != nil {
		return err
	}
	var woken sandbox
	_, err := p.api.Do(ctx, connectRequest(sandboxID, rest.Whole(spec.Lifetime, time.Second)), &woken)
	switch status := rest.StatusOf(err); {
	case err == nil:
		p.cacheEndpoint(woken)
		return p.BeginInstance(ctx, sandboxID, spec)
	case status == http.StatusNotFound:
		return p.confirmGone(ctx, sandboxID, err)
	case status == 0 || status == http.StatusConflict:
		return err
	}
	return p.startError(err, spec)
}

// connectRequest resumes a sandbox if it is paused, and keeps it running for at least so many seconds.
func connectRequest(sandboxID string, seconds int64) rest.Request {
	return rest.Request{Method: http.MethodPost, Path: "/v2" + pathOf(sandboxID) + "/connect", JSON: timeout{seconds}}
}

// confirmGone returns ErrNotFound if a look-up does not find the sandbox either, and otherwise err.
// A wrong ErrNotFound would make the mesh give up files that still exist.
func (p *Provider) confirmGone(ctx context.Context, sandboxID string, err error) error {
	if _, lookupErr := p.get(ctx, sandboxID); lookupErr != nil {
		return lookupErr
	}
	return err
}

// endEarlierStretch pauses a sandbox that still runs for an earlier instance. The plan's limit counts from the last resume,
// and the mesh counts it from the wake.
func (p *Provider) endEarlierStretch(ctx context.Context, instance providers.Instance) error {
	found, err := p.get(ctx, instance.SandboxID)
	if err != nil || found.paused() {
		return err
	}
	p.cacheEndpoint(found)
	begun, err := p.HasBegun(ctx, instance)
	if begun || (err != nil && !errors.Is(err, providers.ErrNotFound)) {
		return err
	}
	return p.pause(ctx, instance.SandboxID)
}
