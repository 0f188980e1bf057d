// Package rest is the HTTP client that the remote providers share. It sends each
// request once, since the worker decides what may be repeated, and when.
package rest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// UserAgent is sent with every request.
const UserAgent = "agentmesh"

const (
	maxReplyBytes = 32 << 20
	maxErrorBytes = 64 << 10
)

// Client calls one API.
type Client struct {
	// Base has no final slash.
	Base string
	// Header is sent with every request.
	Header http.Header
	HTTP   *http.Client
}

// IsWebURL reports whether text is an http or https URL with a host, and without credentials.
func IsWebURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && parsed.User == nil && (parsed.Scheme == "http" || parsed.Scheme == "https")
}

// New returns a client that follows no redirect, which could carry its key elsewhere.
func New(base string, header http.Header) (Client, error) {
	if !IsWebURL(base) {
		return Client{}, errors.New("the URL must be http or https, without credentials")
	}
	const idleConnections = 64
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = idleConnections
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return Client{strings.TrimRight(base, "/"), header, &http.Client{Transport: transport, CheckRedirect: noRedirect}}, nil
}

// Close releases the client's idle connections.
func (c Client) Close() { c.HTTP.CloseIdleConnections() }

// Credentials returns the keys that the client sends with every request.
func (c Client) Credentials() (keys []string) {
	for name := range c.Header {
		keys = append(keys, strings.TrimPrefix(c.Header.Get(name), "Bearer "))
	}
	return keys
}

// Request is one call. Its path includes any query.
type Request struct {
	Method, Path string
	Header       http.Header
	// JSON, if not nil, is encoded as the body, with maps in order so that a resend is the same. Otherwise Body is sent.
	JSON any
	Body []byte
}

// Send sends a request. It returns a response with a 2xx status, whose body the caller must close.
// Any other response becomes a [*StatusError].
func (c Client) Send(ctx context.Context, r Request) (*http.Response, error) {
	if r.JSON != nil {
		r.Body = jsonx.MarshalStably(r.JSON)
	}
	request, err := http.NewRequestWithContext(ctx, r.Method, c.Base+r.Path, bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	// With GetBody set, net/http resends by itself a request that has an Idempotency-Key, and a vendor may ignore that key.
	request.GetBody = nil
	if r.JSON != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	request.Header.Set("User-Agent", UserAgent)
	maps.Copy(request.Header, c.Header)
	maps.Copy(request.Header, r.Header)
	response, err := c.HTTP.Do(request)
	if err != nil || response.StatusCode/100 == 2 {
		return response, err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	return nil, &StatusError{Status: response.StatusCode, Header: response.Header, Body: body}
}

// Do is Send for a reply in JSON, which it decodes into reply unless that is nil. It returns the reply's header.
func (c Client) Do(ctx context.Context, r Request, reply any) (http.Header, error) {
	response, err := c.Send(ctx, r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err == nil && reply != nil && jsonx.Unmarshal(body, reply) != nil {
		err = fmt.Errorf("the reply to %s %s is not what its API describes", r.Method, response.Request.URL.Path)
	}
	return response.Header, err
}

// Upload returns a request that posts a form with text fields, given as names and values in turn, and then a file.
func Upload(path, fileField string, content []byte, fields ...string) Request {
	var body bytes.Buffer
	form := multipart.NewWriter(&body) // Writes to a buffer cannot fail.
	for field := range slices.Chunk(fields, 2) {
		_ = form.WriteField(field[0], field[1])
	}
	file, _ := form.CreateFormFile(fileField, "upload")
	_, _ = file.Write(content)
	_ = form.Close()
	header := http.Header{"Content-Type": {form.FormDataContentType()}}
	return Request{Method: http.MethodPost, Path: path, Header: header, Body: body.Bytes()}
}

// Await is for a vendor that changes a sandbox in the background. It calls look until that reports the change as done, or fails.
// doing says what the sandbox is until then, as in "being stopped".
func Await(ctx context.Context, doing string, look func() (done bool, _ error)) error {
	pause := 50 * time.Millisecond
	for {
		if done, err := look(); done || err != nil {
			return err
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return fmt.Errorf("it is still %s: %w", doing, err)
		}
		pause = min(2*pause, 2*time.Second)
	}
}

// AwaitAbsence calls look until that fails, and returns nil if the error is ErrNotFound.
func AwaitAbsence(ctx context.Context, look func() error) error {
	return UnlessGone(Await(ctx, "being deleted", func() (bool, error) { return false, look() }))
}
