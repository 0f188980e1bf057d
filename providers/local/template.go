package local

import (
	"cmp"
	"fmt"
	"maps"
	"os"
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

// template holds what a provider's sandboxes have in common, and turns a create into the options of one.
type template struct {
	programs programs
	images   imageStore
	limiter  limiter
	// confinement is nil for the provider "host".
	confinement *confine.Config
	// landlock is nil unless the provider is "host", and the kernel can confine its files.
	landlock     *confine.Access
	allowPrivate []egress.Exception
	upstream     egress.Upstream
	authorities  toolchain.Authorities
}

func newTemplate(config Config, dataDir string) (*template, error) {
	t := &template{images: imageStore{dataDir: dataDir}}
	if err := t.configureNetwork(config); err != nil {
		return nil, err
	}
	programs, err := findPrograms(config, dataDir)
	if err != nil {
		return nil, err
	}
	t.programs = programs
	if config.Unconfined {
		if CheckHostConfinement() == nil {
			t.landlock = &confine.Access{Shown: programs.sources(), Hide: []string{dataDir}}
		}
		return t, nil
	}
	t.confinement = &confine.Config{SpareID: cmp.Or(config.SpareID, DefaultSpareID), Hide: []string{dataDir}}
	if os.Geteuid() == 0 {
		t.images.owner = t.confinement.SpareID
	}
	t.limiter, err = newLimiter(config, dataDir)
	return t, err
}

func (t *template) configureNetwork(config Config) (err error) {
	for _, entry := range config.EgressAllowPrivate {
		exception, err := egress.ParseException(strings.TrimSpace(entry))
		if err != nil {
			return fmt.Errorf("allow private egress: %w", err)
		}
		t.allowPrivate = append(t.allowPrivate, exception)
	}
	t.upstream, err = egress.ReadUpstream(config.Getenv)
	if err != nil {
		return err
	}
	t.authorities, err = toolchain.ReadAuthorities(config.Getenv)
	if err != nil {
		return fmt.Errorf("read the authorities that the worker trusts: %w", err)
	}
	t.upstream.Authorities = t.authorities.Extra
	return nil
}

// imageFor returns the directory of the image that a spec names, or "".
func (t *template) imageFor(spec providers.Spec) string {
	if t.confinement == nil || spec.Input.Workspace.Image == "" {
		return ""
	}
	return t.images.pathOf(contract.ImageDigest(spec.Input.Workspace.Image))
}

// options describes the instance that a create or a wake asks for. image is the directory of its image, if it has one.
func (t *template) options(sandbox supervisor.Sandbox, spec providers.Spec, image string) supervisor.Options {
	options := supervisor.Options{
		Landlock:   t.landlock,
		Exact:      spec.Exact != nil,
		Limits:     t.limiter.limitsFor(spec),
		Cgroups:    t.limiter.cgroups,
		Generation: spec.Generation,
		Deadline:   spec.Deadline,
		Label:      jsonx.MarshalStably(spec.Labels()),
		Egress:     egress.Policy{Mode: contract.EgressOpen, AllowPrivate: t.allowPrivate},
		Notes:      map[string][]byte{},
	}
	if asked := spec.Input.Egress; asked != nil {
		options.Egress.Mode, options.Egress.AllowDomains = asked.Mode, asked.AllowDomains
	}
	if image != "" {
		options.Notes[imageFile] = []byte(image)
	}
	if image != "" && spec.Exact != nil {
		options.Confinement = new(*t.confinement)
		options.Confinement.Image, options.Confinement.DiskMB = image, spec.Exact.DiskMB
		options.Notes[exactFile] = nil
		return options
	}

	tools := t.configureTools(sandbox, image != "")
	options.Settings, options.HomeFiles = tools.Files, tools.HomeFiles
	options.Env = t.variables(tools, image != "")
	maps.Copy(options.Env, spec.Input.Variables())
	options.Env[AgentsVariable] = t.programs.agents
	privateFiles, privateDirs := t.programs.private()
	if t.landlock != nil {
		options.Landlock = &confine.Access{Shown: t.landlock.Shown, Hide: slices.Concat(t.landlock.Hide, privateFiles, privateDirs)}
	}
	if t.confinement == nil {
		return options
	}
	options.Confinement = new(*t.confinement)
	if image != "" {
		options.Confinement.Image, options.Confinement.Mounts = image, inMountOrder(t.programs.mounts)
		return options
	}
	options.Confinement.Mounts = inMountOrder(slices.Concat(t.programs.mounts, t.programs.toolchains))
	options.Confinement.Hide = slices.Concat(t.confinement.Hide, privateDirs)
	options.Confinement.Links, options.Confinement.Overlays = tools.Links, tools.Overlays
	return options
}

// configureTools returns the settings of git, the package managers and the other tools in a sandbox.
func (t *template) configureTools(dir supervisor.Sandbox, hasImage bool) toolchain.Settings {
	paths := dir.Paths(t.confinement != nil)
	sandbox := toolchain.Sandbox{
		Home: paths.Home, SettingsDir: paths.Settings, Image: hasImage, Shared: t.programs.shared, Authorities: t.authorities,
	}
	for _, mount := range t.programs.toolchains {
		sandbox.Installed = append(sandbox.Installed, mount.Target)
	}
	if t.confinement != nil {
		sandbox.Proxy, sandbox.Hostname = supervisor.ProxyAddress, confine.Hostname
	}
	return toolchain.Configure(sandbox)
}

// variables returns a sandbox's default variables, which a create's own replace.
func (t *template) variables(tools toolchain.Settings, hasImage bool) map[string]string {
	variables := maps.Clone(tools.Env)
	path := slices.Concat([]string{filepath.Join(t.programs.agents, "bin")}, tools.Path, t.programs.sharedPath)
	if !hasImage {
		path = append(path, t.programs.workerPath...)
		maps.Copy(variables, t.programs.homes)
	}
	variables["PATH"] = strings.Join(withoutRepeats(append(path, systemPath...)), ":")
	if t.confinement == nil {
		// A sandbox on "host" uses the worker's proxy directly, and must not be given the password for it.
		upstream := t.upstream.WithoutCredentials()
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
