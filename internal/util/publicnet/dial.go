package publicnet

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

// ErrNotPublic means that the rules allow none of a host's addresses.
var ErrNotPublic = errors.New("the address is not public")

// Dial connects to the first of some hosts that answers on a port, and gives each the timeout. It checks each address at
// the moment of connecting to it, so a name's answer cannot change between the check and the use.
func (r Rules) Dial(ctx context.Context, network string, hosts []string, port string, timeout time.Duration) (net.Conn, error) {
	own, err := OwnAddresses()
	if err != nil {
		return nil, err
	}
	var allowed, refused atomic.Bool
	dialer := net.Dialer{Timeout: timeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		if target, err := netip.ParseAddrPort(resolved); err != nil || !r.Allows(target, own) {
			refused.Store(true)
			return ErrNotPublic
		}
		allowed.Store(true)
		return nil
	}}
	var errs []error
	for _, host := range hosts {
		conn, err := dialer.DialContext(ctx, network, net.JoinHostPort(host, port))
		if err == nil {
			return conn, nil
		}
		if !errors.Is(err, ErrNotPublic) {
			errs = append(errs, err)
		}
	}
	switch {
	case refused.Load() && !allowed.Load():
		return nil, ErrNotPublic
	case errs == nil:
		return nil, errors.New("none of its allowed addresses answered")
	}
	return nil, errs[0]
}

// OwnAddresses returns the addresses of the host's interfaces.
func OwnAddresses() (own []netip.Addr, _ error) {
	networks, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the host's own addresses: %w", err)
	}
	for _, network := range networks {
		if network, ok := network.(*net.IPNet); ok {
			addr, _ := netip.AddrFromSlice(network.IP)
			own = append(own, addr.Unmap())
		}
	}
	return own, nil
}
