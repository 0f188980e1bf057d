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

// halfClosedLimit replaces idleLimit once one side has finished, since it has most likely gone.
const halfClosedLimit = time.Minute

func (p *Proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	// The request's context ends as soon as a client has finished sending, though it may still listen.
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
	patience := idleLimit
	if t.halfClosed.Load() {
		patience = halfClosedLimit
	}
	deadline := time.Now().Add(patience)
	_ = t.client.SetDeadline(deadline) // It fails only once closed.
	_ = t.server.SetDeadline(deadline)
}

// copy passes on one direction and its end. A failure ends both.
func (t *tunnel) copy(to net.Conn, from io.Reader) {
	for buffer := make([]byte, 32<<10); ; t.extend() {
		n, readErr := from.Read(buffer)
		_, err := to.Write(buffer[:n])
		if err == nil && readErr == nil {
			continue
		}
		if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil && errors.Is(readErr, io.EOF) && half.CloseWrite() == nil {
			t.halfClosed.Store(true)
			t.extend()
			return
		}
		t.client.Close()
		t.server.Close()
		return
	}
}
