package providers

import "context"

// Gateway is a provider that can keep a model's key out of the sandbox, by
// adding it to requests on their way out. Routes outlive the worker.
type Gateway interface {
	// OpenRoute returns a URL, without a final slash, that stands for
	// route.URL inside the sandbox. A name always gives the same URL.
	OpenRoute(ctx context.Context, sandboxID, name string, route Route) (url string, err error)
	// CloseRoute forgets a route and its headers, for good: opening it again has no effect.
	CloseRoute(ctx context.Context, sandboxID, name string) error
}

// Route leads to a model's endpoint. The egress mode strict allows it, and blocked does not.
type Route struct {
	URL string `json:"url"`
	// Header replaces those headers in every request. Its values are secret.
	Header map[string]string `json:"header,omitzero"`
	// Alias, if set, is a second name that leads to the route while it is open, and to nothing afterwards. Unlike a name, it can be
	// given to another route later. A gateway that honours it returns a URL that ends in "/" and the alias, which lets a warm agent
	// keep one URL for all its turns. With any other gateway, each turn starts its agent anew.
	Alias string `json:"-"`
}
