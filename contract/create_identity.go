package contract

import (
	"slices"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// CreateDigest returns the contract's digest of a create input: everything as sent, except the top-level
// idempotencyKey. It does not validate the input, and accepts any JSON object that has a canonical form.
func CreateDigest(input []byte) (string, error) {
	v, err := parseObject(input)
	if err != nil {
		return "", err
	}
	return digestOf(createMaterial(v)), nil
}

// createMaterial returns the document that a create's digest is computed from.
func createMaterial(input jsonx.Value) jsonx.Value {
	return jsonx.NewObject().
		With("kind", jsonx.NewString("agent-environment-create.v1")).
		With("input", input.Without("idempotencyKey"))
}

// ParsedCreate is a valid env.create command.
type ParsedCreate struct {
	CreateRequest
	// RequestDigest is [CreateDigest] of the input.
	RequestDigest string
	// Identity decides whether a retry is the same create. It leaves out the
	// provider and the backend, which are compared once they are resolved.
	Identity Identity
}

// ParseCreate validates the data of env.create.
func ParseCreate(data []byte) (ParsedCreate, error) {
	var parsed ParsedCreate
	sent, clean, err := decode(data, &parsed.CreateRequest)
	if err != nil {
		return ParsedCreate{}, err
	}
	parsed.RequestDigest = digestOf(createMaterial(sent.Get("input")))

	input := clean.Get("input").Without("idempotencyKey", "backend")
	if !input.Get("profile").Present() {
		input = input.With("profile", jsonx.NewObject())
	}
	if input.Get("secrets").Present() {
		input = input.With("secrets", sortedStrings(parsed.Input.Secrets.WithoutValues().Names))
	}
	if egress := input.Get("egress"); egress.Get("allowDomains").Present() {
		input = input.With("egress", egress.With("allowDomains", sortedStrings(parsed.Input.Egress.AllowDomains)))
	}
	parsed.Identity = identityOf(input.With("evaluation", clean.Get("evaluation")))
	return parsed, nil
}

func sortedStrings(items []string) jsonx.Value {
	array := jsonx.Value{Kind: jsonx.Array}
	for _, item := range slices.Sorted(slices.Values(items)) {
		array.Items = append(array.Items, jsonx.NewString(item))
	}
	return array
}
