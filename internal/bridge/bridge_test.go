package bridge

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

const testToken = "a-token-of-the-tenant"

// serve runs a bridge whose server's time limits are divided by speedup, and returns its address.
func serve(t *testing.T, db *store.Store, speedup time.Duration) string {
	tokens, err := parseTokens([]string{"dev:" + testToken})
	testkit.Must(t, err)
	config := DefaultConfig()
	config.Heartbeat = 50 * time.Millisecond
	b := &bridge{config: config, db: db, tokens: tokens, lifetime: t.Context()}
	if db != nil {
		b.steps = workflow.New(db)
	}
	server := b.newServer()
	server.ReadTimeout, server.WriteTimeout = server.ReadTimeout/speedup, server.WriteTimeout/speedup
	server.ReadHeaderTimeout = testkit.Timeout // A busy machine must not cut the headers.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	go server.Serve(listener) //nolint:errcheck // It ends with the Close below.
	t.Cleanup(func() {
		server.Close()
		b.sockets.Wait()
	})
	return listener.Addr().String()
}

func openStore(t *testing.T) *store.Store {
	config := store.Config{Key: strings.Repeat("k", 44), Replicas: 1, LogShards: 1}
	db, err := store.Open(testkit.Context(t), natstest.Start(t, 1).JetStream(t), config)
	testkit.Must(t, err)
	return db
}

func dial(t *testing.T, address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	testkit.Must(t, conn.SetDeadline(time.Now().Add(testkit.Timeout)))
	return conn
}

func TestBodyThatNeverEndsIsDropped(t *testing.T) {
	t.Parallel()
	address := serve(t, openStore(t), 100)
	conns := map[string]net.Conn{}
	for _, line := range []string{
		"POST /v1/env.list", "GET /", "POST /", "POST /nowhere", "GET /healthz", "GET /readyz", "GET /v1/openapi.json",
		"OPTIONS /v1/env.list", "OPTIONS *", "POST //v1/../x", "GET /v1/ws",
		"GET /v1/turns/r/events", "GET /v1/turns/r/ui", "POST /v1/environments/e/chat",
		"GET /v1/environments/e/chat/c/stream", "PUT /v1/environments/e/files", "GET /v1/environments/e/files", "PUT /v1/images",
	} {
		for _, body := range []string{"Content-Length: 100\r\n\r\nx", "Transfer-Encoding: chunked\r\n\r\n64\r\nx"} {
			request := fmt.Sprintf("%s HTTP/1.1\r\nHost: bridge\r\n%s", line, body)
			conns[request] = dial(t, address)
			_, err := io.WriteString(conns[request], request)
			testkit.Must(t, err)
		}
	}
	for request, conn := range conns {
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q is still held", request)
		}
	}
}

func TestRefusalReachesAClientThatIsStillSending(t *testing.T) {
	t.Parallel()
	address, body := serve(t, openStore(t), 1), strings.Repeat("not an archive, ", 1<<20)
	for _, c := range []struct {
		line, token string
		status      int
	}{
		{"PUT /v1/environments/e/files?path=a", testToken, http.StatusNotFound},
		{"PUT /v1/environments/e/attachments", "unknown", http.StatusUnauthorized},
		{"PUT /v1/images", testToken, http.StatusBadRequest},
		{"POST /v1/env.list", testToken, http.StatusRequestEntityTooLarge},
	} {
		// One client reads the reply only after it has sent everything, and the other after the first MiB.
		for _, sent := range []string{body, body[:1<<20]} {
			conn := dial(t, address)
			const request = "%s HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s"
			_, err := fmt.Fprintf(conn, request, c.line, c.token, len(body), sent)
			testkit.Must(t, err)
			reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
			testkit.Must(t, err)
			refusal, err := io.ReadAll(reply.Body)
			testkit.Must(t, errors.Join(err, reply.Body.Close()))
			testkit.Equal(t, c.line, []any{reply.StatusCode, reply.Close}, []any{c.status, true})
			testkit.Contains(t, c.line, string(refusal), `"error"`)
		}
	}
}

func TestRefusalOfAWholeRequestKeepsItsConnection(t *testing.T) {
	t.Parallel()
	conn := dial(t, serve(t, nil, 1))
	const request = "POST /v1/env.list HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer %s\r\nContent-Length: 1\r\n\r\n{"
	_, err := fmt.Fprintf(conn, request, testToken)
	testkit.Must(t, err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.Must(t, err)
	defer reply.Body.Close()
	testkit.Equal(t, "the status, and whether it closes", []any{reply.StatusCode, reply.Close}, []any{http.StatusBadRequest, false})
}

func TestReplyThatNobodyReadsIsDropped(t *testing.T) {
	t.Parallel()
	conn := dial(t, serve(t, nil, 100))
	for {
		_, err := io.WriteString(conn, strings.Repeat("GET /xterm.js HTTP/1.1\r\nHost: bridge\r\n\r\n", 100))
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the connection is still held")
		}
		if err != nil {
			return
		}
	}
}

// openSocket returns a socket that has sent its token.
func openSocket(ctx context.Context, t *testing.T, address, token string) *websocket.Conn {
	conn, _, err := websocket.Dial(ctx, "ws://"+address+"/v1/ws", nil) //nolint:bodyclose // The library owns that body.
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	testkit.Must(t, conn.Write(ctx, websocket.MessageText, []byte(`{"type":"auth","token":"`+token+`"}`)))
	return conn
}

// A bridge without a store panics wherever it needs one.
func TestPanicClosesOnlyItsOwnSocket(t *testing.T) {
	t.Parallel()
	ctx, address := testkit.Context(t), serve(t, nil, 1)
	bystander := openSocket(ctx, t, address, testToken)
	inReadLoop, inTask := openSocket(ctx, t, address, "unknown"), openSocket(ctx, t, address, testToken)
	testkit.Must(t, inTask.Write(ctx, websocket.MessageText, []byte(`{"type":"command","id":1,"op":"env.list"}`)))
	for _, conn := range []*websocket.Conn{inReadLoop, inTask} {
		var err error
		for err == nil {
			_, _, err = conn.Read(ctx)
		}
		testkit.Equal(t, "the close's status", websocket.CloseStatus(err), websocket.StatusInternalError)
	}
	for range 5 { // Its heartbeats go on.
		_, _, err := bystander.Read(ctx)
		testkit.Must(t, err)
	}
}
