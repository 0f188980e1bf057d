package egress

import (
	"net/http"
	"strings"

	"github.com/agentmesh/agentmesh/internal/gateway"
)

// serveRoute has the gateway serve a request to one of the proxy's own routes.
func (p *Proxy) serveRoute(w http.ResponseWriter, r *http.Request, self string) {
	path, isRoute := strings.CutPrefix(r.URL.EscapedPath(), RoutePrefix)
	name, _, _ := strings.Cut(path, "/")
	route, done := p.routes.use(name)
	defer done()
	if !isRoute || route == nil {
		http.Error(w, "agentmesh: no such route is open; a route ends with its turn, or if the sandbox's proxy dies",
			http.StatusNotFound)
		return
	}
	if err := p.policy.checkRouteHost(route.Host()); err != nil {
		p.fail(w, route.Host(), err)
		return
	}
	r, stop := gateway.Until(route.open, w, r)
	defer stop()
	p.gateway.Serve(w, r, route.Route, "http://"+self+RoutePrefix+name, path[len(name):], routeMeter{p.journal, route.name, route.Budgeted})
}

// routeTransport sends the gateway's requests, and warns of those that the policy refuses.
type routeTransport struct{ *Proxy }

func (t routeTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.network.RoundTrip(r)
	t.warnOfDenial(err)
	return response, err
}
