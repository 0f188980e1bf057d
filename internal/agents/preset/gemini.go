package preset

import (
	"fmt"
	"regexp"
	"strings"
)

func gemini() Agent {
	return Agent{
		Name:    "gemini",
		Command: "gemini --acp",
		Needs:   []string{"gemini", "node"},
		Package: &Package{
			Name: "@google/gemini-cli", Version: "0.72.0", Node: 20,
			Programs: map[string]string{"gemini": ".bin/gemini"},
		},
		Vendor: Google,
		Honours: []string{
			systemPrompt, appendSystemPrompt, promptInstructions, resourceInstructions, profileTools, profilePermissions,
		},
		Configure:  configureGemini,
		CommandEnd: geminiCommandEnd,
		Relocate:   geminiRelocate,
		PlanFile:   geminiPlanFile,
		FirstMode:  "default", // A turn whose plan was not approved leaves the agent in its plan mode.
		ModeNotice: geminiModeNotice,
	}
}

// geminiPrepare writes settings that are the same for every turn. They have
// to be the user's: Gemini CLI takes system settings only from root.
var geminiPrepare = seed("$HOME/.gemini/settings.json",
	`{"general":{"enableAutoUpdate":false,"enableAutoUpdateNotification":false,"sessionRetention":{"enabled":false}},`+
		`"privacy":{"usageStatisticsEnabled":false},"telemetry":{"enabled":false},`+
		`"context":{"fileName":["GEMINI.md","$AGENTMESH_INSTRUCTIONS"]}}`)

// geminiRelocate rewrites the markers by which Gemini CLI finds the folder of a directory's sessions.
const geminiRelocate = `for marker in "$HOME"/.gemini/*/*/.project_root; do
  if [ -f "$marker" ] && [ "$(cat "$marker")" = "$1" ]; then printf %s "$2" >"$marker"; fi
done`

// geminiTools holds Gemini CLI's tools by the names that profiles use.
var geminiTools = map[string][]string{
	everyTool:   {"*"},
	bashTool:    {"run_shell_command"},
	editTool:    {"write_file", "replace"},
	"read":      {"read_file", "read_many_files", "list_directory"},
	"glob":      {"glob"},
	"grep":      {"grep_search"},
	"webfetch":  {"web_fetch"},
	"websearch": {"google_web_search"},
	"task":      {"invoke_agent"},
	"skill":     {"activate_skill"},
}

func configureGemini(s Settings) (Launch, error) {
	policy := s.toolPolicy()
	if err := checkVendor(s.Model, Google); err != nil {
		return Launch{}, err
	}
	named := sortedKeys(geminiTools)[1:] // All but *, which sorts first.
	if err := policy.check(named, nil); err != nil {
		return Launch{}, err
	}
	if err := policy.checkPatterns(); err != nil {
		return Launch{}, err
	}
	launch := Launch{
		// Without --debug, a command that has printed anything is reported without its exit code.
		Args: []string{"--debug"},
		Env: map[string]string{
			"GEMINI_CLI_NO_RELAUNCH":     "true",
			"GEMINI_CLI_TRUST_WORKSPACE": "true",
			"NO_BROWSER":                 "true",
			"AGENTMESH_INSTRUCTIONS":     "GEMINI.md",
		},
		KeyVariable: "GEMINI_API_KEY",
		Prepare:     geminiPrepare,
	}
	setIfGiven(launch.Env, "GEMINI_MODEL", s.Model.Name)
	if s.Model.URL != "" {
		launch.Env["GOOGLE_GEMINI_BASE_URL"] = s.Model.URL
		launch.Env["GEMINI_CLI_AUTH_OVERRIDE"] = "gemini-api-key"
	}
	if s.Profile.Prompt.SystemPrompt != nil {
		launch.addFile("GEMINI_SYSTEM_MD", "system.md", s.wholePrompt())
	} else if text := s.addedPrompt(); text != "" {
		launch.Env["AGENTMESH_INSTRUCTIONS"] = "../" + launch.keep("instructions.md", text) // It is relative to ~/.gemini.
	}
	rules := geminiRules(policy)
	if s.Interactions.Plan {
		rules += geminiPlanRules
		launch.Mode = "default" // A session that is resumed may be in its plan mode too.
	}
	if rules != "" {
		launch.Args = append(launch.Args, "--admin-policy", "~/"+launch.keep("policy.toml", rules))
	}
	return launch, nil
}

// geminiPlanRules make every plan wait for its review, also if the profile allows all tools.
const geminiPlanRules = `[[rule]]
toolName = "exit_plan_mode"
decision = "ask_user"
priority = 3
modes = ["plan"]
`

var geminiModeNotice = regexp.MustCompile(`^\[MODE_UPDATE\] \w+$`)

func geminiPlanFile(title string) string {
	if path, offersPlan := strings.CutPrefix(title, "Requesting plan approval for: "); offersPlan && strings.HasSuffix(path, ".md") {
		return path
	}
	return ""
}

// geminiRules returns a policy file, in which the rule with the highest priority wins.
func geminiRules(policy toolPolicy) string {
	var rules strings.Builder
	for _, tool := range sortedKeys(geminiTools) {
		decision, priority := policy.decisions(tool)["*"], 2
		if tool == everyTool {
			priority = 1
		}
		if decision == "" && policy.off(everyTool) {
			// The tool is switched on by name, which needs a rule to outrank the one for *.
			decision = ask
			if tool == "read" || tool == "glob" || tool == "grep" {
				decision = allow
			}
		}
		if decision == "" {
			continue
		}
		if decision == ask {
			decision = "ask_user"
		}
		for _, name := range geminiTools[tool] {
			fmt.Fprintf(&rules, "[[rule]]\ntoolName = %q\ndecision = %q\npriority = %d\nallowRedirection = true\n",
				name, decision, priority)
		}
	}
	return rules.String()
}
