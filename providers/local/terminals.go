package local

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
)

// terminals is the part of a [Provider] that runs interactive terminals.
type terminals struct {
	sandboxes layout
	proxies   proxies
}

// AttachTerminal implements [providers.Terminals].
func (t terminals) AttachTerminal(ctx context.Context, id string, r contract.AttachRequest) (contract.TerminalReply, error) {
	return callWithProxy(ctx, t.proxies.of(id), supervisor.AttachTerminal, r)
}

// ListTerminals implements [providers.Terminals].
func (t terminals) ListTerminals(ctx context.Context, id string, r contract.EnvironmentRequest) (contract.ListTerminalsReply, error) {
	return supervisor.ListTerminals.Call(ctx, t.sandboxes.client(id), r)
}

// TerminalEvents implements [providers.Terminals].
func (t terminals) TerminalEvents(
	ctx context.Context, id string, r contract.TerminalEventsRequest,
) (contract.TerminalEventsReply, error) {
	return callWithProxy(ctx, t.proxies.of(id), supervisor.TerminalEvents, r)
}

// WriteTerminal implements [providers.Terminals].
func (t terminals) WriteTerminal(ctx context.Context, id string, r contract.TerminalInputRequest) (contract.Empty, error) {
	return supervisor.WriteTerminal.Call(ctx, t.sandboxes.client(id), r)
}

// ResizeTerminal implements [providers.Terminals].
func (t terminals) ResizeTerminal(ctx context.Context, id string, r contract.ResizeRequest) (contract.Empty, error) {
	return supervisor.ResizeTerminal.Call(ctx, t.sandboxes.client(id), r)
}

// DetachTerminal implements [providers.Terminals].
func (t terminals) DetachTerminal(ctx context.Context, id string, r contract.TerminalRequest) (contract.TerminalReply, error) {
	return supervisor.DetachTerminal.Call(ctx, t.sandboxes.client(id), r)
}

// CloseTerminal implements [providers.Terminals].
func (t terminals) CloseTerminal(ctx context.Context, id string, r contract.TerminalRequest) (contract.TerminalReply, error) {
	return supervisor.CloseTerminal.Call(ctx, t.sandboxes.client(id), r)
}
