package preset

import (
	"path"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func codex() Agent {
	return Agent{
		Name:    "codex",
		Command: "codex-acp",
		Needs:   []string{"codex-acp", "node"},
		Package: &Package{
			Name: "@agentclientprotocol/codex-acp", Version: "2.13.0", Node: 20,
			Programs: map[string]string{"codex-acp": ".bin/codex-acp"},
		},
		Vendor: OpenAI,
		Honours: []string{
			systemPrompt, promptInstructions, resourceInstructions, reasoningEffort, profilePermissions,
		},
		Configure: configureCodex,
		// The database has the sessions' files by their old paths. Without it, Codex builds it again from those files.
		Relocate: `rm -f "$HOME"/.codex/state_*.sqlite*`,
	}
}

type codexConfig struct {
	Model            string                   `json:"model,omitzero"`
	Provider         string                   `json:"model_provider,omitzero"`
	Providers        map[string]codexProvider `json:"model_providers,omitzero"`
	Effort           string                   `json:"model_reasoning_effort,omitzero"`
	InstructionsFile string                   `json:"model_instructions_file,omitzero"`
	Features         map[string]bool          `json:"features,omitzero"`
	// QuietFeatures spares each turn a warning that one of the features is under development.
	QuietFeatures bool                 `json:"suppress_unstable_features_warning,omitzero"`
	Tools         map[string]codexTool `json:"tools,omitzero"`
}

type codexTool struct {
	Enabled bool `json:"enabled"`
}

type codexProvider struct {
	Name        string `json:"name"`
	BaseURL     string `json:"base_url"`
	KeyVariable string `json:"env_key"`
}

var codexPrepare = seed("$HOME/.codex/config.toml", `check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false`)

// codexShareHome links the state in $CODEX_HOME to that in ~/.codex. The only instructions that can change within
// a session are those in the AGENTS.md of Codex's home, so each text of instructions gets a home of its own.
const codexShareHome = `
export CODEX_SQLITE_HOME="$HOME/.codex"
mkdir -p "$HOME/.codex/sessions"
for shared in sessions config.toml auth.json; do
  ln -s "../../../.codex/$shared" "$CODEX_HOME/" 2>/dev/null || [ -L "$CODEX_HOME/$shared" ]
done
`

func configureCodex(s Settings) (Launch, error) {
	effort := s.Profile.Model.ReasoningEffort
	mode, err := codexMode(s.toolPolicy())
	if err != nil {
		return Launch{}, err
	}
	if err := checkEffort(effort, "none", "minimal", "low", "medium", "high", "xhigh"); err != nil {
		return Launch{}, err
	}
	if prompt := s.Profile.Prompt.SystemPrompt; prompt != nil && strings.TrimSpace(*prompt) == "" {
		return Launch{}, Refuse(systemPrompt, "Codex takes no empty prompt")
	}
	if s.Model.Provider == Anthropic || s.Model.Provider == Google {
		return Launch{}, Refuse(modelProvider, "this agent speaks only OpenAI's responses API; use opencode")
	}
	launch := Launch{
		Env:         map[string]string{"NO_BROWSER": "1", "INITIAL_AGENT_MODE": mode},
		KeyVariable: modelKey,
		Prepare:     codexPrepare,
		Mode:        mode,
	}
	config := codexConfig{Model: s.Model.Name, Effort: effort}
	if s.Interactions.Question { // Otherwise Codex asks only in its plan mode.
		config.Features, config.QuietFeatures = map[string]bool{"default_mode_request_user_input": true}, true
	}
	if s.Interactions.Plan { // With this tool Codex keeps a list of things to do.
		config.Tools = map[string]codexTool{"update_plan": {Enabled: true}}
	}
	if s.Model.URL != "" {
		config.Provider = "agentmesh"
		config.Providers = map[string]codexProvider{
			config.Provider: {Name: config.Provider, BaseURL: s.Model.URL, KeyVariable: modelKey},
		}
		launch.Env["MODEL_PROVIDER"] = config.Provider
	}
	if prompt := s.Profile.Prompt.SystemPrompt; prompt != nil {
		config.InstructionsFile = "~/" + launch.keep("system.md", *prompt)
	}
	if text := s.addedPrompt(); text != "" {
		kept := launch.keep("AGENTS.md", text)
		launch.Prepare += `export CODEX_HOME="$HOME/` + path.Dir(kept) + `"` + codexShareHome
	}
	launch.Env["CODEX_CONFIG"] = string(jsonx.MustMarshal(config))
	return launch, nil
}

// codexMode chooses between Codex's own read-only sandbox, in which it asks for permission to do more, and full access.
func codexMode(policy toolPolicy) (string, error) {
	switch {
	case len(policy.permissions) == 0:
		return "read-only", nil
	case len(policy.permissions) == 1 && policy.permissions[everyTool].Decision == allow:
		return "agent-full-access", nil
	}
	return "", Refuse(profilePermissions, `Codex has no rules for single tools; give {"*": "allow"}, or nothing`)
}
