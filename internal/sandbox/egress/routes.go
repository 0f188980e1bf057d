package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/providers"
)

// RoutePrefix is the path, on the proxy itself, below which each route has its name.
const RoutePrefix = "/routes/"

const (
	maxOpenRoutes = 4096
	maxRouteName  = 200
)

var (
	routeNamePattern   = regexp.MustCompile(`^[\w-][\w.:-]*$`)
	headerNamePattern  = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	headerValuePattern = regexp.MustCompile(`^[^\x00-\x08\x0a-\x1f\x7f]*$`)
)

// Routes are a proxy's routes. The open ones, with their keys, are in memory only.
type Routes struct {
	mu     sync.Mutex
	open   map[string]*route
	closed map[string]bool
	// aliases holds the name of the open route that each alias leads to.
	aliases map[string]string
	// journal has the closed names, one on each line, so that they stay closed for the next proxy.
	journal io.Writer
	// unwritten has the lines that the journal could not take yet.
	unwritten string
}

// route is one open route. It never changes: opening its name again makes another, which shares its ctx.
type route struct {
	target *url.URL
	header map[string]string
	// ctx ends when the route is closed, and with it the requests in flight.
	ctx context.Context
	end context.CancelFunc
}

// LoadRoutes reads the journal to its end, and appends to it from then on.
func LoadRoutes(journal io.ReadWriter) (*Routes, error) {
	names, err := io.ReadAll(journal)
	if err != nil {
		return nil, fmt.Errorf("read the closed routes: %w", err)
	}
	routes := &Routes{open: map[string]*route{}, closed: map[string]bool{}, aliases: map[string]string{}, journal: journal}
	for name := range strings.FieldsSeq(string(names)) {
		routes.closed[name] = true
	}
	return routes, nil
}

// CheckRouteName refuses a name that is not one plain segment of a path.
func CheckRouteName(name string) error {
	if len(name) > maxRouteName || !routeNamePattern.MatchString(name) {
		return contract.Errorf(contract.InvalidArgument,
			"a route's name must be 1 to %d letters, digits or any of _-.: and not begin with . or :", maxRouteName)
	}
	return nil
}

// Open opens a route, unless its name was ever closed. Opening it again changes only later requests.
func (r *Routes) Open(name string, given providers.Route) error {
	if err := errors.Join(CheckRouteName(name), CheckRouteName(cmp.Or(given.Alias, name))); err != nil {
		return err
	}
	target, err := url.Parse(given.URL)
	if err != nil || !isWeb(target.Scheme) || !validHost(target.Hostname()) || target.User != nil {
		return contract.Errorf(contract.InvalidArgument,
			"a model's URL must be http or https, with a host in ASCII and without a user or password")
	}
	for header, value := range given.Header {
		if !headerNamePattern.MatchString(header) || !headerValuePattern.MatchString(value) {
			return contract.Errorf(contract.InvalidArgument, "a model's key cannot be sent as a header; check it for a line break")
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	opened := &route{target: target, header: given.Header}
	switch earlier := r.open[name]; {
	case r.closed[name]:
		return nil
	case earlier != nil:
		opened.ctx, opened.end = earlier.ctx, earlier.end
	case len(r.open) >= maxOpenRoutes:
		return contract.Errorf(contract.ResourceExhausted, "a sandbox has at most %d open routes; close some", maxOpenRoutes)
	default:
		opened.ctx, opened.end = context.WithCancel(context.Background())
	}
	r.open[name] = opened
	if given.Alias != "" {
		r.aliases[given.Alias] = name
	}
	return nil
}

// Close forgets a route for good, and ends its requests. If the disk is full, the name is written to the
// journal by a later Close, so that a turn can still end. Until then only this proxy knows that it is closed.
func (r *Routes) Close(name string) error {
	if err := CheckRouteName(name); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if open := r.open[name]; open != nil {
		open.end()
		delete(r.open, name)
		maps.DeleteFunc(r.aliases, func(_, target string) bool { return target == name })
	}
	r.closed[name] = true
	r.unwritten += "\n" + name // The line break comes first, to end any earlier write that was cut short.
	_, err := io.WriteString(r.journal, r.unwritten)
	if atomicfile.IsDiskFull(err) {
		return nil
	}
	r.unwritten = ""
	return err
}

func (r *Routes) find(name string) *route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.open[cmp.Or(r.aliases[name], name)]
}
