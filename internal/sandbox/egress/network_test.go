package egress

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The header that logs in as user, with the password "password".
const proxyLogin = "Basic dXNlcjpwYXNzd29yZA=="

func mustParse(t *testing.T, text string) *url.URL {
	parsed, err := url.Parse(text)
	testkit.Must(t, err)
	return parsed
}

func withLogin(t *testing.T, proxyURL string) *url.URL {
	via := mustParse(t, proxyURL)
	via.User = url.UserPassword("user", "password")
	return via
}

// It only decides, and connects to nothing.
func TestPolicyHoldsBehindTheWorkersProxy(t *testing.T) {
	listed, err := ParseException("10.0.0.7:443")
	testkit.Must(t, err)
	n := newNetwork(Policy{Mode: contract.EgressOpen, AllowPrivate: []Exception{listed}},
		Upstream{HTTPSProxy: "http://127.0.0.1:1", NoProxy: ".near.example"})
	n.lookup = func(_ context.Context, _, host string) (addresses []netip.Addr, _ error) {
		if addr, err := netip.ParseAddr(host); err == nil {
			return []netip.Addr{addr}, nil
		}
		known := map[string]string{"public.example": "11.0.0.1", "private.example": "10.0.0.1", "mixed.example": "11.0.0.1 10.0.0.1"}
		for text := range strings.FieldsSeq(known[host]) {
			addresses = append(addresses, netip.MustParseAddr(text))
		}
		return addresses, nil
	}
	for want, targets := range map[string]string{
		"proxy":  "https://public.example https://unresolved.example https://11.0.0.1 https://10.0.0.7",
		"direct": "https://a.near.example http://public.example https://127.0.0.1 https://" + HostName,
		"refused": "https://private.example https://mixed.example https://10.0.0.1 https://10.0.0.7:22 https://[fd00::1] " +
			"https://wiki https://db.internal https://DB.Internal. https://a.localhost " +
			"https://127.1 https://0x7f.0x1 https://2130706433 https://a..",
	} {
		for target := range strings.FieldsSeq(targets) {
			via, err := n.choose(t.Context(), mustParse(t, target))
			got := "direct"
			if _, refused := errors.AsType[*denial](err); refused {
				got = "refused"
			} else if err != nil {
				t.Fatal(err)
			} else if via != nil {
				got = "proxy"
			}
			testkit.Equal(t, target, got, want)
		}
	}
}

func TestTunnelThroughEachKindOfProxy(t *testing.T) {
	connectHandler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != proxyLogin {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n"+r.Host) // The far server speaks first, in the same packet.
	})
	plain, secure := httptest.NewServer(connectHandler), httptest.NewTLSServer(connectHandler)
	defer plain.Close()
	defer secure.Close()
	n := newNetwork(Policy{}, Upstream{Authorities: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})})

	for _, via := range []*url.URL{withLogin(t, plain.URL), withLogin(t, secure.URL), mustParse(t, socksServer(t))} {
		conn, err := n.dialThrough(testkit.Context(t), via, "far.example:22")
		testkit.Must(t, err)
		greeting, err := io.ReadAll(conn)
		testkit.Must(t, errors.Join(err, conn.Close()))
		testkit.Equal(t, via.Scheme, string(greeting), "far.example:22")
	}
	_, err := n.dialThrough(testkit.Context(t), mustParse(t, plain.URL), "far.example:22")
	if err == nil || !strings.Contains(err.Error(), "user and password") {
		t.Errorf("without a password: %v", err)
	}
}

// socksServer answers one client, with the address that it asked for.
func socksServer(t *testing.T) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	var serving sync.WaitGroup
	t.Cleanup(func() { listener.Close(); serving.Wait() })
	serving.Go(func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		read := func(n int) []byte {
			data := make([]byte, n)
			_, _ = io.ReadFull(conn, data) // The client's check fails if this does.
			return data
		}
		read(3)
		fmt.Fprint(conn, "\x05\x00")
		host := read(int(read(5)[4]))
		fmt.Fprintf(conn, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00%s:%d", host, read(2)[1])
	})
	return "socks5://" + listener.Addr().String()
}

func TestProxysErrorPageDoesNotShowItsPassword(t *testing.T) {
	company := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Seen", r.Header.Get("Proxy-Authorization"))
		http.Error(w, "denied: "+r.Header.Get("Proxy-Authorization"), http.StatusForbidden)
	}))
	defer company.Close()
	via := withLogin(t, company.URL)
	n := newNetwork(Policy{}, Upstream{HTTPProxy: via.String()})
	defer n.closeIdleConnections()
	send := func(method string) (string, error) {
		request, err := http.NewRequestWithContext(t.Context(), method, "http://far.example", nil)
		testkit.Must(t, err)
		response, err := n.sendUnencrypted(request, via)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return response.Header.Get("X-Seen") + " " + string(body), err
	}
	seen, err := send(http.MethodGet)
	testkit.Must(t, err)
	testkit.Equal(t, "the reply", seen, "[redacted] denied: [redacted]\n")
	if _, err := send(http.MethodTrace); err == nil {
		t.Error("TRACE, which asks for the headers back, was sent")
	}
}

func TestProxyVariablesAreChecked(t *testing.T) {
	read := func(name, value string) (Upstream, error) {
		return ReadUpstream(func(asked string) string { return map[string]string{name: value}[asked] })
	}
	upstream, err := read("https_proxy", "user:secret@proxy.example:3128")
	testkit.Must(t, err)
	testkit.Equal(t, "what a sandbox may know", upstream.WithoutCredentials(), Upstream{HTTPSProxy: "http://proxy.example:3128"})
	for _, value := range []string{"ftp://user:secret@proxy.example", "http://user:secret%zz@proxy.example", "http://user:secret@"} {
		_, err := read("HTTP_PROXY", value)
		if err == nil || !strings.Contains(err.Error(), "HTTP_PROXY") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave %v", value, err)
		}
	}
}
