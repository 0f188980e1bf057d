package coordinator

import (
	"encoding/json"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/memory"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestSettingsHaveNamesAndNoValues(t *testing.T) {
	f := newFixture(t)
	settingsOf := func(id string) string {
		return string(must[json.RawMessage](f, events.EnvSettings, `{"environmentId":%q}`, id))
	}
	testkit.Equal(t, "without any", settingsOf(f.running().ID), `{"variables":[],"secrets":[],"snapshots":false}`)

	const hidden = `{"token":"hidden"}`
	id := storetest.Pending(t, f.db, memory.Name, func(env *model.Environment) error {
		return contract.Decode([]byte(`{
			"env":{"B":"hidden","A":"hidden"}, "secrets":{"D":"hidden","C":"hidden"}, "providerOptions":`+hidden+`,
			"egress":{"mode":"strict","allowDomains":["example.com"]}, "resources":{"cpu":2,"providerOptions":`+hidden+`},
			"profile":{"name":"reviewer","model":{"default":"large"},"metadata":`+hidden+`},
			"workspace":{"repoUrl":"https://me:hidden@example.com/a.git?key=hidden","gitRef":"main","providerOptions":`+hidden+`}
		}`), &env.Input)
	}).Value.ID
	const want = `{"variables":["A","B"],"secrets":["C","D"],"egress":{"mode":"strict","allowDomains":["example.com"]},` +
		`"resources":{"cpu":2},"profile":"reviewer","model":"large",` +
		`"repoUrl":"https://example.com/a.git","gitRef":"main","snapshots":false}`
	testkit.Equal(t, "while the record has the secrets' values", settingsOf(id), want)
	storetest.Change(t, f.db, id, storetest.RunningOn("", "sandbox"))
	testkit.Equal(t, "once it runs", settingsOf(id), want)
}

func TestRepositoryIsShownWithoutCredentials(t *testing.T) {
	t.Parallel()
	for given, want := range map[string]string{
		"":                                    "",
		"/srv/git/a.git":                      "/srv/git/a.git",
		"file:///srv/a.git":                   "file:///srv/a.git",
		"http://example.com:8080/a%20b":       "http://example.com:8080/a%20b",
		"https://token@example.com/a":         "https://example.com/a",
		"https://me:to@ken@example.com/a":     "https://example.com/a",
		"https://example.com/a?k=token#token": "https://example.com/a",
		"https://me:1/token@example.com/a":    "",
		"https://to?ken@example.com/a":        "",
		"https://me:to#ken@example.com/a":     "",
		"me:token@example.com:a.git":          "",
		"token@example.com:a.git":             "",
	} {
		testkit.Equal(t, given, withoutCredentials(given), want)
	}
}
