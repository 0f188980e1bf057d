package providers

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// descriptive are the members of a profile that ask nothing of a backend.
var descriptive = Members{
	"profile.name", "profile.description", "profile.version", "profile.tags", "profile.harness", "profile.metadata",
	"profile.model.metadata", "profile.resources.failOnError",
}

// Backend returns the named backend, or an error about the given field.
func (d Descriptor) Backend(name, field string) (Backend, error) {
	if i := slices.Index(d.BackendNames(), name); i >= 0 {
		return d.Backends[i], nil
	}
	return Backend{}, contract.Errorf(contract.Unsupported, "provider %s has no backend %.64q; it has: %s",
		d.Name, name, strings.Join(d.BackendNames(), ", ")).WithField(field)
}

// CheckCreate returns a contract.Unsupported error that names the first member of the
// input which the provider cannot honour. The backend and the profile must be resolved.
func (d Descriptor) CheckCreate(in contract.CreateInput) error {
	backend, err := d.Backend(in.Backend, "input.backend")
	if err != nil {
		return err
	}
	var policies contract.CreateCapabilities
	if d.Capabilities.Create != nil {
		policies = *d.Capabilities.Create
	}
	if in.Egress != nil && !slices.Contains(policies.Egress, in.Egress.Mode) {
		return contract.Errorf(contract.Unsupported, "provider %s cannot enforce the egress mode %s; it can enforce: %v",
			d.Name, in.Egress.Mode, policies.Egress).WithField("input.egress.mode")
	}
	honoured := append(Members{"idempotencyKey", "name", "metadata", "backend", "profile", "egress"}, d.Honours...)
	if policies.BillingOwner != nil && *policies.BillingOwner {
		honoured = append(honoured, "billingOwner")
	}
	if d.Capabilities.Workspace.Git {
		honoured = append(honoured, "workspace.repoUrl", "workspace.gitRef")
	}
	if cwd, bases := in.Workspace.Cwd, d.Capabilities.Workspace.CwdBases; cwd != nil && bases != nil {
		honoured = append(honoured, "workspace.cwd.path")
		if (cwd.Base == "host" && bases.Host) || (cwd.Base == "repository" && bases.Repository) {
			honoured = append(honoured, "workspace.cwd.base")
		}
	}
	if unmet := honoured.outside("", in); len(unmet) > 0 {
		field := "input." + unmet[0]
		return contract.Errorf(contract.Unsupported,
			"provider %s cannot honour %s; leave it out, or see provider.list for one that can", d.Name, field).WithField(field)
	}
	return backend.Refuse("input.", backend.UnmetInProfile(in.Profile.Inline)...)
}

// Refuse returns a contract.Unsupported error for the first of some members, if there is one.
func (b Backend) Refuse(prefix string, members ...string) error {
	if len(members) == 0 {
		return nil
	}
	field := prefix + members[0]
	return contract.Errorf(contract.Unsupported,
		"backend %s cannot honour %s; leave it out, or choose another backend", b.Name, field).WithField(field)
}

// UnmetInProfile returns the members of a profile that the backend cannot honour, as in "profile.tools".
func (b Backend) UnmetInProfile(p *contract.Profile) []string {
	if p == nil {
		return nil
	}
	unmet := slices.Concat(descriptive, b.Honours, Members{"profile.extensions"}).outside("profile", p)
	for _, name := range slices.Sorted(maps.Keys(p.Extensions)) {
		if path := "profile.extensions." + name; !b.Honours.Covers(path) {
			unmet = append(unmet, path)
		}
	}
	return unmet
}

// UnmetInOptions returns the members of backend options that the backend cannot honour.
func (b Backend) UnmetInOptions(options contract.BackendOptions) []string {
	honoured := append(Members{"type", "profile"}, b.Honours...)
	return append(honoured.outside("", options), b.UnmetInProfile(options.Profile)...)
}

// CheckTurn returns a contract.Unsupported error that names the first member of a turn which the backend cannot honour.
func (b Backend) CheckTurn(turn contract.TurnInput) error {
	var unmet []string
	if turn.ContextTransfer != nil {
		unmet = append(unmet, "contextTransfer")
	}
	if turn.NativeContinuation != nil {
		unmet = append(unmet, "nativeContinuation")
	}
	if turn.Model != "" && !b.Honours.Covers("model.model") {
		unmet = append(unmet, "model")
	}
	for _, kind := range slices.Sorted(maps.Keys(turn.Interactions)) {
		if path := "interactions." + kind; turn.Interactions[kind] && !slices.Contains(b.Honours, path) {
			unmet = append(unmet, path)
		}
	}
	for i, part := range turn.Parts {
		if part.Type != "text" && !b.Honours.Covers("parts."+part.Type) {
			unmet = append(unmet, fmt.Sprintf("parts[%d]", i))
		}
	}
	if options := turn.ProviderOptions.Backend; options != nil && len(unmet) == 0 {
		return b.Refuse("turn.providerOptions.backend.", b.UnmetInOptions(*options)...)
	}
	return b.Refuse("turn.", unmet...)
}
