package worker

import (
	"context"
	"errors"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/service"
)

// serviceCalls answers the calls about services, and about the ports that listen.
type serviceCalls struct{ *worker }

// methods returns those for what the provider claims.
func (c serviceCalls) methods() map[string]method {
	claims, methods := c.sandboxes.descriptor.Capabilities, map[string]method{}
	if claims.Ports != nil {
		methods[events.PortList] = newMethod(anyKind, c.listPorts).asPassive()
		methods[workercall.PortState] = newMethod(anyKind, c.portState).asPassive()
	}
	if claims.HasServices() {
		methods[events.ServicePut] = newMethod(ordinaryOnly, c.put).withOwnDeadline()
		methods[events.ServiceList] = newMethod(ordinaryOnly, c.list).asPassive()
		methods[events.ServiceLogs] = newMethod(ordinaryOnly, c.logs).asPassive()
		methods[events.ServiceDelete] = newMethod(ordinaryOnly, c.endDeleted).asPassive()
	}
	return methods
}

// explained turns the error of a call to the sandbox into one for the tenant.
func (c serviceCalls) explained(ctx context.Context, env model.Environment, err error) error {
	if err == nil {
		return nil
	}
	return c.explain(ctx, env, err, errCallFailed)
}

// sighting is what a sandbox shows of its services at one moment.
type sighting struct {
	states    map[string]service.State
	listeners listeners
}

func (s sighting) view(of model.Service) contract.Service {
	return s.states[of.Name].View(of, s.listeners.has(of.Port))
}

// look makes the sandbox run the record's services, which also mends one whose keeper has been killed, and says how they are doing.
func (c serviceCalls) look(ctx context.Context, env model.Environment, record model.Services) (seen sighting, err error) {
	sandbox := c.sandboxes.services(env)
	seen.states, err = sandbox.Sync(ctx, record)
	if err != nil || !slices.ContainsFunc(record.All, func(s model.Service) bool { return s.Port != 0 }) {
		return seen, c.explained(ctx, env, err)
	}
	// The ports come second, since one may have been that of a version which has just been ended.
	seen.listeners, err = c.sandboxes.listeners(ctx, env.Instance.SandboxID)
	if contract.CodeOf(err) == contract.Unsupported { // An earlier release has started the sandbox.
		seen.listeners, err = sandbox.Listening(ctx, record)
	}
	return seen, c.explained(ctx, env, err)
}

func (c serviceCalls) list(ctx context.Context, env model.Environment, _ contract.EnvironmentRequest) (contract.ListServicesReply, error) {
	var reply contract.ListServicesReply
	record, err := c.db.Services().Get(ctx, env.ID)
	if err != nil || record.Revision == 0 {
		return reply, err
	}
	seen, err := c.look(ctx, env, record)
	for _, stored := range record.All {
		reply.Services = append(reply.Services, seen.view(stored))
	}
	return reply, err
}

func (c serviceCalls) logs(ctx context.Context, env model.Environment, request contract.ServiceRequest) (contract.ServiceLogsReply, error) {
	record, err := c.db.Services().Get(ctx, env.ID)
	stored, found := record.Named(request.Name)
	if err != nil || !found {
		return contract.ServiceLogsReply{}, err // The coordinator has found it, so it was deleted just now.
	}
	output, err := c.sandboxes.services(env).Output(ctx, stored, redact.Known(ctx))
	return contract.ServiceLogsReply{Output: output}, c.explained(ctx, env, err)
}

// endDeleted ends the service that a coordinator has taken out of the record.
func (c serviceCalls) endDeleted(ctx context.Context, env model.Environment, _ contract.ServiceRequest) (contract.Empty, error) {
	record, err := c.db.Services().Get(ctx, env.ID)
	if err != nil {
		return contract.Empty{}, err
	}
	_, err = c.sandboxes.services(env).Sync(ctx, record)
	if errors.Is(err, service.ErrNoRoom) {
		err = nil // The script has ended the service all the same.
	}
	return contract.Empty{}, c.explained(ctx, env, err)
}

func (c serviceCalls) portState(ctx context.Context, env model.Environment, request contract.PortRequest) (workercall.PortReport, error) {
	record, err := c.db.Services().Get(ctx, env.ID)
	if err != nil {
		return workercall.PortReport{}, err
	}
	if stored, found := record.OnPort(request.Port); found && c.sandboxes.descriptor.Capabilities.HasServices() {
		seen, err := c.look(ctx, env, record)
		return workercall.PortReport{Listening: seen.listeners.has(request.Port), Service: seen.view(stored).Status}, err
	}
	found, err := c.sandboxes.listeners(ctx, env.Instance.SandboxID)
	return workercall.PortReport{Listening: found.has(request.Port)}, c.explained(ctx, env, err)
}

func (c serviceCalls) listPorts(ctx context.Context, env model.Environment, query workercall.PortQuery) (contract.ListPortsReply, error) {
	var reply contract.ListPortsReply
	record, err := c.db.Services().Get(ctx, env.ID)
	if err != nil {
		return reply, err
	}
	found, err := c.sandboxes.listeners(ctx, env.Instance.SandboxID)
	if err != nil {
		return reply, c.explained(ctx, env, err)
	}
	ports := append(found.shown(), query.Also...)
	for _, stored := range record.All {
		ports = append(ports, stored.Port)
	}
	slices.Sort(ports)
	for _, port := range slices.Compact(ports) {
		if listener, listening := found.on(port); port != 0 && c.sandboxes.descriptor.CheckPort(port) == nil {
			reply.Ports = append(reply.Ports, contract.Port{Port: port, Listening: listening, Program: listener.Program})
		}
	}
	return reply, nil
}
