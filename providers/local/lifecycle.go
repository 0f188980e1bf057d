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

// lifecycle is the part of a [Provider] that creates, probes and destroys sandboxes.
type lifecycle struct {
	sandboxes layout
	template  *template
	// disk is how errors name the disk that holds the sandboxes.
	disk string
}

// Create implements [providers.Provider]. The token names the sandbox's directory, which makes it unique.
func (l lifecycle) Create(ctx context.Context, spec providers.Spec) (string, error) {
	sandbox := l.sandboxes.sandbox(spec.Token)
	err := sandbox.Start(ctx, l.template.options(sandbox, spec))
	failed, ok := errors.AsType[*supervisor.StartError](err)
	if !ok {
		return spec.Token, err
	}
	if !diskFull(l.sandboxes.dir, failed) {
		return spec.Token, contract.Errorf(contract.ProviderFailed, "%v", failed).WithRetry()
	}
	if !sandbox.Started() {
		_ = sandbox.Remove(ctx) // If this fails, the worker's own destroy or the sweep removes it.
	}
	return spec.Token, contract.DiskFull(l.disk)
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
	if _, err := os.Stat(filepath.Join(string(sandbox), exactFile)); err == nil {
		return sandbox.Client().Ping(ctx) // An exact sandbox may run nothing but its spawns.
	}
	reply, err := sandbox.Client().Exec(ctx, providers.Command{Script: "test -w ."})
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
	return l.sandboxes.sandbox(id).Remove(ctx)
}
