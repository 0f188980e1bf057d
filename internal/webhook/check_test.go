package webhook

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The tests in this file connect to nothing and look up no name.

func TestURLsThatAreNotHTTPOrArePrivateAreRefusedByName(t *testing.T) {
	t.Parallel()
	for advice, urls := range map[string][]string{
		"must be an HTTP URL": {
			"example.com/hooks", "ftp://example.com", "file:///etc/passwd", "https://", "http:example.com", "https://:80",
			" https://11.0.0.8", "https://11.0.0.8/a b", "https://11.0.0.8/\n", "http://[::1", "https://11.0.0.8:x",
		},
		"must not hold a user": {"https://user:password@11.0.0.8/"},
		"must have a port":     {"https://11.0.0.8:0/", "https://11.0.0.8:65536/"},
		"--webhook-allow-private": {
			"http://127.0.0.1:3000", "http://10.0.0.1", "http://[::1]", "http://[::ffff:192.168.0.1]", "http://[fe80::1%25eth0]",
			"http://0.0.0.0", "http://localhost", "HTTP://LocalHost./", "http://a.localhost", "http://db.internal", "http://intranet",
			"http://127.1", "http://2130706433", "http://0x7f.1",
		},
	} {
		for _, url := range urls {
			refusal := testkit.Refused(t, checkURL(t.Context(), url, nil), contract.InvalidArgument)
			testkit.Contains(t, url, refusal.Field+": "+refusal.Message, "url: url ", advice)
		}
	}
	for _, url := range []string{"https://11.0.0.8/hooks?key=a%20b#c", "HTTP://[2a00:1::8]:8080", "http://127.0.0.1:3000"} {
		testkit.Must(t, checkURL(t.Context(), url, loopback))
	}
}

func TestSecretsAndTypesAreChecked(t *testing.T) {
	t.Parallel()
	encoded := func(size int) string { return base64.StdEncoding.EncodeToString(make([]byte, size)) }
	for _, secret := range []string{newSecret(), secretPrefix + encoded(24), secretPrefix + encoded(64)} {
		testkit.Must(t, checkSecret(secret))
	}
	for _, secret := range []string{
		encoded(32), secretPrefix, secretPrefix + encoded(23), secretPrefix + encoded(65),
		newSecret() + "\n", strings.TrimSuffix(newSecret(), "="),
	} {
		testkit.Equal(t, "the field", testkit.Refused(t, checkSecret(secret), contract.InvalidArgument).Field, "secret")
	}
	testkit.Must(t, checkTypes([]string{events.TypeTurnStatus, "agentmesh.env.create.reply.v1"}))
	refusal := testkit.Refused(t, checkTypes([]string{"turn.status"}), contract.InvalidArgument)
	testkit.Contains(t, "the refusal", refusal.Message, events.TypeTurnStatus)
}
