package preview

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/tunnel"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/util/duplex"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// Forwarding is a plain connection that somebody wants to a port, whether or not that is exposed.
type Forwarding struct {
	Tenant, EnvironmentID string
	Port                  int
	// Accept is called once the port is connected. It returns the other side, or nil if that has gone.
	Accept func() duplex.Stream
	// Allowed reports whether the connection may stay open.
	Allowed func(context.Context) bool
}

// Forward wakes the environment, and carries one connection until that or ctx ends. What passes through it counts as use.
// It returns an error only if it has not called Accept.
func (s *Server) Forward(ctx context.Context, f Forwarding) error {
	if !s.openPerTenant.enter(f.Tenant) {
		return contract.Errorf(contract.ResourceExhausted,
			"the tenant has %d connections to ports open through this bridge; close some", maxOpenPerTenant)
	}
	defer s.openPerTenant.leave(f.Tenant)
	env, conn, err := s.connect(ctx, f)
	if err != nil {
		return err
	}
	defer conn.Close()
	outside := f.Accept()
	if outside == nil {
		return nil
	}
	defer telemetry.Hold(telemetry.Viewers, "forward")()

	ctx, end := context.WithCancel(ctx)
	defer end()
	inside := &noting{Stream: conn}
	defer context.AfterFunc(ctx, func() {
		duplex.Abort(outside)
		conn.Close()
	})()
	defer s.watch(ctx, env, inside.hasMoved, f.Allowed, end)()
	_ = duplex.Join(inside, outside) // Each side sees for itself how the connection has ended.
	return nil
}

// connect waits for a wake, and for a service that is starting.
func (s *Server) connect(ctx context.Context, f Forwarding) (model.Environment, tunnel.Conn, error) {
	if err := s.checkForward(ctx, f); err != nil {
		return model.Environment{}, tunnel.Conn{}, err
	}
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}
	for deadline := time.Now().Add(programPatience); ; {
		env, err := s.gate.UseByID(ctx, f.Tenant, f.EnvironmentID)
		if err != nil {
			return env, tunnel.Conn{}, err
		}
		conn, err := s.upstreams.tunnels.Dial(ctx, env.Route().Tokens(), targetOf(env, f.Port))
		passing := workercall.IsAsleep(err)
		if errors.Is(err, providers.ErrNotListening) {
			report, _ := s.upstreams.report(ctx, env, f.Port) // Without a report, nothing is known to be starting.
			passing = report.Listening || report.Service == contract.ServiceStarting
			err = contract.Errorf(contract.FailedPrecondition,
				"nothing listens on port %d in the sandbox; see port.list, or start a server with service.put", f.Port).WithField("port")
		}
		if !passing || time.Now().After(deadline) || backoff.Wait(ctx) != nil {
			return env, conn, err
		}
	}
}

// checkForward refuses what a wake would not help.
func (s *Server) checkForward(ctx context.Context, f Forwarding) error {
	row, err := s.db.Environments.Get(ctx, f.Tenant, f.EnvironmentID)
	if err != nil {
		return err
	}
	if err := row.Value.RequireOrdinary("ports"); err != nil {
		return err
	}
	provider, _, err := s.db.Providers.Get(ctx, row.Value.Provider)
	if err != nil {
		return err
	}
	if !provider.Capabilities.Forwards() {
		return contract.Errorf(contract.Unsupported,
			"provider %s cannot carry plain TCP; see provider.list for one that can, or use port.expose for HTTP", row.Value.Provider)
	}
	return provider.CheckPort(f.Port)
}

// noting is a stream that sets moved whenever data passes.
type noting struct {
	duplex.Stream
	moved atomic.Bool
}

// hasMoved reports whether data has passed since it was last called.
func (n *noting) hasMoved() bool { return n.moved.Swap(false) }

func (n *noting) Read(into []byte) (int, error) {
	defer n.moved.Store(true)
	return n.Stream.Read(into)
}

func (n *noting) Write(data []byte) (int, error) {
	n.moved.Store(true)
	return n.Stream.Write(data)
}
