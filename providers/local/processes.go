package local

import (
	"context"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// processes is the part of a [Provider] that runs shell commands. It keeps a sandbox's proxy running while they do.
type processes struct {
	sandboxes layout
	proxies   proxies
}

// Exec implements [providers.Executor].
func (p processes) Exec(ctx context.Context, id string, command providers.Command) (contract.ExecReply, error) {
	proxy := p.proxies.of(id)
	if err := proxy.Ensure(ctx); err != nil {
		return contract.ExecReply{}, err
	}
	stopWatching := proxy.Watch(ctx)
	defer stopWatching()
	return p.sandboxes.client(id).Exec(ctx, command)
}

// StartProcess implements [providers.ProcessRunner].
func (p processes) StartProcess(ctx context.Context, id, name string, command providers.Command) error {
	if err := p.proxies.of(id).Ensure(ctx); err != nil {
		return err
	}
	return p.sandboxes.client(id).StartProcess(ctx, name, command)
}

// ProcessOutput implements [providers.ProcessRunner].
func (p processes) ProcessOutput(ctx context.Context, id, name, offset string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		stopWatching := p.proxies.of(id).Watch(ctx)
		defer stopWatching()
		p.sandboxes.client(id).ProcessOutput(ctx, name, offset)(yield)
	}
}

// WriteInput implements [providers.ProcessInput]. While the process leaves
// 16 MiB unread, a write is refused as contract.ResourceExhausted and may be sent again.
func (p processes) WriteInput(ctx context.Context, id, name, key string, data []byte) error {
	return p.sandboxes.client(id).WriteInput(ctx, name, key, data)
}

// CloseInput implements [providers.ProcessInput].
func (p processes) CloseInput(ctx context.Context, id, name string) error {
	return p.sandboxes.client(id).CloseInput(ctx, name)
}

// KillProcess implements [providers.ProcessRunner].
func (p processes) KillProcess(ctx context.Context, id, name string) error {
	return p.sandboxes.client(id).KillProcess(ctx, name)
}

// ReleaseProcess implements [providers.ProcessRunner].
func (p processes) ReleaseProcess(ctx context.Context, id, name string) error {
	return p.sandboxes.client(id).ReleaseProcess(ctx, name)
}
