//go:build integration

package mesh

import (
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestOnlyAllowedOriginsMayUseTheBridge(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.BridgeConfig.AllowedOrigins = []string{
		"https://App.example.com:443/", "https://*.preview.example.com", " http://localhost:*", "http://[::1]:3000",
	}
	m.StartAll(t)
	for origin, allowed := range map[string]bool{
		m.HTTPURL: true, "https://app.example.com": true, "https://a.preview.example.com": true,
		"http://localhost:5173": true, "http://localhost": true, "http://[::1]:3000": true,
		"http://app.example.com": false, "https://app.example.com.other.test": false,
		"https://apreview.example.com": false, "http://localhost.other.test:80": false, "null": false,
	} {
		header := http.Header{"Origin": {origin}, "Authorization": {"Bearer " + m.Token}}
		for _, method := range []string{http.MethodOptions, http.MethodPost} {
			request, err := http.NewRequestWithContext(testkit.Context(t), method, m.HTTPURL+"/v1/provider.list", strings.NewReader("{}"))
			testkit.Must(t, err)
			request.Header = header
			response, err := http.DefaultClient.Do(request)
			testkit.Must(t, err)
			response.Body.Close()
			got := [2]bool{response.StatusCode < 300, response.Header.Get("Access-Control-Allow-Origin") == origin}
			testkit.Equal(t, method+" from "+origin, got, [2]bool{allowed, allowed})
		}
		options := &websocket.DialOptions{HTTPHeader: header}
		socket, _, err := websocket.Dial(testkit.Context(t), m.HTTPURL+"/v1/ws", options) //nolint:bodyclose // Dial does that.
		testkit.Equal(t, "a socket from "+origin, err == nil, allowed)
		if err == nil {
			_ = socket.CloseNow()
		}
	}
}
