package supervisor

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// dialTimeout bounds a connection to a port whose server has stopped accepting.
const dialTimeout = 10 * time.Second

// ports serves the sandbox's listening ports. The supervisor only makes a connection and hands it over,
// so that none of its bytes pass through here.
type ports struct {
	// proxy is the address of the egress proxy's listener. It is empty in a sandbox that shares the machine's network.
	proxy      string
	generation int
	children   *reaper
}

// listener is a socket of the sandbox's.
type listener struct {
	address netip.AddrPort
	program string
}

// listeners leaves out the proxy's socket and, on the machine's network, those that no process of the sandbox holds.
// Otherwise a preview could show another sandbox's server, or the mesh's own.
func (p ports) listeners() (own []listener, _ error) {
	sockets, err := listeningSockets()
	if err != nil {
		return nil, contract.Errorf(contract.Unsupported, "the sandbox's ports cannot be listed: %v", err)
	}
	for inode, address := range sockets {
		if address.String() == p.proxy {
			delete(sockets, inode)
		}
	}
	if len(sockets) == 0 {
		return nil, nil
	}
	var holders map[uint64]string
	p.children.onParentThread(func() { holders = socketHolders(sockets) })
	for inode, address := range sockets {
		if program, held := holders[inode]; held || p.proxy != "" {
			own = append(own, listener{address, cmp.Or(contract.Text([]byte(program)), "unknown")})
		}
	}
	slices.SortFunc(own, func(a, b listener) int { return a.address.Compare(b.address) })
	return own, nil
}

func (p ports) list(context.Context, contract.Empty) (list []providers.Listener, _ error) {
	own, err := p.listeners()
	for _, l := range own {
		port := int(l.address.Port())
		if !slices.ContainsFunc(list, func(listed providers.Listener) bool { return listed.Port == port }) {
			list = append(list, providers.Listener{Port: port, Program: l.program})
		}
	}
	return list, err
}

// addressesOf returns where a port may be reached.
func (p ports) addressesOf(port string) (addresses []string, _ error) {
	if p.proxy != "" {
		both := []string{net.JoinHostPort("127.0.0.1", port), net.JoinHostPort("::1", port)}
		return slices.DeleteFunc(both, func(address string) bool { return address == p.proxy }), nil
	}
	own, err := p.listeners()
	for _, l := range own {
		if strconv.Itoa(int(l.address.Port())) == port {
			addresses = append(addresses, l.address.String())
		}
	}
	return addresses, err
}

// dial answers with a connection's descriptor on the first byte, or else with an ordinary reply that says why there is none.
func (p ports) dial(w http.ResponseWriter, r *http.Request) error {
	var port, generation int
	if _, err := fmt.Sscanf(r.URL.RawQuery, dialQuery, &port, &generation); err != nil {
		return err
	}
	if isPast(generation, p.generation) {
		return providers.ErrNotFound
	}
	addresses, err := p.addressesOf(strconv.Itoa(port))
	if err != nil {
		return err
	}
	for _, address := range addresses {
		if inside, err := net.DialTimeout("tcp", address, dialTimeout); err == nil {
			defer inside.Close()
			worker, err := handOver(w, inside.(*net.TCPConn))
			if err != nil {
				return err
			}
			return worker.Close()
		}
	}
	return providers.ErrNotListening
}

const dialQuery = "port=%d&generation=%d"

// DialPort is [providers.PortDialer] for one sandbox.
func (c Client) DialPort(ctx context.Context, generation, port int) (net.Conn, error) {
	conn, err := c.socket.dial(ctx)
	if err != nil {
		return nil, c.socket.sandbox.explain(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := fmt.Fprintf(conn, "GET "+pathDial+"?"+dialQuery+" HTTP/1.1\r\nHost: supervisor\r\n\r\n", port, generation); err != nil {
		return nil, c.socket.sandbox.explain(err)
	}
	received, err := receiveFile(conn.(*net.UnixConn))
	if errors.Is(err, errNoDescriptor) {
		return nil, c.readRefusal(conn)
	}
	if err != nil {
		return nil, c.socket.sandbox.explain(err)
	}
	defer received.Close()
	return net.FileConn(received)
}

// readRefusal reads a reply whose first byte has been taken already.
func (c Client) readRefusal(conn net.Conn) error {
	response, err := http.ReadResponse(bufio.NewReader(io.MultiReader(strings.NewReader("H"), io.LimitReader(conn, maxReplyBytes))), nil)
	if err != nil {
		return c.socket.sandbox.explain(err)
	}
	defer response.Body.Close()
	return errorOf(response)
}
