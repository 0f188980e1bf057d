package sandboxtest

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agentmesh/agentmesh/providers/local"
)

// Server stands, on the host's loopback, for what a sandbox wants to reach. It
// answers "hello"; at /stream it sends "first ", and "second" after Release.
type Server struct {
	// Address is for local.Config.EgressAllowPrivate, and URL for a sandbox.
	Address, URL string
	Release      func()
	Requests     atomic.Int64
	// Authorization is that header of the last request.
	Authorization atomic.Value
}

// NewServer returns a server that runs until the test ends.
func NewServer(t testing.TB) *Server {
	released := make(chan struct{})
	s := &Server{Release: sync.OnceFunc(func() { close(released) })}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.Requests.Add(1)
		s.Authorization.Store(r.Header.Get("Authorization"))
		if r.URL.Path != "/stream" {
			fmt.Fprint(w, "hello")
			return
		}
		fmt.Fprint(w, "first ")
		w.(http.Flusher).Flush()
		<-released
		fmt.Fprint(w, "second")
	}))
	t.Cleanup(server.Close)
	t.Cleanup(s.Release)
	s.Address = server.Listener.Addr().String()
	s.URL = fmt.Sprintf("http://%s:%d", local.HostLoopback, server.Listener.Addr().(*net.TCPAddr).Port)
	return s
}
