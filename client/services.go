package client

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// services holds Client's methods for the commands that the mesh keeps running.
type services struct{ caller *caller }

// PutService stores a service and starts it. If it has a port, the call returns once that accepts connections.
func (c *services) PutService(ctx context.Context, request contract.PutServiceRequest) (contract.Service, error) {
	reply, err := call[contract.ServiceReply](ctx, c.caller, events.ServicePut, request)
	return reply.Service, err
}

// Services lists an environment's services by name. It wakes nothing.
func (c *services) Services(ctx context.Context, environmentID string) ([]contract.Service, error) {
	request := contract.EnvironmentRequest{EnvironmentID: environmentID}
	reply, err := call[contract.ListServicesReply](ctx, c.caller, events.ServiceList, request)
	return reply.Services, err
}

// ServiceLogs returns the end of what a service has printed since its last put or wake. It wakes nothing.
func (c *services) ServiceLogs(ctx context.Context, environmentID, name string) (string, error) {
	request := contract.ServiceRequest{EnvironmentID: environmentID, Name: name}
	reply, err := call[contract.ServiceLogsReply](ctx, c.caller, events.ServiceLogs, request)
	return reply.Output, err
}

// DeleteService ends a service and forgets it, if it is stored.
func (c *services) DeleteService(ctx context.Context, environmentID, name string) error {
	return c.caller.do(ctx, events.ServiceDelete, contract.ServiceRequest{EnvironmentID: environmentID, Name: name})
}
