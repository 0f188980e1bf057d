package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/service"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// trialTime is how long a service without a port must have run, so that a put reports a mistyped command.
	trialTime = 300 * time.Millisecond
	// takeOverTime is how long a service gets to end another process that has its port.
	// Some servers choose another port instead of failing.
	takeOverTime = 5 * time.Second
)

// put stores a service, starts it and waits until it runs. Nothing is stored if the sandbox could never start it.
func (c serviceCalls) put(ctx context.Context, env model.Environment, request contract.PutServiceRequest) (contract.ServiceReply, error) {
	deadline := time.Now().Add(contract.ServiceWait)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(execGrace))
	defer cancel()
	if err := c.sandboxes.descriptor.CheckPort(request.Port); err != nil {
		return contract.ServiceReply{}, err
	}
	if err := c.sandboxes.services(env).Check(ctx, request.Cwd); err != nil {
		return contract.ServiceReply{}, c.explained(ctx, env, err)
	}
	if err := c.store(ctx, env, request); err != nil {
		return contract.ServiceReply{}, err
	}
	// The service starts without this worker, so the wait need not hold up a drain.
	ctx, cancel = untilStopping(ctx, c.worker)
	defer cancel()
	running, err := c.awaitRunning(ctx, env, request.Name, deadline)
	if err != nil && ctx.Err() != nil {
		err = workercall.ErrNoReply
	}
	return contract.ServiceReply{Service: running}, err
}

// store writes the definition. If that is the stored one and the service is failing, it has it start anew: the cause may have been
// mended, and the reply must not be about earlier runs.
func (c serviceCalls) store(ctx context.Context, env model.Environment, request contract.PutServiceRequest) error {
	var changed bool
	record, err := c.db.Services().Change(ctx, env.ID, func(record *model.Services) error {
		err := record.Put(request, store.Now())
		changed = err == nil
		return err
	})
	if err != nil || changed {
		return err
	}
	seen, err := c.look(ctx, env, record)
	stored, _ := record.Named(request.Name)
	if err != nil || seen.view(stored).Status != contract.ServiceFailing {
		return err
	}
	_, err = c.db.Services().Change(ctx, env.ID, func(record *model.Services) error { return record.Restart(stored, store.Now()) })
	return err
}

// awaitRunning looks at a service until it runs, or until it is clear that it will not do so in time.
func (c serviceCalls) awaitRunning(ctx context.Context, env model.Environment, name string, deadline time.Time) (contract.Service, error) {
	pause := wait.Backoff{Min: 20 * time.Millisecond, Max: 200 * time.Millisecond}
	if !c.sandboxes.descriptor.HostBound {
		pause = wait.Backoff{Min: 200 * time.Millisecond, Max: time.Second}
	}
	for {
		record, err := c.recordWhileRunning(ctx, env)
		if err != nil {
			return contract.Service{}, err
		}
		stored, found := record.Named(name)
		if !found {
			return contract.Service{}, contract.Errorf(contract.FailedPrecondition, "the service was deleted meanwhile; put it again")
		}
		seen, err := c.look(ctx, env, record)
		if err != nil {
			return contract.Service{}, err
		}
		view, state := seen.view(stored), seen.states[name]
		if view.Status == contract.ServiceRunning && (stored.Port != 0 || state.Age >= trialTime) {
			return view, nil
		}
		if failure := startFailure(view.Status, state, time.Now().After(deadline)); failure != nil {
			return view, c.withOutput(ctx, env, stored, failure)
		}
		if err := pause.Wait(ctx); err != nil {
			return view, err
		}
	}
}

// recordWhileRunning returns the services, unless the instance has begun to end. A look would then start what a restore has ended.
func (c serviceCalls) recordWhileRunning(ctx context.Context, env model.Environment) (model.Services, error) {
	row, err := c.db.Environments.Get(ctx, env.Tenant, env.ID)
	if err != nil {
		return model.Services{}, err
	}
	if err := row.Value.RequireLive(); err != nil {
		return model.Services{}, err
	}
	if row.Value.Status().Asleep() || row.Value.Instance.Generation != env.Instance.Generation {
		return model.Services{}, workercall.Asleep(env.ID)
	}
	return c.db.Services().Get(ctx, env.ID)
}

// startFailure says why a put waits no longer for a service that does not run, or returns nil.
func startFailure(status contract.ServiceStatus, state service.State, overdue bool) *contract.Error {
	failing := status == contract.ServiceFailing
	switch {
	case state.Unstarted:
		return service.ErrNoRoom
	case state.PortTaken && (failing || overdue || state.Age >= takeOverTime):
		return contract.Errorf(contract.FailedPrecondition,
			"another process listens on the service's port, perhaps one that its command has sent to the background; "+
				"end it or use another port, and put the service again; it stays stored").
			WithField("port")
	case failing && state.ExitCode != nil:
		return contract.Errorf(contract.FailedPrecondition,
			"the service keeps ending, last with exit code %d; it stays stored and is started again, so mend or delete it; "+
				"its command must stay in the foreground", *state.ExitCode)
	case overdue:
		return contract.Errorf(contract.DeadlineExceeded,
			"the service is not ready after %v; it stays stored, so send the request again to wait longer, "+
				"or check that it listens on its port, on loopback or on all addresses", contract.ServiceWait).WithRetry()
	default:
		return nil
	}
}

// withOutput adds the end of a service's output to an error, if there is any and it can be read.
func (c serviceCalls) withOutput(ctx context.Context, env model.Environment, of model.Service, failure *contract.Error) error {
	failure = new(*failure).WithEnvironment(env.ID)
	output, _ := c.sandboxes.services(env).Output(ctx, of, redact.Known(ctx))
	if end := redact.Tail(output).Text(redact.Known(ctx)...); end != "" {
		failure.Message = fmt.Sprintf("%s; its output ends with:\n%s", failure.Message, end)
	}
	return failure
}
