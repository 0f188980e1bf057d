package worker

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// providerTimeout bounds a provider call that has no deadline of its own.
	providerTimeout = 30 * time.Second
	// pingTimeout bounds a probe of a sandbox that is in use, and so may be busy.
	pingTimeout = 10 * time.Second
	// listTimeout bounds a whole list, with all its pages.
	listTimeout = 5 * time.Minute
)

// sandboxes is the worker's way to its provider. Each call has a timeout, is measured, and waits while the provider throttles.
type sandboxes struct {
	provider providers.Provider
	// descriptor includes what the mesh adds to the provider, such as its agents.
	descriptor providers.Descriptor
	// route has a host only if the provider is host-bound.
	route model.Route
	// installation marks this mesh's sandboxes at the provider.
	installation string
	keyring      *kv.Keyring
	// Creates are throttled apart from other calls, so that a limit on sandboxes does not hold back the destroys that would lift it.
	creates, calls throttle
	// endAgents ends an instance's warm agents in good order, before they would be killed, paused or copied.
	endAgents func(context.Context, providers.Instance) error
}

func newSandboxes(db *store.Store, provider providers.Provider, descriptor providers.Descriptor) *sandboxes {
	s := &sandboxes{
		provider: provider, descriptor: descriptor, route: model.Route{Provider: descriptor.Name},
		installation: db.Installation(), keyring: db.Keyring,
	}
	if bound, ok := provider.(providers.HostBound); ok {
		s.route.Host, s.descriptor.HostBound = bound.Host(), true
	}
	return s
}

// reaches reports whether this worker can do work on a route.
func (s *sandboxes) reaches(route model.Route) bool {
	return route.Provider == s.route.Provider && (route.Host == "" || route.Host == s.route.Host)
}

// call makes a call to the provider, and repeats it while the provider throttles. The timeout is for each try.
func (s *sandboxes) call(ctx context.Context, name string, timeout time.Duration, call func(context.Context) error) error {
	for {
		if err := s.calls.wait(ctx); err != nil {
			return err
		}
		try, cancel := context.WithTimeout(ctx, timeout)
		err := measured(try, s.descriptor.Name, name, call)
		cancel()
		if !s.calls.note(err) {
			return err
		}
	}
}

// token is the idempotency token of a sandbox. It does not depend on the worker or its lease, so a successor sends the same one.
func (s *sandboxes) token(env model.Environment) string {
	return s.keyring.Digest("provider token", env.ID, strconv.Itoa(env.Instance.CreatedIn()))
}

// lookup returns the sandbox that was made for an environment's instance, or providers.ErrNotFound if none shows.
func (s *sandboxes) lookup(ctx context.Context, env model.Environment) (sandboxID string, _ error) {
	err := s.call(ctx, "lookup", providerTimeout, func(ctx context.Context) (err error) {
		sandboxID, err = s.provider.Lookup(ctx, s.token(env))
		return err
	})
	return sandboxID, err
}

func (s *sandboxes) probe(ctx context.Context, sandboxID string, timeout time.Duration) error {
	return s.call(ctx, "probe", timeout, func(ctx context.Context) error { return s.provider.Probe(ctx, sandboxID) })
}

// ping returns nil if a sandbox that has been ready still answers. A refusal is an answer too:
// the sandbox's user may have made the workspace read-only, and must be able to undo that.
func (s *sandboxes) ping(ctx context.Context, sandboxID string) error {
	return ignoreRefusal(s.probe(ctx, sandboxID, pingTimeout))
}

// state asks what has become of a sandbox. If the provider cannot be inspected, the sandbox is taken to be running.
func (s *sandboxes) state(ctx context.Context, sandboxID string) (providers.State, error) {
	inspector, inspects := s.provider.(providers.Inspector)
	if !inspects {
		return providers.Running, nil
	}
	var state providers.State
	err := s.call(ctx, "inspect", providerTimeout, func(ctx context.Context) (err error) {
		state, err = inspector.State(ctx, sandboxID)
		return err
	})
	if errors.Is(err, providers.ErrNotFound) {
		return providers.Absent, nil
	}
	return state, err
}

// fate says what has become of a sandbox for which a call has returned providers.ErrNotFound. If the sandbox runs all the same,
// it does so for another instance, and counts as stopped for this one.
func (s *sandboxes) fate(ctx context.Context, sandboxID string) (providers.State, error) {
	if !s.descriptor.Capabilities.Stops() {
		return providers.Absent, nil
	}
	state, err := s.state(ctx, sandboxID)
	if state == providers.Running {
		state = providers.Stopped
	}
	return state, providerError("ask for the sandbox's state", err)
}

// tryEndAgents is for a step that kills or pauses the agents anyway. One that stays is idle, and holds no credential.
func (s *sandboxes) tryEndAgents(ctx context.Context, instance providers.Instance) {
	if err := s.endAgents(ctx, instance); err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not end the sandbox's warm agents")
	}
}

// stop returns nil once a sandbox runs nothing.
func (s *sandboxes) stop(ctx context.Context, instance providers.Instance) error {
	const timeout = 5 * time.Minute // A provider may first write the sandbox's memory to a disk.
	s.tryEndAgents(ctx, instance)
	return s.call(ctx, "stop", timeout, func(ctx context.Context) error { return s.provider.(providers.Stopper).Stop(ctx, instance) })
}

func (s *sandboxes) endProcesses(ctx context.Context, instance providers.Instance) error {
	s.tryEndAgents(ctx, instance)
	return s.call(ctx, "end_processes", providerTimeout, func(ctx context.Context) error {
		return s.provider.(providers.Volume).EndProcesses(ctx, instance)
	})
}

// scrub ends the warm agents, and removes the credentials of any turn whose own clean-up has failed. No turn may be running.
func (s *sandboxes) scrub(ctx context.Context, instance providers.Instance) error {
	if !s.descriptor.Input {
		return nil // No agent of the mesh's runs here.
	}
	if err := s.endAgents(ctx, instance); err != nil {
		return err
	}
	command := providers.Command{Script: acp.ScrubScript(), Timeout: contract.ToMillis(providerTimeout), Generation: instance.Generation}
	err := s.call(ctx, "scrub", 2*providerTimeout, func(ctx context.Context) error {
		_, err := s.provider.(providers.Executor).Exec(ctx, instance.SandboxID, command)
		return err
	})
	return errors.Join(err, s.endAgents(ctx, instance)) // A spare that has started meanwhile may have lost its files.
}

// destroy returns nil once a sandbox is confirmed absent.
func (s *sandboxes) destroy(ctx context.Context, sandboxID string) error {
	err := s.call(ctx, "destroy", providerTimeout, func(ctx context.Context) error { return s.provider.Destroy(ctx, sandboxID) })
	return providerError("destroy the sandbox", err)
}

// discard destroys a sandbox that no record wants, and logs what it was.
func (s *sandboxes) discard(ctx context.Context, sandbox providers.Sandbox, what string) error {
	if err := s.destroy(ctx, sandbox.ID); err != nil {
		return err
	}
	telemetry.SweptSandboxes.WithLabelValues(s.descriptor.Name).Inc()
	zerolog.Ctx(ctx).Warn().Str("sandbox", sandbox.ID).Str("of", sandbox.EnvironmentID).Msg("deleted " + what)
	return nil
}

// discardExtras deletes what an instance's create has made besides the sandbox that its record keeps.
func (s *sandboxes) discardExtras(ctx context.Context, env model.Environment) error {
	if !env.Instance.MayHaveExtras {
		return nil
	}
	made, err := s.list(ctx, providers.Filter{Token: s.token(env)})
	for _, sandbox := range made {
		if sandbox.ID != env.Instance.SandboxID {
			err = errors.Join(err, s.discard(ctx, sandbox, "an extra sandbox"))
		}
	}
	return err
}

// list returns this installation's sandboxes that match a filter. It returns none if the provider cannot list.
func (s *sandboxes) list(ctx context.Context, filter providers.Filter) (listed []providers.Sandbox, _ error) {
	filter.Installation = s.installation
	lister, lists := s.provider.(providers.Lister)
	if !lists {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	err := s.call(ctx, "list", listTimeout, func(ctx context.Context) error {
		listed = nil
		for sandbox, err := range lister.List(ctx, filter) {
			if err != nil {
				return err
			}
			listed = append(listed, sandbox)
		}
		return nil
	})
	return listed, providerError("list the sandboxes", err)
}

// providerError describes a provider's error and drops its type, so that its code cannot be mistaken for one of the store's.
func providerError(doing string, err error) error {
	if err == nil {
		return nil
	}
	return errors.New(doing + ": " + err.Error())
}

// refusalIn returns the definite refusal in a provider's error, or nil if the outcome is open.
func refusalIn(err error) *contract.Error {
	refusal, _ := errors.AsType[*contract.Error](err)
	return refusal
}

func ignoreRefusal(err error) error {
	if refusalIn(err) == nil {
		return err
	}
	return nil
}

func isThrottled(err error) bool {
	_, throttled := errors.AsType[*providers.Throttled](err)
	return throttled
}
