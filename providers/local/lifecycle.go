package local

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/providers"
)

// exactFile exists in the directory of an exact sandbox.
const exactFile = "exact"

// lifecycle is the part of a [Provider] that creates, probes, stops, wakes and destroys sandboxes.
type lifecycle struct {
	sandboxes layout
	template  *template
	// disk is how errors name the disk that holds the sandboxes.
	disk string
}

func isExact(sandbox supervisor.Sandbox) bool {
	_, err := os.Stat(filepath.Join(string(sandbox), exactFile))
	return err == nil
}

// Create implements [providers.Provider]. The token names the sandbox's directory, which makes it unique.
func (l lifecycle) Create(ctx context.Context, spec providers.Spec) (string, error) {
	sandbox := l.sandboxes.sandbox(spec.Token)
	if err := l.template.limiter.policy.Check(spec.Input.Resources); err != nil && !sandbox.HasStarted() {
		return spec.Token, err
	}
	err := l.explainStart(sandbox.Start(ctx, l.template.options(sandbox, spec, l.template.imageFor(spec))))
	if contract.CodeOf(err) == contract.ResourceExhausted && !sandbox.HasStarted() {
		_ = l.Destroy(ctx, spec.Token) // If this fails, the worker's own destroy or the sweep removes it.
	}
	return spec.Token, err
}

// Stop implements [providers.Stopper]. It ends every process, and empties /tmp.
func (l lifecycle) Stop(ctx context.Context, instance providers.Instance) error {
	sandbox := l.sandboxes.sandbox(instance.SandboxID)
	return l.template.limiter.ending(sandbox, func() error { return sandbox.Stop(ctx, instance.Generation) })
}

// Wake implements [providers.Stopper]. For a generation that is over it does nothing, and returns nil.
func (l lifecycle) Wake(ctx context.Context, id string, spec providers.Spec) error {
	sandbox := l.sandboxes.sandbox(id)
	if _, err := sandbox.Status(); err != nil {
		return err
	}
	if isExact(sandbox) {
		return contract.Errorf(contract.Unsupported, "an exact environment has its files in memory, and cannot be woken; create another")
	}
	image, err := l.template.images.forWake(ctx, sandbox, l.template.imageFor(spec))
	if err != nil {
		return err
	}
	return l.explainStart(sandbox.Wake(ctx, l.template.options(sandbox, spec, image)))
}

// explainStart turns the failure of a create or a wake into a refusal.
func (l lifecycle) explainStart(err error) error {
	failed, ok := errors.AsType[*supervisor.StartError](err)
	switch {
	case !ok:
		return err
	case diskFull(string(l.sandboxes.dir), failed):
		return contract.DiskFull(l.disk)
	}
	return contract.Errorf(contract.ProviderFailed, "%v", failed).WithRetry()
}

// Lookup implements [providers.Provider].
func (l lifecycle) Lookup(_ context.Context, token string) (string, error) {
	exists, err := l.sandboxes.sandbox(token).Exists()
	if err == nil && !exists {
		return token, providers.ErrNotFound
	}
	return token, err
}

// Probe implements [providers.Provider]. It runs a command that needs no network, so it does not start the proxy.
func (l lifecycle) Probe(ctx context.Context, id string) error {
	sandbox := l.sandboxes.sandbox(id)
	if isExact(sandbox) {
		return sandbox.Client().Ping(ctx) // An exact sandbox may run nothing but its spawns.
	}
	// A workspace that its owner has made read-only must not keep the sandbox from waking.
	reply, err := sandbox.Client().Exec(ctx, providers.Command{Script: "test -w . || test -O ."})
	if err != nil {
		return err
	}
	if reply.ExitCode != 0 {
		return contract.Errorf(contract.ProviderFailed, "the sandbox's workspace is not writable")
	}
	return nil
}

// Destroy implements [providers.Provider].
func (l lifecycle) Destroy(ctx context.Context, id string) error {
	sandbox := l.sandboxes.sandbox(id)
	return l.template.limiter.ending(sandbox, func() error { return sandbox.Remove(ctx) })
}
