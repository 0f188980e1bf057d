package contract

import (
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A profile is stored and shown as it is, so these rules keep credentials out of it.
var (
	credentialName = regexp.MustCompile(`(?i)(^|[_-])(` +
		`(api|access|private)[_-]?key|database[_-]?url|token|secret|password|credentials?|authorization|cookie|dsn|pat` +
		`)($|[_-])`)
	credentialText = regexp.MustCompile(`\b(sk-[\w-]{8,}|ghp_\w{8,}|github_pat_\w{8,}|AKIA[0-9A-Z]{12,})` +
		`|-----BEGIN [A-Z ]*PRIVATE KEY-----` +
		`|(?i:\bbearer\s+\S)` +
		`|://[^/?#\s]*@`)
	queryKey   = regexp.MustCompile(`[?&]([^=&#\s]+)=`)
	mcpCommand = regexp.MustCompile(`^[A-Za-z0-9._+/-]+$`)
	shells     = []string{"sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish", "pwsh", "powershell", "cmd"}
)

func checkPublicText(field, text string) error {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return violate(field, "must not hold control characters")
	}
	if hasCredentialInQuery(text) || credentialText.MatchString(text) {
		return violate(field, "seems to hold a credential; store that with secret.put, and refer to it by name")
	}
	return nil
}

// hasCredentialInQuery reports whether text holds a URL with a query parameter that is named like a credential.
func hasCredentialInQuery(text string) bool {
	if !strings.Contains(text, "://") {
		return false
	}
	for _, match := range queryKey.FindAllStringSubmatch(text, -1) {
		name, _ := url.QueryUnescape(match[1])
		if credentialName.MatchString(name) {
			return true
		}
	}
	return false
}

func checkPublicURL(field, text string) error {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return violate(field, "must be an http or https URL")
	}
	return checkPublicText(field, text)
}

// checkNamedValues requires a secret-ref under any name that suggests a credential.
func checkNamedValues(field string, values map[string]ConfigValue) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r == '=' || r == ':' }) {
			return violate(field, `has a name that is empty or holds white space, "=" or ":"`)
		}
		if values[name].Kind != SecretRef && credentialName.MatchString(name) {
			return violate(field+"."+name, `is named like a credential, so its kind must be "secret-ref"`)
		}
	}
	return nil
}

// Check allows each kind its own members only, and keeps credentials out of public text.
func (v ConfigValue) Check() error {
	switch {
	case v.Kind != SecretRef && (v.Key != "" || v.Format != ""):
		return violate("", "is public, and so takes only a value")
	case v.Kind == SecretRef && (v.Key == "" || v.Value != ""):
		return violate("", "is a secret-ref, and so takes a key and no value")
	}
	return checkPublicText("value", v.Value)
}

// Check requires the server to be wholly local, wholly remote or switched off.
func (s MCPServer) Check() error {
	local := s.Command != "" || s.Args != nil || s.Env != nil || s.Cwd != "" || s.Transport == "stdio"
	remote := s.URL != "" || s.Headers != nil || s.Transport == "sse" || s.Transport == "http"
	switch {
	case s.Disabled() && (local || remote):
		return violate("", "is switched off, and so takes no other member but metadata")
	case s.Disabled():
		return nil
	case local == remote:
		return violate("", "must have either a command or a url, and only the members that go with it")
	case remote:
		if err := checkPublicURL("url", s.URL); err != nil {
			return err
		}
		return checkNamedValues("headers", s.Headers)
	case !mcpCommand.MatchString(s.Command) || hasSegment(s.Command, ".", ".."):
		return violate("command", `must be a program's name or path, without "." or ".."; arguments go in args`)
	case slices.Contains(shells, strings.TrimSuffix(strings.ToLower(path.Base(s.Command)), ".exe")):
		return violate("command", "must not be a shell")
	case s.Cwd != "" && (!staysWithin(s.Cwd) || path.Clean(s.Cwd) != s.Cwd || hasSegment(s.Cwd, ".git", ".sidecar")):
		return violate("cwd", "must be a clean relative path outside .git and .sidecar")
	}
	return checkNamedValues("env", s.Env)
}

func hasSegment(path string, segments ...string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), func(s string) bool { return slices.Contains(segments, s) })
}

// Check keeps credentials out of the hook's variables.
func (h Hook) Check() error { return checkNamedValues("env", h.Env) }

// Check allows each kind its own members only.
func (r Resource) Check() error {
	switch {
	case r.Kind == "inline" && (r.Name == "" || r.Path != "" || r.Repository != "" || r.Ref != ""):
		return violate("", "is inline, and so takes a name and content")
	case r.Kind == "github" && (r.Path == "" || r.Content != ""):
		return violate("", "is on GitHub, and so takes a path and no content")
	}
	return nil
}

// Check keeps the file in the workspace.
func (f ResourceFile) Check() error {
	if !staysWithin(f.Path) || path.Clean(f.Path) == "." {
		return violate("path", `must name a file relative to the workspace, without ".."`)
	}
	return nil
}
