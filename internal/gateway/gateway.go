// Package gateway passes a sandbox's requests on to its model and its git repository. It adds the credentials,
// so that the sandbox never has them, meters each call of a model, and lets a push change only some branches.
//
// It runs in the egress proxy of a local sandbox, and in the bridge for sandboxes elsewhere. Those two find a request's route,
// decide which addresses it may reach, and keep the books. This package stores nothing.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/providers"
)

// The headers in which git gives its tokens to the gateway. Git and Git LFS use Authorization for purposes of their own.
const (
	// TokenHeader has the sandbox's token, if the gateway is a bridge's.
	TokenHeader = "Agentmesh-Token"
	// CloneHeader has [providers.GitAccess.CloneToken].
	CloneHeader = "Agentmesh-Clone"
)

// BridgePath is the path on a bridge below which each tenant, then each environment, and then each route has its name.
const BridgePath = "/gateway/"

// Meter keeps the books of one route's calls.
type Meter interface {
	// Begin returns nil if a call may go out. A [Refusal] is shown to the sandbox, and any other error asks it to try again.
	Begin(ctx context.Context, call providers.Call) error
	// End follows every Begin, whatever that returned. The sandbox gets the end of the reply only afterwards,
	// so its next call finds this one in the books.
	End(call providers.Call)
}

// Refusal says why a call must not go out, now or later.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Denial is an error of the transport which says that the sandbox may not reach an address.
type Denial interface {
	error
	Denied()
}

// Gateway serves routes.
type Gateway struct {
	transport http.RoundTripper
	// memory bounds the bytes of all the requests and replies that are held at once.
	memory *semaphore.Weighted
}

// New returns a gateway that holds up to memory bytes, which must be more than [MaxRequestBytes]. Further calls are told to try again.
func New(transport http.RoundTripper, memory int64) *Gateway {
	return &Gateway{transport: transport, memory: semaphore.NewWeighted(memory)}
}

// Serve answers a request to a route, whose URL in the sandbox is base. path is the escaped rest of the request's path.
// A route to a repository needs no meter.
func (g *Gateway) Serve(w http.ResponseWriter, r *http.Request, route *Route, base, path string, meter Meter) {
	switch {
	case r.Method == http.MethodTrace || leavesRoute(path): // A reply to TRACE would repeat the headers, and so the key.
		http.Error(w, "agentmesh: a route takes only paths below it, and no TRACE", http.StatusBadRequest)
	case strings.EqualFold(r.Header.Get("Upgrade"), "websocket"): // Clients take this status as a reason to use HTTP instead.
		http.Error(w, "agentmesh: a route cannot meter a WebSocket; use HTTP", http.StatusUpgradeRequired)
	case route.Git != nil:
		g.serveGit(w, r, route, base, path)
	default:
		g.serveModel(w, r, route, path, meter)
	}
}

// DiscardLog drops net/http's log messages, which may quote what a server sent.
var DiscardLog = log.New(io.Discard, "", 0)

// exchange is one request that is passed on.
type exchange struct {
	route  *Route
	target *url.URL
	// header chooses which of the sandbox's headers are sent.
	header func(http.Header)
	// replied sees the reply once it is scrubbed, and failed the reason why there is none. Either may be nil.
	replied func(*http.Response) error
	failed  func(error)
}

// forward streams both ways, and follows no redirect.
func (g *Gateway) forward(w http.ResponseWriter, r *http.Request, x exchange) {
	// Without full duplex, the reply's first byte closes the request's body, which may still be being sent.
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 has it anyway.
	proxy := httputil.ReverseProxy{
		Transport: g.transport, FlushInterval: -1, ErrorLog: DiscardLog,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Host = x.target, ""
			x.header(r.Out.Header)
			r.Out.Header.Del("Upgrade")
			r.Out.Header.Del("Connection")
			r.Out.Header.Set("Accept-Encoding", "identity") // A compressed reply could be neither scrubbed nor metered.
			for name, value := range x.route.Header {
				r.Out.Header.Set(name, value)
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if err := x.route.secrets.ScrubResponse(response); err != nil || x.replied == nil {
				return err
			}
			return x.replied(response)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if x.failed != nil {
				x.failed(err)
			}
			if _, denied := errors.AsType[Denial](err); !denied {
				err = errors.New(x.route.secrets.Replace(err.Error())) // It may quote a malformed reply.
			}
			Unreachable(w, x.target.Hostname(), err)
		},
	}
	proxy.ServeHTTP(w, r)
}

// Unreachable answers a request that could not be passed on to a host.
func Unreachable(w http.ResponseWriter, host string, err error) {
	if denial, denied := errors.AsType[Denial](err); denied {
		http.Error(w, "agentmesh: "+denial.Error(), http.StatusForbidden)
		return
	}
	http.Error(w, fmt.Sprintf("agentmesh: cannot reach %s: %v", host, err), http.StatusBadGateway)
}

// HangUpOnPanic wraps a handler that proxies. A reply that breaks off ends such a handler with a panic. The server would then
// wait for the rest of the request's body before it hung up, and a client that was waiting for the reply would never learn of the break.
func HangUpOnPanic(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		broken := true
		defer func() {
			if !broken {
				return
			}
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				conn.Close()
			}
		}()
		handler.ServeHTTP(w, r)
		broken = false
	})
}

// Until returns a request that is cut off when its route is closed, even if the sandbox has stalled.
// The handler must call stop before it returns.
func Until(open context.Context, w http.ResponseWriter, r *http.Request) (_ *http.Request, stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	cutOff := make(chan struct{})
	unregister := context.AfterFunc(open, func() {
		defer close(cutOff)
		cancel()
		connection, soon := http.NewResponseController(w), time.Now().Add(2*linger)
		_, _ = connection.SetReadDeadline(soon), connection.SetWriteDeadline(soon) // If this fails, the connection is closed already.
	})
	return r.WithContext(ctx), func() {
		if !unregister() {
			<-cutOff
		}
		cancel()
	}
}
