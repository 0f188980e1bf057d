// Package preview shows the servers in sandboxes to browsers, each on a host name of its own.
//
// A coordinator gives out the names and their tokens (names.go). Any bridge serves them, with a [Server]. A request is checked
// against the port's record (access.go), wakes the environment if need be (visit.go), and is passed on by a reverse proxy (rewrite.go)
// through a tunnel to the worker or to a vendor's own URL (upstream.go). If it gets no reply, the viewer gets a notice (notice.go).
package preview

import (
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
)

// These bound the requests and connections that one bridge has open, and so the memory that stalled viewers can take.
const (
	maxOpenPerPreview = 1024
	maxOpenPerTenant  = 4096
)

// Server is the part of a bridge that reaches the ports of sandboxes.
type Server struct {
	db        *store.Store
	gate      workflow.Gate
	names     Names
	upstreams *upstreams

	openPerPreview *counts[address]
	openPerTenant  *counts[string]
	// These hold recent copies of records, for connections that are open. A new request reads the store.
	recentPorts        memo[string, model.Ports]
	recentEnvironments memo[string, model.Environment]
}

// NewServer returns a server for the previews below a domain. Without a domain it can still [Server.Forward].
func NewServer(db *store.Store, gate workflow.Gate, domain Domain) (*Server, error) {
	upstreams, err := newUpstreams(db)
	if err != nil {
		return nil, err
	}
	return &Server{
		db: db, gate: gate, names: NewNames(db, domain), upstreams: upstreams,
		openPerPreview: newCounts[address](maxOpenPerPreview), openPerTenant: newCounts[string](maxOpenPerTenant),
	}, nil
}

// Close ends all connections to sandboxes.
func (s *Server) Close() { s.upstreams.close() }

// ServeHTTP answers a request for a host that the domain [Domain.Claims].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer telemetry.Hold(telemetry.Viewers, "preview")()
	if err := s.serve(w, r); err != nil {
		refuse(w, r, err)
	}
}

func refuse(w http.ResponseWriter, r *http.Request, err error) {
	why, known := errors.AsType[notice](err)
	if r.Context().Err() != nil {
		why = noticeUnreachable // The viewer has left, or the bridge is stopping.
	} else if !known {
		zerolog.Ctx(r.Context()).Warn().Err(err).Msg("a preview failed")
		why = noticeUnreachable
	}
	telemetry.PreviewRequests.WithLabelValues(why.code).Inc()
	why.write(w, r)
}

// serve returns an error only if it has written nothing.
func (s *Server) serve(w http.ResponseWriter, r *http.Request) error {
	at, known := s.names.parse(r.Host)
	if !known {
		return noticeClosed
	}
	if !s.openPerPreview.enter(at) {
		return noticeBusy
	}
	defer s.openPerPreview.leave(at)

	ports, err := s.db.Ports().At(r.Context(), at.site)
	if err != nil {
		return err
	}
	v := &visit{server: s, request: r, at: at, origin: s.names.domain.scheme + "://" + r.Host}
	if answered, err := v.authorize(w, ports); answered || err != nil {
		return err
	}
	if !s.openPerTenant.enter(ports.Tenant) {
		return noticeBusy
	}
	defer s.openPerTenant.leave(ports.Tenant)
	v.pass(w)
	return nil
}

// pass proxies the request. It returns when the reply is complete, or may no longer go on.
func (v *visit) pass(w http.ResponseWriter) {
	ctx, end := context.WithCancelCause(v.request.Context())
	defer end(nil)
	viewer := newViewer(ctx, func() { end(noticeTooSlow) }, w, v.request)
	defer viewer.finish()
	v.viewer, v.end, v.stopWatching = viewer, func() { end(nil) }, func() {}
	defer func() { v.stopWatching() }()

	// The proxy clears the headers after an interim reply, and the viewer's new cookie may be among them.
	ours := w.Header().Clone()
	proxy := &httputil.ReverseProxy{
		Rewrite: rewriteRequest, Transport: v, BufferPool: buffers{}, ErrorLog: quiet,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			maps.Copy(w.Header(), ours)
			if errors.Is(context.Cause(ctx), noticeTooSlow) {
				err = noticeTooSlow
			}
			refuse(viewer, v.request, err)
		},
		ModifyResponse: func(reply *http.Response) error {
			telemetry.PreviewRequests.WithLabelValues("answered").Inc()
			maps.Copy(w.Header(), ours)
			rewriteReply(reply, v.exposure.Access)
			v.staysOpen.Store(staysOpen(reply))
			viewer.answered.Store(true)
			return nil
		},
	}
	request := v.request.WithContext(ctx)
	request.Body = viewer
	proxy.ServeHTTP(viewer, request)
}

// quiet drops the proxy's complaints, since a viewer that leaves in the middle of a reply is no news.
var quiet = log.New(io.Discard, "", 0)

const bufferBytes = 64 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// buffers is an [httputil.BufferPool].
type buffers struct{}

func (buffers) Get() []byte       { return bufferPool.Get().(*[bufferBytes]byte)[:] }
func (buffers) Put(buffer []byte) { bufferPool.Put((*[bufferBytes]byte)(buffer)) }
