//go:build integration

package mesh

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sitetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local/claims"
)

// previews is a mesh whose sandboxes have the test's server, and a viewer of its bridge.
type previews struct {
	*meshtest.Mesh
	viewer sitetest.Viewer
}

func newPreviews(t *testing.T) previews {
	m := meshtest.New(t, natstest.Start(t, 1))
	sandboxtest.InstallSelf(t, m.Dir, sitetest.Name)
	m.BridgeConfig.AllowedOrigins = []string{"*"}
	m.BridgeConfig.Heartbeat = 5 * time.Millisecond // Some then fall among a forwarded connection's data.
	return previews{Mesh: m}
}

func startPreviews(t *testing.T) previews {
	p := newPreviews(t)
	p.viewer = sitetest.NewViewer(t, p.StartAll(t).HTTPURL)
	return p
}

// serve puts a service, whose command is a format for a free port.
func (p previews) serve(t *testing.T, id, command string) (port int) {
	t.Helper()
	port = testkit.ReservePort(t)
	request := contract.PutServiceRequest{EnvironmentID: id, Name: fmt.Sprint("at-", port), Command: fmt.Sprintf(command, port), Port: port}
	_, err := p.PutService(testkit.Context(t), request)
	testkit.Must(t, err)
	return port
}

func (p previews) expose(t *testing.T, request contract.ExposeRequest) string {
	t.Helper()
	exposed, err := p.ExposePort(testkit.Context(t), request)
	testkit.Must(t, err)
	return exposed.URL
}

// site returns a private preview of the test's server in an environment.
func (p previews) site(t *testing.T, id string) (request contract.ExposeRequest, url string) {
	t.Helper()
	request = contract.ExposeRequest{EnvironmentID: id, Port: p.serve(t, id, "site 127.0.0.1:%d")}
	return request, p.expose(t, request)
}

func public(request contract.ExposeRequest) contract.ExposeRequest {
	request.Access = contract.PortPublic
	return request
}

func noticed(t *testing.T, reply sitetest.Reply, status int, notice string) {
	t.Helper()
	if reply.Status != status || reply.Notice() != notice {
		t.Fatalf("got %d %q, want %d %q: %s", reply.Status, reply.Notice(), status, notice, reply.Body)
	}
}

// cookieOf returns the cookie that a reply has set, as a request sends it.
func cookieOf(reply sitetest.Reply) string {
	pair, _, _ := strings.Cut(reply.Header.Get("Set-Cookie"), ";")
	return pair
}

func TestPreviewsCarryHTTP(t *testing.T) {
	t.Parallel()
	p := startPreviews(t)
	id := p.NewEnvironment(t)
	request, link := p.site(t, id)
	origin, inside := sitetest.Origin(link), fmt.Sprint("localhost:", request.Port)

	t.Run("the server sees the request as it was, as if made to itself", func(t *testing.T) {
		const path = "/a%2Fb//c/../%C3%A9?import&x=1;y=%zz&t=a+b"
		reply := p.viewer.Send(t, "PATCH", sitetest.At(link, path), strings.NewReader("body"),
			"Origin", origin, "Referer", sitetest.At(link, "/page?q=1"), "Authorization", "Bearer its-own", "X-Forwarded-Host", "elsewhere")
		seen := reply.Seen(t)
		testkit.Equal(t, "request", []string{seen.Method, seen.Host, seen.URI, seen.Body},
			[]string{"PATCH", inside, path, sitetest.Digest(strings.NewReader("body"))})
		for name, want := range map[string]string{
			"Origin": "http://" + inside, "Referer": "http://" + inside + "/page?q=1", "Authorization": "Bearer its-own",
			"Agentmesh-Preview-Origin": origin, "X-Forwarded-For": "127.0.0.1", "X-Forwarded-Host": "",
		} {
			testkit.Equal(t, name, seen.Header.Get(name), want)
		}
	})

	t.Run("a redirect to the server's own address leads to the preview", func(t *testing.T) {
		for given, want := range map[string]string{
			"http://" + inside + "/next?a=1": origin + "/next?a=1", "/next": "/next", "http://localhost:1/": "http://localhost:1/",
		} {
			reply := p.viewer.Get(t, sitetest.At(link, "/reply?status=302&Location="+url.QueryEscape(given)))
			testkit.Equal(t, "location", reply.Header.Get("Location"), want)
		}
	})

	t.Run("large bodies arrive whole", func(t *testing.T) {
		const size = 20 << 20
		want := sitetest.Digest(sitetest.Noise(size))
		testkit.Equal(t, "upload", p.viewer.Send(t, http.MethodPut, link, sitetest.Noise(size)).Seen(t).Body, want)
		_, body := p.viewer.Open(t, http.MethodGet, sitetest.At(link, fmt.Sprint("/bytes?n=", size)), nil)
		testkit.Equal(t, "download", sitetest.Digest(body), want)
		_, body = p.viewer.Open(t, http.MethodPut, sitetest.At(link, "/mirror"), sitetest.Noise(size))
		testkit.Equal(t, "both at once", sitetest.Digest(body), want)
	})

	t.Run("a refusal arrives although the server has not read the upload", func(t *testing.T) {
		for range 20 {
			reply := p.viewer.Send(t, http.MethodPut, sitetest.At(link, "/refuse"), sitetest.Noise(1<<30))
			noticed(t, reply, http.StatusRequestEntityTooLarge, "")
		}
	})

	t.Run("an interim reply does not cost the viewer the cookie", func(t *testing.T) {
		testkit.Contains(t, "cookie", cookieOf(p.viewer.Get(t, sitetest.At(link, "/reply?status=103"))), "__Host-agentmesh-preview=")
	})

	t.Run("events and messages pass at once, while other viewers have stalled", func(t *testing.T) {
		for range 8 {
			p.viewer.Open(t, http.MethodGet, sitetest.At(link, "/bytes"), nil)
		}
		_, events := p.viewer.Open(t, http.MethodGet, sitetest.At(link, "/events"), nil)
		line, _ := bufio.NewReader(events).ReadString('\n')
		testkit.Equal(t, "first line", line, "data: first\n")
		socket, status := p.viewer.Socket(t, sitetest.At(link, "/socket"), "Origin", origin)
		testkit.Equal(t, "status", status, http.StatusSwitchingProtocols)
		testkit.Equal(t, "echo", sitetest.Echoes(t, socket), true)
	})

	t.Run("a server on IPv6 loopback, or on every address, is reached", func(t *testing.T) {
		for _, command := range []string{"site [::1]:%d", "site :%d"} {
			other := contract.ExposeRequest{EnvironmentID: id, Port: p.serve(t, id, command)}
			p.viewer.Get(t, p.expose(t, other)).Seen(t)
		}
	})

	t.Run("a reply reaches nothing beyond its own host", func(t *testing.T) {
		cookie := cookieOf(p.viewer.Navigate(t, link))
		sent := url.Values{
			"Set-Cookie": {
				"a=1; Domain=localhost; Path=/", "b=Domain=x;dOmAiN = .localhost ;HttpOnly", "Domain=kept",
				"__Host-agentmesh-preview=mine; Secure; Path=/", "=__host-agentmesh-preview=mine",
			},
			"Clear-Site-Data": {`"cookies"`}, "X-Accel-Redirect": {"/internal"}, "Access-Control-Allow-Credentials": {"true"},
			"Cache-Control": {"max-age=60"},
		}
		header := p.viewer.Get(t, origin+"/reply?"+sent.Encode(), "Cookie", cookie).Header
		header.Del("Date")
		testkit.Equal(t, "headers", header, http.Header{
			"Set-Cookie":    {"a=1; Path=/", "b=Domain=x;HttpOnly", "Domain=kept"},
			"Cache-Control": {"max-age=60", "private"}, "Origin-Agent-Cluster": {"?1"}, "Content-Length": {"0"},
		})
	})

	t.Run("a preview's host has no route of the API, and its pages may not use the API", func(t *testing.T) {
		for _, path := range []string{"/v1/env.list", "/healthz", "/console.js"} {
			seen := p.viewer.Send(t, http.MethodPost, sitetest.At(link, path), nil, "Authorization", "Bearer "+p.Token).Seen(t)
			testkit.Equal(t, "what the sandbox got", seen.URI, path)
		}
		status, _ := p.HTTP(t, http.MethodPost, "/v1/env.list", "{}", "Origin", origin)
		testkit.Equal(t, "status from a preview", status, http.StatusForbidden)
		status, _ = p.HTTP(t, http.MethodPost, "/v1/env.list", "{}", "Origin", "http://app.localhost:3000")
		testkit.Equal(t, "status from another page", status, http.StatusOK)
	})
}

func TestPreviewAccess(t *testing.T) {
	t.Parallel()
	p := startPreviews(t)

	t.Run("a browser exchanges the token for a cookie, and neither reaches the sandbox", func(t *testing.T) {
		t.Parallel()
		_, link := p.site(t, p.NewEnvironment(t))
		origin := sitetest.Origin(link)
		first := p.viewer.Navigate(t, sitetest.At(link, "//example.com/x?a&b=1"))
		testkit.Equal(t, "redirect", fmt.Sprint(first.Status, " ", first.Header.Get("Location")), "302 "+origin+"//example.com/x?a&b=1")
		testkit.Contains(t, "cookie", first.Header.Get("Set-Cookie"),
			"__Host-agentmesh-preview=", "; Path=/;", "Max-Age=864", "HttpOnly", "Secure", "SameSite=None", "Partitioned")

		seen := p.viewer.Navigate(t, origin+"/x", "Cookie", "a=1; "+cookieOf(first)+`; b="x y"`).Seen(t)
		testkit.Equal(t, "cookies", seen.Header.Values("Cookie"), []string{`a=1; b="x y"`})
		_, token, _ := strings.Cut(link, "=")
		if reply := p.viewer.Get(t, link, "Cookie", cookieOf(first), "Referer", link); strings.Contains(reply.Body, token) {
			t.Errorf("the sandbox has seen the token: %+v", reply.Seen(t))
		}
	})

	t.Run("a token is good for its own port, until it expires", func(t *testing.T) {
		t.Parallel()
		request, link := p.site(t, p.NewEnvironment(t))
		origin := sitetest.Origin(link)
		_, ofOtherPort, _ := strings.Cut(p.expose(t, contract.ExposeRequest{EnvironmentID: request.EnvironmentID, Port: 1}), "?")
		elsewhere := contract.ExposeRequest{EnvironmentID: p.NewEnvironment(t), Port: request.Port}
		_, ofOtherEnvironment, _ := strings.Cut(p.expose(t, elsewhere), "?")
		for _, wrong := range []string{
			origin, link + "0", strings.Replace(link, "token=", "token=1", 1), origin + "?agentmesh_token=" + p.Token,
			origin + "?" + ofOtherPort, origin + "?" + ofOtherEnvironment,
		} {
			noticed(t, p.viewer.Navigate(t, wrong), http.StatusUnauthorized, "unauthenticated")
		}

		lasting := cookieOf(p.viewer.Navigate(t, link))
		request.TTL = 1500
		brief := p.expose(t, request)
		testkit.Equal(t, "origin of a second URL", sitetest.Origin(brief), origin)
		cookie := cookieOf(p.viewer.Navigate(t, brief))
		socket, _ := p.viewer.Socket(t, sitetest.At(brief, "/socket"))
		testkit.Eventually(t, "the socket ends with its token", func() bool { return socket == nil || !sitetest.Echoes(t, socket) })
		noticed(t, p.viewer.Get(t, brief), http.StatusUnauthorized, "unauthenticated")
		noticed(t, p.viewer.Get(t, origin, "Cookie", cookie), http.StatusUnauthorized, "unauthenticated")
		p.viewer.Get(t, brief, "Cookie", lasting).Seen(t)
	})

	t.Run("a private preview refuses other origins' sockets and unsafe methods", func(t *testing.T) {
		t.Parallel()
		request, link := p.site(t, p.NewEnvironment(t))
		origin, cookie := sitetest.Origin(link), cookieOf(p.viewer.Navigate(t, link))
		sibling := sitetest.Origin(p.expose(t, contract.ExposeRequest{EnvironmentID: request.EnvironmentID, Port: 1}))
		for _, foreign := range [][]string{{"Origin", sibling}, {"Origin", "null"}, {"Sec-Fetch-Site", "same-site"}} {
			headers := []string{foreign[0], foreign[1], "Cookie", cookie}
			noticed(t, p.viewer.Send(t, http.MethodPost, origin, nil, headers...), http.StatusForbidden, "foreign_origin")
			_, status := p.viewer.Socket(t, origin+"/socket", headers...)
			testkit.Equal(t, "status of a socket", status, http.StatusForbidden)
			p.viewer.Get(t, origin, headers...).Seen(t)
		}
		seen := p.viewer.Send(t, http.MethodPost, p.expose(t, public(request)), nil, "Origin", sibling).Seen(t)
		testkit.Equal(t, "origin at a public preview", seen.Header.Get("Origin"), sibling)
	})

	t.Run("closing a port ends its connections and its tokens for good", func(t *testing.T) {
		t.Parallel()
		ctx := testkit.Context(t)
		request, link := p.site(t, p.NewEnvironment(t))
		socket, _ := p.viewer.Socket(t, sitetest.At(link, "/socket"))
		_, download := p.viewer.Open(t, http.MethodGet, sitetest.At(link, "/events"), nil)
		testkit.Must(t, p.ClosePort(ctx, request.EnvironmentID, request.Port))
		noticed(t, p.viewer.Get(t, link), http.StatusNotFound, "closed")
		testkit.Eventually(t, "the socket ends", func() bool { return !sitetest.Echoes(t, socket) })
		_, err := io.Copy(io.Discard, download)
		testkit.Equal(t, "end of the stream", fmt.Sprint(err), io.ErrUnexpectedEOF.Error())

		again := p.expose(t, request)
		testkit.Equal(t, "origin", sitetest.Origin(again), sitetest.Origin(link))
		noticed(t, p.viewer.Get(t, link), http.StatusUnauthorized, "unauthenticated")
		p.viewer.Get(t, again).Seen(t)

		_, err = p.Destroy(ctx, request.EnvironmentID)
		testkit.Must(t, err)
		noticed(t, p.viewer.Get(t, again), http.StatusNotFound, "closed")
		ports := p.Store(t).Ports()
		testkit.Eventually(t, "the record is gone", func() bool {
			record, err := ports.At(ctx, ports.Site(request.EnvironmentID))
			return err == nil && record.Tenant == ""
		})
	})

	t.Run("a public port needs no token, and gives away no other", func(t *testing.T) {
		t.Parallel()
		ctx := testkit.Context(t)
		request, _ := p.site(t, p.NewEnvironment(t))
		link := p.expose(t, public(request))
		testkit.Equal(t, "URL", link, sitetest.Origin(link)+"/")
		p.viewer.Get(t, link).Seen(t)
		p.expose(t, public(contract.ExposeRequest{EnvironmentID: request.EnvironmentID, Port: 1}))
		noticed(t, p.viewer.Get(t, strings.Replace(link, fmt.Sprint(request.Port, "-"), "1-", 1)), http.StatusNotFound, "closed")

		ports, err := p.Ports(ctx, request.EnvironmentID)
		testkit.Must(t, err)
		testkit.Equal(t, "ports", fmt.Sprint(len(ports), ports[0].Listening, ports[0].Exposed), "2 false true")
		testkit.Equal(t, "the port", ports[1],
			contract.Port{Port: request.Port, Listening: true, Exposed: true, Program: "site", Access: contract.PortPublic, URL: link})
		p.expose(t, request)
		noticed(t, p.viewer.Get(t, link), http.StatusUnauthorized, "unauthenticated")
	})

	t.Run("a control token exposes its own ports, as private and for as long as it lasts", func(t *testing.T) {
		t.Parallel()
		ctx := testkit.Context(t)
		request, _ := p.site(t, p.NewEnvironment(t))
		holder := func(id string, access contract.Access) (meshtest.User, time.Time) {
			made, err := p.CreateToken(ctx, contract.CreateTokenRequest{EnvironmentID: id, Access: access})
			testkit.Must(t, err)
			user := p.User
			user.Token = made.Token
			return user, made.ExpiresAt
		}
		controller, expiresAt := holder(request.EnvironmentID, contract.AccessControl)
		reader, _ := holder(request.EnvironmentID, contract.AccessRead)
		stranger, _ := holder(p.NewEnvironment(t), contract.AccessControl)
		for _, user := range []meshtest.User{reader, stranger} {
			_, err := user.OverHTTP(t).ExposePort(ctx, request)
			testkit.Refused(t, err, contract.PermissionDenied)
		}
		scoped := controller.OverHTTP(t)
		_, err := scoped.ExposePort(ctx, public(request))
		testkit.Refused(t, err, contract.PermissionDenied)
		testkit.Refused(t, scoped.ClosePort(ctx, request.EnvironmentID, request.Port), contract.PermissionDenied)
		_, err = scoped.DialPort(ctx, request.EnvironmentID, request.Port)
		testkit.Refused(t, err, contract.PermissionDenied)

		shared := p.expose(t, public(request))
		request.TTL = contract.ToMillis(24 * time.Hour)
		exposed, err := scoped.ExposePort(ctx, request)
		testkit.Must(t, err)
		if exposed.ExpiresAt.After(expiresAt.Add(time.Minute)) {
			t.Errorf("the URL lasts until %v, and the token until %v", exposed.ExpiresAt, expiresAt)
		}
		p.viewer.Get(t, exposed.URL).Seen(t)
		p.viewer.Get(t, shared).Seen(t)
	})

	t.Run("the egress proxy's port and another tenant's environment are refused", func(t *testing.T) {
		t.Parallel()
		ctx := testkit.Context(t)
		request := contract.ExposeRequest{EnvironmentID: p.NewEnvironment(t), Port: claims.ProxyPort}
		_, err := p.As(t, natstest.OtherTenant).ExposePort(ctx, request)
		testkit.Refused(t, err, contract.NotFound)
		if p.Provider.Describe().Name != claims.Local {
			t.Skip("only a confined sandbox has a proxy")
		}
		_, err = p.ExposePort(ctx, request)
		testkit.Equal(t, "field", testkit.Refused(t, err, contract.InvalidArgument).Field, "port")
		_, err = p.DialPort(ctx, request.EnvironmentID, request.Port)
		testkit.Refused(t, err, contract.InvalidArgument)
	})
}
