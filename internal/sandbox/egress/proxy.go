package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// idleTimeout ends a tunnel without traffic, and the wait for a reply's headers. It is long because a model may think for long.
const idleTimeout = 30 * time.Minute

// discardLog drops net/http's log messages, which may quote what a model's server sent.
var discardLog = log.New(io.Discard, "", 0)

// connKey is the key of the sandbox's connection in a request's context.
type connKey struct{}

// Proxy serves CONNECT, plain HTTP and routes for one sandbox.
type Proxy struct {
	policy  Policy
	routes  *Routes
	warn    func(contract.Warning)
	network *network
}

// NewProxy returns a proxy that calls warn for each refusal, before it answers.
func NewProxy(policy Policy, upstream Upstream, routes *Routes, warn func(contract.Warning)) *Proxy {
	return &Proxy{policy: policy, routes: routes, warn: warn, network: newNetwork(policy, upstream)}
}

// Serve serves until the listener is closed, and then closes the connections that are not tunnels.
func (p *Proxy) Serve(listener *net.TCPListener) error {
	server := &http.Server{
		Handler: http.HandlerFunc(p.serve), ErrorLog: discardLog, ReadHeaderTimeout: time.Minute, MaxHeaderBytes: 128 << 10,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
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
		p.serveRoute(w, r)
		return
	}
	if !validHost(host) || (tunnels && r.URL.Port() == "") || (!tunnels && !isWeb(r.URL.Scheme)) {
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
	p.forward(w, r, &httputil.ReverseProxy{
		// Pass the query on as it was sent, even if Go cannot parse it.
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { p.fail(w, host, err) },
	})
}

func isWeb(scheme string) bool { return scheme == "http" || scheme == "https" }

// forward streams both ways, and follows no redirect.
func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, through *httputil.ReverseProxy) {
	// Without full duplex, the reply's first byte closes the request's body, which may still be being sent.
	_ = http.NewResponseController(w).EnableFullDuplex() // It cannot fail on HTTP/1.
	through.Transport, through.FlushInterval, through.ErrorLog = p.network, -1, discardLog
	// A reply that breaks off ends ServeHTTP with a panic. The server would then wait for the rest of the
	// request's body before it hung up, and a client that was waiting for the reply would never learn of the break.
	broken := true
	defer func() {
		if broken {
			r.Context().Value(connKey{}).(net.Conn).Close()
		}
	}()
	through.ServeHTTP(w, r)
	broken = false
}

// fail answers a request that could not be forwarded. A refusal by the policy also becomes a warning.
func (p *Proxy) fail(w http.ResponseWriter, host string, err error) {
	if denied, ok := errors.AsType[*denial](err); ok {
		p.warn(contract.Warning{Code: contract.WarningEgressDenied, Message: denied.Error()})
		http.Error(w, "agentmesh: "+denied.Error(), http.StatusForbidden)
		return
	}
	http.Error(w, fmt.Sprintf("agentmesh: cannot reach %s: %v", host, err), http.StatusBadGateway)
}
