package preset

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func settings(t *testing.T, provider, profile string) Settings {
	t.Helper()
	s := Settings{Model: Model{Provider: provider, Name: "m", URL: "http://model.test"}}
	testkit.Must(t, jsonx.Unmarshal([]byte(profile), &s.Profile))
	return s
}

func launchOf(t *testing.T, name string, s Settings) Launch {
	t.Helper()
	launch, err := Named(name).Configure(s)
	testkit.Must(t, err)
	return launch
}

func has(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("want %s\nin %s", want, text)
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ agent, provider, profile, member string }{
		{"opencode", OpenAI, `{"model":{"reasoningEffort":"ultracode"}}`, reasoningEffort},
		{"opencode", Anthropic, `{"model":{"reasoningEffort":"minimal"}}`, reasoningEffort},
		{"opencode", Google, `{"model":{"reasoningEffort":"xhigh"}}`, reasoningEffort},
		{"opencode", "", `{"tools":{"Bash":false}}`, profileTools},
		{"opencode", "", `{"permissions":{"db_query":"deny"}}`, profilePermissions},
		{"opencode", "", `{"permissions":{"*":{"a":"deny"}}}`, profilePermissions},
		{"opencode", "", `{"permissions":{"webfetch":{"a":"deny"}}}`, profilePermissions},
		{"opencode", "", `{"subagents":{"build":{}}}`, profileSubagents},
		{"opencode", "", `{"subagents":{"a":{"permissions":{"bash":{"rm *":"ask"}}}}}`, profileSubagents},
		{"opencode", "", `{"subagents":{"a":{"tools":{"shell":false}}}}`, profileSubagents + ".tools"},
		{"claude-code", OpenAI, `{}`, modelProvider},
		{"claude-code", "", `{"model":{"reasoningEffort":"none"}}`, reasoningEffort},
		{"claude-code", "", `{"permissions":{"edit":{"*.go":"allow"}}}`, profilePermissions},
		{"claude-code", "", `{"permissions":{"bash":{"*":"deny","git *":"allow"}}}`, profilePermissions},
		{"claude-code", "", `{"permissions":{"bash":{"git *":"ask","git log*":"allow"}}}`, profilePermissions},
		{"codex", Anthropic, `{}`, modelProvider},
		{"codex", "", `{"prompt":{"systemPrompt":" "}}`, systemPrompt},
		{"codex", "", `{"permissions":{"*":"allow","bash":"deny"}}`, profilePermissions},
		{"gemini", OpenRouter, `{}`, modelProvider},
		{"gemini", "", `{"tools":{"todowrite":false}}`, profileTools},
		{"gemini", "", `{"permissions":{"bash":{"git *":"allow"}}}`, profilePermissions},
	} {
		t.Run(c.agent+" "+c.provider+c.profile, func(t *testing.T) {
			_, err := Named(c.agent).Configure(settings(t, c.provider, c.profile))
			testkit.Equal(t, "member", testkit.Refused(t, err, contract.Unsupported).Field, c.member)
		})
	}
}

func TestOpencodeProviders(t *testing.T) {
	const url = "http://model.test"
	for _, c := range []struct {
		want  string
		model Model
	}{
		{`"anthropic":{"env":["AGENTMESH_MODEL_KEY"],"options":{"baseURL":"` + url + `/v1"}`, Model{Provider: Anthropic, URL: url}},
		{`"google":{"env":["AGENTMESH_MODEL_KEY"],"options":{"baseURL":"` + url + `/v1beta"}`, Model{Provider: Google, URL: url}},
		{`"openai":{"env":["AGENTMESH_MODEL_KEY"],"options":{"baseURL":"` + url + `"}`, Model{Provider: OpenAI, URL: url}},
		{`"agentmesh":{"npm":"@ai-sdk/openai-compatible"`, Model{Provider: OpenAI, URL: url, OwnEndpoint: true}},
		{`"model":"agentmesh/a/b"`, Model{Provider: "ollama", URL: url}},
		{`"github-copilot":{"options":{}`, Model{Provider: "github-copilot"}},
	} {
		c.model.Name = "a/b"
		has(t, launchOf(t, "opencode", Settings{Model: c.model}).Files["OPENCODE_CONFIG"].Content, c.want)
	}
}

// opencode takes the last rule that matches, so the order matters.
func TestOpencodeRules(t *testing.T) {
	for _, c := range []struct{ profile, want string }{
		{`{}`, `{"bash":"ask","edit":"ask"}`},
		{`{"permissions":{"*":"allow","bash":"deny"}}`, `{"*":"allow","bash":"deny"}`},
		{
			`{"permissions":{"bash":{"git push*":"deny","git *":"allow"}}}`,
			`{"bash":{"*":"ask","git *":"allow","git push*":"deny"},"edit":"ask"}`,
		},
		{
			`{"permissions":{"bash":{"a*":"deny","*z":"allow","*":"ask"}}}`,
			`{"bash":{"*":"ask","*z":"allow","a*":"deny"},"edit":"ask"}`,
		},
		{`{"permissions":{"bash":{"ls":"allow"}},"tools":{"bash":false}}`, `{"edit":"ask","bash":"deny"}`},
		{`{"tools":{"*":false,"bash":true,"grep":true}}`, `{"*":"deny","grep":"allow","bash":"ask","edit":"deny"}`},
		{`{"permissions":{"*":"ask"},"tools":{"*":false,"grep":true}}`, `{"*":"deny","grep":"ask"}`},
		{
			`{"mcp":{"my.db":{}},"tools":{"my_db_*":false,"my_db_get":true}}`,
			`{"bash":"ask","edit":"ask","my_db_*":"deny","my_db_get":"allow"}`,
		},
		{
			`{"mcp":{"db":{}},"tools":{"db_*":false},"permissions":{"db_x":"allow"}}`,
			`{"db_*":"deny","bash":"ask","edit":"ask","db_x":"deny"}`,
		},
	} {
		s := settings(t, "", c.profile)
		rules, err := opencodeRules{bashTool: {"*": ask}, editTool: {"*": ask}}.with(s.toolPolicy(), s.Profile)
		testkit.Must(t, err)
		testkit.Equal(t, c.profile, string(jsonx.MustMarshal(rules)), c.want)
		testkit.Equal(t, "a subagent would ask", strings.Contains(string(jsonx.MustMarshal(rules.unattended())), ask), false)
	}
}

func TestOpencodeExpandsNothingOfTheCallers(t *testing.T) {
	const text = `{env:HOME} \\{file:/etc/passwd}`
	s := settings(t, "", `{"prompt":{"systemPrompt":"`+text+`"},"permissions":{"bash":{"`+text+`":"deny"}},
		"subagents":{"a":{"description":"`+text+`"}}}`)
	s.Model.Name = "{env:USER}"
	content := launchOf(t, "opencode", s).Files["OPENCODE_CONFIG"].Content
	testkit.Equal(t, "expansions", strings.Count(content, "{env:")+strings.Count(content, "{file:"), 0)
	var config struct {
		Agent map[string]struct {
			Prompt string `json:"prompt"`
		} `json:"agent"`
	}
	testkit.Must(t, jsonx.Unmarshal([]byte(content), &config))
	testkit.Equal(t, "prompt", config.Agent["build"].Prompt, *s.Profile.Prompt.SystemPrompt)
}

func TestClaudeRules(t *testing.T) {
	for profile, want := range map[string]claudeRules{
		`{}`:                       {},
		`{"tools":{"edit":false}}`: {deny: {"Edit", "Write", "NotebookEdit"}},
		`{"permissions":{"bash":{"*":"ask","rm *":"deny","echo (a)":"allow"}}}`: {allow: {`Bash(echo \(a\))`}, deny: {"Bash(rm *)"}},
		`{"permissions":{"bash":{"*":"allow","git push*":"ask"}}}`:              {allow: {"Bash"}, ask: {"Bash(git push*)"}},
	} {
		rules, err := claudePermissions(settings(t, "", profile).toolPolicy(), []string{"db"})
		testkit.Must(t, err)
		testkit.Equal(t, profile, rules, want)
	}
}

// Sessions share a home, so one launch must not change what another wrote there.
func TestLaunchesShareAHome(t *testing.T) {
	for _, agent := range All() {
		t.Run(agent.Name, func(t *testing.T) {
			home := filepath.Join(t.TempDir(), "a home")
			testkit.Must(t, os.Mkdir(home, 0o700))
			prepare := func(text string) (contents []string) {
				launch := launchOf(t, agent.Name, settings(t, "", `{"prompt":{"instructions":["`+text+`"]}}`))
				shell := exec.Command("sh", "-ec", launch.Prepare+"\nfind \"$HOME\" -type f -exec cksum {} +")
				shell.Env = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
				for variable, file := range launch.Files {
					path := filepath.Join(t.TempDir(), file.Name)
					testkit.Must(t, os.WriteFile(path, []byte(file.Content), 0o600))
					shell.Env = append(shell.Env, variable+"="+path)
				}
				output, err := shell.CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %s", err, output)
				}
				return slices.Sorted(strings.Lines(string(output)))
			}
			first, both := prepare("one"), prepare("two")
			for _, file := range first {
				testkit.Equal(t, file+"is unchanged", slices.Contains(both, file), true)
			}
			testkit.Equal(t, "the home after the first launch again", prepare("one"), both)
		})
	}
}

func TestLongTextStaysOutOfVariables(t *testing.T) {
	long := strings.Repeat("x", 200<<10)
	for _, agent := range All() {
		launch := launchOf(t, agent.Name, settings(t, "", `{"prompt":{"systemPrompt":"`+long+`","instructions":["`+long+`"]}}`))
		testkit.Equal(t, agent.Name, len(jsonx.MustMarshal(launch.Env))+len(strings.Join(launch.Args, "")) < len(long), true)
	}
}

func TestManualAgreesWithThePresets(t *testing.T) {
	content, err := os.ReadFile("../../../docs/reference/presets.md")
	testkit.Must(t, err)
	manual := string(content)
	row := func(title string, filled func(Agent) bool) string {
		line := "| `" + title + "` |"
		for _, agent := range All() {
			if filled(agent) {
				line += " yes"
			}
			line += " |"
		}
		return line + "\n"
	}
	var members, tools []string
	toolsOf := map[string][]string{"opencode": opencodeTools, "claude-code": sortedKeys(claudeTools), "gemini": sortedKeys(geminiTools)[1:]}
	for _, agent := range All() {
		has(t, manual, "| `"+agent.Name+"` | `"+agent.Package.Name+"` "+agent.Package.Version+" |")
		members, tools = append(members, agent.Honours...), append(tools, toolsOf[agent.Name]...)
	}
	rows := map[string]bool{}
	for _, member := range members {
		rows[row(member, func(a Agent) bool { return slices.Contains(a.Honours, member) })] = true
	}
	for _, tool := range tools {
		rows[row(tool, func(a Agent) bool { return slices.Contains(toolsOf[a.Name], tool) })] = true
	}
	documented := slices.DeleteFunc(slices.Sorted(strings.Lines(manual)), func(line string) bool {
		return !strings.Contains(line, "| yes |")
	})
	testkit.Equal(t, "rows", documented, sortedKeys(rows))
}
