package worker

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/token"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// gitRoute is the route from an environment that has gitPush to its repository.
type gitRoute struct {
	*worker
	env    model.Environment
	secret string
}

// gitRouteOf reports false for an environment that has no such route.
func gitRouteOf(w *worker, env model.Environment) (gitRoute, bool) {
	options, _ := workspace.Check(env.Input.Workspace)
	return gitRoute{w, env, options.Secret}, options.Push != nil && w.sandboxes.descriptor.HasMeshGateway()
}

// open opens the route with the secret's present value.
func (g gitRoute) open(ctx context.Context, cloneToken string) (endpoint agents.Endpoint, _ error) {
	secret, _, err := g.db.Secrets.Get(ctx, g.env.Tenant, g.secret)
	if err != nil {
		return endpoint, providerError("read git's secret", err)
	}
	route := workspace.GitRoute(g.env.Input.Workspace, secret.Value, cloneToken)
	gateway := routeOf(g.worker, g.env, workspace.GitRouteName, nil)
	if gateway == nil {
		return endpoint, errGatewayChanged
	}
	route.Alias = workspace.GitRouteName
	err = g.sandboxes.call(ctx, "open_route", providerTimeout, func(ctx context.Context) (err error) {
		endpoint, err = gateway.Open(ctx, route)
		return err
	})
	return endpoint, err
}

// connect opens the route of an instance that is starting, and sends its origin there. It returns what a clone needs.
func (g gitRoute) connect(ctx context.Context) (login workspace.GitLogin, err error) {
	login.CloneToken = token.ForClone(g.db.Keyring, g.env)
	if login.Gateway, err = g.open(ctx, login.CloneToken); err != nil {
		return login, err
	}
	return login, changeOrigin(ctx, g.worker, g.env, workspace.RouteOriginScript(g.env.Input.Workspace, login.Gateway))
}

// dropInheritedGitRoute takes the token of its source's sandbox out of a fork.
func dropInheritedGitRoute(ctx context.Context, w *worker, env model.Environment) error {
	if w.sandboxes.descriptor.PublicURL == "" {
		return nil
	}
	return changeOrigin(ctx, w, env, workspace.UnrouteOriginScript)
}

// changeOrigin ignores its script's status. That fails without git or on a full disk, which a clone then says itself,
// and for which a wake must not fail.
func changeOrigin(ctx context.Context, w *worker, env model.Environment, script string) error {
	command := providers.Command{Script: script, Timeout: contract.ToMillis(providerTimeout), Generation: env.Instance.Generation}
	return w.sandboxes.call(ctx, "change_origin", 2*providerTimeout, func(ctx context.Context) error {
		_, err := w.sandboxes.provider.(providers.Executor).Exec(ctx, env.Instance.SandboxID, command)
		return err
	})
}

// refreshGitRoute gives a sandbox's proxy the present value of git's secret, since such tokens often last only an hour.
// That also restores the route in a proxy that has been replaced. A bridge reads the secret for each request.
func refreshGitRoute(ctx context.Context, w *worker, env model.Environment) {
	route, has := gitRouteOf(w, env)
	if !has || !w.sandboxes.descriptor.Metering {
		return
	}
	if _, err := route.open(ctx, ""); err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not refresh the route to the repository")
	}
}

// keepGitRouteFresh refreshes the route now, and then regularly until stop is called.
func keepGitRouteFresh(ctx context.Context, w *worker, env model.Environment) (stop func()) {
	if _, has := gitRouteOf(w, env); !has {
		return func() {}
	}
	refreshGitRoute(ctx, w, env)
	return wait.Every(ctx, 10*time.Second, func(ctx context.Context) { refreshGitRoute(ctx, w, env) })
}
