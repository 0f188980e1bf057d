// Package relay runs the gateway in a bridge, for sandboxes that have no egress proxy of the mesh's.
//
// It holds no state. For each request it reads the records from their leader, so a turn's end and a new sandbox take effect at once.
package relay

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// tenantMemory bounds what one tenant's calls can make a bridge hold.
	tenantMemory = 8 * gateway.MaxRequestBytes
	// longestRequest bounds a call of a model, a fetch or a push.
	longestRequest = time.Hour
)

// Config holds the settings of a bridge's gateway.
type Config struct {
	// AllowPrivate lists the addresses that models and repositories may have, besides public ones.
	AllowPrivate publicnet.Rules
	Upstream     egress.Upstream
}

// Server serves the requests below [gateway.BridgePath].
type Server struct {
	db        *store.Store
	spending  *workflow.Spending
	transport http.RoundTripper
	// gateways has one for each tenant, so that no tenant's calls wait for another's memory.
	gateways sync.Map
	// Close ends the idle connections to models and repositories.
	Close func()
}

// NewServer returns a server, which must be closed.
func NewServer(db *store.Store, spending *workflow.Spending, config Config) *Server {
	s := &Server{db: db, spending: spending}
	s.transport, s.Close = egress.NewTransport(config.AllowPrivate, config.Upstream)
	return s
}

// errNoRoute is the answer to a sandbox whose token is good, but no longer opens what it asks for.
var errNoRoute = errors.New("no such route is open; a model's ends with its turn, and all end with their sandbox")

// ServeHTTP serves /gateway/TENANT/ENVIRONMENT/ROUTE and the paths below it.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A reply is written by somebody else's server, and must not pass for a page of the bridge's.
	w.Header().Set("Content-Security-Policy", "sandbox")
	connection, deadline := http.NewResponseController(w), time.Now().Add(longestRequest)
	names := append(strings.SplitN(strings.TrimPrefix(r.URL.EscapedPath(), gateway.BridgePath), "/", 4), "", "")
	tenant, environmentID, route := names[0], names[1], names[2]
	tokens := gateway.Tokens(r.Header)
	given := slices.IndexFunc(tokens, func(text string) bool { return token.WasForRoute(s.db.Keyring, environmentID, route, text) })
	if given < 0 || events.CheckTenant(tenant) != nil {
		http.Error(w, "agentmesh: the gateway needs the token that the mesh has given for this route", http.StatusForbidden)
		return
	}
	_, _ = connection.SetReadDeadline(deadline), connection.SetWriteDeadline(deadline) // If this fails, so does the request.

	base := gateway.BridgePath + tenant + "/" + environmentID + "/" + route
	x := exchange{Server: s, w: w, r: r, base: base, path: strings.TrimPrefix(r.URL.EscapedPath(), base)}
	err := x.serve(tenant, environmentID, route, tokens[given])
	switch {
	case err == nil:
	case errors.Is(err, errNoRoute) || store.IsMissing(err):
		http.Error(w, "agentmesh: "+errNoRoute.Error(), http.StatusForbidden)
	case contract.CodeOf(err) == contract.InvalidArgument:
		http.Error(w, "agentmesh: "+contract.Public(err).Message, http.StatusBadRequest)
	default:
		zerolog.Ctx(r.Context()).Warn().Err(err).Msg("the gateway could not read its records")
		http.Error(w, "agentmesh: the gateway cannot read its records just now; try again", http.StatusServiceUnavailable)
	}
}

// exchange is one request that has a sandbox's token. Its methods return an error only if they have written nothing.
type exchange struct {
	*Server
	w http.ResponseWriter
	r *http.Request
	// base is the route's path, and path the rest of the request's.
	base, path string
	env        model.Environment
}

func (x exchange) serve(tenant, environmentID, route, routeToken string) error {
	row, err := x.db.Environments.Get(x.r.Context(), tenant, environmentID)
	if err != nil {
		return err
	}
	x.env = row.Value
	runs := !x.env.Status().Gone() && x.env.Status() != contract.EnvironmentStopped
	if !runs || routeToken != token.ForRoute(x.db.Keyring, x.env, route) {
		return errNoRoute
	}
	if route == workspace.GitRouteName {
		return x.serveGit()
	}
	return x.serveModel(route)
}

func (x exchange) gateway() *gateway.Gateway {
	found, known := x.gateways.Load(x.env.Tenant)
	if !known {
		found, _ = x.gateways.LoadOrStore(x.env.Tenant, gateway.New(x.transport, tenantMemory))
	}
	return found.(*gateway.Gateway)
}

func (x exchange) serveGit() error {
	options, _ := workspace.Check(x.env.Input.Workspace)
	if options.Push == nil {
		return errNoRoute
	}
	secret, _, err := x.db.Secrets.Get(x.r.Context(), x.env.Tenant, options.Secret)
	if err != nil {
		return err
	}
	route, err := gateway.NewRoute(workspace.GitRoute(x.env.Input.Workspace, secret.Value, token.ForClone(x.db.Keyring, x.env)))
	if err != nil {
		return err
	}
	provider, _, err := x.db.Providers.Get(x.r.Context(), x.env.Provider)
	if err == nil {
		x.gateway().Serve(x.w, x.r, route, provider.PublicURL+x.base, x.path, nil)
	}
	return err
}

func (x exchange) serveModel(alias string) error {
	ctx := x.r.Context()
	listed, err := x.db.AgentsOn(x.env.Route()).Get(ctx, x.env.Instance.SandboxID)
	if err != nil {
		return err
	}
	tally, err := x.db.Tallies().Get(ctx, x.env.Tenant, listed.RunIn(agents.ProcessOf(alias)))
	if err != nil {
		return err
	}
	if tally.Route == nil || tally.EnvironmentID != x.env.ID || tally.Generation != x.env.Instance.Generation {
		return errNoRoute
	}
	route, err := gateway.NewRoute(*tally.Route)
	if err != nil {
		return err
	}

	open, shut := context.WithCancel(ctx)
	defer shut()
	stopWatching := wait.Go(ctx, func(ctx context.Context) {
		for wait.Sleep(ctx, 100*time.Millisecond) == nil { // The pause also keeps this read from delaying the request.
			if _, err := x.db.Tallies().Await(ctx, tally.Terms, func(tally model.Tally) bool { return tally.Shut }); err == nil {
				shut()
				return
			}
		}
	})
	defer stopWatching()
	r, stop := gateway.Until(open, x.w, x.r)
	defer stop()
	x.gateway().Serve(x.w, r, route, "", x.path, newMeter(ctx, x.spending, tally))
	return nil
}
