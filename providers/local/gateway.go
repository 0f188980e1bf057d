package local

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/providers"
)

// gateway is the part of a [Provider] that manages the routes of a sandbox's proxy. Only "local" claims it.
type gateway struct{ proxies proxies }

// OpenRoute implements [providers.Gateway]. If the sandbox's proxy dies, its routes are lost until they are opened again.
func (g gateway) OpenRoute(ctx context.Context, id, name string, route providers.Route) (string, error) {
	return g.proxies.of(id).OpenRoute(ctx, name, route)
}

// CloseRoute implements [providers.Gateway]. It also ends the route's requests in flight.
func (g gateway) CloseRoute(ctx context.Context, id, name string) error {
	return g.proxies.of(id).CloseRoute(ctx, name)
}

// ReadJournal implements [providers.MeteringGateway].
func (g gateway) ReadJournal(ctx context.Context, id, route string, offset int64, patience time.Duration) ([]providers.Call, int64, error) {
	return g.proxies.of(id).ReadJournal(ctx, route, offset, patience)
}

// AnswerCall implements [providers.MeteringGateway].
func (g gateway) AnswerCall(ctx context.Context, id, callID, refusal string) error {
	return g.proxies.of(id).AnswerCall(ctx, callID, refusal)
}

// Journals implements [providers.MeteringGateway].
func (g gateway) Journals(_ context.Context, id string) ([]string, error) {
	return g.proxies.of(id).Journals()
}

// DeleteJournal implements [providers.MeteringGateway].
func (g gateway) DeleteJournal(_ context.Context, id, route string) error {
	return g.proxies.of(id).DeleteJournal(route)
}

// callWithProxy starts a sandbox's proxy if need be, and then makes a call after which the sandbox may use the network.
func callWithProxy[Request, Reply any](
	ctx context.Context, proxy supervisor.Proxy, method supervisor.Method[Request, Reply], request Request,
) (reply Reply, _ error) {
	if err := proxy.Ensure(ctx); err != nil {
		return reply, err
	}
	return method.Call(ctx, proxy.Sandbox.Client(), request)
}
