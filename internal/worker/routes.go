package worker

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/providers"
)

// providerRoute is a route in a provider's own gateway.
type providerRoute struct {
	gateway         providers.Gateway
	sandboxID, name string
	budgeted        bool
}

// routeAtProvider returns a route of a sandbox, or nil if the provider has no gateway.
func routeAtProvider(w *worker, sandboxID, name string, terms *model.Terms) agents.Gateway {
	if !w.sandboxes.descriptor.Gateway {
		return nil
	}
	return providerRoute{w.sandboxes.provider.(providers.Gateway), sandboxID, name, terms != nil && terms.Budgeted()}
}

func (r providerRoute) Open(ctx context.Context, route providers.Route) (agents.Endpoint, error) {
	route.Budgeted = r.budgeted
	url, err := r.gateway.OpenRoute(ctx, r.sandboxID, r.name, route)
	return agents.Endpoint{URL: url}, err
}

func (r providerRoute) Close(ctx context.Context) error {
	return r.gateway.CloseRoute(ctx, r.sandboxID, r.name)
}

func (providerRoute) Location() string { return "the provider's" }

// bridgeRoute is a route in the bridges' gateway. A turn's is a part of its tally. Any other needs no record of its own.
type bridgeRoute struct {
	*worker
	env model.Environment
	// terms is nil unless the route is a turn's.
	terms *model.Terms
}

// routeOf returns a route that the mesh's own gateway serves if it can, and otherwise the provider's, or nil.
func routeOf(w *worker, env model.Environment, name string, terms *model.Terms) agents.Gateway {
	if catalog.UsesBridges(w.sandboxes.descriptor, env) {
		return bridgeRoute{w, env, terms}
	}
	return routeAtProvider(w, env.Instance.SandboxID, name, terms)
}

func (r bridgeRoute) Open(ctx context.Context, route providers.Route) (agents.Endpoint, error) {
	if route.OwnKey {
		return agents.Endpoint{}, errGatewayChanged
	}
	if _, err := gateway.NewRoute(route); err != nil {
		return agents.Endpoint{}, err
	}
	url := r.Location() + gateway.BridgePath + r.env.Tenant + "/" + r.env.ID + "/" + route.Alias
	err := r.change(ctx, func(tally *model.Tally) error { return tally.Open(route, r.env.Instance.Generation) })
	return agents.Endpoint{URL: url, Token: token.ForRoute(r.db.Keyring, r.env, route.Alias)}, err
}

func (r bridgeRoute) Close(ctx context.Context) error { return r.change(ctx, (*model.Tally).ShutRoute) }

func (r bridgeRoute) Location() string { return r.sandboxes.descriptor.PublicURL }

// change drops the type of the store's error, which a backend would take for a refusal by the sandbox.
func (r bridgeRoute) change(ctx context.Context, change func(*model.Tally) error) error {
	if r.terms == nil {
		return nil
	}
	_, err := r.db.Tallies().Change(ctx, *r.terms, change)
	return providerError("change the turn's route", err)
}

// routeTokens returns the tokens for the bridges' gateway that a turn's sandbox may hold, so that its log can mask them.
func routeTokens(ctx context.Context, w *worker, env model.Environment, runID string) (tokens []string, _ error) {
	if !catalog.UsesBridges(w.sandboxes.descriptor, env) {
		return nil, nil
	}
	listed, err := w.warm.records.Get(ctx, env.Instance.SandboxID)
	routes := []string{workspace.GitRouteName, agents.AliasOf(runID), agents.AliasOf(spareName(env))}
	for _, process := range listed.Processes {
		routes = append(routes, agents.AliasOf(process.Name))
	}
	for _, route := range routes {
		tokens = append(tokens, token.ForRoute(w.db.Keyring, env, route))
	}
	return tokens, err
}

var errGatewayChanged = contract.Errorf(contract.Unsupported,
	"the gateway that the turn was admitted with is not there; give all the provider's workers one --public-url, and send a new turn")
