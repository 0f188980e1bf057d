//go:build e2e

package programs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/local"
)

// presetFlags shows sandboxes the installed presets, and the Node that is on PATH.
func presetFlags(t *testing.T) []string {
	agents := os.Getenv("AGENTMESH_TEST_AGENTS")
	if agents == "" {
		t.Fatal("AGENTMESH_TEST_AGENTS must name a directory that holds every preset; run make test-e2e")
	}
	return append(nodeFlags(t), "--agents-dir", agents)
}

// nodeFlags returns the flags that give a worker's sandboxes this machine's Node.
func nodeFlags(t *testing.T) []string {
	node, err := exec.Command("node", "-p", "process.execPath").Output()
	testkit.Must(t, err)
	if prefix := filepath.Dir(filepath.Dir(string(node))); prefix != "/usr" {
		return []string{"--share", prefix}
	}
	return nil
}

// presetSession is a session of a real agent, in a sandbox that can reach only a scripted model.
type presetSession struct {
	*devMesh
	agent           preset.Agent
	environment, id string
	model           *modeltest.Server
	// basePath follows the model's address in its baseUrl.
	basePath string
	// flags are dev's.
	flags []string
	// interrupts and budget are set in the turns that are started.
	interrupts bool
	budget     contract.Budget
}

const presetKey = "the-real-key"

// isAside reports whether a request is no part of the conversation: for a title, or to see if a model exists.
func isAside(r modeltest.Request) bool { return len(r.Tools) == 0 }

func newPresetModel(t *testing.T) *modeltest.Server {
	return modeltest.Start(t, modeltest.Step{When: isAside, Repeat: true, Text: []string{`{"title":"A title"}`}})
}

func startPreset(t *testing.T, name, basePath string, others ...*modeltest.Server) *presetSession {
	s := &presetSession{agent: preset.Named(name), id: "first", model: newPresetModel(t), basePath: basePath}
	flags := presetFlags(t)
	for _, model := range append(others, s.model) {
		flags = append(flags, "--egress-allow-private", strings.TrimPrefix(model.URL, "http://"))
	}
	s.devMesh, s.flags = startDev(t, flags...), flags
	created, err := s.SendCreate(t, fmt.Sprintf(`{"input":{"idempotencyKey":"k","backend":%q,"egress":{"mode":"strict"}}}`, name))
	testkit.Must(t, err)
	s.environment = created.Environment.ID
	return s
}

// presetTurn is what was seen of a turn.
type presetTurn struct {
	contract.Result
	log      meshtest.Transcript
	requests []modeltest.Request
	asides   []modeltest.Request
}

// run grants whatever the agent asks for. model holds members of the backend's model, as JSON.
func (s *presetSession) run(t *testing.T, prompt, model, profile string, steps ...modeltest.Step) presetTurn {
	t.Helper()
	return s.begin(t, prompt, model, profile, steps...)()
}

// start starts a turn, and returns its run id.
func (s *presetSession) start(t *testing.T, prompt, model, profile string, mayAsk bool) string {
	t.Helper()
	url := strings.Replace(s.model.URL, "127.0.0.1", local.HostLoopback, 1) + s.basePath
	request := contract.StartTurnRequest{EnvironmentID: s.environment, Interrupt: s.interrupts, Budget: s.budget}
	testkit.Must(t, contract.Decode(fmt.Appendf(nil, `{"prompt":%q,"sessionId":%q,"interactions":{"permission":%v},
		"providerOptions":{"backend":{"model":{"baseUrl":%q,"apiKey":%q,%s},"profile":%s}}}`,
		prompt, s.id, mayAsk, url, presetKey, model, profile), &request.Turn))
	started, err := s.Client.Start(testkit.Context(t), request)
	testkit.Must(t, err)
	return started.ControlRef.RunID
}

// begin starts a turn, and returns a function that waits for its success.
func (s *presetSession) begin(t *testing.T, prompt, model, profile string, steps ...modeltest.Step) func() presetTurn {
	t.Helper()
	s.model.Script(steps...)
	earlier := len(s.model.Requests())
	runID := s.start(t, prompt, model, profile, true)
	return func() (turn presetTurn) {
		t.Helper()
		for event, err := range s.Events(testkit.Context(t), runID, "") {
			testkit.Must(t, err)
			turn.log = append(turn.log, event)
			if request, ok := event.Interaction(); ok {
				s.Grant(t, request, contract.GrantAllowOnce)
			}
		}
		turn.Result = turn.log.Result(t)
		if !turn.Success {
			t.Fatalf("the turn failed: %s\n%q", turn.Error, turn.log.Outline())
		}
		isNotice := func(warning contract.Warning) bool { return warning.Code == "agent_notice" }
		if warnings := slices.DeleteFunc(turn.log.Warnings(), isNotice); len(warnings) > 0 {
			t.Errorf("the turn has warnings, such as of refused connections: %v", warnings)
		}
		testkit.Equal(t, "the agent's own ports that were announced", turn.log.OpenedPorts(), nil)
		for _, request := range s.model.Requests()[earlier:] {
			if isAside(request) {
				turn.asides = append(turn.asides, request)
			} else {
				turn.requests = append(turn.requests, request)
			}
		}
		if len(turn.requests) != len(steps) {
			t.Fatalf("the model got %d requests for %d steps: %q", len(turn.requests), len(steps), turn.log.Outline())
		}
		return turn
	}
}

func (s *presetSession) honours(member string) bool { return slices.Contains(s.agent.Honours, member) }

// files lists the workspace.
func (s *presetSession) files(t *testing.T) []string {
	return strings.Fields(s.Shell(t, s.environment, "ls"))
}

func costing(step modeltest.Step, n int64) modeltest.Step {
	step.Usage = modeltest.Usage{Input: 100 * n, CacheRead: 10 * n, Output: n}
	return step
}

func checkCost(t *testing.T, turn presetTurn, n int64) {
	t.Helper()
	if turn.Usage == nil {
		t.Fatal("the turn has no usage")
	}
	got := []int64{turn.Usage.TotalTokens, turn.Usage.CacheReadInputTokens, turn.Usage.OutputTokens}
	testkit.Equal(t, "total, cached and output tokens", got, []int64{111 * n, 10 * n, n})
}

// presetFacts are what a test must know of an agent and its model's API.
type presetFacts struct {
	basePath string
	models   [2]string
	// identity is a part of the agent's own system prompt.
	identity string
	// shellArguments has a verb for the command.
	shellTool, shellArguments string
	writeTool, writeArguments string
	// These are how a request shows the effort low, and a limit of 7777 tokens.
	lowEffort, outputLimit string
}

func (f presetFacts) shell(command string) modeltest.Step {
	return modeltest.Use(f.shellTool, fmt.Sprintf(f.shellArguments, command))
}

var factsOf = map[string]presetFacts{
	"opencode": {
		basePath: "/v1", models: [2]string{"org/first", "second"}, identity: "You are opencode",
		shellTool: "bash", shellArguments: `{"command":%q,"description":"Run"}`,
		writeTool: "write", writeArguments: `{"filePath":"written","content":"x"}`,
		lowEffort: `"reasoning_effort":"low"`, outputLimit: `"max_tokens":7777`,
	},
	"claude-code": {
		models: [2]string{"claude-sonnet-4-5", "claude-opus-4-6"}, identity: "software engineering tasks",
		shellTool: "Bash", shellArguments: `{"command":%q}`,
		writeTool: "Write", writeArguments: `{"file_path":"written","content":"x"}`,
		lowEffort: `"effort":"low"`, outputLimit: `"max_tokens":7777`,
	},
	"codex": {
		basePath: "/v1", models: [2]string{"first", "first"}, identity: "running in the Codex CLI",
		shellTool: "exec_command", shellArguments: `{"cmd":%q,"sandbox_permissions":"require_escalated","justification":"To write"}`,
		lowEffort: `"effort":"low"`,
	},
	"gemini": {
		models: [2]string{"first", "second"}, identity: "You are Gemini CLI",
		shellTool: "run_shell_command", shellArguments: `{"command":%q}`,
		writeTool: "write_file", writeArguments: `{"file_path":"written","content":"x"}`,
	},
}

// mcpServer offers one tool, and never has it called.
const mcpServer = `require("readline").createInterface({input: process.stdin}).on("line", line => {
  const {id, method, params} = JSON.parse(line);
const result = method == "initialize"
	? {protocolVersion: params.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "db", version: "1"}}
    : {tools: [{name: "lookup_rows", description: "Finds rows", inputSchema: {type: "object", properties: {}}}]};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, result}));
})`

var withMCPServer = map[string]contract.MCPServer{"db": {Command: "node", Args: []contract.ConfigValue{{Kind: "public", Value: ".mcp.js"}}}}

func (s *presetSession) writeMCPServer(t *testing.T) {
	s.Shell(t, s.environment, "cat >.mcp.js <<'END'\n"+mcpServer+"\nEND")
}

func encodeProfile(p contract.Profile) string { return string(jsonx.MustMarshal(p)) }

// Each turn has other settings, and so a new process. Between them, the turns show each member that a preset honours.
func TestE2EPresets(t *testing.T) {
	t.Parallel()
	shown := []string{
		"profile.prompt.systemPrompt", "profile.prompt.appendSystemPrompt", "profile.prompt.instructions", "profile.resources.instructions",
		"profile.model.small", "profile.model.reasoningEffort", "profile.model.maxTotalOutputTokens", "model.maxThinkingTokens",
		"profile.tools", "profile.permissions",
	}
	for _, agent := range preset.All() {
		t.Run(agent.Name, func(t *testing.T) {
			t.Parallel()
			for _, member := range agent.Honours {
				if !slices.Contains(shown, member) && agent.Name+" "+member != "opencode profile.subagents" {
					t.Errorf("no test shows %s", member)
				}
			}
			facts := factsOf[agent.Name]
			s := startPreset(t, agent.Name, facts.basePath)
			showFirstTurn(t, s, facts)
			showChangedSettings(t, s, facts)
			if s.honours("profile.tools") {
				showToolRules(t, s, facts)
			}
		})
	}
}

func showFirstTurn(t *testing.T, s *presetSession, facts presetFacts) {
	s.writeMCPServer(t)
	profile, model := contract.Profile{MCP: withMCPServer}, fmt.Sprintf(`"model":%q`, facts.models[0])
	profile.Prompt.Instructions, profile.Resources.Instructions.Text = []string{"Use tabs."}, "Sign your work."
	if s.honours("profile.prompt.appendSystemPrompt") {
		profile.Prompt.AppendSystemPrompt = "Be brief."
	}
	if s.honours("profile.model.small") {
		profile.Model.Small = "small"
	}
	if s.honours("model.maxThinkingTokens") {
		model += `,"maxThinkingTokens":2345`
	}
	steps := []modeltest.Step{costing(facts.shell("touch asked; env >.variables"), 1)}
	files := []string{"asked"}
	if facts.writeTool != "" {
		steps, files = append(steps, modeltest.Use(facts.writeTool, facts.writeArguments)), append(files, "written")
	}
	steps = append(steps, costing(modeltest.Step{Reasoning: []string{"Pondering."}, Text: []string{"All ", "done."}}, 2))
	turn := s.run(t, "Please remember the word quince.", model, encodeProfile(profile), steps...)

	testkit.Equal(t, "the answer", turn.Text, "All done.")
	if s.agent.Name == "codex" {
		testkit.Contains(t, "the agent's notices", fmt.Sprint(turn.log.Warnings()), "Model metadata")
	}
	testkit.Contains(t, "the log", strings.Join(turn.log.Outline(), "\n"), "Pondering.", " completed\n")
	testkit.Equal(t, "files", s.files(t), files)
	testkit.Equal(t, "requests for permission", len(turn.log.Requests()), len(files))
	checkCost(t, turn, 3)
	first, last := turn.requests[0], turn.requests[len(steps)-1]
	testkit.Equal(t, "model", first.Model, facts.models[0])
	testkit.Contains(t, "the headers", fmt.Sprint(first.Header), presetKey)
	testkit.Equal(t, "the key is in the sandbox", strings.Contains(s.Shell(t, s.environment, "cat .variables"), presetKey), false)
	testkit.Contains(t, "the system prompt", first.System, facts.identity, profile.Prompt.AppendSystemPrompt)
	testkit.Contains(t, "the request", string(last.Body), "Use tabs.", "Sign your work.", "lookup_rows")
	if s.honours("model.maxThinkingTokens") {
		testkit.Contains(t, "the request", string(first.Body), `"budget_tokens":2345`)
	}
	if profile.Model.Small != "" && !slices.ContainsFunc(turn.asides, func(r modeltest.Request) bool { return r.Model == "small" }) {
		t.Error("the small model was not asked for a title")
	}
}

func showChangedSettings(t *testing.T, s *presetSession, facts presetFacts) {
	const ownPrompt = `You are "Q". Keep {env:HOME}, {file:/etc/passwd} and $HOME as they are.`
	profile := contract.Profile{Permissions: map[string]contract.Permission{"*": {Decision: "allow"}}}
	profile.Prompt = contract.ProfilePrompt{SystemPrompt: new(ownPrompt), Instructions: []string{"Use spaces."}}
	if s.honours("profile.model.reasoningEffort") {
		profile.Model.ReasoningEffort = "low"
	}
	if s.honours("profile.model.maxTotalOutputTokens") {
		profile.Model.MaxTotalOutputTokens = 7777
	}
	call := facts.shell("touch allowed")
	if s.agent.Name == "codex" { // It has no sandbox to leave now.
		call = modeltest.Use(facts.shellTool, `{"cmd":"touch allowed"}`)
	}
	turn := s.run(t, "Go on.", fmt.Sprintf(`"model":%q`, facts.models[1]), encodeProfile(profile),
		costing(call, 1), costing(modeltest.Say("Again."), 4))

	request := turn.requests[0]
	testkit.Equal(t, "model", request.Model, facts.models[1])
	testkit.Contains(t, "the conversation", request.Conversation(), "quince", "All done.", "Go on.")
	testkit.Contains(t, "the system prompt", request.System, ownPrompt)
	for _, gone := range []string{facts.identity, "Be brief.", "Use tabs."} {
		testkit.Equal(t, "the system prompt has "+gone, strings.Contains(request.System, gone), false)
	}
	testkit.Contains(t, "the request", string(request.Body), "Use spaces.", facts.lowEffort, facts.outputLimit)
	testkit.Equal(t, "the first turn's answer is sent again", strings.Contains(turn.Text, "All done."), false)
	testkit.Equal(t, "requests for permission", len(turn.log.Requests()), 0)
	testkit.Equal(t, "the command ran", slices.Contains(s.files(t), "allowed"), true)
	checkCost(t, turn, 5)
}

func showToolRules(t *testing.T, s *presetSession, facts presetFacts) {
	s.id = "second"
	s.Shell(t, s.environment, "rm *")
	profile := contract.Profile{MCP: withMCPServer, Tools: map[string]bool{"*": false, "bash": true}}
	steps, files := []modeltest.Step{facts.shell("touch other")}, []string{"other"}
	if s.agent.Name != "gemini" {
		profile.Permissions = map[string]contract.Permission{
			"bash": {ByPattern: map[string]string{"touch a*": "allow", "touch ab*": "deny"}},
		}
		steps, files = append(steps, facts.shell("touch aa"), facts.shell("touch ab")), []string{"aa", "other"}
	}
	turn := s.run(t, "Touch.", fmt.Sprintf(`"model":%q`, facts.models[0]), encodeProfile(profile), append(steps, modeltest.Say("Done."))...)

	testkit.Equal(t, "tools", turn.requests[0].Tools, []string{facts.shellTool})
	testkit.Equal(t, "files", s.files(t), files)
	testkit.Equal(t, "requests for permission", len(turn.log.Requests()), 1)
}

func TestE2EOpencodeSubagents(t *testing.T) {
	t.Parallel()
	facts := factsOf["opencode"]
	s := startPreset(t, "opencode", facts.basePath)
	s.writeMCPServer(t)
	s.Shell(t, s.environment, "echo 'The house style.' >AGENTS.md")
	profile := contract.Profile{
		MCP: withMCPServer, Tools: map[string]bool{"db_lookup_rows": false},
		Subagents: map[string]contract.Subagent{"critic": {
			Description: "Finds faults.", Prompt: "You criticise.", Model: "other", MaxSteps: 2,
			Tools:       map[string]bool{"*": false, "grep": true, "bash": true},
			Permissions: map[string]contract.Permission{"bash": {Decision: "allow"}},
		}},
	}
	delegate := func(to string) modeltest.Step {
		return modeltest.Use("task", `{"description":"Look","prompt":"Look.","subagent_type":"`+to+`"}`)
	}
	turn := s.run(t, "Delegate.", `"model":"main"`, encodeProfile(profile),
		costing(delegate("critic"), 1), costing(modeltest.Use("grep", `{"pattern":"house"}`), 2), modeltest.Say("Fine."),
		delegate("general"), facts.shell("touch unasked"), modeltest.Say("Refused."),
		modeltest.Say("Done."))

	main, critic := turn.requests[0], turn.requests[1]
	testkit.Contains(t, "the main agent's request", string(main.Body), "Finds faults.", "The house style.")
	testkit.Equal(t, "the MCP tool is on offer", slices.Contains(main.Tools, "db_lookup_rows"), false)
	testkit.Equal(t, "the subagent's model and tools", append([]string{critic.Model}, critic.Tools...), []string{"other", "bash", "grep"})
	testkit.Contains(t, "the subagent's system prompt", critic.System, "You criticise.")
	testkit.Contains(t, "the subagent's last step", turn.requests[2].Conversation(), "AGENTS.md", "MAXIMUM STEPS")
	testkit.Equal(t, "files after a subagent's command that needs permission", s.files(t), []string{"AGENTS.md"})
	checkCost(t, turn, 3)
}

// The sessions run side by side in one sandbox, each with its own settings.
func TestE2EOpencodeProviders(t *testing.T) {
	t.Parallel()
	cases := []struct{ provider, basePath, path, effort string }{
		{"anthropic", "", "/v1/messages", `"effort":"low"`},
		{"google", "", "/v1beta/models/m:streamGenerateContent", `"thinkingLevel":"low"`},
		{"openrouter", "/v1", "/v1/chat/completions", `"reasoning":{"effort":"low"}`},
	}
	models := []*modeltest.Server{newPresetModel(t), newPresetModel(t), newPresetModel(t)}
	shared := startPreset(t, "opencode", "", models...)
	allStarted := make(chan struct{})
	var ends []func() presetTurn
	for i, c := range cases {
		s := *shared
		s.id, s.model, s.basePath = c.provider, models[i], c.basePath
		profile := fmt.Sprintf(`{"prompt":{"appendSystemPrompt":"Only for %s."},"model":{"reasoningEffort":"low"}}`, c.provider)
		answer := costing(modeltest.Step{Text: []string{"From "}, Gate: allStarted, Later: []string{c.provider}}, int64(i+1))
		ends = append(ends, s.begin(t, "Speak.", fmt.Sprintf(`"provider":%q,"model":"m"`, c.provider), profile, answer))
		testkit.Eventually(t, "the model is called", func() bool { return len(s.model.Requests()) > 0 })
	}
	close(allStarted)
	for i, c := range cases {
		turn := ends[i]()
		request := turn.requests[0]
		testkit.Equal(t, "text and path", []string{turn.Text, request.Path}, []string{"From " + c.provider, c.path})
		testkit.Equal(t, "added prompts", bytes.Count(request.Body, []byte("Only for ")), 1)
		testkit.Contains(t, "the request", string(request.Body), "Only for "+c.provider, c.effort)
		checkCost(t, turn, int64(i+1))
	}
}

func TestE2EDoctorStartsEveryPreset(t *testing.T) {
	t.Parallel()
	p := start(t, command(t, nil, "agentmesh", append([]string{"doctor", "--json"}, presetFlags(t)...)...))
	testkit.Equal(t, "exit status", p.wait(t), 0)
	var report doctorReport
	testkit.Must(t, json.Unmarshal([]byte(p.stdout.String()), &report))
	for _, agent := range preset.All() {
		testkit.Equal(t, agent.Name, report.check(t, agent.Name).Detail, agent.Package.Version+" starts")
	}
}
