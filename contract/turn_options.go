package contract

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// TurnOptions are settings that apply to one turn alone.
type TurnOptions struct {
	Backend *BackendOptions `json:"backend,omitzero"`
}

// BackendOptions configure the agent backend for one turn.
type BackendOptions struct {
	Type         string               `json:"type,omitzero"`
	Profile      *Profile             `json:"profile,omitzero" is:"bulk"`
	Model        BackendModel         `json:"model,omitzero"`
	Server       BackendServer        `json:"server,omitzero"`
	Interactions *BackendInteractions `json:"interactions,omitzero"`
	Metadata     BackendMetadata      `json:"metadata,omitzero"`
}

// BackendModel chooses a model and holds its credentials. APIKey and the
// content of AuthFiles are not part of a turn's identity.
type BackendModel struct {
	Provider          string     `json:"provider,omitzero" is:"min=1"`
	Model             string     `json:"model,omitzero" is:"min=1"`
	APIKey            string     `json:"apiKey,omitzero" is:"min=1"`
	BaseURL           string     `json:"baseUrl,omitzero" is:"min=1"`
	APIKeyEnv         string     `json:"apiKeyEnv,omitzero" is:"min=1"`
	MaxThinkingTokens *int64     `json:"maxThinkingTokens,omitzero" is:"min=0"`
	Mode              string     `json:"mode,omitzero" is:"oneof=api|cli"`
	AuthMode          string     `json:"authMode,omitzero" is:"oneof=api-key|oauth"`
	AuthFiles         []AuthFile `json:"authFiles,omitzero"`
}

// Check refuses an endpoint or a key that no request could carry.
func (m BackendModel) Check() error {
	if m.BaseURL != "" {
		if err := checkPublicURL("baseUrl", m.BaseURL); err != nil {
			return err
		}
	}
	if strings.ContainsFunc(m.APIKey, unicode.IsControl) {
		return violate("apiKey", "must not hold control characters, such as a line ending")
	}
	for i, file := range m.AuthFiles {
		if slices.ContainsFunc(m.AuthFiles[:i], func(earlier AuthFile) bool { return earlier.HomePath() == file.HomePath() }) {
			return violate(fmt.Sprintf("authFiles[%d].path", i), "repeats an earlier path")
		}
	}
	return nil
}

// AuthFile is a credential that an agent reads from a file in its home, during one turn.
type AuthFile struct {
	Path    string `json:"path" is:"required,min=1"`
	Content string `json:"content" is:"required,bulk"`
	// Mode holds permission bits, and defaults to 0600.
	Mode *int `json:"mode,omitzero" is:"min=0,max=511"`
}

// HomePath returns the file's path relative to the agent's home.
func (f AuthFile) HomePath() string { return path.Clean(strings.TrimPrefix(f.Path, "~/")) }

// Check keeps the file in the agent's home.
func (f AuthFile) Check() error {
	if !staysWithin(strings.TrimPrefix(f.Path, "~/")) || f.HomePath() == "." {
		return violate("path", `must name a file relative to the agent's home, without ".."`)
	}
	return nil
}

// BackendServer says where the agent's own server listens.
type BackendServer struct {
	Port     int    `json:"port,omitzero" is:"min=1,max=65535"`
	Hostname string `json:"hostname,omitzero" is:"min=1"`
}

// BackendInteractions says what the agent may ask during the turn.
type BackendInteractions struct {
	Permission bool `json:"permission,omitzero"`
	Question   bool `json:"question,omitzero"`
	Plan       bool `json:"plan,omitzero"`
}

// BackendMetadata labels the turn for the backend's own telemetry.
type BackendMetadata struct {
	ContainerType   string            `json:"containerType,omitzero" is:"min=1"`
	TraceAttributes map[string]string `json:"traceAttributes,omitzero" is:"max=1024"`
}

// Check bounds the trace attributes.
func (m BackendMetadata) Check() error {
	const maxAttributes, maxName = 32, 128
	if len(m.TraceAttributes) > maxAttributes {
		return violate("traceAttributes", "has more than the limit of %d members", maxAttributes)
	}
	for name := range m.TraceAttributes {
		if jsonx.Length(name) > maxName {
			return violate("traceAttributes", "has a member name longer than the limit of %d characters", maxName)
		}
	}
	return nil
}
