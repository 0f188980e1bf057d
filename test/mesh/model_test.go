//go:build integration

package mesh

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// withModel returns a turn that is given as JSON, with members of its backend's model.
func withModel(turnID, prompt, members string) string {
	return fmt.Sprintf(`{"turnId":%q,"prompt":%q,"providerOptions":{"backend":{"model":{%s}}}}`, turnID, prompt, members)
}

func TestModelKeyStaysInTheProxy(t *testing.T) {
	t.Parallel()
	server := sandboxtest.NewServer(t)
	m := agentMesh(t, server.Address)
	if !m.Provider.Describe().Gateway {
		t.Skip("this machine cannot create namespaces")
	}
	m.StartWorker(t, m.Provider)
	const call = `sh echo $AGENTMESH_MODEL_URL > route; fetch $AGENTMESH_MODEL_URL/chat; echo; ` +
		`cat /proc/*/environ /proc/*/cmdline 2>/dev/null | grep -ac 'k[e]y-of-'; true`
	endpoint := `"baseUrl":"` + server.URL + `"`
	putSecret(t, m.User, "STORED", "key-of-the-store")
	putSecret(t, m.User, "OPENAI_API_KEY", "key-of-the-vendor")
	id := agentEnvironment(t, m, `,"egress":{"mode":"strict"},"providerOptions":{"backend":{"model":{"apiKeyEnv":"STORED",`+endpoint+`}}}`)

	for members, sent := range map[string]string{
		``:                           "Bearer key-of-the-store",
		`"apiKey":"key-of-the-turn"`: "Bearer key-of-the-turn",
		`"provider":"openai","baseUrl":"` + server.URL + `/other"`: "",
	} {
		result := finishRaw(t, m, id, withModel("turn "+sent+".", call, members))
		testkit.Equal(t, "the reply, and how often the key shows", result.Text, "200 hello\n0\n")
		testkit.Equal(t, "the key that the model got", server.Authorization.Load().(string), sent)
		contains(t, m.Shell(t, id, "fetch $(cat route)/chat"), "404")
	}

	blocked := agentEnvironment(t, m, `,"egress":{"mode":"blocked"}`)
	contains(t, finishRaw(t, m, blocked, withModel("t", call, endpoint)).Text, "403", "policy blocked")
}

func TestPerTurnBackend(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, "")

	t.Run("a rotated token replays, and a changed model conflicts", func(t *testing.T) {
		turn := func(model, token string) string {
			members := fmt.Sprintf(`"model":%q,"apiKey":%q,"authFiles":[{"path":"a","content":%[2]q}]`, model, token)
			return withModel("t", "sh echo $AGENTMESH_MODEL_PROVIDER $AGENTMESH_MODEL", members)
		}
		testkit.Equal(t, "text", finishRaw(t, m, id, turn("anthropic/m1", "old")).Text, "anthropic m1\n")
		replayed, err := m.SendTurn(t, id, turn("anthropic/m1", "new"))
		testkit.Must(t, err)
		testkit.Equal(t, "creation", replayed.Creation, contract.Replayed)
		_, err = m.SendTurn(t, id, turn("anthropic/m2", "old"))
		testkit.Equal(t, "differing", testkit.Refused(t, err, contract.IdempotencyConflict).Details.Differing, []string{"providerOptions"})
		testkit.Equal(t, "the next turn", finishRaw(t, m, id, `{"prompt":"sh echo [$AGENTMESH_MODEL]"}`).Text, "[]\n")
	})

	t.Run("auth files last for one turn, however it ends", func(t *testing.T) {
		const files = `"authFiles":[{"path":"~/.tool/it's a.json","content":"100%\\n $HOME\n"},{"path":"b","content":"","mode":416}]`
		const show = `sh cd; cat .tool/* | tr % _; ls -l .tool/* b | cut -c1-10`
		for _, ending := range []string{"say done", "crash", "deaf"} {
			started, err := m.SendTurn(t, id, withModel(ending, show+"\n"+ending, files))
			testkit.Must(t, err)
			run := started.ControlRef.RunID
			if ending == "deaf" {
				m.ReadUntil(t, run, "deaf")
				_, err = m.Cancel(t.Context(), contract.CancelRequest{RunID: run})
				testkit.Must(t, err)
			}
			_, result := m.Finish(t, run)
			contains(t, result.Text, "100_\\n $HOME\n-rw-------\n-rw-r-----\n")
			testkit.Equal(t, "what is left", m.Shell(t, id, "cd; find .tool b .agentmesh/turns/"+run+" -type f 2>/dev/null; true"), "")
		}
	})

	t.Run("auth files replace nothing, and follow no link", func(t *testing.T) {
		m.Shell(t, id, `echo mine > ~/mine; ln -s "$PWD" ~/out`)
		for path, problem := range map[string]string{"mine": "already exists", "out/leak": "symbolic link"} {
			files := `"authFiles":[{"path":"first","content":"x"},{"path":"` + path + `","content":"x"}]`
			result := finishRaw(t, m, id, withModel(path, "say ran", files))
			testkit.Equal(t, "reason", result.Reason, contract.ReasonStartFailed)
			contains(t, result.Error, problem)
		}
		testkit.Equal(t, "files", m.Shell(t, id, "cat ~/mine ~/first leak 2>/dev/null; true"), "mine\n")
	})

	t.Run("auth files are in no snapshot, and the user's own files at their paths are", func(t *testing.T) {
		const files = `"authFiles":[{"path":"token","content":"a credential"}]`
		started, err := m.SendTurn(t, id, withModel("holding", "say holding\nsh "+meshtest.Gate("~/go"), files))
		testkit.Must(t, err)
		m.ReadUntil(t, started.ControlRef.RunID, "holding")
		beside := finishRaw(t, m, id, `{"prompt":"sh cat ~/token"}`)
		m.Shell(t, id, "touch ~/go")
		m.Finish(t, started.ControlRef.RunID)

		_, err = m.Restore(t.Context(), contract.RestoreRequest{EnvironmentID: id, SnapshotID: beside.SnapshotID})
		testkit.Must(t, err)
		testkit.Equal(t, "the credential while its turn ran", beside.Text, "a credential\n")
		testkit.Equal(t, "the files of a snapshot from then", m.Shell(t, id, "cat ~/mine ~/token 2>/dev/null; true"), "mine\n")
	})

	t.Run("MCP servers get their secrets, which the log does not show", func(t *testing.T) {
		const profile = `{"mcp":{"off":{"enabled":false},
			"db":{"command":"db-server","cwd":"sub","env":{"DB_TOKEN":{"kind":"secret-ref","key":"DB"}}},
			"web":{"url":"https://example.com/mcp","headers":{"Authorization":{"kind":"secret-ref","key":"DB","format":"bearer"}}}}}`
		turn := func(prompt, profile string) string {
			return `{"prompt":"` + prompt + `","providerOptions":{"backend":{"profile":` + profile + `}}}`
		}
		_, err := m.SendTurn(t, id, turn("servers", profile))
		contains(t, testkit.Refused(t, err, contract.FailedPrecondition).Message, `"DB"`)
		putSecret(t, m.User, "DB", "hush-hush")
		text := finishRaw(t, m, id, turn("servers", profile)).Text
		contains(t, text, `{"name":"DB_TOKEN","value":"[secret]"}`, `"Bearer [secret]"`, `"sub","db-server"`)
		testkit.Equal(t, "the server that is off", strings.Contains(text, `"off"`), false)
		for _, verb := range []string{"fail", "crash"} {
			contains(t, finishRaw(t, m, id, turn(verb+" bad hush-hush", profile)).Error, "bad [secret]")
		}
		sse := turn("servers", `{"mcp":{"old":{"transport":"sse","url":"https://example.com"}}}`)
		contains(t, finishRaw(t, m, id, sse).Error, "mcp.old")
	})
}

func TestUsage(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	for tenant, owner := range map[string]string{m.Tenant: "initech", natstest.OtherTenant: "acme"} {
		_, err := m.As(t, tenant).SendCreate(t, keyed(t, `,"billingOwner":"`+owner+`"`))
		testkit.Equal(t, "field", testkit.Refused(t, err, contract.PermissionDenied).Field, "input.billingOwner")
	}
	testkit.Equal(t, "sandboxes", m.Sandboxes(t), 0)

	ids := []string{
		agentEnvironment(t, m, `,"billingOwner":"acme"`),
		agentEnvironment(t, m, `,"billingOwner":"globex"`),
		agentEnvironment(t, m, ""),
	}
	var runs []string
	for _, id := range append(ids, ids[0]) {
		run := m.Start(t, id, contract.TurnInput{Prompt: "say hi", Model: "m"})
		m.Statuses(t, run, "completed")
		runs = append(runs, run)
	}
	list := func(u meshtest.User, filter contract.ListUsageRequest) (listed []string) {
		filter.Limit = 1
		for turn, err := range u.Usage(t.Context(), filter) {
			testkit.Must(t, err)
			testkit.Equal(t, "usage", fmt.Sprint(turn.Model, " ", turn.Usage.TotalTokens), "m 107")
			listed = append(listed, turn.RunID+turn.BillingOwner)
		}
		return listed
	}
	got := list(m.User, contract.ListUsageRequest{})
	testkit.Equal(t, "all", got, []string{runs[0] + "acme", runs[1] + "globex", runs[2], runs[3] + "acme"})
	byOwner := list(m.User, contract.ListUsageRequest{BillingOwner: "acme"})
	testkit.Equal(t, "by owner", byOwner, []string{runs[0] + "acme", runs[3] + "acme"})
	testkit.Equal(t, "by environment", list(m.User, contract.ListUsageRequest{EnvironmentID: ids[2]}), runs[2:3])
	testkit.Equal(t, "by both", list(m.User, contract.ListUsageRequest{BillingOwner: "acme", EnvironmentID: ids[1]}), nil)
	testkit.Equal(t, "a wildcard", list(m.User, contract.ListUsageRequest{EnvironmentID: "*"}), nil)
	testkit.Equal(t, "another tenant's", list(m.As(t, natstest.OtherTenant), contract.ListUsageRequest{}), nil)
}
