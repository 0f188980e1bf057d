package builtin

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

func TestConfigNamesProvidersAndTakesKeysFromVariables(t *testing.T) {
	t.Setenv("TEST_KEY", "a-key\r\n")
	t.Setenv("E2B_API_KEY", "")
	entries, err := parse([]byte(`{"providers":[{"type":"e2b","name":"eu","apiKey":"${TEST_KEY}","concurrency":3},{"type":"e2b"}]}`))
	testkit.Must(t, err)
	provider, release, err := entries[0].Open(t.Context(), local.Config{})
	testkit.Must(t, err)
	defer release()
	testkit.Equal(t, "name", provider.Describe().Name, "eu")
	testkit.Equal(t, "concurrency", entries[0].Concurrency, 3)
	_, _, err = entries[1].Open(t.Context(), local.Config{})
	if err == nil || !strings.Contains(err.Error(), "set E2B_API_KEY") {
		t.Errorf("with no key: %v", err)
	}
}

func TestBadConfigIsExplained(t *testing.T) {
	entry := func(members string) string { return `{"providers":[{` + members + `}]}` }
	for document, want := range map[string]string{
		`{"providers":[]}`:                                   "it must look like",
		`[{"type":"e2b"}]`:                                   "it must look like",
		entry(`"type":"modal"`):                              "there are: cli-bridge, computesdk, daytona, e2b, host, local, tangle",
		entry(`"type":"e2b","apikey":"k"`):                   "apikey",
		entry(`"type":"e2b","apiKey":"${NO_SUCH_KEY}"`):      "NO_SUCH_KEY is not set",
		entry(`"type":"e2b","concurrency":0`):                "concurrency",
		entry(`"type":"computesdk"`):                         "package",
		entry(`"type":"e2b"},{"type":"tangle","name":"e2b"`): "providers[1]: an earlier provider",
		strings.Repeat(" ", maxConfigBytes+1):                "1048576",
	} {
		if _, err := parse([]byte(document)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s gave %v, which does not say %q", document, err, want)
		}
	}
}
