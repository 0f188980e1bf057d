package providers

import (
	"errors"
	"fmt"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Verify checks that a provider's descriptor is valid and agrees with the
// interfaces that the provider implements.
func Verify(p Provider) error {
	d := p.Describe()
	if !ValidName(d.Name) {
		return fmt.Errorf("provider name %q must be 1 to 32 lowercase letters, digits or hyphens", d.Name)
	}
	c := d.Capabilities
	problems := []error{contract.Decode(jsonx.MustMarshal(c), new(contract.Capabilities))}
	require := func(ok bool, problem string) {
		if !ok {
			problems = append(problems, errors.New(problem))
		}
	}
	executes, hasFiles, runsTurns := is[Executor](p), is[FileSystem](p), is[TurnRunner](p)

	require(c.Workspace.Exec == executes, "workspace.exec must be claimed exactly when Executor is implemented")
	require(c.Workspace.Read == hasFiles && c.Workspace.Write == hasFiles,
		"workspace.read and write must be claimed exactly when FileSystem is implemented")
	require(!d.Processes || is[ProcessRunner](p), "Processes needs ProcessRunner")
	require(!d.Input || (is[ProcessInput](p) && d.Processes && executes), "Input needs ProcessInput, Processes and Executor")
	require(runsTurns == (len(d.Backends) > 0), "it must list backends exactly when TurnRunner is implemented")
	require(runsTurns || executes || d.Processes, "it must be able to run a turn")
	require(d.IdleLimit == 0 || is[Idler](p), "IdleLimit needs Idler")
	require(d.CreateGuarantee != contract.OneSurvivor || (is[Lister](p) && d.Settle > 0), "one_survivor needs Lister and Settle")
	require(!d.Gateway || is[Gateway](p), "Gateway needs its interface")
	require(!d.Metering || (d.Gateway && is[MeteringGateway](p)), "Metering needs Gateway and MeteringGateway")
	require(c.Workspace.Upload == c.Workspace.Download && (!c.Workspace.Upload || is[Transferrer](p)),
		"workspace.upload and download are claimed together, and need Transferrer")
	require(c.Branching.Checkpoint == c.Branching.Fork && (!c.Branching.Fork || c.HasSnapshots() || is[Snapshotter](p)),
		"branching.checkpoint and fork are claimed together, and need lifecycle.snapshots or Snapshotter")
	require(c.Confidential == c.Branching.Confidential && (!c.Confidential || is[Attester](p)),
		"confidential and branching.confidential are claimed together, and need Attester")
	require(!c.Stops() || is[Stopper](p), "lifecycle.stop needs Stopper")
	require(!c.HasSnapshots() || is[Volume](p), "lifecycle.snapshots needs Volume")
	require(!d.FilesAtRest || (c.Stops() && c.HasSnapshots()), "FilesAtRest needs lifecycle.stop and lifecycle.snapshots")
	require(!d.Images || is[ImageLoader](p), "Images needs ImageLoader")
	require(c.ExactProcess == nil || (is[ExactRunner](p) && d.Images && c.Workspace.Upload),
		"exactProcess needs ExactRunner, Images and workspace.upload")
	require(c.InteractiveTerminal == nil || is[Terminals](p), "interactiveTerminal needs Terminals")
	require(c.Observation == nil || !c.Observation.ResourceUse || is[Meter](p), "observation.resourceUse needs Meter")
	require(c.Ports == nil || is[PortLister](p), "ports needs PortLister")
	require(!c.HasServices() || executes, "ports.services needs Executor")
	require(!c.Forwards() || is[PortDialer](p), "ports.forward needs PortDialer")
	require(c.Ports == nil || c.Ports.Previews == nil || c.Forwards() || is[PortLinker](p),
		"ports.previews needs ports.forward or PortLinker")
	guarantees := []contract.CreateGuarantee{contract.ExactlyOne, contract.OneSurvivor, contract.AtMostOnce}
	require(slices.Contains(guarantees, d.CreateGuarantee), "it must state its create guarantee")

	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("provider %s: %w", d.Name, err)
	}
	return nil
}

// is reports whether a provider implements an interface.
func is[Interface any](p Provider) bool {
	_, implements := p.(Interface)
	return implements
}
