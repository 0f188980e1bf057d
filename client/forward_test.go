package client_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/duplex"
)

func TestADialIsRetriedAndNoticesACut(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int32
	bridge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if attempts.Add(1) == 1 {
			http.Error(w, refusal(contract.Unavailable), http.StatusServiceUnavailable)
			return
		}
		socket, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer func() { _ = socket.CloseNow() }()
		stream := duplex.FromWebSocket(socket)
		heard, _ := io.ReadAll(stream)
		fmt.Fprintf(stream, "%s, %s, %s", r.URL.EscapedPath(), r.Header.Get("Authorization"), heard)
	}))
	t.Cleanup(bridge.Close)
	c, err := client.New(client.Config{URL: bridge.URL, Token: "t"})
	testkit.Must(t, err)

	conn, err := c.DialPort(testkit.Context(t), "a/b", 80)
	testkit.Must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "hello")
	testkit.Must(t, err)
	testkit.Must(t, conn.CloseWrite())
	got, err := io.ReadAll(conn)
	testkit.Equal(t, "the reply", string(got), "/v1/environments/a%2Fb/ports/80, Bearer t, hello")
	testkit.Equal(t, "a reply without its end is an error", err != nil, true)
}

func TestARefusedDialSaysWhy(t *testing.T) {
	t.Parallel()
	c, requests := scripted(t, 0, `{"error":{"code":"failed_precondition","message":"`+strings.Repeat("long ", 1000)+`"}}`)
	_, err := c.DialPort(t.Context(), "env", 80)
	testkit.Refused(t, err, contract.FailedPrecondition)
	testkit.Equal(t, "requests", len(requests()), 1)

	c, _ = scripted(t, 0, "a page")
	_, err = c.DialPort(t.Context(), "env", 80)
	testkit.Equal(t, fmt.Sprint(err, " names the proxy"), strings.Contains(fmt.Sprint(err), "passes upgrades"), true)
}

func TestCheckForward(t *testing.T) {
	t.Parallel()
	const running = `{"environment":{"provider":"p","status":"running"}}`
	claiming := func(forward bool) string {
		return fmt.Sprintf(`{"providers":[{"name":"other"},{"name":"p","capabilities":{"ports":{"services":true,"forward":%t}}}]}`, forward)
	}
	exact, _ := scripted(t, 0, `{"environment":{"provider":"p","status":"running","exact":true}}`, claiming(true))
	testkit.Refused(t, exact.CheckForward(t.Context(), "env"), contract.Unsupported)
	for want, answers := range map[contract.Code][]string{
		"":                   {running, claiming(true)},
		contract.Unsupported: {running, claiming(false)},
		contract.Gone:        {`{"environment":{"provider":"p","status":"destroyed"}}`},
	} {
		c, _ := scripted(t, 0, answers...)
		testkit.Equal(t, "the code", contract.CodeOf(c.CheckForward(t.Context(), "env")), want)
	}
}
