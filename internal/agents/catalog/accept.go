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
	"github.com/agentmesh/agentmesh/internal/model"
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
	if err := CheckGateway(d, in, contract.Budget{}); err != nil {
		return err
	}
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
	if err := options.CheckHidden(in); err != nil {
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
	// Vendor is the model's provider, if it has one.
	Vendor string
	// Secrets holds the stored secrets that the turn needs.
	Secrets map[string]string
	// Metered says that the turn's calls of its model go through the mesh's gateway.
	Metered bool

	// unenforceable says why the turn could not be held to a budget, if it could not.
	unenforceable string
	// callsNoModel says that the mesh gives the turn no model, so that the budgets of its environment and its tenant do not concern it.
	callsNoModel bool
}

// SecretSource returns the value of one of a tenant's secrets, or "" if it has none by that name.
type SecretSource func(name string) (string, error)

const optionsField = "turn.providerOptions.backend."

// Admit refuses a turn that cannot run as it asks in an environment.
func Admit(d providers.Descriptor, env model.Environment, turn contract.TurnInput, secret SecretSource) (Admission, error) {
	options := turn.Options()
	admission := Admission{Backend: cmp.Or(options.Type, env.Input.Backend), Model: options.Model.Model}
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
		admission.unenforceable = whyUnmetered(d, backend)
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
		admission.callsNoModel, admission.unenforceable = true, "the backend shell calls no model"
		_, err := shell.Script(turn)
		return admission, err
	}
	if options.Profile == nil {
		if err := backend.Refuse("the environment's ", backend.UnmetInProfile(env.Input.Profile.Inline)...); err != nil {
			return admission, contract.Public(err).WithField(optionsField + "type")
		}
	}
	return admitAgent(admission, d, env, turn, secret)
}

// admitAgent completes a coding agent's admission with its secrets, its model, and its way to that.
func admitAgent(
	admission Admission, d providers.Descriptor, env model.Environment, turn contract.TurnInput, secret SecretSource,
) (Admission, error) {
	agent := preset.Named(admission.Backend)
	admission.Secrets = map[string]string{}
	for _, name := range acp.SecretNames(agent, env.Input, turn) {
		value, err := secret(name)
		if err != nil {
			return admission, err
		}
		admission.Secrets[name] = value
	}
	plan, err := acp.NewPlan(agent, env.Input, turn, admission.Secrets)
	admission.Model, admission.Vendor = plan.Model(), plan.Vendor()
	admission.meter(d, env, plan)

	egress, host := ForProvider(d, env.Input, env.GatewayHost).Egress, acp.ModelHost(agent, env.Input, turn)
	if isStrict(egress) && !d.Gateway && !admission.Metered && host != "" && !egress.Lists(host) {
		return admission, contract.Errorf(contract.Unsupported,
			"provider %s cannot add a model's host to a sandbox's strict egress; "+
				"name the model, or its host in allowDomains, in the create", d.Name).WithField(optionsField + "model")
	}
	return admission, err
}
