package preview

import (
	"mime"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// originHeader tells the sandbox's server under which origin viewers see it.
const originHeader = "Agentmesh-Preview-Origin"

// rewriteRequest takes the viewer's token out of a request, wherever it is.
func rewriteRequest(r *httputil.ProxyRequest) {
	header := r.Out.Header
	r.Out.URL.RawQuery, _ = cutToken(r.In.URL.RawQuery)
	if page, query, has := strings.Cut(header.Get("Referer"), "?"); has {
		query, _ = cutToken(query)
		header.Set("Referer", strings.TrimSuffix(page+"?"+query, "?"))
	}
	cookies := slices.DeleteFunc(strings.Split(strings.Join(header.Values("Cookie"), "; "), ";"), isOurCookie)
	header.Del("Cookie")
	if others := strings.TrimSpace(strings.Join(cookies, ";")); others != "" {
		header.Set("Cookie", others)
	}
	header.Del(passiveHeader)
	if !strings.EqualFold(header.Get("Upgrade"), "websocket") {
		// After an upgrade to HTTP/2, further requests would reach the sandbox unchecked.
		header.Del("Upgrade")
		header.Del("Connection")
	}
	peer, _, _ := net.SplitHostPort(r.In.RemoteAddr)
	header.Set("X-Forwarded-For", strings.Join(append(slices.Clip(r.In.Header.Values("X-Forwarded-For")), peer), ", "))
}

// isOurCookie takes "name=value", perhaps with attributes. A browser sends a cookie that has no name as its bare value,
// so "=name=value" counts too.
func isOurCookie(cookie string) bool { return isNamed(strings.TrimLeft(cookie, "= \t"), cookieName) }

func isNamed(pair, name string) bool {
	given, _, _ := strings.Cut(pair, "=")
	return strings.EqualFold(strings.TrimSpace(given), name)
}

// rewriteReply takes out of a reply what would reach beyond the preview's own host.
func rewriteReply(reply *http.Response, access contract.PortAccess) {
	header := reply.Header
	cookies := slices.DeleteFunc(header.Values("Set-Cookie"), isOurCookie)
	header.Del("Set-Cookie")
	for _, cookie := range cookies {
		header.Add("Set-Cookie", withoutDomain(cookie))
	}
	for name := range header {
		// These can clear the cookies of the whole domain, send the browser to another server, and command an nginx in front.
		if name == "Clear-Site-Data" || name == "Alt-Svc" || strings.HasPrefix(name, "X-Accel-") {
			delete(header, name)
		}
	}
	header.Set("Origin-Agent-Cluster", "?1") // Two previews cannot then become one origin through document.domain.
	if access == contract.PortPrivate {
		header.Del("Access-Control-Allow-Credentials") // Dev servers allow any origin, which could then read with the viewer's cookie.
		header.Add("Cache-Control", "private")
	}
}

func withoutDomain(cookie string) string {
	parts := strings.Split(cookie, ";")
	attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool { return isNamed(attribute, "Domain") })
	return strings.Join(parts[:1+len(attributes)], ";")
}

// staysOpen reports whether a reply is of a kind that lasts for as long as its page is open, and whose heartbeats are therefore not use.
func staysOpen(reply *http.Response) bool {
	kind, _, _ := mime.ParseMediaType(reply.Header.Get("Content-Type"))
	return reply.StatusCode == http.StatusSwitchingProtocols || kind == "text/event-stream"
}

// translation lets a server see each request as if the browser had come to its own address. Dev servers refuse a Host or an Origin
// that they do not know, and compare the two with each other. With X-Forwarded-Host, some would compare that instead.
type translation struct {
	// outside is the preview's origin, and inside the one that the server goes by.
	outside, inside string
	port            int
}

func (t translation) roundTrip(transport http.RoundTripper, out *http.Request) (*http.Response, error) {
	out.Header.Set(originHeader, t.outside)
	for _, name := range []string{"Origin", "Referer"} {
		if rest, own := strings.CutPrefix(out.Header.Get(name), t.outside); own && (rest == "" || rest[0] == '/') {
			out.Header.Set(name, t.inside+rest)
		}
	}
	reply, err := transport.RoundTrip(out)
	if err != nil {
		return nil, err
	}
	if to, err := url.Parse(reply.Header.Get("Location")); err == nil && (t.isOnLoopback(to.Host) || to.Host == out.URL.Host) {
		to.Scheme, to.Host, _ = strings.Cut(t.outside, "://")
		reply.Header.Set("Location", to.String())
	}
	return reply, nil
}

func (t translation) isOnLoopback(host string) bool {
	name, port, _ := net.SplitHostPort(host)
	isLoopback := slices.Contains([]string{localhost, "127.0.0.1", "::1", "0.0.0.0"}, name)
	return isLoopback && port == strconv.Itoa(t.port)
}
