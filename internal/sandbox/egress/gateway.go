package egress

import (
	"context"
	"errors"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
)

// credentialHeaders are where clients of models put a key. What the sandbox sends in them is dropped.
var credentialHeaders = []string{"Authorization", "Api-Key", "X-Api-Key", "X-Goog-Api-Key", "Cookie"}

// pathTraversal matches a decoded path by which some server would leave the route's path: one with a
// segment of two dots, or with an escape that the server might decode a second time.
var pathTraversal = regexp.MustCompile(`(?i)(^|[/\\])\.\.($|[/\\;?#\x00-\x20])|%(2e|2f|5c|25)`)

// serveRoute forwards a request to a route's target, with the route's headers in place of the sandbox's credentials.
func (p *Proxy) serveRoute(w http.ResponseWriter, r *http.Request) {
	path, isRoute := strings.CutPrefix(r.URL.EscapedPath(), RoutePrefix)
	name, _, _ := strings.Cut(path, "/")
	route := p.routes.find(name)
	if !isRoute || route == nil {
		http.Error(w, "agentmesh: no such route is open; a route ends with its turn, or if the sandbox's proxy dies",
			http.StatusNotFound)
		return
	}
	target, ok := route.resolve(path[len(name):], r.URL.RawQuery)
	if !ok || r.Method == http.MethodTrace { // A reply to TRACE would repeat the headers, and so the key.
		http.Error(w, "agentmesh: a route takes only paths below it, and no TRACE", http.StatusBadRequest)
		return
	}
	host, secrets := target.Hostname(), newScrubber(route.header)
	if err := p.policy.checkRouteHost(host); err != nil {
		p.fail(w, host, err)
		return
	}

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	stop := context.AfterFunc(route.ctx, cancel) // Closing the route ends its requests.
	defer stop()
	p.forward(w, r.WithContext(ctx), &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Host = target, ""
			for _, name := range credentialHeaders {
				r.Out.Header.Del(name)
			}
			r.Out.Header.Set("Accept-Encoding", "identity") // A compressed error could not be scrubbed.
			for name, value := range route.header {
				r.Out.Header.Set(name, value)
			}
		},
		ModifyResponse: secrets.scrubResponse,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if _, denied := errors.AsType[*denial](err); !denied {
				err = errors.New(secrets.Replace(err.Error())) // It may quote a malformed reply.
			}
			p.fail(w, host, err)
		},
	})
}

// resolve returns the URL for an escaped path below the route, unless the path leads out of it.
func (r *route) resolve(escaped, query string) (_ *url.URL, ok bool) {
	path, err := url.PathUnescape(escaped)
	if err != nil || pathTraversal.MatchString(path) {
		return nil, false
	}
	target := *r.target
	if path != "" {
		target.RawPath = strings.TrimSuffix(target.EscapedPath(), "/") + escaped
		target.Path = strings.TrimSuffix(target.Path, "/") + path
	}
	if target.RawQuery != "" && query != "" {
		target.RawQuery += "&"
	}
	target.RawQuery += query
	return &target, true
}
