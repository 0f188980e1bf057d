// Package claims holds the descriptors of the providers "local" and "host", which depend on no settings.
//
// It lets a program that runs no sandboxes, such as the coordinator, know them without importing their implementation.
package claims

import (
	"runtime"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// The names of the two providers.
const (
	Local = "local"
	Host  = "host"
)

// ProxyPort is where a confined sandbox finds its egress proxy. It is above the ports that Linux picks for outgoing connections.
const ProxyPort = 61080

// Describe returns the descriptor of the named provider, and reports whether it is one of these two.
func Describe(name string) (providers.Descriptor, bool) {
	switch name {
	case Local:
		return confined(), true
	case Host:
		return common(Host), true
	}
	return providers.Descriptor{}, false
}

// common returns what both providers claim.
func common(name string) providers.Descriptor {
	c := providers.MeshCapabilities()
	c.Workspace = contract.WorkspaceCapabilities{Read: true, Write: true, Exec: true, Upload: true, Download: true}
	c.Branching = contract.BranchingCapabilities{Checkpoint: true, Fork: true}
	c.Lifecycle = &contract.LifecycleCapabilities{Stop: true, Snapshots: true}
	c.InteractiveTerminal = &contract.TerminalCapabilities{Attach: true, Input: true, Resize: true, Reattach: true}
	c.Observation = &contract.ObservationCapabilities{ResourceUse: runtime.GOOS == "linux"}
	if runtime.GOOS == "linux" { // Elsewhere nothing tells a sandbox's sockets from the machine's.
		c.Ports = &contract.PortCapabilities{
			Services: true, Forward: true, Previews: []contract.PortAccess{contract.PortPrivate, contract.PortPublic},
		}
	}
	// The mesh records the billing owner with each turn's usage, and nobody else bills for these sandboxes.
	c.Create = &contract.CreateCapabilities{BillingOwner: new(true)}
	return providers.Descriptor{
		Name:            name,
		Capabilities:    c,
		CreateGuarantee: contract.ExactlyOne,
		Honours:         providers.Members{"env", "secrets"},
		Processes:       true,
		Input:           true,
		FilesAtRest:     true,
	}
}

// confined adds the claims that need namespaces and an egress proxy.
func confined() providers.Descriptor {
	d := common(Local)
	d.Capabilities.Create.Egress = []contract.EgressMode{contract.EgressOpen, contract.EgressStrict, contract.EgressBlocked}
	d.Capabilities.ExactProcess = &contract.ExactProcessCapabilities{
		Egress: []contract.EgressMode{contract.EgressBlocked, contract.EgressStrict},
	}
	d.Gateway, d.Metering = true, true
	d.Images = true
	d.ReservedPorts = []int{ProxyPort}
	d.Honours = append(d.Honours, "workspace.image", "resources.cpu", "resources.memoryMb", "resources.diskMb")
	return d
}
