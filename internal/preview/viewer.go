package preview

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// stallTimeout is how long a viewer may take to accept one write, or to send more of its request.
const stallTimeout = 30 * time.Second

// viewer is the connection of a request: both its body and its reply. A server's deadlines are for a whole request,
// and this gives each read and each write one of its own instead.
type viewer struct {
	http.ResponseWriter
	controller *http.ResponseController
	body       io.Reader
	// bodyEnded says that there is nothing more to read.
	bodyEnded atomic.Bool
	// moved is set whenever data passes.
	moved atomic.Bool
	// lifetime ends an upgraded connection, which the server no longer looks after.
	lifetime context.Context

	mu sync.Mutex
	// finished says that the connection may be serving another request. A transport can go on reading a body for that long.
	finished bool
}

func newViewer(ctx context.Context, w http.ResponseWriter, r *http.Request) *viewer {
	v := &viewer{ResponseWriter: w, controller: http.NewResponseController(w), body: r.Body, lifetime: ctx}
	v.bodyEnded.Store(r.ContentLength == 0)
	_ = v.controller.EnableFullDuplex() // A reply may begin while the request is still arriving.
	return v
}

func (v *viewer) Read(into []byte) (int, error) {
	if v.bodyEnded.Load() {
		return 0, io.EOF // The server now watches for the viewer to leave, and a deadline would count as that.
	}
	v.mu.Lock()
	if !v.finished {
		_ = v.controller.SetReadDeadline(time.Now().Add(stallTimeout))
		v.allowWrite() // The first read may send "100 Continue".
	}
	v.mu.Unlock()
	v.moved.Store(true)
	n, err := v.body.Read(into)
	v.bodyEnded.Store(errors.Is(err, io.EOF))
	return n, err
}

func (v *viewer) Close() error { return nil }

// WriteHeader drops interim replies, because the proxy shows them to no [httputil.ReverseProxy.ModifyResponse].
func (v *viewer) WriteHeader(status int) {
	if status < http.StatusOK {
		return
	}
	if _, given := v.Header()["Content-Type"]; !given {
		v.Header()["Content-Type"] = nil // The server would otherwise guess one.
	}
	if !v.bodyEnded.Load() {
		v.Header().Set("Connection", "close") // Nobody may read the rest of the request, so no other can follow it.
	}
	v.allowWrite()
	v.ResponseWriter.WriteHeader(status)
}

func (v *viewer) Write(data []byte) (int, error) {
	v.moved.Store(true)
	v.allowWrite()
	return v.ResponseWriter.Write(data)
}

func (v *viewer) allowWrite() { _ = v.controller.SetWriteDeadline(time.Now().Add(stallTimeout)) }

// Hijack implements [http.Hijacker].
func (v *viewer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := v.controller.Hijack()
	if err == nil {
		context.AfterFunc(v.lifetime, func() { conn.Close() })
	}
	return conn, buffered, err
}

// Unwrap is for [http.ResponseController].
func (v *viewer) Unwrap() http.ResponseWriter { return v.ResponseWriter }

// finish leaves the server time to write the end of the reply.
func (v *viewer) finish() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.finished = true
	v.allowWrite()
}
