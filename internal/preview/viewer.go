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

const (
	// stallTimeout is how long a viewer may take to accept one write, or to send more of its request.
	stallTimeout = 30 * time.Second
	// serverTimeout is how long a server may take to accept more of a request, or to begin its reply. A dev server may compile first.
	serverTimeout = 5 * time.Minute
)

// viewer is the connection of a request: both its body and its reply. A server's deadlines are for a whole request,
// and this gives each read and each write one of its own instead.
type viewer struct {
	http.ResponseWriter
	controller *http.ResponseController
	body       io.Reader
	// bodyEnded says that there is nothing more to read, and answered that the server's reply has begun.
	bodyEnded, answered atomic.Bool
	// moved is set whenever data passes.
	moved atomic.Bool
	// lifetime ends an upgraded connection, which the server no longer looks after.
	lifetime context.Context
	// silence fires when no data has passed for serverTimeout.
	silence *time.Timer

	mu sync.Mutex
	// finished says that the connection may be serving another request. A transport can go on reading a body for that long.
	finished bool
}

// newViewer calls giveUp if the server keeps the viewer waiting. A transport's own timeout would begin only after the upload.
func newViewer(ctx context.Context, giveUp func(), w http.ResponseWriter, r *http.Request) *viewer {
	v := &viewer{ResponseWriter: w, controller: http.NewResponseController(w), body: r.Body, lifetime: ctx}
	v.bodyEnded.Store(r.ContentLength == 0)
	v.silence = time.AfterFunc(serverTimeout, func() {
		if !v.bodyEnded.Load() || !v.answered.Load() {
			giveUp()
		}
	})
	_ = v.controller.EnableFullDuplex() // A reply may begin while the request is still arriving.
	return v
}

// progress notes that data has passed.
func (v *viewer) progress() {
	v.moved.Store(true)
	v.silence.Reset(serverTimeout)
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
	n, err := v.body.Read(into)
	v.bodyEnded.Store(errors.Is(err, io.EOF))
	v.progress()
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
	v.progress()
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
	v.silence.Stop()
	v.allowWrite()
}
