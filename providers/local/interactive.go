package local

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
)

// online makes a call after which the sandbox may use the network.
func online[Request, Reply any](ctx context.Context, proxy supervisor.Proxy, method supervisor.Method[Request, Reply], request Request) (reply Reply, _ error) {
	if err := proxy.Ensure(ctx); err != nil {
		return reply, err
	}
	return method.Call(ctx, proxy.Sandbox, request)
}

// Spawn implements [providers.ExactRunner], which only "local" claims.
func (p *Provider) Spawn(ctx context.Context, id string, request contract.SpawnRequest) (contract.Process, error) {
	return online(ctx, p.proxy(id), supervisor.Spawn, request)
}

// Spawned implements [providers.ExactRunner].
func (p *Provider) Spawned(ctx context.Context, id string, request contract.EnvironmentRequest) (contract.ListProcessesReply, error) {
	return supervisor.Spawned.Call(ctx, p.sandbox(id), request)
}

// SpawnedStatus implements [providers.ExactRunner].
func (p *Provider) SpawnedStatus(ctx context.Context, id string, request contract.GetProcessRequest) (contract.Process, error) {
	return online(ctx, p.proxy(id), supervisor.SpawnedStatus, request)
}

// SpawnedOutput implements [providers.ExactRunner].
func (p *Provider) SpawnedOutput(ctx context.Context, id string, request contract.OutputRequest) (contract.OutputReply, error) {
	return supervisor.SpawnedOutput.Call(ctx, p.sandbox(id), request)
}

// KillSpawned implements [providers.ExactRunner].
func (p *Provider) KillSpawned(ctx context.Context, id string, request contract.KillRequest) (contract.Empty, error) {
	return supervisor.KillSpawned.Call(ctx, p.sandbox(id), request)
}

// AttachTerminal implements [providers.Terminals].
func (p *Provider) AttachTerminal(ctx context.Context, id string, request contract.AttachRequest) (contract.TerminalReply, error) {
	return online(ctx, p.proxy(id), supervisor.AttachTerminal, request)
}

// ListTerminals implements [providers.Terminals].
func (p *Provider) ListTerminals(ctx context.Context, id string, request contract.EnvironmentRequest) (contract.ListTerminalsReply, error) {
	return supervisor.ListTerminals.Call(ctx, p.sandbox(id), request)
}

// TerminalEvents implements [providers.Terminals].
func (p *Provider) TerminalEvents(ctx context.Context, id string, request contract.TerminalEventsRequest) (contract.TerminalEventsReply, error) {
	return online(ctx, p.proxy(id), supervisor.TerminalEvents, request)
}

// WriteTerminal implements [providers.Terminals].
func (p *Provider) WriteTerminal(ctx context.Context, id string, request contract.TerminalInputRequest) (contract.Empty, error) {
	return supervisor.WriteTerminal.Call(ctx, p.sandbox(id), request)
}

// ResizeTerminal implements [providers.Terminals].
func (p *Provider) ResizeTerminal(ctx context.Context, id string, request contract.ResizeRequest) (contract.Empty, error) {
	return supervisor.ResizeTerminal.Call(ctx, p.sandbox(id), request)
}

// DetachTerminal implements [providers.Terminals].
func (p *Provider) DetachTerminal(ctx context.Context, id string, request contract.TerminalRequest) (contract.TerminalReply, error) {
	return supervisor.DetachTerminal.Call(ctx, p.sandbox(id), request)
}

// CloseTerminal implements [providers.Terminals].
func (p *Provider) CloseTerminal(ctx context.Context, id string, request contract.TerminalRequest) (contract.TerminalReply, error) {
	return supervisor.CloseTerminal.Call(ctx, p.sandbox(id), request)
}
