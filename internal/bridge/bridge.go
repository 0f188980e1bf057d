// Package bridge serves the mesh over HTTP, server-sent events and WebSocket.
// It passes commands to the coordinators and reads logs by itself. It holds no
// state, so a client can leave one bridge and resume on another.
package bridge

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/bridge/apidoc"
	"github.com/agentmesh/agentmesh/internal/bridge/console"
	"github.com/agentmesh/agentmesh/internal/bridge/relay"
	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/preview"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// ioTimeout is how long a peer may take to send a request or to accept one
	// write. A reader that stalls longer is disconnected, and can resume.
	ioTimeout = 30 * time.Second
	// pageSize is the most events in one write.
	pageSize = 1000
	// shutdownGrace is how long requests get to finish their replies when the bridge stops.
	shutdownGrace = 2 * time.Second
)

// Config holds a bridge's settings.
type Config struct {
	// Tokens are full-access bearer tokens besides the registered ones, each as "tenant:token".
	Tokens []string
	// AllowedOrigins are the pages, besides the bridge's own, that may use it.
	AllowedOrigins []string
	// PreviewDomain, if set, is the domain below which the bridge serves previews.
	PreviewDomain preview.Domain
	// Gateway says how the bridge reaches sandboxes' models and repositories.
	Gateway relay.Config
	// Heartbeat is the longest silence on a stream. Keep it below the idle limit of any proxy in front.
	Heartbeat time.Duration
	// CreateWait is the coordinators' setting of that name.
	CreateWait time.Duration
	// DrainTimeout is how long a bridge that is stopping waits for its execs, and for the requests in its gateway.
	DrainTimeout time.Duration
}

// DefaultConfig returns the documented defaults.
func DefaultConfig() Config {
	return Config{Heartbeat: 15 * time.Second, CreateWait: contract.DefaultCreateWait}
}

type bridge struct {
	config   Config
	db       *store.Store
	steps    workflow.Steps
	workers  workercall.Caller
	tokens   tokens
	origins  origins
	previews *preview.Server
	gateway  *relay.Server
	// transfers has a semaphore for each tenant.
	transfers sync.Map
	// serving is held for reading by every handler, so that Run can wait for them all. http.Server does not wait for
	// handlers whose connection it has closed, or that have upgraded theirs.
	serving sync.RWMutex
	// sockets counts the open WebSockets. Each outlives its handler, and ends when lifetime does.
	sockets  sync.WaitGroup
	lifetime context.Context
}

// Run serves until ctx ends, and closes the listener. It calls ready once requests are being answered.
func Run(ctx context.Context, db *store.Store, listener net.Listener, config Config, ready func()) error {
	defer listener.Close()
	tokens, err := parseTokens(config.Tokens)
	if err != nil {
		return err
	}
	origins, err := parseOrigins(config.AllowedOrigins, config.PreviewDomain)
	if err != nil {
		return err
	}
	if config.Heartbeat <= 0 {
		return errors.New("the heartbeat must be positive")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := jsio.Await(ctx, func() error { return db.Upgrade(ctx) }); err != nil {
		return err
	}
	if err := jsio.Await(ctx, func() error { return db.Tenants.Refresh(ctx) }); err != nil {
		return err
	}
	stopRefreshing := wait.Every(ctx, store.TenantRefresh, func(ctx context.Context) {
		_ = db.Tenants.Refresh(ctx) // If this fails, so do the reads of requests, which report it.
	})
	defer stopRefreshing()
	b := &bridge{
		config: config, db: db, steps: workflow.New(db), workers: workercall.Caller{Conn: db.JetStream.Conn()},
		tokens: tokens, origins: origins, lifetime: ctx,
	}
	if b.previews, err = preview.NewServer(db, b.steps.Gate, config.PreviewDomain); err != nil {
		return err
	}
	defer b.previews.Close()
	b.gateway = relay.NewServer(db, b.steps.Spending, config.Gateway)
	defer b.gateway.Close()
	server := b.newServer()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	ready()

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	cancel()
	grace, cancelGrace := context.WithTimeout(context.WithoutCancel(ctx), b.config.DrainTimeout+shutdownGrace)
	defer cancelGrace()
	if server.Shutdown(grace) != nil {
		server.Close()
	}
	b.serving.Lock()
	defer b.serving.Unlock()
	b.sockets.Wait()
	return err
}

func (b *bridge) newServer() *http.Server {
	api := b.routes()
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			b.serving.RLock()
			defer b.serving.RUnlock()
			switch {
			case b.config.PreviewDomain.Claims(r.Host):
				b.previews.ServeHTTP(w, r)
			case strings.HasPrefix(r.URL.Path, gateway.BridgePath):
				b.serveGateway(w, r)
			default:
				api.ServeHTTP(w, r)
			}
		}),
		BaseContext: func(net.Listener) context.Context { return b.lifetime },
		// These two bound every request, also one that is refused unread. A route that may take longer moves its own deadlines.
		ReadTimeout:    ioTimeout,
		WriteTimeout:   ioTimeout,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 32 << 10,
		ErrorLog:       log.New(zerolog.Ctx(b.lifetime), "", 0),
	}
}

// serveGateway lets a request go on while the bridge drains, because an agent whose reply is cut pays for it again.
func (b *bridge) serveGateway(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := wait.Outlive(r.Context(), b.config.DrainTimeout)
	defer cancel()
	unregister := context.AfterFunc(r.Context(), func() {
		if b.lifetime.Err() == nil { // It is the sandbox that has hung up.
			cancel()
		}
	})
	defer unregister()
	gateway.HangUpOnPanic(b.gateway).ServeHTTP(w, r.WithContext(ctx))
}

// handlerFunc serves a route. It may return an error only if it has written nothing, and the error is then sent as the
// reply.
type handlerFunc func(http.ResponseWriter, *http.Request) error

func (b *bridge) routes() http.Handler {
	mux, attachments := http.NewServeMux(), newAttachments(b)
	for pattern, handle := range map[string]handlerFunc{
		"POST /v1/{op}":                                                b.serveCommand,
		"GET /v1/turns/{runId}/events":                                 b.serveEvents,
		"GET /v1/turns/{runId}/ui":                                     b.serveUIStream,
		"POST /v1/environments/{environmentId}/chat":                   b.serveChat,
		"GET /v1/environments/{environmentId}/chat/{chatId}/stream":    b.resumeChat,
		"PUT /v1/environments/{environmentId}/files":                   b.transferring(b.upload),
		"GET /v1/environments/{environmentId}/files":                   b.transferring(b.download),
		"PUT /v1/environments/{environmentId}/attachments":             attachments.upload,
		"GET /v1/environments/{environmentId}/attachments":             attachments.list,
		"GET /v1/environments/{environmentId}/attachments/{sha256}":    attachments.download,
		"DELETE /v1/environments/{environmentId}/attachments/{sha256}": attachments.delete,
		"GET /v1/environments/{environmentId}/ports/{port}":            b.serveForward,
		"PUT /v1/images":        b.transferring(b.importImage),
		"GET /v1/ws":            b.serveSocket,
		"GET /v1/openapi.json":  serveDocument(apidoc.OpenAPI),
		"GET /v1/asyncapi.json": serveDocument(apidoc.AsyncAPI),
		"GET /healthz":          serveDocument(`{"status":"ok"}`),
		"GET /readyz":           b.serveReady,
		"OPTIONS /v1/":          servePreflight,
		"/":                     b.serveConsole,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("X-Content-Type-Options", "nosniff")
			r, body := watchBody(r)
			err := b.origins.admit(w, r)
			if err == nil {
				err = handle(w, r)
			}
			switch {
			case err != nil && body.unread:
				b.refuseUnread(w, r, public(r.Context(), err))
			case err != nil:
				writeError(w, public(r.Context(), err))
			}
		})
	}
	return mux
}

func (b *bridge) serveReady(w http.ResponseWriter, r *http.Request) error {
	if err := b.db.Ping(r.Context()); err != nil {
		return err
	}
	return serveDocument(`{"status":"ok"}`)(w, r)
}

// serveConsole gets every request that matches no other route.
func (b *bridge) serveConsole(w http.ResponseWriter, r *http.Request) error {
	if console.Serve(w, r, b.config.PreviewDomain.String()) {
		return nil
	}
	return contract.Errorf(contract.NotFound,
		"there is no such route; a command is POST /v1/<operation>, and GET /v1/openapi.json has the others")
}

func serveDocument(document string) handlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) error {
		writeJSON(w, http.StatusOK, []byte(document))
		return nil
	}
}

// public returns what the caller is told of err, and logs what is withheld.
func public(ctx context.Context, err error) *contract.Error {
	refusal := contract.Public(err)
	if refusal.Code == contract.Internal {
		zerolog.Ctx(ctx).Error().Err(err).Msg("request failed")
	}
	return refusal
}

var httpStatus = map[contract.Code]int{
	contract.InvalidArgument:     http.StatusBadRequest,
	contract.CursorInvalid:       http.StatusBadRequest,
	contract.Unauthenticated:     http.StatusUnauthorized,
	contract.PermissionDenied:    http.StatusForbidden,
	contract.NotFound:            http.StatusNotFound,
	contract.FailedPrecondition:  http.StatusConflict,
	contract.Gone:                http.StatusGone,
	contract.CursorExpired:       http.StatusGone,
	contract.TooLarge:            http.StatusRequestEntityTooLarge,
	contract.IdempotencyConflict: http.StatusUnprocessableEntity,
	contract.Unsupported:         http.StatusUnprocessableEntity,
	contract.ResourceExhausted:   http.StatusTooManyRequests,
	contract.ProviderFailed:      http.StatusBadGateway,
	contract.OutcomeUnknown:      http.StatusBadGateway,
	contract.Unavailable:         http.StatusServiceUnavailable,
	contract.DeadlineExceeded:    http.StatusGatewayTimeout,
}

func writeError(w http.ResponseWriter, refusal *contract.Error) {
	status, known := httpStatus[refusal.Code]
	if !known {
		status = http.StatusInternalServerError
	}
	if pause := refusal.Details.RetryAfter.Duration(); pause > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int((pause+time.Second-1)/time.Second)))
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeJSON(w, status, jsonx.MustMarshal(contract.ErrorBody{Error: refusal}))
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)+1))
	writeStatus(w, status)
	_, _ = w.Write(append(body, '\n')) // Nobody is left to tell if this fails.
}

// writeStatus begins a reply. It restarts the write deadline, so that the peer has all of ioTimeout however long the
// request took.
func writeStatus(w http.ResponseWriter, status int) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ioTimeout))
	w.WriteHeader(status)
}
