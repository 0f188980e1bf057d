//go:build integration

package mesh

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// agentMesh returns a mesh with no worker yet, which has the scripted agent as
// the backends resume, load and forget, and may reach the given servers.
func agentMesh(t *testing.T, addresses ...string) *meshtest.Mesh {
	m := meshtest.New(t, natstest.Start(t, 1), addresses...)
	sandboxtest.InstallSelf(t, m.Dir, agenttest.Name)
	sandboxtest.InstallFetch(t, m.Dir)
	for _, name := range []string{"resume", "load", "forget"} {
		m.WorkerConfig.Agents = append(m.WorkerConfig.Agents, name+"="+agenttest.Name+" "+name)
	}
	m.CoordinatorConfig.BillingOwners = []string{m.Tenant + ":acme", m.Tenant + ":globex"}
	m.StartCoordinator(t)
	m.HTTPURL, _ = m.StartBridge(t)
	return m
}

// agentEnvironment creates an environment with the backend resume, and further members of its input.
func agentEnvironment(t *testing.T, m *meshtest.Mesh, members string) string {
	t.Helper()
	created, err := m.SendCreate(t, `{"input":{"backend":"resume"`+members+`}}`)
	testkit.Must(t, err)
	return created.Environment.ID
}

func outline(t *testing.T, m *meshtest.Mesh, run string) []string {
	t.Helper()
	log, _ := m.Finish(t, run)
	return log.Outline()
}

// finishRaw runs a turn that is given as JSON.
func finishRaw(t *testing.T, m *meshtest.Mesh, id, turn string) contract.Result {
	t.Helper()
	started, err := m.SendTurn(t, id, turn)
	testkit.Must(t, err)
	_, result := m.Finish(t, started.ControlRef.RunID)
	return result
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	testkit.Contains(t, "the text", text, wanted...)
}

func TestAgentTurns(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, "")

	t.Run("updates become canonical events", func(t *testing.T) {
		log, result := m.Finish(t, m.Start(t, id, prompt("think hm\nsay a\nsay b\nprint not JSON\nask bash\nsay c")))
		testkit.Equal(t, "events", log.Outline(), []string{
			"reasoning hm", "text a", "text b", "warning agent_output", "tool bash pending",
			"warning permission_denied", "tool bash error", "text [rejected]", "text c", "failed",
		})
		testkit.Equal(t, "result", saved(t, result), contract.Result{
			Status: contract.TurnFailed, Reason: contract.ReasonPermissionDenied,
			Error: `the agent stopped after the tool "bash" was denied; set interactions.permission, or allow the tool in the profile`,
			Text:  "ab[rejected]c", Usage: &contract.Usage{InputTokens: 100, OutputTokens: 7, TotalTokens: 107},
		})
		parts := map[string]bool{}
		for _, event := range log {
			if event.Type == contract.EventPartUpdated {
				parts[decode[struct{ Part struct{ ID string } }](t, event.Data).Part.ID] = true
			}
		}
		testkit.Equal(t, "parts", len(parts), 4)
	})

	t.Run("a session continues", func(t *testing.T) {
		for backend, second := range map[string][]string{
			"resume": {"text 1", "completed"}, "load": {"text 1", "completed"}, "forget": {"warning session_reset", "text 0", "completed"},
		} {
			turn := contract.TurnInput{
				Prompt:          "history",
				SessionID:       "continued",
				ProviderOptions: contract.TurnOptions{Backend: &contract.BackendOptions{Type: backend}},
			}
			testkit.Equal(t, backend, outline(t, m, m.Start(t, id, turn)), []string{"text 0", "completed"})
			turn.Model = "another" // This restarts the agent.
			testkit.Equal(t, backend, outline(t, m, m.Start(t, id, turn)), second)
		}
	})

	t.Run("a session outlives a crash, and says if it was lost", func(t *testing.T) {
		_, result := m.Finish(t, m.Start(t, id, contract.TurnInput{Prompt: "crash out of luck", SessionID: "crashed"}))
		testkit.Equal(t, "result", saved(t, result), contract.Result{
			Status: contract.TurnFailed, Reason: contract.ReasonAgentFailed,
			Error: "the agent exited with status 3: out of luck", ExitCode: new(3),
		})
		next := contract.TurnInput{Prompt: "history", SessionID: "crashed"}
		testkit.Equal(t, "the next turn", outline(t, m, m.Start(t, id, next)), []string{"text 1", "completed"})
		m.Shell(t, id, "rm ~/history-*")
		next.Model = "another"
		testkit.Equal(t, "without history", outline(t, m, m.Start(t, id, next)), []string{"warning session_reset", "text 0", "completed"})
	})

	t.Run("an error ends the turn", func(t *testing.T) {
		_, result := m.Finish(t, m.Start(t, id, prompt("fail the model is down")))
		testkit.Equal(t, "reason", result.Reason, contract.ReasonAgentFailed)
		contains(t, result.Error, "the model is down")
	})

	t.Run("the client's files are not offered", func(t *testing.T) {
		_, result := m.Finish(t, m.Start(t, id, prompt("write")))
		contains(t, result.Text, "Method not found")
	})

	t.Run("cancel and timeout", func(t *testing.T) {
		for script, usage := range map[string]bool{"say deaf\nsh " + meshtest.Gate("never"): true, "deaf": false} {
			run := m.Start(t, id, prompt(script))
			m.ReadUntil(t, run, "deaf")
			_, err := m.Cancel(t.Context(), contract.CancelRequest{RunID: run})
			testkit.Must(t, err)
			_, result := m.Finish(t, run)
			want := fmt.Sprint("cancelled requested ", usage)
			testkit.Equal(t, script, fmt.Sprint(result.Status, " ", result.Reason, " ", result.Usage != nil), want)
		}
		_, result := m.Finish(t, m.Start(t, id, contract.TurnInput{Prompt: "deaf", Timeout: 500}))
		testkit.Equal(t, "reason", result.Reason, contract.ReasonTimeout)
	})

	t.Run("parts", func(t *testing.T) {
		result := finishRaw(t, m, id, `{"parts":[{"type":"text","text":"blocks"},{"type":"file","path":"a b.go"},
			{"type":"file","filename":"n.txt","content":"note"},{"type":"image","url":"data:image/png;base64,AAAA"}]}`)
		contains(t, result.Text, `/a%20b.go"`, `"text":"note"`, "/attachment (3 bytes)")
		_, err := m.SendTurn(t, id, `{"parts":[{"type":"image","url":"https://example.com/a.png"}]}`)
		testkit.Equal(t, "field", testkit.Refused(t, err, contract.Unsupported).Field, "turn.parts[0]")
	})

	t.Run("a turn can be a shell command", func(t *testing.T) {
		testkit.Equal(t, "text", finishRaw(t, m, id, `{"prompt":"echo hi","providerOptions":{"backend":{"type":"shell"}}}`).Text, "hi\n")
	})

	t.Run("an agent that is not installed", func(t *testing.T) {
		if m.Provider.Describe().Name != local.Name || m.Shell(t, id, "command -v opencode; true") != "" {
			t.Skip("the sandbox sees this machine's own programs")
		}
		_, err := m.SendCreate(t, `{"input":{"backend":"opencode"}}`)
		contains(t, testkit.Refused(t, err, contract.ProviderFailed).Message, "agentmesh agent install opencode")
	})
}

// Each worker in turn stops at another point of one conversation.
func TestAgentTurnOutlivesItsWorkers(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	stop := m.StartWorker(t, m.Provider)
	restart := func(meanwhile func()) {
		stop()
		meanwhile()
		stop = m.StartWorker(t, m.Provider)
	}
	id := agentEnvironment(t, m, "")
	release := m.Provider.Hold(meshtest.BeforeAttach)
	script := "sh echo ran >> runs; echo one\nask bash\nask bash\nask edit\nsh echo two; " + meshtest.Gate("go") + "; echo three"
	run := m.Start(t, id, meshtest.Asking(script))
	testkit.Eventually(t, "the agent has started", func() bool { return m.Provider.Calls(meshtest.BeforeAttach) > 0 })
	restart(release)
	first := m.AwaitRequest(t, run, 1)
	restart(func() {})
	m.Grant(t, first, contract.GrantAllowSession)
	second := m.AwaitRequest(t, run, 2)
	restart(func() { m.Grant(t, second, contract.GrantDeny) })
	m.ReadUntil(t, run, "two")
	release = m.Provider.Hold(meshtest.AfterAnswer)
	m.Shell(t, id, "touch go")
	testkit.Eventually(t, "the agent has answered", func() bool { return m.Provider.Calls(meshtest.AfterAnswer) > 0 })
	restart(release)

	m.Finish(t, run)
	testkit.Equal(t, "events", m.Stored(t, run).Outline(), []string{
		"text one\n", "tool bash pending", "interaction", "answered allow_session",
		"tool bash running", "tool bash completed", "text [allowed]",
		"tool bash pending", "tool bash running", "tool bash completed", "text [allowed]",
		"tool edit pending", "interaction", "answered deny", "tool edit error",
		"text [rejected]", "text two\n", "text three\n", "completed",
	})
	testkit.Equal(t, "runs", m.Shell(t, id, "cat runs"), "ran\n")
	testkit.Equal(t, "the next turn", outline(t, m, m.Start(t, id, meshtest.Asking("history\nask bash"))), []string{
		"text 1", "tool bash pending", "tool bash running", "tool bash completed", "text [allowed]", "completed",
	})
}
