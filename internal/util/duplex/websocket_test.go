package duplex

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func socketPair(t *testing.T) (near, far *websocket.Conn) {
	accepted := make(chan *websocket.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _ := websocket.Accept(w, r, nil)
		accepted <- conn
	}))
	t.Cleanup(server.Close)
	near, _, err := websocket.Dial(testkit.Context(t), server.URL, nil) //nolint:bodyclose // The socket owns the body.
	testkit.Must(t, err)
	far = <-accepted
	t.Cleanup(func() { _, _ = near.CloseNow(), far.CloseNow() })
	return near, far
}

func TestHeartbeatsAreNeitherDataNorAnEnd(t *testing.T) {
	near, far := socketPair(t)
	ctx, ours, theirs := testkit.Context(t), FromWebSocket(near), FromWebSocket(far)
	for _, direction := range []struct {
		socket   *websocket.Conn
		from, to Stream
	}{{far, theirs, ours}, {near, ours, theirs}} {
		for _, text := range []string{"a", "b"} {
			testkit.Must(t, Heartbeat(ctx, direction.socket))
			_, err := io.WriteString(direction.from, text)
			testkit.Must(t, err)
		}
		testkit.Must(t, direction.from.CloseWrite())
		testkit.Must(t, Heartbeat(ctx, direction.socket))
		got, err := io.ReadAll(direction.to)
		testkit.Must(t, err)
		testkit.Equal(t, "what was read", string(got), "ab")
	}
	testkit.Must(t, ours.Close())
}

func TestACloseBeforeTheEndIsAnError(t *testing.T) {
	near, far := socketPair(t)
	Abort(FromWebSocket(far))
	if _, err := io.ReadAll(FromWebSocket(near)); err == nil {
		t.Error("a stream that was cut has passed for a whole one")
	}
}
