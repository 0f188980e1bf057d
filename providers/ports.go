package providers

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
)

// ErrNotListening means that the sandbox runs, but nothing in it accepts connections on the port.
var ErrNotListening = errors.New("nothing listens on the port")

// PortLister is a provider that claims ports. If it is also an [Executor], the mesh can keep services running on it.
type PortLister interface {
	// ListeningPorts returns the TCP ports that accept connections on the sandbox's loopback, each once and in any order.
	// It is called every few seconds during a turn, so it should be cheap. It is not activity, and wakes nothing.
	ListeningPorts(ctx context.Context, sandboxID string) ([]Listener, error)
}

// Listener is a port on which something listens.
type Listener struct {
	Port int `json:"port"`
	// Program is the name of a process that holds the socket. It is empty unless one of the sandbox's commands started that process.
	// Such a port may be the system's own, and is shown only to somebody who has named it.
	Program string `json:"program,omitzero"`
}

// PortDialer is a provider that claims ports.forward. Its previews go through the worker.
type PortDialer interface {
	// DialPort connects to a port on the sandbox's loopback, or returns ErrNotListening. The context bounds only the dial.
	// The connection should behave as one of TCP does: it has a method CloseWrite, and stays usable after a write has timed out.
	DialPort(ctx context.Context, instance Instance, port int) (net.Conn, error)
}

// PortLinker is a provider whose sandboxes' ports have URLs. Bridges send the requests of its previews there.
type PortLinker interface {
	// LinkPort returns the way to a port, whether or not anything listens on it. It never wakes the sandbox.
	LinkPort(ctx context.Context, instance Instance, port int) (Link, error)
}

// Link leads to an HTTP server in a sandbox. Viewers are shown none of it.
type Link struct {
	// URL has a scheme and a host, and may have a path that comes before that of each request.
	URL string `json:"url"`
	// Header is set on every request. Its values may be secret.
	Header http.Header `json:"header,omitzero"`
	// Host is the Host with which the server gets each request, if the vendor's proxy replaces that of the URL.
	Host string `json:"host,omitzero"`
}

// CheckPort refuses a port that the provider keeps for itself.
func (d Descriptor) CheckPort(port int) error {
	if !slices.Contains(d.ReservedPorts, port) {
		return nil
	}
	return contract.Errorf(contract.InvalidArgument,
		"provider %s uses port %d of its sandboxes itself, so it cannot be reached from outside; use another", d.Name, port).
		WithField("port")
}

// CheckPreview refuses a preview that the provider cannot give.
func (d Descriptor) CheckPreview(port int, access contract.PortAccess) error {
	switch {
	case d.Capabilities.Previews(access):
		return d.CheckPort(port)
	case d.Capabilities.Previews(contract.PortPublic):
		return contract.Errorf(contract.Unsupported,
			`provider %s cannot keep a port private; expose it with the access "public", or use another provider`, d.Name).
			WithField("access")
	default:
		return contract.Errorf(contract.Unsupported, "provider %s has no %s previews; see provider.list for one that has", d.Name, access)
	}
}
