package client

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// ports holds Client's methods for the ports of a sandbox.
type ports struct{ caller *caller }

// Ports lists the ports that listen, are exposed or belong to a service. It wakes nothing.
func (c *ports) Ports(ctx context.Context, environmentID string) ([]contract.Port, error) {
	request := contract.EnvironmentRequest{EnvironmentID: environmentID}
	reply, err := call[contract.ListPortsReply](ctx, c.caller, events.PortList, request)
	return reply.Ports, err
}

// ExposePort returns the URL of a port's preview, which is private unless the request says otherwise.
func (c *ports) ExposePort(ctx context.Context, request contract.ExposeRequest) (contract.ExposeReply, error) {
	return call[contract.ExposeReply](ctx, c.caller, events.PortExpose, request)
}

// ClosePort ends a port's preview, if it has one, and all the tokens for it.
func (c *ports) ClosePort(ctx context.Context, environmentID string, port int) error {
	return c.caller.do(ctx, events.PortClose, contract.PortRequest{EnvironmentID: environmentID, Port: port})
}
