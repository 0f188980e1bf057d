package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/agents/shell"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/providers"
)

// DefaultBackend returns the backend of a create that names none: its profile's harness, if the provider has that.
func DefaultBackend(d providers.Descriptor, profile *contract.Profile) string {
	names := d.BackendNames()
	if profile != nil && slices.Contains(names, profile.Harness) {
		return profile.Harness
	}
	return cmp.Or(names...)
}

// CheckCreate refuses an input that an offer cannot honour. Its backend and profile must be resolved.
func CheckCreate(d providers.Descriptor, in contract.CreateInput) error {
	if err := d.CheckCreate(in); err != nil {
		return err
	}
	backend, _ := d.Backend(in.Backend, "")
	options, err := workspace.Check(in.Workspace)
	if backend.Driver == "" { // The provider prepares the sandboxes of its own agents, by its own rules.
		if options.Setup != "" {
			return backend.Refuse("input.", "workspace.providerOptions.setup")
		}
		return nil
	}
	if err != nil {
		return err
	}
	defaults, err := agents.ParseDefaults(in)
	if err != nil {
		return err
	}
	if err := backend.Refuse("input.providerOptions.backend.", backend.UnmetInOptions(defaults)...); err != nil {
		return err
	}
	if err := backend.Refuse("input.", remoteResources(in.Profile.Inline)...); err != nil {
		return err
	}
	if backend.Driver != driverACP {
		return nil
	}
	return acp.CheckEnvironment(preset.Named(backend.Name), in)
}

// remoteResources returns the resources that the mesh would have to fetch, which it does not.
func remoteResources(profile *contract.Profile) (members []string) {
	if profile == nil {
		return nil
	}
	for i, file := range profile.Resources.Files {
		if file.Resource.Kind != "inline" {
			members = append(members, fmt.Sprintf("profile.resources.files[%d].resource.kind", i))
		}
	}
	if resource := profile.Resources.Instructions.Resource; resource != nil && resource.Kind != "inline" {
		members = append(members, "profile.resources.instructions.kind")
	}
	return members
}

// Admission holds what is decided for a turn when it is accepted.
type Admission struct {
	Backend string
	// Model is empty if the backend chooses it.
	Model string
	// Secrets holds the stored secrets that the turn needs.
	Secrets map[string]string
}

// SecretSource returns the value of one of a tenant's secrets, or "" if it has none by that name.
type SecretSource func(name string) (string, error)

// Admit refuses a turn that cannot run as it asks in an environment that was made from env.
func Admit(d providers.Descriptor, env contract.CreateInput, turn contract.TurnInput, secret SecretSource) (Admission, error) {
	const optionsField = "turn.providerOptions.backend."
	options := turn.Options()
	admission := Admission{Backend: cmp.Or(options.Type, env.Backend), Model: options.Model.Model}
	backend, err := d.Backend(admission.Backend, optionsField+"type")
	if err != nil {
		return admission, err
	}
	if err := backend.CheckTurn(turn); err != nil {
		return admission, err
	}
	// Only the mesh's own agents can reach the store, and they need the provider to stream the file into the sandbox.
	i := slices.IndexFunc(turn.Parts, contract.Part.IsAttachment)
	if i >= 0 && (backend.Driver != driverACP || !d.Capabilities.Workspace.Upload) {
		return admission, backend.Refuse("turn.", fmt.Sprintf("parts[%d]", i))
	}
	if backend.Driver == "" { // The provider's own agent has no more to check.
		return admission, nil
	}
	if options.Profile != nil {
		unmet := remoteResources(options.Profile)
		if len(options.Profile.Resources.Files) > 0 { // They would outlast the turn.
			unmet = []string{"profile.resources.files"}
		}
		if err := backend.Refuse(optionsField, unmet...); err != nil {
			return admission, err
		}
	}
	if backend.Driver == driverShell { // A command has no use for the settings of the environment's agent.
		_, err := shell.Script(turn)
		return admission, err
	}
	if options.Profile == nil {
		if err := backend.Refuse("the environment's ", backend.UnmetInProfile(env.Profile.Inline)...); err != nil {
			return admission, contract.Public(err).WithField(optionsField + "type")
		}
	}
	if egress := ForProvider(d, env).Egress; egress != nil && egress.Mode == contract.EgressStrict && !d.Gateway {
		if host := acp.ModelHost(preset.Named(backend.Name), env, turn); host != "" && !egress.Lists(host) {
			return admission, contract.Errorf(contract.Unsupported,
				"provider %s cannot add a model's host to a sandbox's strict egress; "+
					"name the model, or its host in allowDomains, in the create", d.Name).WithField(optionsField + "model")
		}
	}
	return admitAgent(admission, env, turn, secret)
}

// admitAgent completes a coding agent's admission with its secrets and its model.
func admitAgent(admission Admission, env contract.CreateInput, turn contract.TurnInput, secret SecretSource) (Admission, error) {
	agent := preset.Named(admission.Backend)
	admission.Secrets = map[string]string{}
	for _, name := range acp.SecretNames(agent, env, turn) {
		value, err := secret(name)
		if err != nil {
			return admission, err
		}
		admission.Secrets[name] = value
	}
	plan, err := acp.NewPlan(agent, env, turn, admission.Secrets)
	admission.Model = plan.Model()
	return admission, err
}
