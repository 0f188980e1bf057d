package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
)

const (
	// lookupTimeout is short because a machine behind a proxy may have a resolver that never answers.
	lookupTimeout  = 2 * time.Second
	maxHeaderBytes = 1 << 20
)

// network makes a proxy's outgoing connections, directly or through the worker's own proxy.
// Either way it applies the policy's rules for addresses.
type network struct {
	policy   Policy
	upstream Upstream
	lookup   func(ctx context.Context, network, host string) ([]netip.Addr, error)
	// These are made at their first use, since loading the authorities would slow every sandbox's first command.
	roots           func() *x509.CertPool
	direct, proxied func() *http.Transport
}

func newNetwork(policy Policy, upstream Upstream) *network {
	n := &network{policy: policy, upstream: upstream, lookup: net.DefaultResolver.LookupNetIP}
	n.roots = sync.OnceValue(upstream.roots)
	n.direct = sync.OnceValue(func() *http.Transport { return n.newTransport(policy.dial) })
	n.proxied = sync.OnceValue(func() *http.Transport {
		transport := n.newTransport((&net.Dialer{Timeout: dialTimeout}).DialContext) // It dials only the worker's proxy.
		transport.Proxy = func(r *http.Request) (*url.URL, error) { return upstream.proxyFor(r.URL) }
		transport.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, response *http.Response) error {
			if response.StatusCode != http.StatusOK {
				return proxyRefusal(response.StatusCode)
			}
			return nil
		}
		return transport
	})
	return n
}

// NewTransport returns a transport for a gateway outside any sandbox. It applies the same rules for addresses as a sandbox's proxy.
func NewTransport(allowPrivate publicnet.Rules, upstream Upstream) (_ http.RoundTripper, closeIdleConnections func()) {
	n := newNetwork(Policy{Mode: contract.EgressOpen, AllowPrivate: allowPrivate}, upstream)
	return n, n.closeIdleConnections
}

func (n *network) newTransport(dial func(context.Context, string, string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: n.roots()}, ForceAttemptHTTP2: true, DisableCompression: true,
		TLSHandshakeTimeout: dialTimeout, ResponseHeaderTimeout: idleTimeout,
		MaxIdleConns: 32, MaxIdleConnsPerHost: 32, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: maxHeaderBytes,
	}
}

func (n *network) closeIdleConnections() {
	n.direct().CloseIdleConnections()
	n.proxied().CloseIdleConnections()
}

// dial connects to the host and port of a CONNECT.
func (n *network) dial(ctx context.Context, address string) (net.Conn, error) {
	target := &url.URL{Scheme: "https", Host: address}
	if target.Port() == proxyPorts["http"] { // Node tunnels plain HTTP too.
		target.Scheme = "http"
	}
	via, err := n.choose(ctx, target)
	if err != nil {
		return nil, err
	}
	if via == nil {
		return n.policy.dial(ctx, "tcp", address)
	}
	return n.dialThrough(ctx, via, address)
}

// RoundTrip sends a plain request or a route's.
func (n *network) RoundTrip(r *http.Request) (*http.Response, error) {
	via, err := n.choose(r.Context(), r.URL)
	if err != nil {
		return nil, err
	}
	if via == nil {
		return n.direct().RoundTrip(r)
	}
	if r.URL.Scheme == "https" {
		return n.proxied().RoundTrip(r) // The worker's proxy sees only the tunnel.
	}
	return n.sendUnencrypted(r, via)
}

// sendUnencrypted sends a request that carries the credentials of the worker's proxy, and keeps them out of the reply.
func (n *network) sendUnencrypted(r *http.Request, via *url.URL) (*http.Response, error) {
	if r.Method == http.MethodTrace {
		return nil, errors.New("TRACE is not sent through the worker's own proxy")
	}
	secrets := gateway.NewScrubber(proxyCredentials(via))
	response, err := n.proxied().RoundTrip(r)
	if err != nil {
		return nil, errors.New(secrets.Replace(err.Error())) // It may quote a malformed reply.
	}
	if response.StatusCode == http.StatusProxyAuthRequired {
		response.Body.Close()
		return nil, proxyRefusal(response.StatusCode)
	}
	if via.User == nil {
		return response, nil
	}
	if err := secrets.ScrubResponse(response); err != nil {
		return nil, err
	}
	return response, nil
}

// choose returns the worker's proxy for a target, after checking the target's addresses against the policy.
// It returns nil for a direct connection, whose address is checked as it is dialled.
func (n *network) choose(ctx context.Context, target *url.URL) (*url.URL, error) {
	via, err := n.upstream.proxyFor(target)
	if via == nil || err != nil {
		return nil, err
	}
	host, port := canonical(target.Hostname()), cmp.Or(target.Port(), proxyPorts[target.Scheme])
	allowed, err := n.allowsThroughProxy(ctx, host, port)
	if err != nil {
		return nil, err
	}
	if !allowed {
		return nil, n.policy.notPublic(host, port)
	}
	return via, nil
}

// allowsThroughProxy needs every address of the host to be allowed, since the worker's proxy may pick any of them.
func (n *network) allowsThroughProxy(ctx context.Context, host, port string) (bool, error) {
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return false, errors.New("its port is out of range")
	}
	own, err := publicnet.OwnAddresses()
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, _ := n.lookup(ctx, "ip", host) // In many companies only the proxy can resolve a public name.
	if len(addresses) == 0 {
		return publicnet.MayBePublic(host), nil
	}
	refused := func(addr netip.Addr) bool {
		return !n.policy.AllowPrivate.Allows(netip.AddrPortFrom(addr, uint16(number)), own)
	}
	return !slices.ContainsFunc(addresses, refused), nil
}
