//go:build e2e

package programs

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// markers holds a value for each kind of secret. Each begins with the word that the search looks for.
var markers = map[string]string{
	"INLINE": `planted "inline" <value>`, "STORED": "planted-stored", "API_KEY": "planted-api-key", "MODEL": "planted-model-key",
	"AUTH_FILE": "planted-auth-file", "GIT": "planted-git-token", "MCP": "planted-mcp-token",
}

// printEveryWay prints each line of the file "values" plainly, in a Basic header, as JSON, and in two writes.
// The pause keeps those two from being read as one.
const printEveryWay = `while IFS= read -r value; do
	echo "$value"; echo "$value" >&2
	for user in a ab abc; do printf 'Authorization: Basic '; printf %s "$user:$value" | base64; done
	echo "$value" | sed 's/"/\\"/g; s/</\\u003c/g; s/>/\\u003e/g'
	printf %.4s "$value"; sleep 0.05; echo "${value#????}"
done <values`

// A marker given as each kind of secret and printed by a turn is in no turn log, event, error
// or program's log, searched through the API and the decrypted streams. It needs git.
func TestE2EPrintedSecretsLeaveNoTrace(t *testing.T) {
	t.Parallel()
	repository := sandboxtest.NewRepository(t, markers["GIT"])
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		http.Error(w, "refused "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	}))
	t.Cleanup(echo.Close)
	d := startDev(t, "--log-level", "debug", "--agent", "scripted="+agenttest.Name+" resume",
		"--egress-allow-private", repository.Address+","+echo.Listener.Addr().String())
	sandboxtest.InstallSelf(t, d.dir, agenttest.Name)
	for _, name := range []string{"STORED", "MODEL", "GIT", "MCP"} {
		d.putSecret(t, name, markers[name])
	}

	var said []string
	create := func(members string) string {
		reply, err := d.SendCreate(t, `{"input":{"backend":"scripted",`+members+`}}`)
		testkit.Must(t, err)
		return reply.Environment.ID
	}
	// The values reach the sandbox as a file, since it is never given some of them.
	printIn := func(id, backend string, kinds ...string) {
		var values string
		for _, kind := range kinds {
			values += markers[kind] + "\n"
		}
		d.Shell(t, id, "cat >values <<'END'\n"+values+"END\ncat >print <<'END'\n"+printEveryWay+"\nEND")
		prompt := "sh sh print\ncrash"
		if strings.Contains(backend, "shell") {
			prompt = "sh print"
		}
		started, err := d.SendTurn(t, id, fmt.Sprintf(`{"prompt":%q,"providerOptions":{"backend":{%s}}}`, prompt, backend))
		testkit.Must(t, err)
		log, result := d.Finish(t, started.ControlRef.RunID)
		said = append(said, log.Text(), log.Stderr(), result.Text, result.Error)
		for _, op := range []string{"turn.events", "turn.get"} {
			_, reply := d.HTTP(t, "POST", "/v1/"+op, `{"runId":"`+started.ControlRef.RunID+`"}`)
			said = append(said, reply)
		}
		testkit.Equal(t, fmt.Sprint("masks in the text for ", kinds), strings.Count(log.Text(), "[secret]"), 6*len(kinds))
		masks := strings.Count(log.Stderr()+result.Error, "[secret]")
		testkit.Equal(t, fmt.Sprint("masks in standard error for ", kinds), masks, len(kinds))
		testkit.Equal(t, "an exec's reply", d.Shell(t, id, "cat values; rm values"), values)
	}
	const shell, clone = `"type":"shell"`, `"workspace":{"repoUrl":%q,"providerOptions":{"gitSecret":"GIT"}}`

	inline := create(fmt.Sprintf(`"secrets":{"INLINE":%q}`, markers["INLINE"]))
	printIn(inline, shell, "INLINE")
	printIn(inline, fmt.Sprintf(`"model":{"baseUrl":%q,"apiKey":%q,"authFiles":[{"path":"auth.json","content":%q}]}`,
		echo.URL, markers["API_KEY"], `{"access_token":"`+markers["AUTH_FILE"]+`"}`), "INLINE", "API_KEY", "AUTH_FILE")

	stored := create(`"secrets":["STORED"],` + fmt.Sprintf(clone, repository.URL))
	printIn(stored, fmt.Sprintf(`"model":{"baseUrl":%q,"apiKeyEnv":"MODEL"},`, echo.URL)+
		`"profile":{"mcp":{"s":{"command":"s","env":{"TOKEN":{"kind":"secret-ref","key":"MCP"}}}}}`, "STORED", "GIT", "MODEL", "MCP")
	printIn(d.NewFork(t, d.CheckpointAfter(t, stored, "say hello"), ""), shell, "STORED", "GIT")

	_, err := d.SendCreate(t, `{"input":{`+fmt.Sprintf(clone, echo.URL+"/repo")+`}}`)
	refusal := testkit.Refused(t, err, contract.ProviderFailed)
	masked := "Basic " + base64.StdEncoding.EncodeToString([]byte("x-access-token:")) + "[secret]"
	testkit.Contains(t, "the failed clone's error", refusal.Message, masked)
	d.Statuses(t, refusal.Details.EnvironmentID, "failed")
	for _, op := range []string{"env.list", "event.list", "usage.list", "checkpoint.list"} {
		_, reply := d.HTTP(t, "POST", "/v1/"+op, `{}`)
		said = append(said, reply)
	}

	if len(d.traces(t, "Authorization: Basic")) == 0 {
		t.Error("the search does not see into the turns' logs")
	}
	d.requireNoTrace(t, append(said, refusal.Message)...)
}
