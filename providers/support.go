package providers

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsonx"
)

// demand is something that a request may ask for, and whether it can be had.
type demand struct {
	field           string
	asked, honoured bool
}

// refuseUnmet returns an unsupported error for the first demand that is not met.
func (d Descriptor) refuseUnmet(prefix string, demands ...demand) error {
	for _, demand := range demands {
		if field := prefix + demand.field; demand.asked && !demand.honoured {
			return contract.Errorf(contract.Unsupported, "provider %s cannot honour %s; leave it out, or see provider.list for one that can", d.Name, field).WithField(field)
		}
	}
	return nil
}

// filled reports whether v has any content in JSON. An empty container asks for nothing.
func filled(v any) bool {
	value, _ := jsonx.Parse(jsonx.MustMarshal(v))
	return len(value.Members) > 0 || len(value.Items) > 0
}

// CheckCreate returns a contract.Unsupported error that names the first member
// of the input which the provider cannot honour. The backend must be resolved.
func (d Descriptor) CheckCreate(in contract.CreateInput) error {
	if !slices.Contains(d.Backends, in.Backend) {
		return contract.Errorf(contract.Unsupported, "provider %s has no backend %.64q; it has: %s", d.Name, in.Backend, strings.Join(d.Backends, ", ")).
			WithField("input.backend")
	}
	var policies contract.CreateCapabilities
	if d.Capabilities.Create != nil {
		policies = *d.Capabilities.Create
	}
	if in.Egress != nil && !slices.Contains(policies.Egress, in.Egress.Mode) {
		return contract.Errorf(contract.Unsupported, "provider %s cannot enforce the egress mode %s; it can enforce: %v", d.Name, in.Egress.Mode, policies.Egress).
			WithField("input.egress.mode")
	}
	cwd, bases := in.Workspace.Cwd, d.Capabilities.Workspace.CwdBases
	err := d.refuseUnmet("input.",
		demand{"profile", in.Profile.Name != "", d.Capabilities.Profile.NamedProfiles},
		demand{"env", len(in.Env) > 0, d.Variables},
		demand{"secrets", filled(in.Secrets), d.Variables},
		demand{"billingOwner", in.BillingOwner != "", policies.BillingOwner != nil && *policies.BillingOwner},
		demand{"workspace.repoUrl", in.Workspace.RepoURL != "", d.Capabilities.Workspace.Git},
		demand{"workspace.cwd", cwd != nil, cwd != nil && bases != nil && (cwd.Base == "host" && bases.Host || cwd.Base == "repository" && bases.Repository)},
		demand{field: "workspace.environment", asked: in.Workspace.Environment != ""},
		demand{field: "workspace.image", asked: in.Workspace.Image != ""},
		demand{field: "workspace.providerOptions", asked: filled(in.Workspace.ProviderOptions)},
		demand{field: "resources.cpu", asked: in.Resources.CPU != 0},
		demand{field: "resources.memoryMb", asked: in.Resources.MemoryMB != 0},
		demand{field: "resources.diskMb", asked: in.Resources.DiskMB != 0},
		demand{field: "resources.gpu", asked: in.Resources.GPU != ""},
		demand{field: "resources.providerOptions", asked: filled(in.Resources.ProviderOptions)},
		demand{field: "providerOptions", asked: filled(in.ProviderOptions)},
	)
	if err != nil {
		return err
	}
	return d.checkProfile("input.profile.", in.Profile.Inline)
}

// checkProfile lets through the members that only describe a profile.
func (d Descriptor) checkProfile(prefix string, p *contract.Profile) error {
	if p == nil {
		return nil
	}
	can := d.Capabilities.Profile
	metadata, _ := jsonx.Parse(p.Metadata)
	demands := []demand{
		{"prompt.systemPrompt", p.Prompt.SystemPrompt != nil, can.SystemPrompt.Replace},
		{"prompt.appendSystemPrompt", p.Prompt.AppendSystemPrompt != "", can.SystemPrompt.Append},
		{"prompt.instructions", len(p.Prompt.Instructions) > 0, can.Instructions},
		{"tools", len(p.Tools) > 0, can.Tools},
		{"permissions", len(p.Permissions) > 0, can.Permissions},
		{"mcp", len(p.MCP) > 0, can.MCP},
		{"subagents", len(p.Subagents) > 0, can.Subagents},
		{"modes", len(p.Modes) > 0, can.Modes},
		{"hooks", len(p.Hooks) > 0, can.Hooks},
		{"resources.files", len(p.Resources.Files) > 0, can.Resources.Files},
		{"resources.instructions", p.Resources.Instructions != contract.Instructions{}, can.Resources.Instructions},
		{"resources.tools", len(p.Resources.Tools) > 0, can.Resources.Tools},
		{"resources.skills", len(p.Resources.Skills) > 0, can.Resources.Skills},
		{"resources.agents", len(p.Resources.Agents) > 0, can.Resources.Agents},
		{"resources.commands", len(p.Resources.Commands) > 0, can.Resources.Commands},
		{"confidential", filled(p.Confidential), d.Capabilities.Confidential},
		{field: "model", asked: filled(p.Model)},
		{field: "connections", asked: len(p.Connections) > 0},
		{field: "metadata.training", asked: metadata.Get("training").Present()},
	}
	for _, name := range slices.Sorted(maps.Keys(p.Extensions)) {
		demands = append(demands, demand{"extensions." + name, true, slices.Contains(can.Extensions, name)})
	}
	return d.refuseUnmet(prefix, demands...)
}

// CheckTurn returns an error that names the first member of a turn which the
// provider, running the given backend, cannot honour.
func (d Descriptor) CheckTurn(backend string, turn contract.TurnInput) error {
	var options contract.BackendOptions
	if turn.ProviderOptions.Backend != nil {
		options = *turn.ProviderOptions.Backend
	}
	demands := []demand{
		{field: "contextTransfer", asked: turn.ContextTransfer != nil},
		{field: "nativeContinuation", asked: turn.NativeContinuation != nil},
		{field: "model", asked: turn.Model != ""},
		{"providerOptions.backend.type", options.Type != "", options.Type == backend},
		{field: "providerOptions.backend.model", asked: filled(options.Model)},
		{field: "providerOptions.backend.server", asked: filled(options.Server)},
		{field: "providerOptions.backend.interactions", asked: filled(options.Interactions)},
		{field: "providerOptions.backend.metadata", asked: filled(options.Metadata)},
	}
	for _, kind := range slices.Sorted(maps.Keys(turn.Interactions)) {
		offered := d.Capabilities.Interactions != nil && slices.Contains(d.Capabilities.Interactions.Kinds, kind)
		demands = append(demands, demand{"interactions." + kind, turn.Interactions[kind], offered})
	}
	for i, part := range turn.Parts {
		demands = append(demands, demand{field: fmt.Sprintf("parts[%d]", i), asked: part.Type != "text"})
	}
	if err := d.refuseUnmet("turn.", demands...); err != nil {
		return err
	}
	return d.checkProfile("turn.providerOptions.backend.profile.", options.Profile)
}
