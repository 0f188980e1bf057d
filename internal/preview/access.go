package preview

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
)

// cookieName has the prefix with which a browser lets no other host set the cookie, not even one below the same domain.
const cookieName = "__Host-agentmesh-preview"

// authorize returns a notice unless the request may go on. It answers a browser that has brought a token by itself,
// with the cookie and the address without the token. The page in the sandbox can then not read the token from its location.
func (v *visit) authorize(w http.ResponseWriter, ports model.Ports) (answered bool, _ error) {
	r, now := v.request, time.Now()
	var open bool
	if v.exposure, open = ports.Find(v.at.port, now); !open {
		return false, noticeClosed
	}
	v.ports = ports
	query, inURL := cutToken(r.URL.RawQuery)
	v.token = v.longestToken(inURL, now)
	if v.exposure.Access == contract.PortPrivate {
		if v.token == "" {
			return false, noticeNoToken
		}
		if isForeign(r) && (isUpgrade(r) || !isSafe(r.Method)) {
			return false, noticeForeign
		}
	}
	if inURL != "" && inURL == v.token {
		http.SetCookie(w, &http.Cookie{
			Name: cookieName, Value: v.token, Path: "/", MaxAge: int(v.passOf(v.token).lastsUntil.Sub(now)/time.Second) + 1,
			Secure: true, HttpOnly: true, SameSite: http.SameSiteNoneMode, Partitioned: true,
		})
	}
	if query == r.URL.RawQuery || !isNavigation(r) {
		return false, nil
	}
	// The address is absolute, because a path that begins with two slashes would name another host.
	w.Header().Set("Location", v.origin+(&url.URL{Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: query}).RequestURI())
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(http.StatusFound)
	return true, nil
}

func (v *visit) passOf(token string) pass { return v.server.names.verify(v.ports, v.exposure, token) }

// longestToken returns the valid token of the request that lasts longest, or "" if it has none.
func (v *visit) longestToken(inURL string, now time.Time) (longest string) {
	until := now
	if p := v.passOf(inURL); p.opensUntil.After(now) {
		longest, until = inURL, p.lastsUntil
	}
	for _, cookie := range v.request.CookiesNamed(cookieName) {
		if p := v.passOf(cookie.Value); p.lastsUntil.After(until) {
			longest, until = cookie.Value, p.lastsUntil
		}
	}
	return longest
}

// stillAllowed reports whether a connection may stay open. It may while the store cannot be read, until its token ends.
func (v *visit) stillAllowed(ctx context.Context) bool {
	ports, err := v.server.recentPorts.get(ctx, v.at.site, keepRecent, func() (model.Ports, error) {
		return v.server.db.Ports().At(ctx, v.at.site)
	})
	if err != nil {
		ports = v.ports
	}
	exposure, open := ports.Find(v.at.port, time.Now())
	return open && (exposure.Access == contract.PortPublic || v.server.names.verify(ports, exposure, v.token).lastsUntil.After(time.Now()))
}

// cutToken takes the token out of a query. It leaves the rest exactly as it was, since servers such as Vite's depend on its spelling.
func cutToken(query string) (rest, token string) {
	var kept []string
	for member := range strings.SplitSeq(query, "&") {
		if name, value, _ := strings.Cut(member, "="); name == tokenParameter {
			token = value
		} else {
			kept = append(kept, member)
		}
	}
	return strings.Join(kept, "&"), token
}

func isSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}

func isUpgrade(r *http.Request) bool { return r.Header.Get("Upgrade") != "" }

// isNavigation reports whether a person is waiting for a page.
func isNavigation(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html")
}

// isForeign reports whether a page of another origin has sent the request.
func isForeign(r *http.Request) bool {
	asUnsafe := &http.Request{Method: http.MethodPost, Host: r.Host, URL: r.URL, Header: r.Header} // The check passes any safe method.
	return new(http.CrossOriginProtection).Check(asUnsafe) != nil
}
