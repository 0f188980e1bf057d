package preview

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/tunnel"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// keepWay is how long a vendor's URL and token are used before a worker is asked for them again.
	keepWay = time.Minute
	// keepReport bounds how often a crowd of failing requests has the sandbox asked about a port.
	keepReport = 250 * time.Millisecond
)

// upstreams sends requests to the servers in sandboxes.
type upstreams struct {
	workers workercall.Caller
	tunnels *tunnel.Dialer
	// tunnelled is for sandboxes that only their worker can reach, and linked for those that have URLs.
	tunnelled, linked *http.Transport
	ways              memo[wayKey, workercall.Way]
	reports           memo[tunnel.Target, workercall.PortReport]
	// heard has the linked ports that were found listening, and have not failed since.
	heard memo[tunnel.Target, struct{}]
}

type wayKey struct {
	tunnel.Target
	access contract.PortAccess
}

func newUpstreams(db *store.Store) (*upstreams, error) {
	tunnels, err := tunnel.NewDialer(db.JetStream.Conn())
	if err != nil {
		return nil, err
	}
	u := &upstreams{workers: workercall.Caller{Conn: db.JetStream.Conn()}, tunnels: tunnels}
	u.linked = http.DefaultTransport.(*http.Transport).Clone()
	// Node closes an idle connection after 5 s, and a request that crosses that close would be lost.
	u.tunnelled = &http.Transport{DialContext: u.dialForRequest, IdleConnTimeout: 4 * time.Second}
	for _, transport := range []*http.Transport{u.linked, u.tunnelled} {
		transport.DisableCompression, transport.MaxIdleConnsPerHost = true, 64
		transport.MaxResponseHeaderBytes = 256 << 10
	}
	return u, nil
}

func (u *upstreams) close() {
	u.tunnels.Close()
	u.tunnelled.CloseIdleConnections()
	u.linked.CloseIdleConnections()
}

// unsentError says that nothing of a request has reached the sandbox.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

func targetOf(env model.Environment, port int) tunnel.Target {
	return tunnel.Target{Tenant: env.Tenant, EnvironmentID: env.ID, Generation: env.Instance.Generation, Port: port}
}

// send makes one try. The origin is the preview's own.
func (u *upstreams) send(request *http.Request, env model.Environment, exposure model.Exposure, origin string) (*http.Response, error) {
	ctx, key := request.Context(), wayKey{targetOf(env, exposure.Port), exposure.Access}
	way, err := u.ways.get(ctx, key, keepWay, func() (workercall.Way, error) {
		asked := contract.ExposeRequest{EnvironmentID: env.ID, Port: exposure.Port, Access: exposure.Access}
		return call[workercall.Way](ctx, u.workers, env, workercall.PortRoute, asked)
	})
	if err != nil {
		return nil, unsentError{err}
	}
	out := request.Clone(context.WithValue(ctx, destinationKey{}, destination{env.Route(), key.Target}))
	if out.Body != nil {
		out.Body = io.NopCloser(out.Body) // A transport closes the body of a request that fails, but another try may need it.
	}
	if way.Link == nil {
		return u.throughTunnel(out, key.Target, origin)
	}
	if err := u.requireListening(ctx, env, exposure.Port); err != nil {
		return nil, unsentError{err}
	}
	reply, err := u.throughLink(out, *way.Link, exposure.Port, origin)
	if err == nil && reply.StatusCode != http.StatusBadGateway {
		return reply, nil
	}
	u.ways.forget(key)
	u.heard.forget(key.Target)
	if err != nil {
		return nil, err
	}
	// A vendor answers with 502 for a port that does not listen. If the port does, the reply is the server's own.
	if err := u.requireListening(ctx, env, exposure.Port); err != nil {
		reply.Body.Close()
		return nil, err
	}
	return reply, nil
}

// requireListening lets a request that cannot be repeated wait for a service that is starting, as after a wake.
// A vendor's proxy would take the request, and answer in a way that cannot be told from the server's own.
func (u *upstreams) requireListening(ctx context.Context, env model.Environment, port int) error {
	_, err := u.heard.get(ctx, targetOf(env, port), keepWay, func() (struct{}, error) {
		report, err := u.report(ctx, env, port)
		if err == nil && !report.Listening {
			err = providers.ErrNotListening
		}
		return struct{}{}, err
	})
	return err
}

func (u *upstreams) throughTunnel(out *http.Request, target tunnel.Target, origin string) (*http.Response, error) {
	// The transport pools connections by the URL's host, so that names the instance. It is never looked up.
	out.URL.Scheme, out.URL.Host = "http", fmt.Sprintf("%s.%d:%d", target.EnvironmentID, target.Generation, target.Port)
	out.Host = fmt.Sprintf("localhost:%d", target.Port)
	return translation{outside: origin, inside: "http://" + out.Host, port: target.Port}.roundTrip(u.tunnelled, out)
}

func (u *upstreams) throughLink(out *http.Request, link providers.Link, port int, origin string) (*http.Response, error) {
	base, err := url.Parse(link.URL)
	if err != nil {
		return nil, unsentError{err}
	}
	(&httputil.ProxyRequest{Out: out}).SetURL(base)
	maps.Copy(out.Header, link.Header)
	inside := base.Scheme + "://" + base.Host
	if link.Host != "" {
		inside = "http://" + link.Host
	}
	return translation{outside: origin, inside: inside, port: port}.roundTrip(u.linked, out)
}

// destination is where a request is going. It travels in the request's context, which is all that a transport gives its dialer.
type (
	destinationKey struct{}
	destination    struct {
		route  model.Route
		target tunnel.Target
	}
)

func (u *upstreams) dialForRequest(ctx context.Context, _, _ string) (net.Conn, error) {
	to := ctx.Value(destinationKey{}).(destination)
	conn, err := u.tunnels.Dial(ctx, to.route.Tokens(), to.target)
	if err != nil {
		return nil, unsentError{err}
	}
	return newReplyFirst(conn), nil
}

// report asks a worker whether a port listens, and how its service is doing.
func (u *upstreams) report(ctx context.Context, env model.Environment, port int) (workercall.PortReport, error) {
	return u.reports.get(ctx, targetOf(env, port), keepReport, func() (workercall.PortReport, error) {
		asked := contract.PortRequest{EnvironmentID: env.ID, Port: port}
		return call[workercall.PortReport](ctx, u.workers, env, workercall.PortState, asked)
	})
}

func call[Reply any](
	ctx context.Context, workers workercall.Caller, env model.Environment, op string, request any,
) (reply Reply, _ error) {
	data, err := workers.Call(ctx, env, op, 0, jsonx.MustMarshal(request))
	if err != nil {
		return reply, err
	}
	err = jsonx.Unmarshal(data, &reply)
	return reply, err
}
