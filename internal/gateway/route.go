package gateway

import (
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// Route is a route that has been checked. It never changes.
type Route struct {
	providers.Route
	target  *url.URL
	secrets Scrubber
}

// NewRoute checks a route. Its error repeats nothing of it.
func NewRoute(given providers.Route) (*Route, error) {
	target, err := url.Parse(given.URL)
	if err != nil || (target.Scheme != "http" && target.Scheme != "https") || !ValidHost(target.Hostname()) || target.User != nil {
		return nil, contract.Errorf(contract.InvalidArgument,
			"the URL of a model or a repository must be http or https, with a host in ASCII and without a user or password")
	}
	for name, value := range given.Header {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, contract.Errorf(contract.InvalidArgument, "a model's key cannot be sent as a header; check it for a line break")
		}
	}
	return &Route{Route: given, target: target, secrets: NewScrubber(given.Header)}, nil
}

// Host returns the host that the route leads to.
func (r *Route) Host() string { return r.target.Hostname() }

// namePattern leaves lengths to ValidHost. Counted repeats are slow to compile, and would delay the start of every sandbox.
var namePattern = regexp.MustCompile(`^([\w-]+\.)*[\w-]+\.?$`)

// ValidHost admits only addresses and names in ASCII, so that the name which is checked is the name which is resolved.
func ValidHost(host string) bool {
	addr, err := netip.ParseAddr(host)
	return (err == nil && addr.Zone() == "") || (len(host) <= 254 && namePattern.MatchString(host))
}

// pathTraversal matches a decoded path by which some server would leave the route's path: one with a
// segment of two dots, or with an escape that the server might decode a second time.
var pathTraversal = regexp.MustCompile(`(?i)(^|[/\\])\.\.($|[/\\;?#\x00-\x20])|%(2e|2f|5c|25)`)

func leavesRoute(escaped string) bool {
	path, err := url.PathUnescape(escaped)
	return err != nil || pathTraversal.MatchString(path)
}

// below returns the URL of an escaped path below another URL. The path must not leave it.
func below(base url.URL, escaped, query string) *url.URL {
	if path, _ := url.PathUnescape(escaped); path != "" {
		base.RawPath = strings.TrimSuffix(base.EscapedPath(), "/") + escaped
		base.Path = strings.TrimSuffix(base.Path, "/") + path
	}
	if base.RawQuery != "" && query != "" {
		base.RawQuery += "&"
	}
	base.RawQuery += query
	return &base
}
