package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"
)

const dialTimeout = 30 * time.Second

var errNotPublic = errors.New("the address is not public")

// dial checks each address at the moment of connecting to it, so a name's
// answer cannot change between the check and the use.
func (p Policy) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	own, err := ownAddresses()
	if err != nil {
		return nil, fmt.Errorf("list the host's own addresses: %w", err)
	}
	var allowed, refused atomic.Bool
	dialer := net.Dialer{Timeout: dialTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		if target, err := netip.ParseAddrPort(resolved); err != nil || !p.allowsAddress(target, own) {
			refused.Store(true)
			return errNotPublic
		}
		allowed.Store(true)
		return nil
	}}
	candidates := []string{host}
	if canonical(host) == HostName {
		candidates = []string{"127.0.0.1", "::1"}
	}
	var errs []error
	for _, candidate := range candidates {
		conn, err := dialer.DialContext(ctx, network, net.JoinHostPort(candidate, port))
		if err == nil {
			return conn, nil
		}
		if !errors.Is(err, errNotPublic) {
			errs = append(errs, err)
		}
	}
	switch {
	case refused.Load() && !allowed.Load():
		return nil, p.notPublic(host, port)
	case errs == nil:
		return nil, errors.New("none of its allowed addresses answered")
	}
	return nil, errs[0]
}

func (p Policy) notPublic(host, port string) error {
	return &denial{p.Mode, net.JoinHostPort(canonical(host), port),
		"its address is private or the host's own; the worker's operator can list it in --egress-allow-private"}
}

func ownAddresses() (own []netip.Addr, _ error) {
	networks, err := net.InterfaceAddrs()
	for _, network := range networks {
		if network, ok := network.(*net.IPNet); ok {
			addr, _ := netip.AddrFromSlice(network.IP)
			own = append(own, addr.Unmap())
		}
	}
	return own, err
}
