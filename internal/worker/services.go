package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/service"
	"github.com/agentmesh/agentmesh/providers"
)

// services returns the way to the services of an environment's present instance.
func (s *sandboxes) services(env model.Environment) service.Sandbox {
	exec := func(ctx context.Context, command providers.Command) (reply contract.ExecReply, _ error) {
		err := s.call(ctx, "services", service.Timeout+execGrace, func(ctx context.Context) (err error) {
			reply, err = s.provider.(providers.Executor).Exec(ctx, env.Instance.SandboxID, command)
			return err
		})
		return reply, err
	}
	return service.Sandbox{Exec: exec, EnvironmentID: env.ID, Generation: env.Instance.Generation, Cwd: agents.WorkingDir(env.Input)}
}

// listeners are the ports on which something listens in a sandbox.
type listeners []providers.Listener

// listeners returns those of a sandbox, but for the provider's own.
func (s *sandboxes) listeners(ctx context.Context, sandboxID string) (found listeners, _ error) {
	err := s.call(ctx, "list_ports", providerTimeout, func(ctx context.Context) (err error) {
		found, err = s.provider.(providers.PortLister).ListeningPorts(ctx, sandboxID)
		return err
	})
	return slices.DeleteFunc(found, func(l providers.Listener) bool { return s.descriptor.CheckPort(l.Port) != nil }), err
}

func (l listeners) on(port int) (_ providers.Listener, listening bool) {
	i := slices.IndexFunc(l, func(listener providers.Listener) bool { return listener.Port == port })
	if i < 0 {
		return providers.Listener{}, false
	}
	return l[i], true
}

func (l listeners) has(port int) bool {
	_, listening := l.on(port)
	return listening
}

// shown returns, in order, the ports that are told to somebody who has not named them. Those of the system are not,
// and neither is one on which a coding agent serves itself.
func (l listeners) shown() (ports []int) {
	for _, listener := range l {
		if listener.Program != "" && !preset.ServesItself(listener.Program) {
			ports = append(ports, listener.Port)
		}
	}
	slices.Sort(ports)
	return ports
}

// resumeServices starts the services of an environment that is waking, and does not wait for their ports.
// A failure is only logged, because it must not keep anybody from their files. The next look at the services tries again.
func (j *environmentJob) resumeServices(ctx context.Context) {
	const timeout = 15 * time.Second
	env := j.record
	if env.Status() != contract.EnvironmentWaking || !j.sandboxes.descriptor.Capabilities.HasServices() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := retry(ctx, func(ctx context.Context) error {
		record, err := j.db.Services().Get(ctx, env.ID)
		if err != nil {
			return providerError("read the services", err)
		}
		// A sandbox that was only paused may still run a service that has been deleted since.
		if mayRunOld := record.Revision != 0 && !env.Instance.Can.ReadAtRest; len(record.All) == 0 && !mayRunOld {
			return nil
		}
		_, err = j.sandboxes.services(env).Sync(ctx, record)
		return err
	})
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not start the environment's services")
	}
}

// endInheritedServices is for a fork from a provider's own snapshot, which may have its source's processes.
func (j *environmentJob) endInheritedServices(ctx context.Context) error {
	if !j.sandboxes.descriptor.Capabilities.HasServices() {
		return nil
	}
	_, err := j.sandboxes.services(j.record).Sync(ctx, model.Services{})
	return ignoreRefusal(err) // A sandbox that cannot keep services has none to end.
}
