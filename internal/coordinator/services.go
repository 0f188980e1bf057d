package coordinator

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// serviceHandlers answer the operations on services that never wake an environment. A worker answers service.put.
type serviceHandlers struct {
	environments store.Records[model.Environment]
	services     store.Services
	workers      workercall.Caller
}

func (h serviceHandlers) addRoutes(r routes) {
	r[events.ServiceList] = decoded(h.list)
	r[events.ServiceLogs] = decoded(h.logs)
	r[events.ServiceDelete] = decoded(h.delete)
}

// read returns an environment that can have services, and those that it has.
func (h serviceHandlers) read(ctx context.Context, cmd command, id string) (model.Environment, model.Services, error) {
	row, err := h.environments.Get(ctx, cmd.Tenant, id)
	env := row.Value
	if err == nil {
		err = env.RequireOrdinary(cmd.Op)
	}
	if err == nil {
		err = env.RequireLive()
	}
	if err != nil {
		return env, model.Services{}, err
	}
	record, err := h.services.Get(ctx, env.ID)
	return env, record, err
}

// askIfAwake passes a command on to a worker and decodes the reply, unless the environment is asleep.
func (h serviceHandlers) askIfAwake(ctx context.Context, cmd command, env model.Environment, reply any) (asked bool, _ error) {
	if env.Status().Asleep() {
		return false, nil
	}
	if err := env.RequireRunning(); err != nil {
		return false, err
	}
	data, err := h.workers.Call(ctx, env, cmd.Op, 0, cmd.Data)
	if workercall.IsAsleep(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, jsonx.Unmarshal(data, reply)
}

func (h serviceHandlers) list(ctx context.Context, cmd command, request contract.EnvironmentRequest) (contract.ListServicesReply, error) {
	var reply contract.ListServicesReply
	env, record, err := h.read(ctx, cmd, request.EnvironmentID)
	if err != nil || len(record.All) == 0 {
		return reply, err
	}
	if asked, err := h.askIfAwake(ctx, cmd, env, &reply); asked || err != nil {
		return reply, err
	}
	for _, stored := range record.All {
		reply.Services = append(reply.Services, stored.View(contract.ServiceStopped))
	}
	return reply, nil
}

func (h serviceHandlers) logs(ctx context.Context, cmd command, request contract.ServiceRequest) (contract.ServiceLogsReply, error) {
	var reply contract.ServiceLogsReply
	env, record, err := h.read(ctx, cmd, request.EnvironmentID)
	if err != nil {
		return reply, err
	}
	if _, found := record.Named(request.Name); !found {
		return reply, contract.Errorf(contract.NotFound, "the environment has no service of that name; see service.list").
			WithField("name").WithEnvironment(env.ID)
	}
	_, err = h.askIfAwake(ctx, cmd, env, &reply)
	return reply, err
}

// delete returns once the service does not run, and never will again. A name that is not stored takes the same steps,
// because an earlier try may have got no further than the record.
func (h serviceHandlers) delete(ctx context.Context, cmd command, request contract.ServiceRequest) (contract.Empty, error) {
	env, record, err := h.read(ctx, cmd, request.EnvironmentID)
	if err != nil || record.Revision == 0 {
		return contract.Empty{}, err
	}
	_, err = h.services.Change(ctx, env.ID, func(record *model.Services) error { return record.Delete(request.Name, store.Now()) })
	if err != nil {
		return contract.Empty{}, err
	}
	return contract.Empty{}, h.endDeleted(ctx, cmd, env.ID)
}

// endDeleted reads the environment after the record has changed. A wake that begins later reads that record.
// One that is under way may not have, and a stop may be called off, so it waits for both.
func (h serviceHandlers) endDeleted(ctx context.Context, cmd command, id string) error {
	const maxSends = 3
	for range maxSends {
		row, err := h.environments.Get(ctx, cmd.Tenant, id)
		if err != nil {
			return err
		}
		env, err := h.environments.AwaitFor(ctx, row.Value, events.WakeWait, model.Settled)
		if err != nil || env.Status() == contract.EnvironmentStopped || env.Status().Gone() {
			return err
		}
		if !model.Settled(env) {
			break
		}
		if asked, err := h.askIfAwake(ctx, cmd, env, &contract.Empty{}); asked || err != nil {
			return err
		}
	}
	return contract.Errorf(contract.DeadlineExceeded,
		"the service is forgotten, but may still run, because environment %s is stopping or waking; send the request again", id).
		WithEnvironment(id).WithRetry()
}
