package acp

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/providers"
)

// Honours lists what the backend carries out for any agent.
var Honours = providers.Members{
	"profile.mcp", "profile.model.default", "profile.model.provider", "parts.file", "parts.image",
	"interactions.permission", "interactions.question", "interactions.plan",
	"model.provider", "model.model", "model.baseUrl", "model.apiKey", "model.apiKeyEnv", "model.mode",
	"model.authMode", "model.authFiles",
}

// Plan holds all the settings of one turn's agent. Making it does no I/O, so the
// coordinator makes one too, in order to refuse a turn that cannot run before it is claimed.
type Plan struct {
	settings  preset.Settings
	launch    preset.Launch
	key       modelKey
	authFiles []contract.AuthFile
	servers   []sdk.McpServer
}

const (
	turnOptions   = "turn.providerOptions.backend."
	createOptions = "input.providerOptions.backend."
)

// choose returns the profile and the model that a turn runs with.
func choose(agent preset.Agent, env contract.CreateInput, turn contract.TurnInput) (contract.Profile, contract.BackendModel) {
	defaults, _ := agents.ParseDefaults(env) // The create was accepted.
	options := turn.Options()
	model := chooseModel(
		contract.BackendModel{Provider: agent.Vendor},
		modelOf(env.Profile.Inline),
		defaults.Model,
		modelOf(options.Profile),
		options.Model,
	)
	return *cmp.Or(options.Profile, env.Profile.Inline, &contract.Profile{}), model
}

// SecretNames returns the names of the stored secrets that a turn may need.
func SecretNames(agent preset.Agent, env contract.CreateInput, turn contract.TurnInput) []string {
	profile, model := choose(agent, env, turn)
	names := slices.Collect(maps.Keys(SecretRefs(profile)))
	if name := keyName(model); name != "" {
		names = append(names, name)
	}
	return names
}

// ModelHost returns the host name of a turn's model, or "" if it is not known.
func ModelHost(agent preset.Agent, env contract.CreateInput, turn contract.TurnInput) string {
	_, model := choose(agent, env, turn)
	endpoint, err := url.Parse(cmp.Or(model.BaseURL, vendors[model.Provider].url))
	if err != nil {
		return ""
	}
	return endpoint.Hostname()
}

// DefaultModel returns what [Plan.Model] does for a turn that names no model of its own.
func DefaultModel(agent preset.Agent, env contract.CreateInput) string {
	plan, _ := NewPlan(agent, env, contract.TurnInput{}, nil) // It has its model even if it lacks a prompt or a key.
	return plan.Model()
}

// CheckEnvironment refuses the settings of a create that no turn could honour.
func CheckEnvironment(agent preset.Agent, env contract.CreateInput) error {
	profile, model := choose(agent, env, contract.TurnInput{})
	_, _, err := configure(agent, profile, model, contract.BackendInteractions{}, func(member string) string {
		if strings.HasPrefix(member, "profile.") {
			return "input." + member
		}
		return createOptions + member
	})
	return err
}

// NewPlan plans a turn. If the turn cannot run, the error names the member at fault.
func NewPlan(agent preset.Agent, env contract.CreateInput, turn contract.TurnInput, secrets map[string]string) (Plan, error) {
	profile, model := choose(agent, env, turn)
	plan := Plan{authFiles: model.AuthFiles}
	if err := checkModel(agent, model); err != nil {
		return plan, err
	}
	var err error
	plan.settings, plan.launch, err = configure(agent, profile, model, *turn.Options().Interactions, func(member string) string {
		return turnOptions + member
	})
	if err != nil {
		return plan, err
	}
	if _, err := promptOf(turn, "/", sdk.PromptCapabilities{Image: true}); err != nil {
		return plan, err
	}
	plan.key, err = findKey(model, env, secrets)
	if err != nil {
		return plan, err
	}
	plan.servers, err = serversOf(profile, secrets)
	return plan, err
}

func checkModel(agent preset.Agent, model contract.BackendModel) error {
	if agent.NeedsModel && model.Model == "" {
		return contract.Errorf(contract.InvalidArgument,
			`backend %s needs a model, such as "anthropic/<id>", in the turn or as the profile's model.default`,
			agent.Name).WithField("turn.model")
	}
	_, knownVendor := vendors[model.Provider]
	hasEndpoint := knownVendor || model.BaseURL != "" || usesOwnLogin(model)
	needsEndpoint := agent.NeedsModel || model.APIKey != "" || model.APIKeyEnv != ""
	if needsEndpoint && !hasEndpoint {
		return contract.Errorf(contract.InvalidArgument,
			`the model's endpoint is not known; name the model as "<provider>/<id>" with one of %s, or give %smodel.baseUrl`,
			strings.Join(slices.Sorted(maps.Keys(vendors)), ", "), turnOptions).WithField(turnOptions + "model.provider")
	}
	return nil
}

// configure asks the preset for its launch. If that refuses a member, fieldOf gives the member's path in the request.
func configure(
	agent preset.Agent, profile contract.Profile, model contract.BackendModel, asks contract.BackendInteractions,
	fieldOf func(member string) string,
) (preset.Settings, preset.Launch, error) {
	settings := preset.Settings{Profile: profile, Interactions: asks, Model: preset.Model{
		Provider:          model.Provider,
		Name:              model.Model,
		URL:               strings.TrimRight(model.BaseURL, "/"),
		OwnEndpoint:       model.BaseURL != "",
		MaxThinkingTokens: model.MaxThinkingTokens,
	}}
	if settings.Model.OwnEndpoint {
		settings.Model.Provider = cmp.Or(model.Provider, preset.OpenAI)
	} else if !usesOwnLogin(model) {
		settings.Model.URL = vendors[model.Provider].url
	}
	launch, err := agent.Configure(settings)
	switch {
	case model.Mode == "api":
		err = preset.Refuse("model.mode", "it runs an agent's command line")
	case strings.ContainsFunc(model.Model+model.Provider, unicode.IsControl):
		err = preset.Refuse("model.model", "a name must not hold control characters")
	}
	if refusal, ok := errors.AsType[*contract.Error](err); ok {
		field := fieldOf(refusal.Field)
		err = contract.Errorf(refusal.Code, "backend %s cannot honour %s: %s", agent.Name, field, refusal.Message).WithField(field)
	}
	return settings, launch, err
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// findKey prefers a stored secret, which can stay out of the sandbox, to the sandbox's variable of that name.
func findKey(model contract.BackendModel, env contract.CreateInput, secrets map[string]string) (modelKey, error) {
	name := keyName(model)
	_, exposed := env.Env[name]
	exposed = exposed || slices.Contains(env.Secrets.WithoutValues().Names, name)
	switch value := strings.TrimSpace(secrets[name]); {
	case name == "":
		return modelKey{value: model.APIKey}, nil
	case strings.ContainsFunc(value, unicode.IsControl):
		return modelKey{}, contract.Errorf(contract.FailedPrecondition,
			"the secret %s has several lines, so it is no model key; store it again", contract.QuoteSecretName(name))
	case value != "":
		return modelKey{value: value, exposed: exposed}, nil
	case variableName.MatchString(name) && exposed:
		return modelKey{variable: name, exposed: true}, nil
	}
	return modelKey{}, contract.Errorf(contract.FailedPrecondition,
		"there is no key for the model; store it with secret.put under the name %s, or give %smodel.apiKey",
		contract.QuoteSecretName(name), turnOptions).WithField(turnOptions + "model.apiKey")
}

// Model returns the model's name for the record of usage, with its provider if it has one.
func (p Plan) Model() string {
	model := p.settings.Model
	if model.Provider == "" || model.Name == "" {
		return model.Name
	}
	return model.Provider + "/" + model.Name
}

// Vendor returns the provider of the model, or "".
func (p Plan) Vendor() string { return p.settings.Model.Provider }

// HasEndpoint reports whether the mesh tells the agent where its model is, and so can put a gateway in between.
func (p Plan) HasEndpoint() bool { return p.settings.Model.URL != "" }

// SandboxHasCredential reports whether the agent could reach its model without any gateway, by a key or a login that it is given.
func (p Plan) SandboxHasCredential() bool { return p.key.exposed || len(p.authFiles) > 0 }

// UsesOwnKey reports whether only the sandbox has the model's key.
func (p Plan) UsesOwnKey() bool { return p.key.variable != "" }
