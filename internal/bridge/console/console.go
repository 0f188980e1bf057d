// Package console holds the web console, a page that uses the bridge as any other would.
// Its scripts and styles are built from src by "npm run build", and are committed so that Go alone builds the programs.
package console

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"
)

//go:embed static
var files embed.FS

// policy keeps any markup in an agent's output from running or loading anything, in case the page ever fails to treat
// it as text. Styles may be inline because the terminal draws with them. Blobs are the pictures that the page has fetched.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' blob:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; frame-src "

var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
	".txt":  "text/plain; charset=utf-8",
}

// Serve answers a request for one of the console's files, and reports whether it was one. The page may frame only hosts
// below previews, which is an origin such as https://example.net, or empty if the mesh has no previews.
func Serve(w http.ResponseWriter, r *http.Request, previews string) bool {
	name := r.URL.Path
	if name == "/" {
		name = "/index.html"
	}
	content, err := files.ReadFile("static" + name)
	if err != nil || (r.Method != http.MethodGet && r.Method != http.MethodHead) {
		return false
	}
	frames := cmp.Or(strings.Replace(previews, "://", "://*.", 1), "'none'")
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	w.Header().Set("Content-Security-Policy", policy+frames)
	w.Header().Set("Referrer-Policy", "no-referrer")
	// A browser keeps the files, but asks each time whether an upgrade has changed them.
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`W/"%x"`, sha256.Sum256(content)))
	gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	})).ServeHTTP(w, r)
	return true
}
