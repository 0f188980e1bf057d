package worker

import (
	"context"
	"errors"
	"net"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/tunnel"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/providers"
)

// portReacher lets bridges reach the ports of sandboxes. They have checked the viewer, and record the use.
type portReacher struct{ *worker }

// serveTunnels takes connections until ctx ends, if the provider's ports can be reached only from here.
func (p portReacher) serveTunnels(ctx context.Context) (stop func(), _ error) {
	if !p.sandboxes.descriptor.Capabilities.Forwards() {
		return func() {}, nil
	}
	return tunnel.Listen(ctx, p.db.JetStream.Conn(), p.sandboxes.route.Tokens(), p.dial)
}

func (p portReacher) dial(ctx context.Context, target tunnel.Target) (conn net.Conn, _ error) {
	row, err := p.db.Environments.Get(ctx, target.Tenant, target.EnvironmentID)
	if err != nil {
		return nil, err
	}
	env := row.Value
	if env.Instance.Generation != target.Generation {
		return nil, workercall.Asleep(env.ID)
	}
	if err := p.requireReachable(env); err != nil {
		return nil, err
	}
	if err := p.sandboxes.descriptor.CheckPort(target.Port); err != nil {
		return nil, err
	}
	err = p.sandboxes.call(ctx, "dial", providerTimeout, func(ctx context.Context) (err error) {
		conn, err = p.sandboxes.provider.(providers.PortDialer).DialPort(ctx, env.Instance.Binding().AtProvider(), target.Port)
		if errors.Is(err, providers.ErrNotListening) {
			return nil // It is an answer, and no failure of the provider's.
		}
		return err
	})
	switch {
	case err != nil:
		return nil, p.explain(ctx, env, err, errCallFailed)
	case conn == nil:
		return nil, providers.ErrNotListening
	default:
		return conn, nil
	}
}

// way answers [workercall.PortRoute]. It checks the access again, because the environment may have moved since its port was exposed.
func (p portReacher) way(ctx context.Context, env model.Environment, request contract.ExposeRequest) (workercall.Way, error) {
	descriptor := p.sandboxes.descriptor
	if err := descriptor.CheckPreview(request.Port, request.Access); err != nil || descriptor.Capabilities.Forwards() {
		return workercall.Way{}, err
	}
	link := func(ctx context.Context, _ string, port int) (providers.Link, error) {
		return p.sandboxes.provider.(providers.PortLinker).LinkPort(ctx, env.Instance.Binding().AtProvider(), port)
	}
	found, err := inSandbox(p.worker, "link", link)(ctx, env, request.Port)
	return workercall.Way{Link: &found}, err
}
