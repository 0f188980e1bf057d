//go:build e2e

package programs

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// consultingMesh is a mesh with the presets, whose sandboxes can reach a scripted model.
type consultingMesh struct {
	*devMesh
	model *modeltest.Server
}

// startConsulting creates the environment "demo" with a preset, and returns its id.
func startConsulting(t *testing.T, name, model, profile string) (consultingMesh, string) {
	m := consultingMesh{model: newPresetModel(t)}
	m.devMesh = startDev(t, append(presetFlags(t), "--egress-allow-private", strings.TrimPrefix(m.model.URL, "http://"))...)
	url := strings.Replace(m.model.URL, "127.0.0.1", local.HostLoopback, 1) + factsOf[name].basePath
	testkit.Equal(t, "secret put", m.cli(t, presetKey, "secret", "put", "KEY").wait(t), 0)
	created, err := m.SendCreate(t, fmt.Sprintf(`{"input":{"idempotencyKey":"demo","backend":%q,"egress":{"mode":"strict"},"profile":%s,
		"providerOptions":{"backend":{"model":{"model":%q,"baseUrl":%q,"apiKeyEnv":"KEY"}}}}}`, name, profile, model, url))
	testkit.Must(t, err)
	return m, created.Environment.ID
}

// lastRequest returns the latest call of the model that is part of the conversation.
func (m consultingMesh) lastRequest() modeltest.Request {
	requests := slices.DeleteFunc(m.model.Requests(), isAside)
	return requests[len(requests)-1]
}

// It needs Node and Chromium.
func TestE2ERealAgentIsAnswered(t *testing.T) {
	t.Parallel()
	m, id := startConsulting(t, "opencode", "any", "{}")
	steps := []modeltest.Step{
		modeltest.Use("agentmesh_question", `{"questions":[{"question":"Where should the cache live?",
			"options":[{"label":"In memory","description":"Simple, and lost at a restart"},{"label":"In Redis"}]}]}`),
		modeltest.Use("agentmesh_plan", `{"plan":"# First draft\n\n1. Write the cache\n2. Use it in the handler"}`),
		modeltest.Use("agentmesh_plan", `{"plan":"# Second draft\n\n1. Write the cache\n2. Use it in the handler\n3. Measure it"}`),
		modeltest.Use("todowrite", `{"todos":[{"content":"Write the cache","status":"completed","priority":"high"},
			{"content":"Measure it","status":"in_progress","priority":"low"}]}`),
		modeltest.Say("The cache is in."),
	}

	t.Run("from the command line", func(t *testing.T) {
		m.model.Script(steps...)
		p, keyboard := m.onTerminal(t, "run", "demo", "--session", "console", "Add a cache")
		for _, exchange := range [][2]string{{"2) In Redis", "2\nthe small one\n"}, {"│ # First draft", "c\nAdd a benchmark\n"}} {
			p.awaitOutput(t, exchange[0])
			_, err := io.WriteString(keyboard, exchange[1])
			testkit.Must(t, err)
		}
		p.awaitOutput(t, "│ # Second draft")
		run := strings.Fields(m.printed(t, "turns", "--status", "running"))[5]
		m.expect(t, 0, "respond", run, strings.Fields(m.printed(t, "respond", run))[0], "approve")
		p.awaitOutput(t, "The cache is in.")
		testkit.Equal(t, "exit status", p.wait(t), 0)
		testkit.Contains(t, "the terminal", p.stdout.String(), "[x] Write the cache", "[>] Measure it")
		testkit.Contains(t, "what the model was told", m.lastRequest().Conversation(),
			"In Redis; the small one", "Add a benchmark", "approved the plan")
	})

	t.Run("from the console, after a reload", func(t *testing.T) {
		m.model.Script(steps...)
		node := exec.CommandContext(t.Context(), "node", "--test", "--test-reporter=spec", "--test-timeout=300000", "../web/real-agent.ts")
		node.Env = []string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "AGENTMESH_DATA=" + m.dir, "ENVIRONMENT=" + id,
			"CHROMIUM=" + os.Getenv("CHROMIUM"), "SCREENSHOTS=" + os.Getenv("SCREENSHOTS"),
		}
		if output, err := node.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		testkit.Contains(t, "what the model was told", m.lastRequest().Conversation(), "In memory; for now", "Measure it too")
	})

	t.Run("an interrupt withdraws its question", func(t *testing.T) {
		m.model.Script(steps[0], modeltest.Say("Very well."))
		turn := meshtest.Consulting("Add another")
		turn.SessionID = "console"
		run := m.Start(t, id, turn)
		question := m.AwaitRequest(t, run, 1)
		answer := m.printed(t, "run", "demo", "--session", "console", "--interrupt", "--interactions", "question,plan", "Never mind")
		testkit.Equal(t, "the next turn", answer, "Very well.")
		late := meshtest.Answer(t, m.User, question, contract.OutcomeDeclined, "")
		testkit.Equal(t, "a late answer", late.Status, contract.RespondCancelled)
	})

	t.Run("a turn that enables neither kind has neither tool", func(t *testing.T) {
		m.model.Script(modeltest.Say("Hello."))
		m.Finish(t, m.Start(t, id, meshtest.Asking("Hello")))
		isOurs := func(tool string) bool { return strings.HasPrefix(tool, "agentmesh") }
		testkit.Equal(t, "they are on offer", slices.ContainsFunc(m.lastRequest().Tools, isOurs), false)
	})
}

// consult runs a turn that enables every kind. It allows each tool, and gives the other requests these answers in order,
// of which "" declines. It returns the log of a turn that has completed.
func (m consultingMesh) consult(t *testing.T, id, prompt string, answers []string, steps ...modeltest.Step) (log meshtest.Transcript) {
	t.Helper()
	m.model.Script(steps...)
	for event, err := range m.Events(testkit.Context(t), m.Start(t, id, meshtest.Consulting(prompt)), "") {
		testkit.Must(t, err)
		log = append(log, event)
		switch request, asks := event.Interaction(); {
		case !asks:
		case request.Kind == contract.InteractionPermission:
			m.Grant(t, request, contract.GrantAllowOnce)
		case len(answers) == 0:
			t.Fatalf("there is no answer for %s", event.Data)
		default:
			outcome := contract.OutcomeAccepted
			if answers[0] == "" {
				outcome = contract.OutcomeDeclined
			}
			testkit.Equal(t, string(event.Data), meshtest.Answer(t, m.User, request, outcome, answers[0]).Status, contract.RespondAccepted)
			answers = answers[1:]
		}
	}
	if result := log.Result(t); !result.Success {
		t.Fatalf("the turn failed: %s\n%q", result.Error, log.Outline())
	}
	return log
}

// asked returns the kind of each of a turn's requests, and the text of each plan.
func asked(log meshtest.Transcript) (requests []string) {
	for _, request := range log.Requests() {
		if request.Kind == contract.InteractionPlan {
			request.Kind += " " + strings.TrimSpace(request.Body)
		}
		requests = append(requests, request.Kind)
	}
	return requests
}

// writePlan writes a plan to the file that Claude Code has named to its model, since that is where it reads the plan from.
func writePlan(text string) modeltest.Step {
	step := modeltest.Use("Write", "")
	step.When = func(request modeltest.Request) bool {
		path := regexp.MustCompile(`[\w/.-]+/plans/[\w-]+\.md`).Find(request.Body)
		step.Call.Arguments = fmt.Sprintf(`{"file_path":%q,"content":%q}`, path, text)
		return true
	}
	return step
}

func TestE2EPresetsAskAndPlan(t *testing.T) {
	t.Parallel()
	use, done := modeltest.Use, modeltest.Say("Done.")
	const question = `{"questions":[{"id":"language","question":"Which language?","header":"Language",%s
		"options":[{"label":"Go","description":"New"},{"label":"C","description":"Old"}]}]}`

	t.Run("claude-code", func(t *testing.T) {
		t.Parallel()
		m, id := startConsulting(t, "claude-code", "claude-sonnet-4-5", "{}")
		touch := func(name string) modeltest.Step { return factsOf["claude-code"].shell("touch " + name) }
		ask := strings.Replace(fmt.Sprintf(question, `"multiSelect":false,`), `"id":"language",`, "", 1)
		log := m.consult(t, id, "Work", []string{`{"question_0":["C"]}`, `{}`, `{"mode":["exit-plan-bypass"]}`},
			use("AskUserQuestion", ask), use("TaskCreate", `{"subject":"Port it","description":"All of it"}`),
			use("EnterPlanMode", `{}`), writePlan("# A"), use("ExitPlanMode", `{}`), touch("a"),
			use("EnterPlanMode", `{}`), writePlan("# B"), use("ExitPlanMode", `{}`), touch("b"), done)
		testkit.Equal(t, "only a mode that was chosen allows more", asked(log), []string{"question", "plan # A", "permission", "plan # B"})
		testkit.Equal(t, "things to do", log.Plans()[0][0].Content, "Port it")
		testkit.Contains(t, "what the model was told", m.lastRequest().Conversation(), `"Which language?"="C"`)

		log = m.consult(t, id, "Go on", []string{""}, touch("c"), use("EnterPlanMode", `{}`), writePlan("# C"), use("ExitPlanMode", `{}`))
		testkit.Equal(t, "that mode has ended with its turn", asked(log), []string{"permission", "plan # C"})
	})

	t.Run("codex", func(t *testing.T) {
		t.Parallel()
		m, id := startConsulting(t, "codex", "first", "{}")
		log := m.consult(t, id, "Work", []string{`{"language":["C"]}`}, use("request_user_input", fmt.Sprintf(question, "")),
			use("update_plan", `{"plan":[{"step":"Port it","status":"in_progress"}]}`), done)
		testkit.Equal(t, "things to do", log.Plans(),
			[][]contract.PlanEntry{{{Content: "Port it", Priority: "medium", Status: contract.PlanInProgress}}})
		testkit.Contains(t, "what the model was told", m.lastRequest().Conversation(), `"answers":["C"]`)

		m.consult(t, id, "/plan", nil)
		log = m.consult(t, id, "Plan it", []string{`{}`}, modeltest.Say("<proposed_plan>\n# A\n</proposed_plan>"), done)
		testkit.Equal(t, "requests", asked(log), []string{"plan # A"})
		testkit.Contains(t, "what the model was told", m.lastRequest().Conversation(), "Implement the approved plan")
	})

	t.Run("gemini", func(t *testing.T) {
		t.Parallel()
		m, id := startConsulting(t, "gemini", "first", `{"permissions":{"*":"allow"}}`)
		plan := func(text string) []modeltest.Step {
			return []modeltest.Step{
				use("enter_plan_mode", `{}`), use("write_file", `{"file_path":"p.md","content":"`+text+`"}`),
				use("exit_plan_mode", `{"plan_filename":"p.md"}`), done,
			}
		}
		log := m.consult(t, id, "Work", []string{""}, plan("# A")...)
		testkit.Equal(t, "requests and text", append(asked(log), log.Text()), []string{"plan # A", "Done."})
		log = m.consult(t, id, "Again", []string{`{}`}, append([]modeltest.Step{factsOf["gemini"].shell("touch free")}, plan("# B")...)...)
		testkit.Equal(t, "requests", asked(log), []string{"plan # B"})
		testkit.Contains(t, "what the model was told", m.lastRequest().Conversation(), "Plan approved")
		testkit.Equal(t, "the next turn began outside the plan mode", m.Shell(t, id, "ls"), "free\n")
	})
}
