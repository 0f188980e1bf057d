package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// halfClosedTimeout replaces idleTimeout once one side has finished, since it has most likely gone.
const halfClosedTimeout = time.Minute

// tunnel serves a CONNECT.
func (p *Proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	// Ignore the request's context, which ends as soon as a client has finished sending, though it may still be reading.
	server, err := p.network.dial(context.WithoutCancel(r.Context()), r.URL.Host)
	if err != nil {
		p.fail(w, r.URL.Hostname(), err)
		return
	}
	defer server.Close()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	t := &tunnel{client: client, server: server}
	t.extend()
	if _, err := io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	var upload sync.WaitGroup
	upload.Go(func() {
		t.copy(server, io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), client))
	})
	t.copy(client, server)
	upload.Wait()
}

type tunnel struct {
	client, server net.Conn
	halfClosed     atomic.Bool
}

// extend moves the deadlines of both directions: traffic in either keeps the tunnel.
func (t *tunnel) extend() {
	timeout := idleTimeout
	if t.halfClosed.Load() {
		timeout = halfClosedTimeout
	}
	deadline := time.Now().Add(timeout)
	_ = t.client.SetDeadline(deadline) // It fails only once closed.
	_ = t.server.SetDeadline(deadline)
}

// copy passes on one direction and its end. A failure ends both.
func (t *tunnel) copy(to net.Conn, from io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		_, writeErr := to.Write(buffer[:n])
		if readErr == nil && writeErr == nil {
			t.extend()
			continue
		}
		if writeErr == nil && errors.Is(readErr, io.EOF) && closeWrite(to) {
			t.halfClosed.Store(true)
			t.extend()
			return
		}
		t.client.Close()
		t.server.Close()
		return
	}
}

// closeWrite closes a connection's sending side, and reports whether it could.
func closeWrite(conn net.Conn) bool {
	half, ok := conn.(interface{ CloseWrite() error })
	return ok && half.CloseWrite() == nil
}
