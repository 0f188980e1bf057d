package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/duplex"
)

// PortConn is a TCP connection to a port of a sandbox. One goroutine may read while another writes.
// Read returns io.EOF only if the server has ended its direction, perhaps by a reset, and another error if the connection was cut.
type PortConn interface {
	io.ReadWriteCloser
	// CloseWrite ends the sending direction, after which the server's bytes can still be read.
	CloseWrite() error
	// Abort cuts the connection. Unlike Close it never waits for the bridge.
	Abort()
}

// dialTimeout is longer than a bridge takes to wake an environment and reach its port.
const dialTimeout = events.WakeWait + 2*events.HandlingTime + 2*time.Second

// DialPort connects through a bridge to a port on a sandbox's loopback, and wakes the environment if it is stopped. It needs the
// tenant's own token. If nothing listens there, the error is failed_precondition. The context bounds only the dial.
func (c *ports) DialPort(ctx context.Context, environmentID string, port int) (PortConn, error) {
	if err := c.caller.bridge.check(); err != nil {
		return nil, err
	}
	address := fmt.Sprintf("%s/v1/environments/%s/ports/%d", c.caller.bridge.base, url.PathEscape(environmentID), port)
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: handshake{c.caller.bridge}}}
	return persist(ctx, c.caller, func() (PortConn, error) {
		attempt, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		socket, _, err := websocket.Dial(attempt, address, options) //nolint:bodyclose // The socket owns the body.
		if failed, ok := errors.AsType[*url.Error](err); ok {
			return nil, failed.Err
		}
		if err != nil {
			return nil, fmt.Errorf("the server opened no WebSocket; check that a proxy before the bridge passes upgrades: %w", err)
		}
		return duplex.FromWebSocket(socket), nil
	})
}

// CheckForward returns the error that DialPort would give for any port because of the bridge, the token, the environment or its
// provider. It wakes nothing and connects to no port, since some servers accept only one connection.
func (c *ports) CheckForward(ctx context.Context, environmentID string) error {
	if err := c.caller.bridge.check(); err != nil {
		return err
	}
	viaBridge := *c.caller
	viaBridge.transport = viaBridge.bridge
	env, err := callEnvironment(ctx, &viaBridge, events.EnvGet, contract.GetEnvironmentRequest{EnvironmentID: environmentID})
	if err != nil {
		return err
	}
	if env.Status.Gone() {
		return contract.Errorf(contract.Gone, "environment %s is %s; create another under a new key", env.ID, env.Status)
	}
	if env.Exact {
		return contract.Errorf(contract.Unsupported, "environment %s is exact, and has no ports; create an ordinary one", env.ID)
	}
	reply, err := call[contract.ListProvidersReply](ctx, &viaBridge, events.ProviderList, contract.Empty{})
	if contract.CodeOf(err) == contract.PermissionDenied {
		return contract.Errorf(contract.PermissionDenied, "a scoped token cannot forward a port; use the tenant's own token")
	}
	if err != nil {
		return err
	}
	cannotForward := func(p contract.Provider) bool { return p.Name == env.Provider && !p.Capabilities.Forwards() }
	if slices.ContainsFunc(reply.Providers, cannotForward) {
		return contract.Errorf(contract.Unsupported,
			"provider %s cannot carry plain TCP to a port; for an HTTP server, use port.expose", env.Provider)
	}
	return nil
}

// handshake sends the request that opens a WebSocket as any other to the bridge, so that a refusal has its type.
type handshake struct{ bridge httpTransport }

func (h handshake) RoundTrip(request *http.Request) (*http.Response, error) {
	return h.bridge.do(request.Clone(request.Context()))
}
