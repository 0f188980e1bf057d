// Package client is the Go client of the mesh, over NATS or over a bridge's HTTP.
//
// A call that is safe to repeat is retried, with the same key, for as long as
// the mesh is temporarily unable to answer. Refusals are of type
// [*contract.Error]; branch on [contract.CodeOf].
//
// [Client] has a method for each operation. In the source, the methods of each resource belong to a small type that
// Client embeds, in the file of that resource.
package client

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
)

// DefaultPatience is how long a client keeps trying, unless its Config says otherwise.
const DefaultPatience = 2 * time.Minute

// Config says how to reach a mesh. It needs either URL or Conn.
type Config struct {
	// URL is a NATS URL with a tenant's credentials, or a bridge's HTTP URL.
	URL string
	// Creds and CA, for a NATS URL, are the paths of a credentials file and of the certificates to trust.
	Creds, CA string
	// Conn is a NATS connection to use instead. The client does not close it.
	Conn *nats.Conn
	// Tenant is needed over NATS. It defaults to the user in URL.
	Tenant string
	// BridgeURL lets a client that is on NATS move files and images and dial ports, which only HTTP can.
	BridgeURL string
	// Token is needed over HTTP.
	Token string
	// HTTPClient defaults to http.DefaultClient. It must not have a Timeout, which would cut streams.
	HTTPClient *http.Client
	// Patience is how long the client retries a call, waits for an environment
	// to start, stop or wake, or tries to resume a stream that has gone silent.
	Patience time.Duration
	// OnRetry, if set, is told why the client is about to try again.
	OnRetry func(error)
}

// Client talks to a mesh as one tenant. It is safe for concurrent use.
type Client struct {
	environments
	lasting
	turns
	sessions
	files
	images
	checkpoints
	processes
	terminals
	services
	ports
	secrets
	webhooks
	profiles
	heldOutSets
	tokens
	status

	close func()
}

// New returns a client, which must be closed.
func New(config Config) (*Client, error) {
	c := &caller{patience: cmp.Or(config.Patience, DefaultPatience), onRetry: config.OnRetry}
	if c.onRetry == nil {
		c.onRetry = func(error) {}
	}
	c.bridge = httpTransport{cmp.Or(config.HTTPClient, http.DefaultClient), strings.TrimSuffix(config.BridgeURL, "/"), config.Token}
	first, _, _ := strings.Cut(config.URL, ",")
	address := parseURL(first)
	if config.Conn == nil && address == nil {
		return nil, errMalformedURL
	}
	if config.Conn == nil && isHTTP(address) {
		c.bridge.base = strings.TrimSuffix(config.URL, "/")
		c.transport = c.bridge
		return newClient(c, func() {}), nil
	}

	if config.Tenant == "" && address != nil {
		config.Tenant = address.User.Username()
	}
	if events.CheckTenant(config.Tenant) != nil {
		return nil, errors.New("over NATS a tenant is needed: give one, or put it in the URL as the user")
	}
	disconnect := func() {}
	if config.Conn == nil {
		security, err := natsio.SecurityOptions(config.Creds, config.CA)
		if err != nil {
			return nil, err
		}
		config.Conn, err = nats.Connect(config.URL, append(natsio.ReconnectOptions("client"), security...)...)
		if _, malformed := errors.AsType[*url.Error](err); malformed {
			return nil, errMalformedURL
		}
		if err != nil {
			return nil, fmt.Errorf("connect to NATS at %s: %w", address.Host, err)
		}
		disconnect = config.Conn.Close
	}
	c.transport = natsTransport{config.Conn, config.Tenant}
	return newClient(c, disconnect), nil
}

func newClient(c *caller, disconnect func()) *Client {
	return &Client{
		environments: environments{c},
		lasting:      lasting{c},
		turns:        turns{c},
		sessions:     sessions{c},
		files:        files{c},
		images:       images{c},
		checkpoints:  checkpoints{c},
		processes:    processes{c},
		terminals:    terminals{c},
		services:     services{c},
		ports:        ports{c},
		secrets:      secrets{c},
		webhooks:     webhooks{c},
		profiles:     profiles{c},
		heldOutSets:  heldOutSets{c},
		tokens:       tokens{c},
		status:       status{c},
		close:        disconnect,
	}
}

// errMalformedURL stands in for the errors of net/url, which repeat the URL with its password.
var errMalformedURL = contract.Errorf(contract.InvalidArgument,
	"the URL must look like nats://tenant:password@host:4222 or http://host:8080, "+
		"with the password's special characters percent-encoded")

// parseURL returns nil unless the text is a URL with a host. An "@" after the
// host shows that a password was cut short, and that the host is a part of it.
func parseURL(text string) *url.URL {
	address, err := url.Parse(text)
	if err != nil || address.Host == "" || (address.User == nil && strings.Contains(text, "@")) {
		return nil
	}
	return address
}

func isHTTP(address *url.URL) bool { return address.Scheme == "http" || address.Scheme == "https" }

// Close releases the connection that New made. Turns and environments go on.
func (c *Client) Close() { c.close() }
