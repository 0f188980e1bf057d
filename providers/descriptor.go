package providers

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// ShellBackend is the backend that runs a turn's prompt as a shell command.
const ShellBackend = "shell"

// Descriptor is what a provider claims. A worker adds what the mesh can do on
// top of that and announces the sum, so that a coordinator can refuse a request
// before anything is claimed.
type Descriptor struct {
	// Name is 1 to 32 lowercase letters, digits and hyphens.
	Name            string                   `json:"name"`
	Capabilities    contract.Capabilities    `json:"capabilities"`
	CreateGuarantee contract.CreateGuarantee `json:"createGuarantee"`
	// Settle is the time from sending a create until its sandbox is sure to show
	// in a look-up, if it is ever made. Before that an empty look-up proves nothing.
	// 0 means at once under contract.ExactlyOne, and never under contract.AtMostOnce.
	Settle contract.Millis `json:"settleMs,omitzero"`
	// MaxLifetime, if set, is the age at which the provider ends any sandbox.
	MaxLifetime contract.Millis `json:"maxLifetimeMs,omitzero"`
	// IdleLimit, if set, claims [Idler].
	IdleLimit contract.Millis `json:"idleLimitMs,omitzero"`
	// Honours lists the members of a create's input that no capability stands
	// for, such as "env", "secrets", "workspace.image" or "resources.cpu".
	Honours Members `json:"honours,omitzero"`
	// Backends are the provider's own agents, which claim [TurnRunner], before the mesh's. The first of all is the default.
	Backends []Backend `json:"backends,omitzero"`
	// Processes claims [ProcessRunner], on which the mesh runs the shell backend and clones repositories.
	// With only an [Executor] and no backend of its own, a provider gets a shell backend whose turns end with their worker.
	Processes bool `json:"processes,omitzero"`
	// Input claims [ProcessInput], on which the mesh runs coding agents.
	Input bool `json:"input,omitzero"`
	// InstallAgents lets the mesh install a preset with npm, in a new sandbox that lacks it.
	InstallAgents bool `json:"installAgents,omitzero"`
	// Gateway claims [Gateway].
	Gateway bool `json:"gateway,omitzero"`
	// Images claims [ImageLoader].
	Images bool `json:"images,omitzero"`
}

// Backend is a way to run turns.
type Backend struct {
	Name string `json:"name"`
	// Honours lists members of a turn's backend options, such as "model.baseUrl",
	// "interactions.permission" or "profile.tools", which also stand for those of
	// the turn and of the environment's profile; and "parts.file" and "parts.image".
	Honours Members `json:"honours,omitzero"`
	// Driver names the part of the mesh that runs the backend. A provider's own has none.
	Driver string `json:"driver,omitzero"`
}

// MeshCapabilities returns what the mesh's log and records give every provider, as the start of its own claims.
func MeshCapabilities() contract.Capabilities {
	return contract.Capabilities{
		Streaming: contract.StreamingCapabilities{Live: true, Replay: true, Detach: true, TurnIdempotency: true},
		Sessions:  contract.SessionCapabilities{Continue: true},
		RetainedControl: &contract.RetainedControlCapabilities{
			ExactRunIdentity: true, ResultIdentity: true, EventIdentity: true, CancellationIdempotency: true,
		},
	}
}

// BackendNames lists the backends by name.
func (d Descriptor) BackendNames() []string {
	names := make([]string, len(d.Backends))
	for i, backend := range d.Backends {
		names[i] = backend.Name
	}
	return names
}

var namePattern = regexp.MustCompile(`^[a-z0-9-]{1,32}$`)

// ValidName reports whether a provider could have this name.
func ValidName(name string) bool { return namePattern.MatchString(name) }

// Verify checks that a provider's descriptor is valid and agrees with the
// interfaces that the provider implements.
func Verify(p Provider) error {
	d := p.Describe()
	if !ValidName(d.Name) {
		return fmt.Errorf("provider name %q must be 1 to 32 lowercase letters, digits or hyphens", d.Name)
	}
	problems := []error{contract.Decode(jsonx.MustMarshal(d.Capabilities), new(contract.Capabilities))}
	require := func(ok bool, problem string) {
		if !ok {
			problems = append(problems, errors.New(problem))
		}
	}
	_, executes := p.(Executor)
	_, hasFiles := p.(FileSystem)
	_, runsProcesses := p.(ProcessRunner)
	_, takesInput := p.(ProcessInput)
	_, isGateway := p.(Gateway)
	_, runsTurns := p.(TurnRunner)
	_, idles := p.(Idler)
	_, lists := p.(Lister)
	workspace := d.Capabilities.Workspace
	require(workspace.Exec == executes, "workspace.exec must be claimed exactly when Executor is implemented")
	require(workspace.Read == hasFiles && workspace.Write == hasFiles, "workspace.read and write must be claimed exactly when FileSystem is implemented")
	require(runsProcesses || !d.Processes, "Processes needs ProcessRunner")
	require(!d.Input || (takesInput && d.Processes && executes), "Input needs ProcessInput, Processes and Executor")
	require(runsTurns == (len(d.Backends) > 0), "it must list backends exactly when TurnRunner is implemented")
	require(runsTurns || executes || d.Processes, "it must be able to run a turn")
	require(idles || d.IdleLimit == 0, "IdleLimit needs Idler")
	require(d.CreateGuarantee != contract.OneSurvivor || (lists && d.Settle > 0), "one_survivor needs Lister and Settle")
	require(isGateway || !d.Gateway, "Gateway needs its interface")
	c, transfers := d.Capabilities, is[Transferrer](p)
	require(c.Workspace.Upload == c.Workspace.Download && (transfers || !c.Workspace.Upload), "workspace.upload and download are claimed together, and need Transferrer")
	require(c.Branching.Checkpoint == c.Branching.Fork && (is[Archiver](p) || is[Snapshotter](p) || !c.Branching.Fork),
		"branching.checkpoint and fork are claimed together, and need Archiver or Snapshotter")
	require(c.Confidential == c.Branching.Confidential && (is[Attester](p) || !c.Confidential), "confidential and branching.confidential are claimed together, and need Attester")
	require(is[ImageLoader](p) || !d.Images, "Images needs ImageLoader")
	require(c.ExactProcess == nil || (is[ExactRunner](p) && d.Images && c.Workspace.Upload), "exactProcess needs ExactRunner, Images and workspace.upload")
	require(c.InteractiveTerminal == nil || is[Terminals](p), "interactiveTerminal needs Terminals")
	require(c.Observation == nil || !c.Observation.ResourceUse || is[Meter](p), "observation.resourceUse needs Meter")
	require(slices.Contains([]contract.CreateGuarantee{contract.ExactlyOne, contract.OneSurvivor, contract.AtMostOnce}, d.CreateGuarantee),
		"it must state its create guarantee")
	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("provider %s: %w", d.Name, err)
	}
	return nil
}

func is[Interface any](p Provider) bool {
	_, implements := p.(Interface)
	return implements
}
