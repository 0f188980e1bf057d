package natstest

import (
	"bytes"
	"net"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// BreakingJetStream connects to the mesh's own account over a socket that breaks once: under
// the write of the last of the texts, which must be written in order. The client then reconnects.
// The test fails if that write never comes.
func (c *Cluster) BreakingJetStream(t testing.TB, texts ...string) jetstream.JetStream {
	t.Helper()
	link := &breakingLink{awaited: texts}
	t.Cleanup(func() {
		link.mu.Lock()
		defer link.mu.Unlock()
		if len(link.awaited) > 0 {
			t.Errorf("the socket never broke: %q was not written", link.awaited[0])
		}
	})
	js, err := jetstream.New(c.Connect(t, natsconf.MeshUser, nats.SetCustomDialer(link)))
	testkit.Must(t, err)
	return js
}

type breakingLink struct {
	mu      sync.Mutex
	awaited []string
}

func (l *breakingLink) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return breakingSocket{conn, l}, nil
}

func (l *breakingLink) breaksAt(written []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for found := true; found && len(l.awaited) > 0; {
		_, written, found = bytes.Cut(written, []byte(l.awaited[0]))
		if found {
			l.awaited = l.awaited[1:]
			if len(l.awaited) == 0 {
				return true
			}
		}
	}
	return false
}

type breakingSocket struct {
	net.Conn
	link *breakingLink
}

func (s breakingSocket) Write(p []byte) (int, error) {
	if s.link.breaksAt(p) {
		_ = s.Conn.(*net.TCPConn).CloseWrite() // The write then gets the kernel's own error.
	}
	return s.Conn.Write(p)
}
