package egress

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/publicnet"
)

const dialTimeout = 30 * time.Second

// Exception lets sandboxes reach addresses that are not public.
type Exception = publicnet.Exception

// ParseException reads an address, an address with a port, or a CIDR range.
func ParseException(text string) (Exception, error) { return publicnet.ParseException(text) }

// dial connects to an address, if that is public or has an exception.
func (p Policy) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	hosts := []string{host}
	if canonical(host) == HostName {
		hosts = []string{"127.0.0.1", "::1"}
	}
	conn, err := p.AllowPrivate.Dial(ctx, network, hosts, port, dialTimeout)
	if errors.Is(err, publicnet.ErrNotPublic) {
		return nil, p.notPublic(host, port)
	}
	return conn, err
}

func (p Policy) notPublic(host, port string) error {
	return &denial{p.Mode, net.JoinHostPort(canonical(host), port),
		"its address is private or the host's own; the operator can list it in --egress-allow-private"}
}
