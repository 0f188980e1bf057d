package egress_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const key = "sk-a/secret+key"

// rig is a proxy, and one server that its operator has listed.
type rig struct {
	proxy, server string
	routes        *egress.Routes
	journal       *egress.Journal
	// folder is the journal's.
	folder   string
	warnings chan contract.Warning
}

func newRig(t *testing.T, policy egress.Policy, handler http.HandlerFunc) rig {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testkit.Must(t, err)
	r := rig{proxy: listener.Addr().String(), server: server.Listener.Addr().String(), warnings: make(chan contract.Warning, 100)}
	listed, err := egress.ParseException(r.server)
	testkit.Must(t, err)
	policy.AllowPrivate = []egress.Exception{listed}
	r.routes, err = egress.LoadRoutes(new(bytes.Buffer))
	testkit.Must(t, err)

	r.folder = t.TempDir()
	folder, err := os.Open(r.folder)
	testkit.Must(t, err)
	t.Cleanup(func() { folder.Close() })
	r.journal = egress.NewJournal(folder)

	var serving sync.WaitGroup
	serving.Go(func() {
		_ = egress.NewProxy(policy, egress.Upstream{}, r.routes, r.journal, func(w contract.Warning) { r.warnings <- w }).Serve(listener)
	})
	t.Cleanup(func() { listener.Close(); serving.Wait() })
	r.open(t, "http://"+r.server+"/v1/?version=1")
	return r
}

// open opens the route m.
func (r rig) open(t *testing.T, target string) {
	testkit.Must(t, r.routes.Open("m", providers.Route{URL: target, Header: map[string]string{"authorization": "Bearer " + key}}))
}

func (r rig) dial(t *testing.T) *net.TCPConn {
	conn, err := net.Dial("tcp", r.proxy)
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	testkit.Must(t, conn.SetDeadline(time.Now().Add(testkit.Timeout)))
	return conn.(*net.TCPConn)
}

// send sends a request exactly as written, and returns the status, headers and body of the reply.
func (r rig) send(t *testing.T, line string, headers ...string) (int, http.Header, string) {
	t.Helper()
	conn := r.dial(t)
	fmt.Fprintf(conn, "%s HTTP/1.1\r\n%s\r\n\r\n", line, strings.Join(append(headers, "Host: "+r.proxy), "\r\n"))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.Must(t, err)
	defer response.Body.Close()
	if strings.HasPrefix(line, "CONNECT") && response.StatusCode == http.StatusOK {
		return http.StatusOK, nil, ""
	}
	body, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return response.StatusCode, response.Header, string(body)
}

var open = egress.Policy{Mode: contract.EgressOpen}

func hello(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }

func TestModes(t *testing.T) {
	var reached atomic.Bool
	unlisted := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer unlisted.Close()
	_, unlistedPort, _ := net.SplitHostPort(unlisted.Listener.Addr().String())

	for _, mode := range []contract.EgressMode{contract.EgressOpen, contract.EgressStrict, contract.EgressBlocked} {
		r := newRig(t, egress.Policy{Mode: mode, AllowDomains: []string{egress.HostName}}, hello)
		_, listedPort, _ := net.SplitHostPort(r.server)
		expect := func(line, host string, allowed bool) {
			status, _, body := r.send(t, line)
			if allowed {
				what := fmt.Sprint(mode, " ", line, ": status and warnings")
				testkit.Equal(t, what, []int{status, len(r.warnings)}, []int{http.StatusOK, 0})
				return
			}
			explained := strings.Contains(body, "policy "+string(mode)) && strings.Contains(body, host)
			if status != http.StatusForbidden || len(r.warnings) != 1 || !explained {
				t.Fatalf("%s %s: %d %q with %d warnings", mode, line, status, body, len(r.warnings))
			}
			warning := <-r.warnings
			testkit.Equal(t, "warning", warning.Code+" agentmesh: "+warning.Message+"\n", contract.WarningEgressDenied+" "+body)
		}
		for _, host := range []string{egress.HostName, "localhost", "127.0.0.1", "::ffff:127.0.0.1"} {
			for port, listed := range map[string]bool{listedPort: true, unlistedPort: false} {
				target, reachable := net.JoinHostPort(host, port), listed && mode != contract.EgressBlocked
				named := mode == contract.EgressOpen || host == egress.HostName
				expect("CONNECT "+target, host, reachable && named)
				expect("GET http://"+target+"/", host, reachable && named)
				r.open(t, "http://"+target)
				expect("GET /routes/m", host, reachable)
			}
		}
	}
	testkit.Equal(t, "the unlisted server was reached", reached.Load(), false)
}

func TestMalformedRequestsAreNoRefusals(t *testing.T) {
	r := newRig(t, open, hello)
	for line, want := range map[string]int{
		"CONNECT localhost": 400, "GET ftp://" + r.server + "/": 400, "GET /": 404,
		"GET /routes/": 404, "GET /routes/other": 404, "TRACE /routes/m": 400,
	} {
		status, _, _ := r.send(t, line)
		testkit.Equal(t, line, status, want)
	}
	testkit.Equal(t, "warnings", len(r.warnings), 0)
}

func TestTunnelPassesEarlyBytesAndAHalfClose(t *testing.T) {
	r := newRig(t, open, hello)
	conn := r.dial(t)
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.0\r\n\r\nGET / HTTP/1.0\r\n\r\n", r.server)
	testkit.Must(t, conn.CloseWrite())
	all, err := io.ReadAll(conn)
	if err != nil || !bytes.HasPrefix(all, []byte("HTTP/1.1 200 ")) || !bytes.HasSuffix(all, []byte("hello")) {
		t.Errorf("got %q, %v", all, err)
	}
}

func TestRouteReplacesCredentialsAndKeepsToItsPath(t *testing.T) {
	r := newRig(t, open, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, r.RequestURI, " ", r.Header["Authorization"], r.Header["X-Api-Key"], r.Header["X-Other"])
	})
	for target, want := range map[string]string{
		"/routes/m":                         "/v1/?version=1",
		"/routes/m/chat?a=b;c":              "/v1/chat?version=1&a=b;c",
		"/routes/m/models/a%2Fb:run..":      "/v1/models/a%2Fb:run..?version=1",
		"http://" + r.proxy + "/routes/m/x": "/v1/x?version=1",
	} {
		_, _, body := r.send(t, "GET "+target, "Authorization: own", "X-Api-Key: own", "X-Other: kept", "Connection: Authorization")
		testkit.Equal(t, target, body, r.server+want+" [Bearer "+key+"] [] [kept]")
	}
	for _, path := range []string{
		"/..", "/../admin", "/a/../../admin", "/%2e%2E/admin",
		"/..%2fadmin", "/..%5cadmin", "/..;/admin", "/%252e%252e/admin",
	} {
		status, _, _ := r.send(t, "GET /routes/m"+path)
		testkit.Equal(t, path, status, http.StatusBadRequest)
	}
	_, _, body := r.send(t, "GET http://"+r.server+"/v1/?a;b", "Authorization: own")
	testkit.Equal(t, "outside the route", body, r.server+"/v1/?a;b [own] [] []")
}

func TestRouteKeepsTheKeyOutOfErrors(t *testing.T) {
	r := newRig(t, open, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/v1/redirect":
			http.Redirect(w, r, "/v1/next?key="+url.QueryEscape(key), http.StatusFound)
		case "/v1/compressed":
			w.Header().Set("Content-Encoding", "br")
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, "unreadable")
		case "/v1/long":
			http.Error(w, strings.Repeat(key, 100_000), http.StatusBadRequest)
		case "/v1/malformed":
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprint(conn, key+"\r\n\r\n")
			conn.Close()
		default:
			w.Header().Set("X-Given", key)
			http.Error(w, "bad key "+key+" or "+strings.ReplaceAll(key, "/", `\/`), http.StatusUnauthorized)
		}
	})
	for path, want := range map[string]struct {
		status int
		text   string
	}{
		"denied": {401, "bad key [redacted] or [redacted]"}, "redirect": {302, "key=[redacted]"},
		"compressed": {400, "left out"}, "long": {400, "left out"}, "malformed": {502, "[redacted]"},
	} {
		status, header, body := r.send(t, "GET /routes/m/"+path)
		if status != want.status || !strings.Contains(body, want.text) || strings.Contains(fmt.Sprint(header, body), "secret") {
			t.Errorf("%s: %d %v %.200q", path, status, header, body)
		}
	}
}

func TestRouteStreamsBothWaysUntilItIsClosed(t *testing.T) {
	r := newRig(t, open, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header().Set("Connection", "close")
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprintln(w, lines.Text())
		}
	})
	conn := r.dial(t)
	fmt.Fprint(conn, "GET /routes/m/echo HTTP/1.1\r\nHost: proxy\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.Must(t, err)
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	testkit.Equal(t, "first echo", lines.Scan() && lines.Text() == "a", true)
	r.open(t, "http://"+r.server)
	fmt.Fprint(conn, "2\r\nb\n\r\n")
	testkit.Equal(t, "echo after opening again", lines.Scan() && lines.Text() == "b", true)

	testkit.Must(t, r.routes.Close("m"))
	if lines.Scan() || !errors.Is(lines.Err(), io.ErrUnexpectedEOF) {
		t.Errorf("after the close: %q, %v", lines.Text(), lines.Err())
	}
	r.open(t, "http://"+r.server)
	status, _, _ := r.send(t, "GET /routes/m")
	testkit.Equal(t, "a closed route, opened again", status, http.StatusNotFound)
}

func TestBrokenReplyEndsAlthoughItsRequestIsUnfinished(t *testing.T) {
	r := newRig(t, open, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
	})
	for _, target := range []string{"/routes/m", "http://" + r.server} {
		conn := r.dial(t)
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: proxy\r\nContent-Length: 2\r\n\r\na", target)
		reply, err := io.ReadAll(conn)
		testkit.Must(t, err)
		testkit.Contains(t, "the reply", string(reply), "200 OK")
	}
}

func TestBadRoutesAreRefusedWithoutTheirValues(t *testing.T) {
	routes, err := egress.LoadRoutes(new(bytes.Buffer))
	testkit.Must(t, err)
	for name, route := range map[string]providers.Route{
		"..": {URL: "http://localhost"}, "a/b": {URL: "http://localhost"},
		"scheme": {URL: "file:///secret"}, "user": {URL: "http://u:secret@localhost"}, "host": {URL: "secret"},
		"break": {URL: "http://localhost", Header: map[string]string{"Authorization": "secret\n"}},
	} {
		if refusal := testkit.Refused(t, routes.Open(name, route), contract.InvalidArgument); strings.Contains(refusal.Message, "secret") {
			t.Errorf("%s: %s", name, refusal.Message)
		}
	}
}
