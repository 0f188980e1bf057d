// Package client is the Go client of the mesh, over NATS or over a bridge's HTTP.
//
// A call that is safe to repeat is retried, with the same key, for as long as
// the mesh is temporarily unable to answer. Refusals are of type
// [*contract.Error]; branch on [contract.CodeOf].
package client

import (
	"cmp"
	"context"
	"encoding/json"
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
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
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
	// BridgeURL lets a client that is on NATS move files and images, which only HTTP can.
	BridgeURL string
	// Token is needed over HTTP.
	Token string
	// HTTPClient defaults to http.DefaultClient. It must not have a Timeout, which would cut streams.
	HTTPClient *http.Client
	// Patience is how long the client retries a call, waits for an environment
	// to start, or tries to resume a stream that has gone silent.
	Patience time.Duration
	// OnRetry, if set, is told why the client is about to try again.
	OnRetry func(error)
}

// transport sends a request once.
type transport interface {
	call(ctx context.Context, op string, data []byte) (json.RawMessage, error)
	// follow passes on pages, empty ones as signs of life, until one is done,
	// receive returns false, or the stream ends and must be asked for again.
	follow(ctx context.Context, request contract.FollowRequest, receive func(contract.EventPage) bool) error
}

// Client talks to a mesh as one tenant. It is safe for concurrent use.
type Client struct {
	transport transport
	bridge    httpTransport
	patience  time.Duration
	onRetry   func(error)
	close     func()
}

// New returns a client, which must be closed.
func New(config Config) (*Client, error) {
	c := &Client{patience: cmp.Or(config.Patience, DefaultPatience), onRetry: config.OnRetry, close: func() {}}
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
		return c, nil
	}

	if config.Tenant == "" && address != nil {
		config.Tenant = address.User.Username()
	}
	if events.CheckTenant(config.Tenant) != nil {
		return nil, errors.New("over NATS a tenant is needed: give one, or put it in the URL as the user")
	}
	if config.Conn == nil {
		secured, err := natsio.Secured(config.Creds, config.CA)
		if err != nil {
			return nil, err
		}
		config.Conn, err = nats.Connect(config.URL, append(natsio.Persistent("client"), secured...)...)
		if _, malformed := errors.AsType[*url.Error](err); malformed {
			return nil, errMalformedURL
		}
		if err != nil {
			return nil, fmt.Errorf("connect to NATS at %s: %w", address.Host, err)
		}
		c.close = config.Conn.Close
	}
	c.transport = natsTransport{config.Conn, config.Tenant}
	return c, nil
}

// errMalformedURL stands in for the errors of net/url, which repeat the URL with its password.
var errMalformedURL = contract.Errorf(contract.InvalidArgument,
	"the URL must look like nats://tenant:password@host:4222 or http://host:8080, with the password's special characters percent-encoded")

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

// temporary reports whether the client should try again by itself. A failed
// create is retryable too, but a new attempt is the caller's decision.
func temporary(err error) bool {
	refusal, ok := errors.AsType[*contract.Error](err)
	const longestPause = 2 * time.Second // A rate limit is waited out. A full quota is the caller's to deal with.
	return ok && refusal.Retryable && refusal.Code != contract.ProviderFailed && refusal.Code != contract.OutcomeUnknown &&
		refusal.Details.RetryAfter.Duration() <= longestPause
}

// unlessCancelled returns err or, if the context has ended and so caused it, the context's error.
func unlessCancelled(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// retrier paces the attempts at one thing.
type retrier struct {
	client  *Client
	backoff wait.Backoff
	giveUp  time.Time
}

func (c *Client) retrier() *retrier {
	return &retrier{client: c, backoff: wait.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}}
}

// succeeded restores the retrier's full patience.
func (r *retrier) succeeded() {
	r.backoff.Reset()
	r.giveUp = time.Time{}
}

// failed pauses and returns nil if another attempt should be made, or else the error to report.
func (r *retrier) failed(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if r.giveUp.IsZero() {
		r.giveUp = time.Now().Add(r.client.patience)
	}
	if !temporary(err) || time.Now().After(r.giveUp) {
		return err
	}
	r.client.onRetry(err)
	return r.backoff.Wait(ctx)
}

// persist repeats an attempt for as long as it fails temporarily.
func persist[T any](ctx context.Context, c *Client, attempt func() (T, error)) (T, error) {
	for retry := c.retrier(); ; {
		result, err := attempt()
		if err == nil {
			return result, nil
		}
		if err := retry.failed(ctx, err); err != nil {
			return result, err
		}
	}
}

// call sends a request that is safe to repeat.
func call[Reply any](ctx context.Context, c *Client, op string, request any) (Reply, error) {
	return persist(ctx, c, func() (Reply, error) { return callOnce[Reply](ctx, c, op, request) })
}

// do is call for an operation whose reply is empty.
func (c *Client) do(ctx context.Context, op string, request any) error {
	_, err := call[contract.Empty](ctx, c, op, request)
	return err
}

func callOnce[Reply any](ctx context.Context, c *Client, name string, request any) (reply Reply, _ error) {
	op, err := events.Lookup(name)
	if err != nil {
		return reply, err
	}
	// Text that is not UTF-8 is refused: mending it could make two keys equal.
	data, err := jsonx.MarshalExactly(request)
	if err != nil {
		return reply, contract.Errorf(contract.InvalidArgument, "the request holds text that is not UTF-8, or malformed JSON")
	}
	if len(data) > contract.MaxMessageBytes {
		return reply, contract.Refusal(jsonx.Oversize("", contract.MaxMessageBytes))
	}
	attempt, cancel := context.WithTimeout(ctx, op.ReplyTimeout(data, 0))
	defer cancel()
	if data, err = c.transport.call(attempt, name, data); err != nil {
		return reply, unlessCancelled(ctx, err)
	}
	err = jsonx.Unmarshal(data, &reply)
	return reply, err
}

// Providers lists the providers that the mesh knows.
func (c *Client) Providers(ctx context.Context) ([]contract.Provider, error) {
	reply, err := call[contract.ListProvidersReply](ctx, c, events.ProviderList, contract.Empty{})
	return reply.Providers, err
}

// LifecycleEvents returns a page of lifecycle events, and the cursor for the next.
func (c *Client) LifecycleEvents(ctx context.Context, request contract.ListEventsRequest) (_ []events.Envelope, lastEventID string, _ error) {
	reply, err := call[struct {
		Events      []events.Envelope `json:"events"`
		LastEventID string            `json:"lastEventId"`
	}](ctx, c, events.EventList, request)
	return reply.Events, reply.LastEventID, err
}

// Queues counts the tenant's jobs that wait for a worker, and those in progress.
func (c *Client) Queues(ctx context.Context) ([]contract.Queue, error) {
	reply, err := call[contract.ListQueuesReply](ctx, c, events.QueueList, contract.Empty{})
	return reply.Queues, err
}
