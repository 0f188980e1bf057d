package providers

import (
	"regexp"

	"github.com/agentmesh/agentmesh/contract"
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
	// MaxLifetime, if set, is the age at which the provider ends any sandbox. For a [Stopper] it counts from the last wake.
	MaxLifetime contract.Millis `json:"maxLifetimeMs,omitzero"`
	// IdleLimit, if set, claims [Idler].
	IdleLimit contract.Millis `json:"idleLimitMs,omitzero"`
	// Honours lists the members of a create's input that no capability stands
	// for, such as "env", "secrets", "workspace.image" or "resources.cpu".
	Honours Members `json:"honours,omitzero"`
	// Backends lists the provider's own agents, and claims [TurnRunner] if it has any.
	// The worker appends the mesh's backends. The first in the whole list is the default.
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
	// Metering claims [MeteringGateway].
	Metering bool `json:"metering,omitzero"`
	// PublicURL is set by a worker that has one, for a provider without Metering. Its sandboxes use the bridges' gateway there.
	PublicURL string `json:"publicUrl,omitzero"`
	// FilesAtRest says that a [Volume] also works on a sandbox that is stopped or has died.
	FilesAtRest bool `json:"filesAtRest,omitzero"`
	// HostBound is set by the worker, for a provider that implements [HostBound].
	HostBound bool `json:"hostBound,omitzero"`
	// Images claims [ImageLoader].
	Images bool `json:"images,omitzero"`
	// ReservedPorts are those on which the provider's own programs listen in a sandbox. They are never listed, exposed or forwarded.
	ReservedPorts []int `json:"reservedPorts,omitzero"`
}

// Backend is a way to run turns.
type Backend struct {
	Name string `json:"name"`
	// Honours lists the members of a turn's backend options that the backend carries out, such as "model.baseUrl",
	// "interactions.permission" or "profile.tools". Each also covers the matching member of the turn itself,
	// and of the environment's profile. "parts.file" and "parts.image" stand for those kinds of part.
	Honours Members `json:"honours,omitzero"`
	// Driver names the part of the mesh that runs the backend. A provider's own has none.
	Driver string `json:"driver,omitzero"`
}

// MeshCapabilities returns the capabilities that the mesh's log and records give every provider. A provider adds its own to them.
func MeshCapabilities() contract.Capabilities {
	return contract.Capabilities{
		Streaming: contract.StreamingCapabilities{Live: true, Replay: true, Detach: true, TurnIdempotency: true},
		Sessions:  contract.SessionCapabilities{Continue: true},
		RetainedControl: &contract.RetainedControlCapabilities{
			ExactRunIdentity: true, ResultIdentity: true, EventIdentity: true, CancellationIdempotency: true,
		},
	}
}

// HasMeshGateway reports whether the provider's sandboxes can use the mesh's gateway, which meters and holds git's token.
func (d Descriptor) HasMeshGateway() bool { return d.Metering || d.PublicURL != "" }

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
