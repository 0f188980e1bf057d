package standin

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"github.com/agentmesh/agentmesh/internal/sandbox/listeners"
)

// PortURL returns the URL of a server that stands for the host name of one sandbox's port. The first call starts it.
func (f *Fleet) PortURL(sandbox *Sandbox, port int, handler http.HandlerFunc) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := fmt.Sprint(sandbox.ID, ":", port)
	if f.portURLs[key] == "" {
		f.portURLs[key] = Serve(f.t, handler)
	}
	return f.portURLs[key]
}

// Relay passes a request to a port of the sandbox, with the given Host, until the sandbox stops.
// It calls closed if the port cannot be reached.
func (s *Sandbox) Relay(w http.ResponseWriter, r *http.Request, port int, host string, closed func()) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	s.mu.Lock()
	defer context.AfterFunc(s.calls, cancel)()
	s.mu.Unlock()
	connect := func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, s, port) }
	proxy := httputil.ReverseProxy{
		Transport: &http.Transport{DialContext: connect, DisableKeepAlives: true, DisableCompression: true},
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(&url.URL{Scheme: "http", Host: host})
			request.Out.Header.Set("X-Forwarded-Host", r.Host)
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { closed() },
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

// dial connects only to a socket that one of the sandbox's processes holds, since all sandboxes share this machine's network.
func dial(ctx context.Context, s *Sandbox, port int) (net.Conn, error) {
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	for inode, address := range listeners.Parse(append(v4, v6...)) {
		if int(address.Port()) == port && holds(s, inode) {
			return new(net.Dialer).DialContext(ctx, "tcp", address.String())
		}
	}
	return nil, fmt.Errorf("no process of the sandbox listens on port %d", port)
}

func holds(s *Sandbox, inode uint64) bool {
	for _, pid := range s.processes() {
		descriptors, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/fd/*")
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); target == fmt.Sprintf("socket:[%d]", inode) {
				return true
			}
		}
	}
	return false
}
