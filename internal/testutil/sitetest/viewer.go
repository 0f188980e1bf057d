package sitetest

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// Viewer sends requests for any host to one bridge. It keeps no cookies, and follows no redirects.
type Viewer struct{ client *http.Client }

// NewViewer returns a viewer of the bridge at a URL.
func NewViewer(t testing.TB, bridgeURL string) Viewer {
	transport := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(bridgeURL, "http://"))
	}}
	t.Cleanup(transport.CloseIdleConnections)
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return Viewer{&http.Client{Transport: transport, CheckRedirect: stay}}
}

// At returns a preview's URL with another path, which may have a query. It keeps the token.
func At(url, path string) string {
	root, token, private := strings.Cut(url, "/?")
	root = strings.TrimSuffix(root, "/")
	switch {
	case !private:
		return root + path
	case strings.Contains(path, "?"):
		return root + path + "&" + token
	default:
		return root + path + "?" + token
	}
}

// Origin returns the origin of a preview's URL.
func Origin(url string) string { return strings.Join(strings.Split(url, "/")[:3], "/") }

func headerOf(pairs []string) http.Header {
	header := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		header.Add(pairs[i], pairs[i+1])
	}
	return header
}

// Open sends a request, with headers as pairs of a name and a value. It returns the reply's headers, and its body unread.
func (v Viewer) Open(t testing.TB, method, url string, body io.Reader, headers ...string) (Reply, io.ReadCloser) {
	t.Helper()
	request, err := http.NewRequestWithContext(testkit.Context(t), method, url, body)
	testkit.Must(t, err)
	request.Header = headerOf(headers)
	response, err := v.client.Do(request)
	testkit.Must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return Reply{Status: response.StatusCode, Header: response.Header}, response.Body
}

// Reply is the answer to a request.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Notice returns the code of the bridge's notice, or "" for a reply from the sandbox.
func (r Reply) Notice() string { return r.Header.Get("Agentmesh-Notice") }

// Seen requires that the reply is the server's account of the request.
func (r Reply) Seen(t testing.TB) (seen Seen) {
	t.Helper()
	if r.Status != http.StatusOK || json.Unmarshal([]byte(r.Body), &seen) != nil {
		t.Fatalf("the server has not answered: %d %s", r.Status, r.Body)
	}
	return seen
}

// Send is Open that reads the whole reply.
func (v Viewer) Send(t testing.TB, method, url string, body io.Reader, headers ...string) Reply {
	t.Helper()
	reply, content := v.Open(t, method, url, body, headers...)
	text, err := io.ReadAll(content)
	testkit.Must(t, err)
	reply.Body = string(text)
	return reply
}

// Get sends a GET as a program does.
func (v Viewer) Get(t testing.TB, url string, headers ...string) Reply {
	t.Helper()
	return v.Send(t, http.MethodGet, url, nil, headers...)
}

// Navigate sends a GET as a browser does for a page.
func (v Viewer) Navigate(t testing.TB, url string, headers ...string) Reply {
	t.Helper()
	return v.Get(t, url, append(headers, "Accept", "text/html,*/*;q=0.8")...)
}

// Trickle begins an upload that goes on slowly until it is answered or cut, or the test ends.
func (v Viewer) Trickle(t testing.TB, url string) (hasEnded func() bool) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, trickle{})
	testkit.Must(t, err)
	var ended atomic.Bool
	t.Cleanup(wait.Go(t.Context(), func(context.Context) {
		defer ended.Store(true)
		if response, err := v.client.Do(request); err == nil {
			response.Body.Close()
		}
	}))
	return ended.Load
}

type trickle struct{}

func (trickle) Read(into []byte) (int, error) {
	time.Sleep(10 * time.Millisecond)
	return copy(into, "more"), nil
}

// Socket opens a WebSocket until the test ends. If the status is not 101, there is none.
func (v Viewer) Socket(t testing.TB, url string, headers ...string) (_ *websocket.Conn, status int) {
	t.Helper()
	options := &websocket.DialOptions{HTTPClient: v.client, HTTPHeader: headerOf(headers)}
	conn, response, err := websocket.Dial(testkit.Context(t), url, options) //nolint:bodyclose // The socket owns the body.
	if response == nil {
		t.Fatal(err)
	}
	if err == nil {
		t.Cleanup(func() { _ = conn.CloseNow() })
	}
	return conn, response.StatusCode
}

// Echoes reports whether a socket of the server's returns a message.
func Echoes(t testing.TB, conn *websocket.Conn) bool {
	ctx := testkit.Context(t)
	if conn.Write(ctx, websocket.MessageText, []byte("ping")) != nil {
		return false
	}
	_, message, err := conn.Read(ctx)
	return err == nil && string(message) == "ping"
}
