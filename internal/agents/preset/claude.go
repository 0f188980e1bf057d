package preset

import (
	"slices"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func claudeCode() Agent {
	return Agent{
		Name:    "claude-code",
		Command: "claude-agent-acp",
		Needs:   []string{"claude-agent-acp", "node"},
		Package: &Package{
			Name: "@agentclientprotocol/claude-agent-acp", Version: "0.101.0", Node: 22,
			Programs: map[string]string{"claude-agent-acp": ".bin/claude-agent-acp"},
		},
		Vendor: Anthropic,
		Honours: []string{
			systemPrompt, appendSystemPrompt, promptInstructions, resourceInstructions,
			smallModel, reasoningEffort, maxTotalOutputTokens, maxThinkingTokens, profileTools, profilePermissions,
		},
		Configure:  configureClaude,
		CommandEnd: claudeCommandEnd,
	}
}

type claudeMeta struct {
	ClaudeCode struct {
		Options claudeOptions `json:"options"`
	} `json:"claudeCode"`
}

// claudeOptions are those of the Claude Agent SDK.
type claudeOptions struct {
	SystemPrompt      claudePrompt `json:"systemPrompt"`
	Effort            string       `json:"effort,omitzero"`
	Tools             []string     `json:"tools,omitzero"`
	DisallowedTools   []string     `json:"disallowedTools,omitzero"`
	PromptSuggestions bool         `json:"promptSuggestions"`
	Settings          struct {
		Permissions claudeRules `json:"permissions"`
	} `json:"settings"`
}

type claudePrompt struct {
	Type   string `json:"type"`
	Preset string `json:"preset,omitzero"`
	Append string `json:"append,omitzero"`
	Prompt string `json:"prompt,omitzero"`
	// Snapshot, unless it is sent as false, makes a session keep its first turn's prompt.
	Snapshot bool `json:"snapshot"`
}

// claudeRules holds, by decision, rules such as Edit and Bash(git *).
type claudeRules map[string][]string

// claudeTools holds Claude Code's tools by the names that profiles use.
var claudeTools = map[string][]string{
	bashTool:    {"Bash"},
	editTool:    {"Edit", "Write", "NotebookEdit"},
	"read":      {"Read"},
	"webfetch":  {"WebFetch"},
	"websearch": {"WebSearch"},
	"task":      {"Agent"},
	"skill":     {"Skill"},
}

func configureClaude(s Settings) (Launch, error) {
	model, policy := s.Profile.Model, s.toolPolicy()
	if err := checkVendor(s.Model, Anthropic); err != nil {
		return Launch{}, err
	}
	if err := checkEffort(model.ReasoningEffort, "low", "medium", "high", "xhigh"); err != nil {
		return Launch{}, err
	}
	if err := policy.check(sortedKeys(claudeTools), nil); err != nil {
		return Launch{}, err
	}
	if err := policy.checkPatterns(bashTool); err != nil {
		return Launch{}, err
	}
	options := claudeOptions{Effort: model.ReasoningEffort}
	options.SystemPrompt = claudePrompt{Type: "preset", Preset: "claude_code", Append: s.addedPrompt()}
	if s.Profile.Prompt.SystemPrompt != nil {
		options.SystemPrompt = claudePrompt{Type: "custom", Prompt: s.wholePrompt()}
	}
	if !s.Interactions.Question { // The adapter offers this tool to any client that can show a form.
		options.DisallowedTools = []string{"AskUserQuestion"}
	}
	rules, err := claudePermissions(policy, sortedKeys(s.Profile.MCP))
	if err != nil {
		return Launch{}, err
	}
	options.Settings.Permissions = rules
	if policy.decisions(everyTool)["*"] == deny {
		options.Tools = []string{} // This leaves out the tools that profiles cannot name.
		for _, tool := range sortedKeys(claudeTools) {
			if !policy.off(tool) {
				options.Tools = append(options.Tools, claudeTools[tool]...)
			}
		}
	}
	var meta claudeMeta
	meta.ClaudeCode.Options = options
	return Launch{Env: claudeEnv(s), KeyVariable: "ANTHROPIC_API_KEY", SessionMeta: jsonx.MustMarshal(meta), Mode: "default"}, nil
}

func claudeEnv(s Settings) map[string]string {
	env := map[string]string{"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_TELEMETRY": "1", "DISABLE_AUTOUPDATER": "1"}
	// This closes the socket on which other sessions of Claude Code on the machine could send the agent messages.
	env["CLAUDE_CODE_HARBOR_KITE"] = "0"
	// This has it save a turn before it reports the end, and not a moment later, when the turn's snapshot may have been taken.
	env["CLAUDE_CODE_EAGER_FLUSH"] = "1"
	setIfGiven(env, "ANTHROPIC_BASE_URL", s.Model.URL)
	setIfGiven(env, "ANTHROPIC_MODEL", s.Model.Name)
	setIfGiven(env, "ANTHROPIC_DEFAULT_HAIKU_MODEL", s.Profile.Model.Small)
	if limit := s.Profile.Model.MaxTotalOutputTokens; limit > 0 {
		env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = strconv.FormatInt(limit, 10)
	}
	if limit := s.Model.MaxThinkingTokens; limit != nil {
		env["MAX_THINKING_TOKENS"] = strconv.FormatInt(*limit, 10)
	}
	return env
}

func claudePermissions(policy toolPolicy, mcpServers []string) (claudeRules, error) {
	rules := claudeRules{}
	for _, tool := range sortedKeys(claudeTools) {
		decisions := policy.decisions(tool)
		if len(decisions) > 1 && decisions["*"] == ask {
			delete(decisions, "*") // Asking is the default, and a rule for it would override the patterns.
		}
		ordered := byPrecedence(decisions)
		for i, pattern := range ordered {
			decision := decisions[pattern]
			overrides := func(wider string) bool {
				return strictness(decisions[wider]) > strictness(decision) && mayOverlap(wider, pattern)
			}
			if slices.ContainsFunc(ordered[:i], overrides) {
				return nil, Refuse(profilePermissions,
					"Claude Code takes the strictest rule that matches, so a pattern cannot be more lenient than a wider one")
			}
			for _, rule := range claudeTools[tool] {
				if pattern != "*" {
					rule += "(" + strings.NewReplacer(`\`, `\\`, "(", `\(`, ")", `\)`).Replace(pattern) + ")"
				}
				rules[decision] = append(rules[decision], rule)
			}
		}
	}
	if decision := policy.decisions(everyTool)["*"]; decision != "" {
		for _, server := range mcpServers {
			rules[decision] = append(rules[decision], "mcp__"+notInToolName.ReplaceAllString(server, "_"))
		}
	}
	return rules, nil
}

// mayOverlap reports false only if no text matches both patterns.
func mayOverlap(a, b string) bool {
	a, _, _ = strings.Cut(a, "*")
	b, _, _ = strings.Cut(b, "*")
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}
