package local

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/egress"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/sandbox/toolchain"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

var systemPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// options describes the sandbox that a create asks for.
func (p *Provider) options(spec providers.Spec) supervisor.Options {
	options := supervisor.Options{
		Landlock: p.landlock, Exact: spec.Exact, Deadline: spec.Deadline, Label: jsonx.MustMarshal(spec.Labels()),
		Egress: egress.Policy{Mode: contract.EgressOpen, AllowPrivate: p.allowPrivate}, Notes: map[string][]byte{},
	}
	if asked := spec.Input.Egress; asked != nil {
		options.Egress.Mode, options.Egress.AllowDomains = asked.Mode, asked.AllowDomains
	}
	image := ""
	if p.confinement != nil && spec.Input.Workspace.Image != "" {
		image = p.imageDir(contract.ImageDigest(spec.Input.Workspace.Image))
		options.Notes[imageFile] = []byte(image)
	}
	if image != "" && spec.Exact != nil {
		options.Confinement = new(*p.confinement)
		options.Confinement.Image, options.Confinement.DiskMB = image, spec.Exact.DiskMB
		options.Notes[exactFile] = nil
		return options
	}

	tools := p.configureTools(spec.Token, image != "")
	options.Settings, options.HomeFiles, options.Env = tools.Files, tools.HomeFiles, p.variables(tools, image != "")
	maps.Copy(options.Env, spec.Input.Variables())
	options.Env[AgentsVariable] = p.programs.agents
	privateFiles, privateDirs := p.programs.private()
	if p.landlock != nil {
		options.Landlock = &confine.Access{Shown: p.landlock.Shown, Hide: slices.Concat(p.landlock.Hide, privateFiles, privateDirs)}
	}
	if p.confinement == nil {
		return options
	}
	options.Confinement = new(*p.confinement)
	if image != "" {
		options.Confinement.Image, options.Confinement.Mounts = image, inMountOrder(p.programs.mounts)
		return options
	}
	options.Confinement.Mounts = inMountOrder(slices.Concat(p.programs.mounts, p.programs.toolchains))
	options.Confinement.Hide = slices.Concat(p.confinement.Hide, privateDirs)
	options.Confinement.Links, options.Confinement.Overlays = tools.Links, tools.Overlays
	return options
}

func (p *Provider) configureTools(id string, hasImage bool) toolchain.Settings {
	paths := p.sandbox(id).Paths(p.confinement != nil)
	sandbox := toolchain.Sandbox{
		Home: paths.Home, SettingsDir: paths.Settings, Image: hasImage, Shared: p.programs.shared, Authorities: p.authorities,
	}
	for _, mount := range p.programs.toolchains {
		sandbox.Installed = append(sandbox.Installed, mount.Target)
	}
	if p.confinement != nil {
		sandbox.Proxy, sandbox.Hostname = supervisor.ProxyAddress, confine.Hostname
	}
	return toolchain.Configure(sandbox)
}

// variables returns a sandbox's default variables, which a create's own replace.
func (p *Provider) variables(tools toolchain.Settings, hasImage bool) map[string]string {
	variables := maps.Clone(tools.Env)
	path := slices.Concat([]string{filepath.Join(p.programs.agents, "bin")}, tools.Path, p.programs.sharedPath)
	if !hasImage {
		path = append(path, p.programs.workerPath...)
		maps.Copy(variables, p.programs.homes)
	}
	variables["PATH"] = strings.Join(withoutRepeats(append(path, systemPath...)), ":")
	if p.confinement == nil { // It has no proxy of its own that could log in to the worker's.
		upstream := p.upstream.WithoutCredentials()
		maps.Copy(variables, toolchain.ProxyVariables(upstream.HTTPProxy, upstream.HTTPSProxy, upstream.NoProxy))
	}
	return variables
}

func withoutRepeats(all []string) (first []string) {
	for _, one := range all {
		if !slices.Contains(first, one) {
			first = append(first, one)
		}
	}
	return first
}
