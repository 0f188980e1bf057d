package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strings"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/providers"
)

// RoutePrefix is the path, on the proxy itself, below which each route has its name.
const RoutePrefix = "/routes/"

const (
	maxOpenRoutes = 4096
	maxRouteName  = 200
)

var routeNamePattern = regexp.MustCompile(`^[\w-][\w.:-]*$`)

// Routes are a proxy's routes. The open ones, with their keys, are in memory only.
type Routes struct {
	mu     sync.Mutex
	open   map[string]*route
	closed map[string]bool
	// aliases holds the name of the open route that each alias leads to.
	aliases map[string]string
	// closedNames has a line for each, so that they stay closed for the next proxy.
	closedNames io.Writer
	// unwritten has the lines that it could not take yet.
	unwritten string
}

// route is one open route. It never changes: opening its name again makes another, which shares its lifetime.
type route struct {
	*gateway.Route
	name string
	*lifetime
}

// lifetime ends when a route is closed, and with it the requests in flight.
type lifetime struct {
	open     context.Context
	end      context.CancelFunc
	requests sync.WaitGroup
}

// LoadRoutes reads the names of the closed routes to their end, and appends to them from then on.
func LoadRoutes(closedNames io.ReadWriter) (*Routes, error) {
	names, err := io.ReadAll(closedNames)
	if err != nil {
		return nil, fmt.Errorf("read the closed routes: %w", err)
	}
	routes := &Routes{open: map[string]*route{}, closed: map[string]bool{}, aliases: map[string]string{}, closedNames: closedNames}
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
	checked, err := gateway.NewRoute(given)
	if err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	opened := &route{Route: checked, name: name, lifetime: new(lifetime)}
	switch earlier := r.open[name]; {
	case r.closed[name]:
		return nil
	case earlier != nil:
		opened.lifetime = earlier.lifetime
	case len(r.open) >= maxOpenRoutes:
		return contract.Errorf(contract.ResourceExhausted, "a sandbox has at most %d open routes; close some", maxOpenRoutes)
	default:
		opened.open, opened.end = context.WithCancel(context.Background())
	}
	r.open[name] = opened
	if given.Alias != "" {
		r.aliases[given.Alias] = name
	}
	return nil
}

// Close forgets a route for good, and returns once its requests have ended. If the disk is full, the name is written
// by a later Close, so that a turn can still end. Until then only this proxy knows that it is closed.
func (r *Routes) Close(name string) error {
	if err := CheckRouteName(name); err != nil {
		return err
	}
	closing, err := r.markClosed(name)
	if closing != nil {
		closing.end()
		closing.requests.Wait() // The gateway cuts them off within a second.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, name)
	return err
}

// markClosed lets no further request use a route, and returns it if it is open. It stays listed, so that another Close waits too.
func (r *Routes) markClosed(name string) (*route, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.aliases, func(_, target string) bool { return target == name })
	if !r.closed[name] {
		r.closed[name] = true
		r.unwritten += "\n" + name // The line break comes first, to end any earlier write that was cut short.
	}
	_, err := io.WriteString(r.closedNames, r.unwritten)
	if atomicfile.IsDiskFull(err) {
		return r.open[name], nil
	}
	if err == nil {
		r.unwritten = ""
	}
	return r.open[name], err
}

// use returns the open route that has a name or an alias, or nil. The route's Close waits until done is called.
func (r *Routes) use(name string) (_ *route, done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	found := r.open[cmp.Or(r.aliases[name], name)]
	if found == nil || r.closed[found.name] {
		return nil, func() {}
	}
	found.requests.Add(1)
	return found, found.requests.Done
}
