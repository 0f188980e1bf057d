package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/duplex"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// maxForwarded bounds the connections that one command carries at a time. Further ones wait for their turn.
const maxForwarded = 256

// portPair is the argument [LOCAL:]PORT.
type portPair struct {
	// local is 0 for any free port.
	local, remote portNumber
	// chosen says that the user named the local port, so that no other will do.
	chosen bool
}

func (p *portPair) parse(text string) error {
	local, remote, chosen := strings.Cut(text, ":")
	if !chosen {
		remote = local
	}
	p.chosen = chosen
	if p.remote.Set(remote) != nil || (local != "0" && p.local.Set(local) != nil) {
		return fmt.Errorf("give PORT or LOCAL:PORT; %w", errPort)
	}
	return nil
}

// listen listens on loopback alone, since whoever connects reaches the sandbox without a token.
func (p *portPair) listen() (*net.TCPListener, error) {
	on := func(port portNumber) (*net.TCPListener, error) {
		return net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
	}
	listener, err := on(p.local)
	switch {
	case err == nil:
		return listener, nil
	case p.chosen:
		return nil, fmt.Errorf("%w; give another local port, or 0 for any", err)
	default:
		return on(0)
	}
}

func forwardCommand(c *connector) *cobra.Command {
	var ports portPair
	return &cobra.Command{
		Use:   "forward ENV [LOCAL:]PORT",
		Short: "Carry TCP connections from this machine to a port of a sandbox",
		Long: `Carry TCP connections from this machine to a port of a sandbox, until Ctrl-C.

It listens on 127.0.0.1, and prints the address. Without LOCAL it takes the same port number, or a free one if it cannot have that.
A connection wakes the environment. Any user of this machine can connect.`,
		Example: "  agentmesh forward demo 5432\n  agentmesh forward demo 8080:80",
		Args:    environmentAnd(ports.parse),
		RunE: c.withEnvironment(func(ctx context.Context, mesh *client.Client, env contract.Environment, _ []string) error {
			if err := mesh.CheckForward(ctx, env.ID); err != nil {
				return err
			}
			listener, err := ports.listen()
			if err != nil {
				return err
			}
			defer listener.Close()
			address := listener.Addr().String()
			if err := c.ui.print(forwarding{address, env.ID, int(ports.remote)}, address+"\n"); err != nil {
				return err
			}
			c.ui.note("Forwarding to port %d of %s. Ctrl-C stops it.", ports.remote, env.ID)
			f := forwarder{ui: c.ui, mesh: mesh, environmentID: env.ID, port: int(ports.remote)}
			return f.serve(ctx, listener)
		}),
	}
}

// forwarding is what forward prints under --json.
type forwarding struct {
	Address       string `json:"address"`
	EnvironmentID string `json:"environmentId"`
	Port          int    `json:"port"`
}

// forwarder carries a listener's connections to one port of a sandbox.
type forwarder struct {
	ui            *stdio
	mesh          *client.Client
	environmentID string
	port          int
	reporting     sync.Mutex
}

// serve returns once ctx has ended and all connections are cut.
func (f *forwarder) serve(ctx context.Context, listener *net.TCPListener) error {
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var connections errgroup.Group
	connections.SetLimit(maxForwarded)
	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}
	for ctx.Err() == nil {
		local, err := listener.AcceptTCP()
		if err != nil { // The process may be out of file descriptors until a connection ends.
			f.report(ctx, err)
			_ = backoff.Wait(ctx)
			continue
		}
		backoff.Reset()
		connections.Go(func() error {
			f.report(ctx, f.carry(ctx, local))
			return nil
		})
	}
	return errors.Join(connections.Wait(), ctx.Err())
}

func (f *forwarder) carry(ctx context.Context, local *net.TCPConn) error {
	remote, err := f.mesh.DialPort(ctx, f.environmentID, f.port)
	f.ui.progress.stop() // The dial may have shown that it retries.
	if err != nil {
		duplex.Abort(local) // A reset keeps the local program from taking a failure for the end of the server's reply.
		return err
	}
	defer context.AfterFunc(ctx, func() {
		duplex.Abort(local)
		remote.Abort()
	})()
	return duplex.Join(local, remote)
}

// report tells the user of a connection's failure, unless Ctrl-C caused it.
func (f *forwarder) report(ctx context.Context, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	f.reporting.Lock()
	defer f.reporting.Unlock()
	f.ui.printError("a connection failed: ", err)
}
