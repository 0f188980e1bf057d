package local

import (
	"context"
	"net"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/providers"
)

// ports is the part of a [Provider] that lists and reaches the servers in a sandbox.
type ports struct {
	sandboxes layout
	proxies   proxies
}

// ListeningPorts implements [providers.PortLister]. On "host" it lists only the ports that the sandbox's processes hold.
func (p ports) ListeningPorts(ctx context.Context, id string) ([]providers.Listener, error) {
	return supervisor.ListeningPorts.Call(ctx, p.sandboxes.client(id), contract.Empty{})
}

// DialPort implements [providers.PortDialer]. It first replaces a proxy that has died, since the server may need the network.
func (p ports) DialPort(ctx context.Context, instance providers.Instance, port int) (net.Conn, error) {
	if err := p.proxies.of(instance.SandboxID).Ensure(ctx); err != nil {
		return nil, err
	}
	return p.sandboxes.client(instance.SandboxID).DialPort(ctx, instance.Generation, port)
}
