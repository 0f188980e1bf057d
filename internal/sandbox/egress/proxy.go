package egress

import (
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/gateway"
)

// idleTimeout ends a tunnel without traffic, and the wait for a reply's headers. It is long because a model may think for long.
const idleTimeout = 30 * time.Minute

// gatewayMemory bounds what one sandbox's calls can make its proxy hold.
const gatewayMemory = 2 * gateway.MaxRequestBytes

// Proxy serves CONNECT, plain HTTP and routes for one sandbox.
type Proxy struct {
	policy  Policy
	routes  *Routes
	journal *Journal
	warn    func(contract.Warning)
	network *network
	gateway *gateway.Gateway
}

// NewProxy returns a proxy that calls warn for each refusal, before it answers.
func NewProxy(policy Policy, upstream Upstream, routes *Routes, journal *Journal, warn func(contract.Warning)) *Proxy {
	p := &Proxy{policy: policy, routes: routes, journal: journal, warn: warn, network: newNetwork(policy, upstream)}
	p.gateway = gateway.New(routeTransport{p}, gatewayMemory)
	return p
}

// Serve serves until the listener is closed, and then closes the connections that are not tunnels.
func (p *Proxy) Serve(listener *net.TCPListener) error {
	server := &http.Server{
		Handler:  gateway.HangUpOnPanic(http.HandlerFunc(p.serve)),
		ErrorLog: gateway.DiscardLog, ReadHeaderTimeout: time.Minute, MaxHeaderBytes: 128 << 10,
	}
	// In full duplex a reply may end before its request's body is read, which
	// spoils the connection for the next. A new one on loopback costs little.
	server.SetKeepAlivesEnabled(false)
	defer p.network.closeIdleConnections()
	defer server.Close()
	return server.Serve(limit(listener))
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	host := r.URL.Hostname()
	self := r.Context().Value(http.LocalAddrContextKey).(net.Addr).String()
	tunnels := r.Method == http.MethodConnect
	// A request for a route names no host, or names the proxy itself if its client ignores NO_PROXY.
	if !tunnels && (r.URL.Host == "" || r.URL.Host == self) {
		p.serveRoute(w, r, self)
		return
	}
	if !gateway.ValidHost(host) || (tunnels && r.URL.Port() == "") || (!tunnels && !isWeb(r.URL.Scheme)) {
		http.Error(w, "agentmesh: the proxy needs an http URL, or CONNECT with a host and a port, in ASCII", http.StatusBadRequest)
		return
	}
	if err := p.policy.checkHost(host); err != nil {
		p.fail(w, host, err)
		return
	}
	if tunnels {
		p.tunnel(w, r)
		return
	}
	p.forward(w, r)
}

func isWeb(scheme string) bool { return scheme == "http" || scheme == "https" }

// forward streams both ways, and follows no redirect.
func (p *Proxy) forward(w http.ResponseWriter, r *http.Request) {
	// Without full duplex, the reply's first byte closes the request's body, which may still be being sent.
	_ = http.NewResponseController(w).EnableFullDuplex() // It cannot fail on HTTP/1.
	through := httputil.ReverseProxy{
		Transport: p.network, FlushInterval: -1, ErrorLog: gateway.DiscardLog,
		// Pass the query on as it was sent, even if Go cannot parse it.
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { p.fail(w, r.URL.Hostname(), err) },
	}
	through.ServeHTTP(w, r)
}

// fail answers a request that could not be forwarded. A refusal by the policy also becomes a warning.
func (p *Proxy) fail(w http.ResponseWriter, host string, err error) {
	p.warnOfDenial(err)
	gateway.Unreachable(w, host, err)
}

func (p *Proxy) warnOfDenial(err error) {
	if denied, ok := errors.AsType[*denial](err); ok {
		p.warn(contract.Warning{Code: contract.WarningEgressDenied, Message: denied.Error()})
	}
}
