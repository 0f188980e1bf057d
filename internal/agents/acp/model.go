package acp

import (
	"cmp"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/providers"
)

// vendor is a model provider whose endpoint is known.
type vendor struct {
	url string
	// secret names its key, among the tenant's secrets or the sandbox's variables.
	secret string
	// header is the header whose value is the key. If it is empty, the key goes in Authorization as a bearer token.
	header string
}

var vendors = map[string]vendor{
	preset.Anthropic:  {"https://api.anthropic.com", "ANTHROPIC_API_KEY", "X-Api-Key"},
	preset.Google:     {"https://generativelanguage.googleapis.com", "GEMINI_API_KEY", "X-Goog-Api-Key"},
	preset.OpenAI:     {url: "https://api.openai.com/v1", secret: "OPENAI_API_KEY"},
	preset.OpenRouter: {url: "https://openrouter.ai/api/v1", secret: "OPENROUTER_API_KEY"},
}

// modelKey says where a model's key is. It has neither a value nor a variable if the endpoint needs none.
type modelKey struct {
	value string
	// variable is the sandbox's own variable that holds the key.
	variable string
	// exposed says that the sandbox has a variable of the key's name, even if the mesh uses a stored value.
	exposed bool
	// routed says that a gateway adds the value, which the agent therefore never sees.
	routed bool
	// standIn is what that gateway wants in its place, if anything.
	standIn string
	// aliased says that the gateway serves the route under the process's alias, and so can serve a later turn's at the same URL.
	aliased bool
}

// outlastsRoute reports whether a process could still reach its model in a later turn.
func (k modelKey) outlastsRoute() bool { return !k.routed || k.aliased }

// chooseModel merges levels of settings into a turn's model. Each level overrides those before it.
func chooseModel(levels ...contract.BackendModel) (model contract.BackendModel) {
	for _, level := range levels {
		model = overlay(model, level)
	}
	// Remove the provider from "provider/id". OpenRouter's own ids have a slash, and "openrouter/auto" is one of them.
	id, prefixed := strings.CutPrefix(model.Model, model.Provider+"/")
	if prefixed && (model.Provider != preset.OpenRouter || strings.Contains(id, "/")) {
		model.Model = id
	}
	return model
}

// overlay returns the upper level's settings, with its gaps filled from the lower.
func overlay(below, above contract.BackendModel) contract.BackendModel {
	// A model such as "anthropic/x" also names its provider, unless the endpoint may have such ids itself.
	prefix, _, prefixed := strings.Cut(above.Model, "/")
	if _, known := vendors[prefix]; known && prefixed && below.BaseURL == "" && below.Provider != preset.OpenRouter {
		above.Provider = cmp.Or(above.Provider, prefix)
	}
	// An endpoint and its key go together: a level that changes the first does not inherit the second.
	if differ(above.Provider, below.Provider) || (above.BaseURL != "" && above.BaseURL != below.BaseURL) {
		below.BaseURL, below.APIKeyEnv = "", ""
	}
	above.Provider = cmp.Or(above.Provider, below.Provider)
	above.Model = cmp.Or(above.Model, below.Model)
	above.BaseURL = cmp.Or(above.BaseURL, below.BaseURL)
	above.APIKeyEnv = cmp.Or(above.APIKeyEnv, below.APIKeyEnv)
	above.Mode = cmp.Or(above.Mode, below.Mode)
	above.AuthMode = cmp.Or(above.AuthMode, below.AuthMode)
	above.MaxThinkingTokens = cmp.Or(above.MaxThinkingTokens, below.MaxThinkingTokens)
	return above
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

func modelOf(profile *contract.Profile) contract.BackendModel {
	if profile == nil {
		return contract.BackendModel{}
	}
	return contract.BackendModel{Provider: profile.Model.Provider, Model: profile.Model.Default}
}

// usesOwnLogin reports whether the agent signs in by its own files, instead of with a key.
func usesOwnLogin(model contract.BackendModel) bool {
	if model.APIKey != "" || model.APIKeyEnv != "" {
		return false
	}
	return model.AuthMode == "oauth" || (model.AuthMode == "" && len(model.AuthFiles) > 0)
}

// keyName returns the name of the secret or variable that holds a model's key, or "" if none is needed.
// A vendor's usual key is never sent to an endpoint that the caller gave.
func keyName(model contract.BackendModel) string {
	if model.APIKey != "" || usesOwnLogin(model) {
		return ""
	}
	if model.APIKeyEnv != "" || model.BaseURL != "" {
		return model.APIKeyEnv
	}
	return vendors[model.Provider].secret
}

// route returns the gateway's route to the model. It adds the key if the mesh holds that.
func (p Plan) route() providers.Route {
	route := providers.Route{URL: p.settings.Model.URL, OwnKey: p.UsesOwnKey()}
	switch header := vendors[p.settings.Model.Provider].header; {
	case p.key.value == "":
	case header != "":
		route.Header = map[string]string{header: p.key.value}
	default:
		route.Header = map[string]string{"Authorization": "Bearer " + p.key.value}
	}
	return route
}
