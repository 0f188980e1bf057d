package agents

import (
	"errors"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// ParseDefaults returns the backend options in a create's providerOptions, which apply to all its turns.
func ParseDefaults(in contract.CreateInput) (contract.BackendOptions, error) {
	var request struct {
		Input struct {
			ProviderOptions struct {
				Backend struct {
					Model contract.BackendModel `json:"model"`
				} `json:"backend"`
			} `json:"providerOptions"`
		} `json:"input"`
	}
	options, _ := jsonx.Parse(in.ProviderOptions)
	// The options are decoded in their place in a request, so that an error has the whole path of its field.
	const modelField = "input.providerOptions.backend.model"
	wrapped := jsonx.NewObject().With("input", jsonx.NewObject().With("providerOptions", options))
	_, err := jsonx.Decode(wrapped, &request)
	if violation, ok := errors.AsType[*jsonx.Violation](err); ok && !strings.HasPrefix(violation.Field, modelField) {
		return contract.BackendOptions{}, contract.Errorf(contract.Unsupported, "%v", violation).WithField(violation.Field)
	}
	model := request.Input.ProviderOptions.Backend.Model
	if err == nil && (model.APIKey != "" || model.AuthFiles != nil) {
		// A create's input is its identity, and is kept for as long as its key.
		err = jsonx.Violate(modelField, "must not hold credentials; name a stored secret in apiKeyEnv, or give them with each turn")
	}
	return contract.BackendOptions{Model: model}, contract.Refusal(err)
}
