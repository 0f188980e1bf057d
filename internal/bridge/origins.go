package bridge

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/preview"
)

// origins are the pages, besides the bridge's own, that may use it.
type origins struct {
	patterns []string
	// previews are refused whatever the patterns say, because a sandbox writes their pages.
	previews preview.Domain
}

var originPattern = regexp.MustCompile(`^(\*|[a-z][a-z0-9+.-]*://(\*\.)?([a-z0-9_.-]+|\[[0-9a-f:]+\])(:([0-9]+|\*))?)$`)

func parseOrigins(entries []string, previews preview.Domain) (origins, error) {
	parsed := origins{previews: previews}
	for _, entry := range entries {
		origin := strings.ToLower(strings.TrimSuffix(strings.TrimSpace(entry), "/"))
		if !originPattern.MatchString(origin) {
			const message = "the allowed origin %q must look like " +
				"https://app.example.com, https://*.example.com, http://localhost:* or *"
			return origins{}, fmt.Errorf(message, entry)
		}
		// A browser leaves a default port out.
		if strings.HasPrefix(origin, "https:") {
			origin = strings.TrimSuffix(origin, ":443")
		} else if strings.HasPrefix(origin, "http:") {
			origin = strings.TrimSuffix(origin, ":80")
		}
		parsed.patterns = append(parsed.patterns, strings.ReplaceAll(origin, "[", `\[`))
	}
	return parsed, nil
}

// allow reports whether a request comes from no page at all, or from one that may send it.
func (o origins) allow(r *http.Request) bool {
	origin := strings.ToLower(r.Header.Get("Origin"))
	if origin == "" {
		return true
	}
	// Sec-Fetch-Site is right even behind a proxy that rewrites Host, and no page can set it.
	if r.Header.Get("Sec-Fetch-Site") == "same-origin" {
		return true
	}
	if page, err := url.Parse(origin); err == nil && strings.EqualFold(page.Host, r.Host) {
		return true
	}
	if origin == "null" && o.previews.Enabled() {
		return false // A preview's page can hide its origin in this way, with a sandboxed frame.
	}
	return slices.ContainsFunc(o.patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, origin)
		return matches || pattern == "*" || pattern == origin+":*"
	})
}

// admit sets a response's CORS headers, or refuses its request. Tokens are never cookies, so credentials are not allowed.
func (o origins) admit(w http.ResponseWriter, r *http.Request) error {
	header := w.Header()
	header.Add("Vary", "Origin")
	if page, err := url.Parse(r.Header.Get("Origin")); err == nil && o.previews.Claims(page.Host) {
		return denied("a preview's pages may not use the bridge, whatever --allowed-origins says")
	}
	if !o.allow(r) {
		return denied("pages of this origin may not use the bridge; add it to the bridge's --allowed-origins")
	}
	if origin := r.Header.Get("Origin"); origin != "" {
		header.Set("Access-Control-Allow-Origin", origin)
		const exposed = "traceparent, x-vercel-ai-ui-message-stream, " + contract.ModeHeader + ", " + contract.ModTimeHeader
		header.Set("Access-Control-Expose-Headers", exposed)
	}
	return nil
}

func servePreflight(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PUT, DELETE")
	w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Idempotency-Key, Last-Event-ID, *")
	w.Header().Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
	return nil
}
