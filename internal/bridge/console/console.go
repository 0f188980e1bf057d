// Package console holds the operator's console, a page that uses the bridge as any other would.
// The scripts in static and xterm.css are built by "npm run build", and are committed so that Go alone builds the programs.
package console

import (
	"embed"
	"net/http"
	"path"
)

//go:embed static
var files embed.FS

// policy keeps any markup in an agent's output from running or loading anything, in case the page ever fails to treat
// it as text. Styles may be inline because the terminal draws with them.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Serve answers a request for one of the console's files, and reports whether it was one.
func Serve(w http.ResponseWriter, r *http.Request) bool {
	name := r.URL.Path
	if name == "/" {
		name = "/index.html"
	}
	content, err := files.ReadFile("static" + name)
	if err != nil || (r.Method != http.MethodGet && r.Method != http.MethodHead) {
		return false
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Referrer-Policy", "no-referrer")
	_, _ = w.Write(content) // Nobody is left to tell if this fails.
	return true
}
