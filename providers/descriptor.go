package providers

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsonx"
)

// ShellBackend is the backend that runs a turn's prompt as a shell command.
// It works on any [ProcessRunner].
const ShellBackend = "shell"

// Descriptor is what a provider claims. Workers announce it, so that a
// coordinator can refuse a request before anything is claimed.
type Descriptor struct {
	// Name is 1 to 32 lowercase letters, digits and hyphens.
	Name            string                   `json:"name"`
	Capabilities    contract.Capabilities    `json:"capabilities"`
	CreateGuarantee contract.CreateGuarantee `json:"createGuarantee"`
	// Backends are the agent backends that run on the provider. The first is its default.
	Backends []string `json:"backends"`
	// Variables says that a create's env and secret values become environment variables.
	Variables bool `json:"variables,omitzero"`
	// Input claims [ProcessInput], and Gateway claims [Gateway].
	Input   bool `json:"input,omitzero"`
	Gateway bool `json:"gateway,omitzero"`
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
	workspace := d.Capabilities.Workspace
	require(workspace.Exec == executes, "workspace.exec must be claimed exactly when Executor is implemented")
	require(workspace.Read == hasFiles && workspace.Write == hasFiles, "workspace.read and write must be claimed exactly when FileSystem is implemented")
	require(len(d.Backends) > 0, "it must list a backend")
	require(runsProcesses || !slices.Contains(d.Backends, ShellBackend), "the shell backend needs ProcessRunner")
	require(slices.Contains([]contract.CreateGuarantee{contract.ExactlyOne, contract.OneSurvivor, contract.AtMostOnce}, d.CreateGuarantee),
		"it must state its create guarantee")
	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("provider %s: %w", d.Name, err)
	}
	return nil
}
