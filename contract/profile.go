package contract

import (
	"encoding/json"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// ProfileRef is either an inline profile or the name of a stored one.
type ProfileRef struct {
	Name   string   `is:"variant,id"`
	Inline *Profile `is:"variant,bulk"`
}

// MarshalJSON writes whichever form is set.
func (p ProfileRef) MarshalJSON() ([]byte, error) {
	if p.Inline != nil {
		return jsonx.Marshal(p.Inline)
	}
	return jsonx.Marshal(p.Name)
}

// UnmarshalJSON reads either form.
func (p *ProfileRef) UnmarshalJSON(data []byte) error {
	return unmarshalUnion(data, &p.Inline, &p.Name)
}

// Profile configures an agent. A provider refuses the members that it cannot honour.
type Profile struct {
	Name         string                `json:"name,omitzero"`
	Description  string                `json:"description,omitzero"`
	Version      string                `json:"version,omitzero"`
	Tags         []string              `json:"tags,omitzero"`
	Prompt       ProfilePrompt         `json:"prompt,omitzero"`
	Model        ProfileModel          `json:"model,omitzero"`
	Harness      string                `json:"harness,omitzero" is:"oneof=claude-code|nanoclaw|codex|opencode|kimi-code|pi|prime|gemini|hermes|openclaw|amp|factory-droids|forge|cursor|acp|cli-base"`
	Tools        map[string]bool       `json:"tools,omitzero"`
	Permissions  map[string]Permission `json:"permissions,omitzero"`
	MCP          map[string]MCPServer  `json:"mcp,omitzero"`
	Resources    ProfileResources      `json:"resources,omitzero"`
	Subagents    map[string]Subagent   `json:"subagents,omitzero"`
	Modes        map[string]Mode       `json:"modes,omitzero"`
	Hooks        map[string][]Hook     `json:"hooks,omitzero"`
	Connections  []Connection          `json:"connections,omitzero"`
	Confidential *ProfileConfidential  `json:"confidential,omitzero"`
	// Metadata is free-form, except for its member "training", which is a [Training].
	Metadata   json.RawMessage            `json:"metadata,omitzero" is:"sized"`
	Extensions map[string]json.RawMessage `json:"extensions,omitzero"`
}

// ProfilePrompt replaces or adds to the agent's own system prompt.
type ProfilePrompt struct {
	SystemPrompt       *string  `json:"systemPrompt,omitzero"`
	AppendSystemPrompt string   `json:"appendSystemPrompt,omitzero"`
	Instructions       []string `json:"instructions,omitzero"`
}

// ProfileModel chooses models and bounds their output.
type ProfileModel struct {
	Default                string          `json:"default,omitzero"`
	Small                  string          `json:"small,omitzero"`
	Provider               string          `json:"provider,omitzero"`
	ReasoningEffort        string          `json:"reasoningEffort,omitzero" is:"oneof=none|minimal|low|medium|high|xhigh|ultracode"`
	MaxVisibleOutputTokens int64           `json:"maxVisibleOutputTokens,omitzero" is:"min=1"`
	MaxReasoningTokens     int64           `json:"maxReasoningTokens,omitzero" is:"min=1"`
	MaxTotalOutputTokens   int64           `json:"maxTotalOutputTokens,omitzero" is:"min=1"`
	Metadata               json.RawMessage `json:"metadata,omitzero"`
}

// Check requires the other token limits to be within the total.
func (m ProfileModel) Check() error {
	if m.MaxTotalOutputTokens > 0 && max(m.MaxVisibleOutputTokens, m.MaxReasoningTokens) > m.MaxTotalOutputTokens {
		return violate("maxTotalOutputTokens", "must be at least each of the other maxima")
	}
	return nil
}

// Permission is one decision for a tool, or a decision for each pattern.
type Permission struct {
	Decision  string            `is:"variant,oneof=allow|ask|deny"`
	ByPattern map[string]string `is:"variant,oneof=allow|ask|deny"`
}

// MarshalJSON writes whichever form is set.
func (p Permission) MarshalJSON() ([]byte, error) {
	if p.ByPattern != nil {
		return jsonx.Marshal(p.ByPattern)
	}
	return jsonx.Marshal(p.Decision)
}

// UnmarshalJSON reads either form.
func (p *Permission) UnmarshalJSON(data []byte) error {
	return unmarshalUnion(data, &p.ByPattern, &p.Decision)
}

// MCPServer is a Model Context Protocol server: a command, a URL, or switched off.
type MCPServer struct {
	Transport string                 `json:"transport,omitzero" is:"oneof=stdio|sse|http"`
	Command   string                 `json:"command,omitzero"`
	Args      []ConfigValue          `json:"args,omitzero"`
	Env       map[string]ConfigValue `json:"env,omitzero"`
	Cwd       string                 `json:"cwd,omitzero"`
	URL       string                 `json:"url,omitzero"`
	Headers   map[string]ConfigValue `json:"headers,omitzero"`
	Enabled   *bool                  `json:"enabled,omitzero"`
	Metadata  json.RawMessage        `json:"metadata,omitzero"`
}

// Disabled reports whether the server is switched off.
func (s MCPServer) Disabled() bool { return s.Enabled != nil && !*s.Enabled }

// SecretRef is the kind of [ConfigValue] whose key names a stored secret.
const SecretRef = "secret-ref"

// ConfigValue is public text, or a reference to a secret.
type ConfigValue struct {
	Kind   string `json:"kind" is:"required,oneof=public|secret-ref"`
	Value  string `json:"value,omitzero"`
	Key    string `json:"key,omitzero" is:"min=1,max=500"`
	Format string `json:"format,omitzero" is:"oneof=raw|bearer"`
}

// ProfileResources are the files that an agent is given.
type ProfileResources struct {
	Files        []ResourceFile `json:"files,omitzero"`
	Tools        []Resource     `json:"tools,omitzero"`
	Skills       []Resource     `json:"skills,omitzero"`
	Agents       []Resource     `json:"agents,omitzero"`
	Commands     []Resource     `json:"commands,omitzero"`
	Instructions Instructions   `json:"instructions,omitzero"`
	FailOnError  *bool          `json:"failOnError,omitzero"`
}

// ResourceFile places a resource at a path.
type ResourceFile struct {
	Path       string   `json:"path" is:"required,min=1"`
	Resource   Resource `json:"resource" is:"required"`
	Executable bool     `json:"executable,omitzero"`
}

// Resource is content given inline or by its place on GitHub.
type Resource struct {
	Kind       string `json:"kind" is:"required,oneof=inline|github"`
	Name       string `json:"name,omitzero"`
	Content    string `json:"content,omitzero"`
	Path       string `json:"path,omitzero"`
	Repository string `json:"repository,omitzero"`
	Ref        string `json:"ref,omitzero"`
}

// Instructions is either text or a resource.
type Instructions struct {
	Text     string    `is:"variant,bulk"`
	Resource *Resource `is:"variant,bulk"`
}

// MarshalJSON writes whichever form is set.
func (i Instructions) MarshalJSON() ([]byte, error) {
	if i.Resource != nil {
		return jsonx.Marshal(i.Resource)
	}
	return jsonx.Marshal(i.Text)
}

// UnmarshalJSON reads either form.
func (i *Instructions) UnmarshalJSON(data []byte) error {
	return unmarshalUnion(data, &i.Resource, &i.Text)
}

// Mode is a named variation of an agent.
type Mode struct {
	Description string                `json:"description,omitzero"`
	Prompt      string                `json:"prompt,omitzero"`
	Model       string                `json:"model,omitzero"`
	Tools       map[string]bool       `json:"tools,omitzero"`
	Permissions map[string]Permission `json:"permissions,omitzero"`
	Metadata    json.RawMessage       `json:"metadata,omitzero"`
}

// Subagent is an agent to which the main one may delegate.
type Subagent struct {
	Description string                `json:"description,omitzero"`
	Prompt      string                `json:"prompt,omitzero"`
	Model       string                `json:"model,omitzero"`
	Tools       map[string]bool       `json:"tools,omitzero"`
	Permissions map[string]Permission `json:"permissions,omitzero"`
	MaxSteps    int64                 `json:"maxSteps,omitzero" is:"min=1"`
	Metadata    json.RawMessage       `json:"metadata,omitzero"`
}

// Hook is a command that runs on one of the agent's events.
type Hook struct {
	Command  string                 `json:"command" is:"required"`
	Timeout  Millis                 `json:"timeoutMs,omitzero" is:"min=1"`
	Blocking *bool                  `json:"blocking,omitzero"`
	Matcher  string                 `json:"matcher,omitzero"`
	Env      map[string]ConfigValue `json:"env,omitzero"`
}

// Connection grants an agent the use of an external account.
type Connection struct {
	ConnectionID string   `json:"connectionId" is:"required"`
	Capabilities []string `json:"capabilities" is:"required,set"`
	Alias        string   `json:"alias,omitzero"`
}

// ProfileConfidential asks for a trusted execution environment.
type ProfileConfidential struct {
	TEE                string `json:"tee,omitzero"`
	AttestationNonce   string `json:"attestationNonce,omitzero"`
	Sealed             bool   `json:"sealed,omitzero"`
	AttestationRefresh bool   `json:"attestationRefresh,omitzero"`
}
