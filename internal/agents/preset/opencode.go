package preset

import (
	"cmp"
	_ "embed"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func opencode() Agent {
	return Agent{
		Name:    "opencode",
		Command: "opencode acp",
		Needs:   []string{"opencode"},
		Package: &Package{
			Name: "opencode-ai", Version: "1.19.5",
			// opencode would download ripgrep at its first search.
			With: []string{"@vscode/ripgrep@1.18.0"},
			Programs: map[string]string{
				"opencode": "opencode-{platform}/bin/opencode",
				"rg":       "@vscode/ripgrep-{platform}/bin/rg",
			},
		},
		NeedsModel: true,
		Honours: []string{
			systemPrompt, appendSystemPrompt, promptInstructions, resourceInstructions,
			smallModel, reasoningEffort, maxTotalOutputTokens, profileTools, profilePermissions, profileSubagents,
		},
		Configure:    configureOpencode,
		SessionUsage: opencodeUsage,
		Relocate:     opencodeRelocate,
		TodoTool:     "todowrite",
	}
}

// opencodeDatabase begins a script that opens opencode's database, with the Bun runtime that is inside its executable.
// The script ends at a single quote.
const opencodeDatabase = `BUN_BE_BUN=1 opencode --no-env-file --config=/dev/null -e '
const { Database } = require("bun:sqlite");
const data = process.env.XDG_DATA_HOME || process.env.HOME + "/.local/share";
const db = new Database(data + "/opencode/opencode.db", { readwrite: true });
db.run("PRAGMA busy_timeout = 5000");
`

// opencodeRelocate keeps a session from failing for good, as it does once its directory is gone.
const opencodeRelocate = `OLD=$1 NEW=$2 ` + opencodeDatabase + `
db.run("UPDATE session SET directory = ? WHERE directory = ?", [process.env.NEW, process.env.OLD]);
'`

const opencodeUsage = `SESSION=$1 ` + opencodeDatabase + `
console.log(JSON.stringify(db.query(` + "`" + `
  WITH RECURSIVE family(id) AS (SELECT ? UNION SELECT session.id FROM session JOIN family ON parent_id = family.id)
  SELECT total(tokens_input) AS inputTokens, total(tokens_output + tokens_reasoning) AS outputTokens,
    total(tokens_input + tokens_output + tokens_reasoning + tokens_cache_read + tokens_cache_write) AS totalTokens,
    total(tokens_cache_read) AS cacheReadInputTokens, total(tokens_cache_write) AS cacheCreationInputTokens,
    total(tokens_reasoning) AS reasoningTokens, total(cost) AS cost
  FROM session JOIN family USING (id)` + "`" + `).get(process.env.SESSION)));
'`

// opencodePrepare makes the plugin package look installed, or opencode would download it.
var opencodePrepare = `config=${XDG_CONFIG_HOME:-$HOME/.config}/opencode
mkdir -p "$config/node_modules"
` + seed("$config/package-lock.json", `{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}`)

// opencodePreload keeps opencode from losing the calls that it makes to itself.
//
//go:embed opencode_preload.js
var opencodePreload string

type opencodeConfig struct {
	Model            string                      `json:"model"`
	SmallModel       string                      `json:"small_model,omitzero"`
	EnabledProviders []string                    `json:"enabled_providers"`
	Provider         map[string]opencodeProvider `json:"provider"`
	Agent            map[string]opencodeAgent    `json:"agent"`
	Instructions     []string                    `json:"instructions,omitzero"`
	Share            string                      `json:"share"`
	Snapshot         bool                        `json:"snapshot"`
	LSP              bool                        `json:"lsp"`
	Formatter        bool                        `json:"formatter"`
}

type opencodeProvider struct {
	NPM     string   `json:"npm,omitzero"`
	Env     []string `json:"env,omitzero"`
	Options struct {
		BaseURL string `json:"baseURL,omitzero"`
	} `json:"options"`
	Models    map[string]opencodeModel `json:"models"`
	Whitelist []string                 `json:"whitelist"`
}

type opencodeModel struct {
	ID string `json:"id"`
	// Modalities is given for a model that opencode cannot know, which it would otherwise show no image and no PDF.
	Modalities map[string][]string `json:"modalities,omitzero"`
}

type opencodeAgent struct {
	Disable     bool            `json:"disable,omitzero"`
	Mode        string          `json:"mode,omitzero"`
	Description string          `json:"description,omitzero"`
	Prompt      string          `json:"prompt,omitzero"`
	Model       string          `json:"model,omitzero"`
	Steps       int64           `json:"steps,omitzero"`
	Options     opencodeOptions `json:"options,omitzero"`
	Permission  opencodeRules   `json:"permission,omitzero"`
}

// opencodeOptions go to the provider's SDK, each of which has its own word for effort.
type opencodeOptions struct {
	ReasoningEffort string `json:"reasoningEffort,omitzero"`
	ForceReasoning  bool   `json:"forceReasoning,omitzero"`
	Effort          string `json:"effort,omitzero"`
	Reasoning       struct {
		Effort string `json:"effort"`
	} `json:"reasoning,omitzero"`
	ThinkingConfig struct {
		Level string `json:"thinkingLevel"`
	} `json:"thinkingConfig,omitzero"`
}

// opencodeCompatible is the provider for any endpoint with chat completions.
const opencodeCompatible = "agentmesh"

func configureOpencode(s Settings) (Launch, error) {
	id, provider := opencodeProviderFor(s.Model)
	// A resumed session keeps its last model for as long as the configuration offers it. So only this turn's
	// main model is offered under its own name, and the small model and those of subagents get an alias.
	offer := func(alias, model string) string {
		offered := opencodeModel{ID: model}
		if id == opencodeCompatible {
			offered.Modalities = map[string][]string{"input": {"text", "image", "pdf"}, "output": {"text"}}
		}
		provider.Models[alias] = offered
		return id + "/" + alias
	}
	offerSecondary := func(model string) string {
		if model == "" {
			return ""
		}
		return offer("aside/"+model, model)
	}
	config := opencodeConfig{
		Model:            offer(s.Model.Name, s.Model.Name),
		SmallModel:       offerSecondary(s.Profile.Model.Small),
		EnabledProviders: []string{id},
		Share:            "disabled",
	}
	agents, err := opencodeAgents(s, id, offerSecondary)
	if err != nil {
		return Launch{}, err
	}
	config.Agent = agents
	provider.Whitelist = sortedKeys(provider.Models)
	config.Provider = map[string]opencodeProvider{id: provider}

	launch := Launch{Env: opencodeEnv(s), KeyVariable: modelKey, Prepare: opencodePrepare}
	// opencode always serves its whole API on a loopback port, and calls it itself with this password.
	launch.Passwords = []string{"OPENCODE_SERVER_PASSWORD"}
	// opencode ignores a preload that BUN_OPTIONS or NODE_OPTIONS names.
	launch.addFile("BUN_INSPECT_PRELOAD", "preload.js", opencodePreload)
	launch.addOpencodeTools(opencodeKinds(s), config.Agent)
	if text := s.addedPrompt(); text != "" {
		config.Instructions = []string{"~/" + launch.keep("instructions.md", text)}
	}
	// opencode expands {env:NAME} and {file:PATH} anywhere in the file.
	// In JSON they can only be inside a string, so they can be escaped.
	literal := strings.NewReplacer("{env:", `\u007benv:`, "{file:", `\u007bfile:`)
	launch.addFile("OPENCODE_CONFIG", "opencode.json", literal.Replace(string(jsonx.MustMarshal(config))))
	return launch, nil
}

func opencodeEnv(s Settings) map[string]string {
	env := map[string]string{
		"OPENCODE_PURE": "1",
		// Ignoring the workspace's configuration would also ignore its instructions.
		"OPENCODE_CONFIG_CONTENT": `{"instructions":["{env:PWD}/AGENTS.md"]}`,
	}
	disabled := []string{"AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS", "PROJECT_CONFIG"}
	for _, feature := range disabled {
		env["OPENCODE_DISABLE_"+feature] = "1"
	}
	if s.Model.URL != "" { // The built-in plugins only provide ways to sign in, which a model with a URL does not need.
		env["OPENCODE_DISABLE_DEFAULT_PLUGINS"] = "1"
	}
	if limit := s.Profile.Model.MaxTotalOutputTokens; limit > 0 {
		env["OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX"] = strconv.FormatInt(limit, 10)
	}
	return env
}

// opencodeProviderFor keeps a vendor's own id where it can, since opencode then knows the model's limits and price.
func opencodeProviderFor(model Model) (id string, provider opencodeProvider) {
	provider.Models = map[string]opencodeModel{}
	if model.URL == "" {
		return cmp.Or(model.Provider, opencodeCompatible), provider
	}
	id = model.Provider
	provider.Env, provider.Options.BaseURL = []string{modelKey}, model.URL
	switch {
	case id == Anthropic:
		provider.Options.BaseURL += "/v1"
	case id == Google:
		provider.Options.BaseURL += "/v1beta"
	case id == OpenRouter, id == OpenAI && !model.OwnEndpoint:
	default:
		id, provider.NPM = opencodeCompatible, "@ai-sdk/openai-compatible"
	}
	return id, provider
}

// opencodeEffort returns the options that set the reasoning effort for a provider, or refuses a level that it lacks.
func opencodeEffort(provider, effort string) (options opencodeOptions, err error) {
	levels := []string{"none", "minimal", "low", "medium", "high", "xhigh"}
	switch provider {
	case Anthropic:
		options.Effort = effort
		levels = []string{"low", "medium", "high", "xhigh"}
	case Google:
		options.ThinkingConfig.Level = effort
		levels = []string{"minimal", "low", "medium", "high"}
	case OpenRouter:
		options.Reasoning.Effort = effort
	default:
		// OpenAI's SDK drops the effort for a model that it does not know.
		options.ReasoningEffort = effort
		options.ForceReasoning = provider == OpenAI && effort != ""
	}
	return options, checkEffort(effort, levels...)
}

var subagentName = regexp.MustCompile(`^[A-Za-z][\w-]*$`)

// opencodeAgents configures the main agent, which opencode calls build, and those that work for it.
func opencodeAgents(s Settings, provider string, offer func(model string) string) (map[string]opencodeAgent, error) {
	options, err := opencodeEffort(provider, s.Profile.Model.ReasoningEffort)
	if err != nil {
		return nil, err
	}
	rules, err := opencodeDefaults().with(s.toolPolicy(), s.Profile)
	if err != nil {
		return nil, err
	}
	build := opencodeAgent{Options: options, Permission: rules}
	if prompt := s.Profile.Prompt.SystemPrompt; prompt != nil {
		build.Prompt = cmp.Or(*prompt, " ") // An empty one would bring back opencode's own.
	}
	agents := map[string]opencodeAgent{
		"build":   build,
		"title":   {Disable: s.Profile.Model.Small == ""},
		"general": {Permission: rules.unattended()},
		"explore": {Permission: rules.set(editTool, "*", deny).unattended()},
	}
	for _, name := range sortedKeys(s.Profile.Subagents) {
		if !subagentName.MatchString(name) || slices.Contains([]string{"build", "plan", "title", "summary", "compaction"}, name) {
			return nil, Refuse(profileSubagents, "a name must start with a letter, hold only letters, digits, - and _, "+
				"and not be build, plan, title, summary or compaction")
		}
		subagent := s.Profile.Subagents[name]
		own, err := rules.with(toolPolicy{profileSubagents, subagent.Tools, subagent.Permissions}, s.Profile)
		if err != nil {
			return nil, err
		}
		for _, permission := range subagent.Permissions {
			for _, decision := range patterns(permission) {
				if decision == ask {
					return nil, Refuse(profileSubagents, "a subagent of opencode cannot ask for permission; use allow or deny")
				}
			}
		}
		agents[name] = opencodeAgent{
			Mode: "subagent", Description: subagent.Description, Prompt: subagent.Prompt,
			Model: offer(subagent.Model), Steps: subagent.MaxSteps, Permission: own.unattended(),
		}
	}
	return agents, nil
}
