package preview

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestDomainAsOperatorsWriteIt(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"":                                "",
		"preview.example.com":             "https://preview.example.com",
		"*.Preview.Example.com.":          "https://preview.example.com",
		"https://*.example.net:443/":      "https://example.net",
		".example.net:8443":               "https://example.net:8443",
		"localhost":                       "http://localhost:9000",
		"localhost:80":                    "http://localhost",
		"http://preview.localhost:1234":   "http://preview.localhost:1234",
		"https://localhost":               "https://localhost",
		"http://example.com":              errInsecure.Error(),
		"127.0.0.1":                       errNotADomain.Error(),
		"[::1]:8080":                      errNotADomain.Error(),
		"example.com/previews":            errNotADomain.Error(),
		"user@example.com":                errNotADomain.Error(),
		"example.com:70000":               errNotADomain.Error(),
		"ftp://example.com":               errNotADomain.Error(),
		"a.com,b.com":                     errNotADomain.Error(),
		"*":                               errNotADomain.Error(),
		strings.Repeat("a.", 105) + "com": errNotADomain.Error(),
	} {
		var domain Domain
		err := domain.Set(text)
		got := domain.OnBridge(9000).String()
		if err != nil {
			got = err.Error()
		}
		testkit.Equal(t, text, got, want)
	}
}

func TestDomainClaims(t *testing.T) {
	t.Parallel()
	label := "5173-" + strings.Repeat("a", secretLength)
	production := Domain{scheme: "https", name: "example.net"}
	for _, c := range []struct {
		domain Domain
		host   string
		want   bool
	}{
		{production, label + ".example.net", true},
		{production, "API.Example.NET.:8443", true},
		{production, "a.b.example.net", true},
		{production, "example.net", false},
		{production, "api.my-example.net", false},
		{production, "127.0.0.1:8080", false},
		{production, "", false},
		{Localhost(), label + ".localhost:8080", true},
		{Localhost(), "app.localhost:3000", false},
		{Localhost(), "localhost:8080", false},
		{Domain{}, label + ".example.net", true},
		{Domain{}, "bridge", false},
	} {
		testkit.Equal(t, c.domain.String()+" claims "+c.host, c.domain.Claims(c.host), c.want)
	}
}
