// Package catalog joins the mesh's backends to a provider: it says what the
// two offer together, decides what they accept, and opens the backends.
package catalog

import (
	"cmp"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/agents/native"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/agents/shell"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/providers"
)

// The drivers of the mesh's own backends.
const (
	driverShell = "shell"
	driverACP   = "acp"
)

// Offer returns a provider's descriptor with all that the mesh can do on top of it.
func Offer(d providers.Descriptor, codingAgents []preset.Agent) providers.Descriptor {
	d.Backends = slices.Clone(d.Backends)
	files := providers.Members{"profile.resources.files"}
	if d.Processes {
		d.Backends = append(d.Backends, providers.Backend{Name: providers.ShellBackend, Driver: driverShell, Honours: files})
		d.Honours = slices.Concat(d.Honours, providers.Members{"workspace.providerOptions"})
		d.Capabilities.Workspace.Git = true
		d.Capabilities.Workspace.CwdBases = &contract.CwdBases{Repository: true}
	}
	if len(d.Backends) == 0 && d.Capabilities.Workspace.Exec {
		d.Backends = []providers.Backend{{Name: providers.ShellBackend, Driver: driverShell}}
	}
	if d.Input {
		for _, agent := range codingAgents {
			honours := slices.Concat(files, acp.Honours, agent.Honours)
			d.Backends = append(d.Backends, providers.Backend{Name: agent.Name, Driver: driverACP, Honours: honours})
		}
		d.Honours = slices.Concat(d.Honours, providers.Members{"providerOptions"})
		d.Capabilities.Usage = true
		d.Capabilities.Interactions = acp.InteractionCapabilities()
	}
	if d.HasMeshGateway() { // The mesh then knows what each turn has spent, and records it under the owner.
		create := *cmp.Or(d.Capabilities.Create, &contract.CreateCapabilities{})
		create.BillingOwner, d.Capabilities.Create = new(true), &create
	}
	if d.Capabilities.HasSnapshots() {
		d.Honours = slices.Concat(d.Honours, providers.Members{"workspace.checkpoint"})
	}
	if branching := &d.Capabilities.Branching; branching.Fork {
		branching.RetrySafe, branching.Lookup, branching.Cleanup = true, true, true
	}
	measures := d.Capabilities.Observation != nil && d.Capabilities.Observation.ResourceUse
	d.Capabilities.Placement = true
	d.Capabilities.Observation = &contract.ObservationCapabilities{
		Identity: true, Lifecycle: true, Placement: true,
		Resources: d.Capabilities.ExactProcess != nil, ResourceUse: measures, ModelUsage: d.Capabilities.Usage,
	}
	d.Capabilities.Profile = profileCapabilities(d.Backends)
	return d
}

// profileCapabilities claims what any of the backends honours.
func profileCapabilities(backends []providers.Backend) contract.ProfileCapabilities {
	can := func(member string) bool {
		return slices.ContainsFunc(backends, func(b providers.Backend) bool { return b.Honours.Covers("profile." + member) })
	}
	return contract.ProfileCapabilities{
		NamedProfiles: true, Validation: true,
		SystemPrompt: contract.SystemPromptCapabilities{
			Replace: can("prompt.systemPrompt"), Append: can("prompt.appendSystemPrompt"),
		},
		Instructions: can("prompt.instructions"), Tools: can("tools"), Permissions: can("permissions"), MCP: can("mcp"),
		Subagents: can("subagents"), Hooks: can("hooks"), Modes: can("modes"),
		Resources: contract.ResourceCapabilities{
			Files: can("resources.files"), Instructions: can("resources.instructions"), Tools: can("resources.tools"),
			Skills: can("resources.skills"), Agents: can("resources.agents"), Commands: can("resources.commands"),
		},
	}
}

// Backends is the backends of one provider, by name.
type Backends map[string]agents.Backend

// Open returns the backends that [Offer] lists for a provider that has passed [providers.Verify].
func Open(provider providers.Provider, codingAgents []preset.Agent) Backends {
	d, backends := provider.Describe(), Backends{}
	for _, own := range d.Backends {
		backends[own.Name] = native.Backend{Name: own.Name, Runner: provider.(providers.TurnRunner)}
	}
	if d.Processes {
		backends[providers.ShellBackend] = shell.Backend{Runner: provider.(providers.ProcessRunner)}
	} else if len(backends) == 0 {
		backends[providers.ShellBackend] = shell.Attached{Executor: provider.(providers.Executor)}
	}
	if !d.Input {
		return backends
	}
	_, onThisHost := provider.(providers.HostBound)
	for _, agent := range codingAgents {
		backends[agent.Name] = acp.Backend{Agent: agent, Sandboxes: provider.(acp.Sandboxes), Install: d.InstallAgents, Remote: !onThisHost}
	}
	return backends
}

// Preparation returns what gets a new environment's sandbox ready for its turns. A template's files must be in place by then.
func (b Backends) Preparation(in contract.CreateInput, git workspace.GitLogin) workspace.Preparation {
	switch backend := b[in.Backend].(type) {
	case acp.Backend:
		return workspace.ForCreate(backend.Provide(), in, git)
	case shell.Backend:
		return workspace.ForCreate("", in, git)
	default:
		return nil
	}
}

// PreparationAfterRestore returns what a new sandbox needs once it has all the files of an earlier one, as at a wake or a fork.
// That only makes the agent's programs available.
func (b Backends) PreparationAfterRestore(in contract.CreateInput) workspace.Preparation {
	if backend, isAgent := b[in.Backend].(acp.Backend); isAgent {
		return workspace.ForRestore(backend.Provide())
	}
	return nil
}
