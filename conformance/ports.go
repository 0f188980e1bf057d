package conformance

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// portChecks require a sandbox's ports to be found and reached as the provider claims, and the rest to be refused.
type portChecks struct{ *suite }

// porter is the part of a client that these checks need.
type porter interface {
	Ports(ctx context.Context, environmentID string) ([]contract.Port, error)
	ExposePort(context.Context, contract.ExposeRequest) (contract.ExposeReply, error)
	ClosePort(ctx context.Context, environmentID string, port int) error
	DialPort(ctx context.Context, environmentID string, port int) (client.PortConn, error)
}

// unusedPort is named in the requests that must be refused before anything is reached.
const unusedPort = 9

// discovery requires a port that a turn opens to be listed, and announced in the turn's log.
func (s portChecks) discovery(ctx context.Context, mesh porter, id string) error {
	if s.claims.Capabilities.Ports == nil {
		_, err := mesh.Ports(ctx, id)
		return refused("a list of ports, which is not claimed,", err, contract.Unsupported)
	}
	l, err := s.listen(ctx, id)
	if err != nil {
		return err
	}
	list, err := mesh.Ports(ctx, id)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(list, func(p contract.Port) bool { return p.Port == l.port && p.Listening && !p.Exposed }) {
		return fmt.Errorf("port %d listens, but the list has %+v", l.port, list)
	}
	announced := false
	_, err = read(ctx, s.Mesh, l.runID, "", func(log transcript) bool {
		port, _ := log[len(log)-1].PortOpened()
		announced = port == l.port
		return announced
	})
	return errors.Join(expect(announced, "the turn has no port.opened for port %d", l.port), err)
}

// forward requires bytes to pass unchanged in both directions, and a reply to arrive after a half-close.
func (s portChecks) forward(ctx context.Context, mesh porter, id string) error {
	if !s.claims.Capabilities.Forwards() {
		conn, err := mesh.DialPort(ctx, id, unusedPort)
		if err == nil {
			conn.Abort()
		}
		if errors.Is(err, client.ErrNoBridge) {
			return unlessNoBridge(err)
		}
		return refused("a forward, which is not claimed,", err, contract.Unsupported)
	}
	l, err := s.listen(ctx, id)
	if err != nil {
		return err
	}
	conn, err := mesh.DialPort(ctx, id, l.port)
	if err != nil {
		return unlessNoBridge(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Abort)()
	sent := make([]byte, 2*contract.MaxMessageBytes+1)
	rand.Read(sent[1:]) // The first byte keeps it from being a GET.
	if _, err := conn.Write(sent); err != nil {
		return fmt.Errorf("send to the port: %w", err)
	}
	if err := conn.CloseWrite(); err != nil {
		return fmt.Errorf("end the sending direction: %w", err)
	}
	got, err := io.ReadAll(io.LimitReader(conn, int64(len(sent))+1))
	if err != nil {
		return fmt.Errorf("read after a half-close: %w", err)
	}
	return expect(bytes.Equal(got, sent), "%d bytes came back as %d others", len(sent), len(got))
}
