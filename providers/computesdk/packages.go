package computesdk

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// quirks are the ways in which a package departs from ComputeSDK's common interface.
// The zero value is for a package of which nothing is known.
type quirks struct {
	// provesAbsence says that it reports a sandbox as missing only if it is, and throws any other error.
	provesAbsence bool
	// cannotList says that its list always throws.
	cannotList bool
	// limitsCommands says that it ends a command after a minute, unless it is given the timeout 0.
	limitsCommands bool
	// ownMachine says that each sandbox is a Linux machine or container of its own.
	ownMachine bool
	// ignores lists the members of a create that it drops without saying so.
	ignores providers.Members
	// addOptions adds the vendor's own options to those of a create. The package passes them on.
	addOptions func(options map[string]any, spec providers.Spec)
}

// knownQuirks is by the name that a package gives its provider.
var knownQuirks = map[string]quirks{
	"just-bash": {provesAbsence: true, ignores: providers.Members{"workspace.environment", "workspace.image"}},
	"e2b": {
		ownMachine:     true,
		limitsCommands: true,
		ignores:        providers.Members{"workspace.image"},
		addOptions: func(options map[string]any, _ providers.Spec) {
			options["network"] = map[string]bool{"allowPublicTraffic": false}
		},
	},
	"daytona": {ownMachine: true, provesAbsence: true, addOptions: func(options map[string]any, spec providers.Spec) {
		// The package takes timeout as the wait for the create. Older releases of Daytona's SDK
		// ignore ttlMinutes, and then the sandbox is deleted once it has been idle for as long.
		minutes := rest.Whole(spec.Lifetime, time.Minute)
		options["ttlMinutes"] = minutes
		options["autoStopInterval"] = minutes
		options["autoDeleteInterval"] = 0
	}},
	// Unless told not to, these two publish a port for ComputeSDK's streaming daemon.
	"modal": {
		ownMachine: true,
		cannotList: true,
		ignores:    providers.Members{"workspace.image"},
		addOptions: func(options map[string]any, _ providers.Spec) { options["daemonSsePort"] = false },
	},
	"vercel": {ownMachine: true, cannotList: true, addOptions: func(options map[string]any, _ providers.Spec) {
		options["daemonSsePort"] = false
		options["env"] = options["envs"] // The package drops envs.
	}},
}

func (h quirks) createOptions(spec providers.Spec) map[string]any {
	options := map[string]any{
		"envs":     spec.Input.Variables(),
		"metadata": rest.Labels(spec),
		"timeout":  contract.ToMillis(spec.Lifetime),
	}
	if template := spec.Input.Workspace.Environment; template != "" {
		options["templateId"] = template
	}
	if image := spec.Input.Workspace.Image; image != "" {
		options["image"] = image
	}
	if h.addOptions != nil {
		h.addOptions(options, spec)
	}
	return options
}
