// Package computesdk is the provider for any of ComputeSDK's provider packages, which it runs in a Node sidecar.
//
// The packages have no idempotency key in common, and no look-up that proves
// absence. A create is therefore never sent twice: the guarantee is contract.AtMostOnce.
package computesdk

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/toolchain"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/shellvolume"
)

// Name is the provider's type, and its name by default.
const Name = "computesdk"

const setUpTimeout = 30 * time.Second

// Config is the provider's entry in a worker's config file.
type Config struct {
	Name string `json:"name,omitzero"`
	// Package is the provider package, such as "@computesdk/modal".
	Package string `json:"package" is:"required,min=1"`
	// Dir is where npm has installed it and computesdk 4. It defaults to the worker's directory.
	Dir string `json:"dir,omitzero"`
	// Export names the package's factory, if it exports more than one function.
	Export string `json:"export,omitzero"`
	// Options is the factory's argument.
	Options json.RawMessage `json:"options,omitzero"`
	// PassEnv names the worker's variables that the package may read, besides PATH.
	PassEnv []string `json:"passEnv,omitzero" is:"id"`
	// Node defaults to the node on the PATH.
	Node string `json:"node,omitzero"`
	// MaxLifetime is the limit of the account's plan, if it has one.
	MaxLifetime contract.Millis `json:"maxLifetimeMs,omitzero" is:"min=1000"`
	// Snapshots says whether the mesh saves and restores the sandboxes' files. It defaults to true for the packages of
	// E2B, Daytona, Modal and Vercel. Set it for another only if each of its sandboxes has a home of its own.
	Snapshots *bool `json:"snapshots,omitzero"`
	// Absence is how long a package must keep missing a sandbox before that counts as gone, and defaults to 5 minutes.
	// Most packages report any error as a missing sandbox, so this is the longest outage that an environment survives.
	Absence contract.Millis `json:"absenceMs,omitzero" is:"min=1"`
}

// Provider is one provider package. A sidecar that ends is replaced at the next call.
type Provider struct {
	*shellvolume.Volume
	config Config
	env    []string
	// settings are the texts that the package was given, any of which may be a key.
	settings    map[string]string
	credentials []string
	quirks      quirks
	misses      rest.Cache[misses]

	mu      sync.Mutex
	sidecar *sidecar
	closed  bool
}

// New starts the sidecar and loads the package, so that a fault in the set-up shows at once.
func New(ctx context.Context, config Config) (*Provider, error) {
	config.Name = cmp.Or(config.Name, Name)
	config.Absence = cmp.Or(config.Absence, contract.ToMillis(5*time.Minute))
	p := &Provider{config: config, env: []string{"PATH=" + os.Getenv("PATH")}, settings: map[string]string{}}
	for _, name := range config.PassEnv {
		value, set := os.LookupEnv(name)
		if !set {
			return nil, fmt.Errorf("passEnv: the variable %s is not set", name)
		}
		p.env = append(p.env, name+"="+value)
		p.noteSetting(name, value)
	}
	options, _ := jsonx.Parse(config.Options)
	p.noteSettings("", options)
	p.Volume = shellvolume.New(p, shellvolume.Config{Hidden: []string{".daytona"}, Upload: p.writeText, UploadsText: true})
	var vendor string
	if err := p.call(ctx, "vendor", nil, &vendor, nil); err != nil {
		p.Close()
		return nil, err
	}
	p.quirks = knownQuirks[vendor]
	return p, nil
}

func (p *Provider) noteSettings(name string, value jsonx.Value) {
	if value.Kind == jsonx.String {
		p.noteSetting(name, value.Text)
	}
	for _, member := range value.Members {
		p.noteSettings(name+"."+member.Name, member.Value)
	}
}

// secretName matches the name of a setting that holds a credential.
// Others, such as a region or a directory, may well be in a turn's output.
var secretName = regexp.MustCompile(`(?i)key|token|secret|password|credential`)

func (p *Provider) noteSetting(name, value string) {
	p.settings[value] = value
	if secretName.MatchString(name) {
		p.credentials = append(p.credentials, value)
	}
}

// Credentials implements [providers.Credentialed].
func (p *Provider) Credentials() []string { return p.credentials }

// Close ends the sidecar.
func (p *Provider) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.sidecar != nil {
		p.sidecar.close()
	}
}

// running returns the sidecar, and starts a new one if the last has ended.
func (p *Provider) running(ctx context.Context) (*sidecar, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || (p.sidecar != nil && p.sidecar.alive()) {
		return p.sidecar, nil
	}
	started, err := startSidecar(cmp.Or(p.config.Node, "node"), p.config.Dir, p.env)
	if err != nil {
		return nil, fmt.Errorf("start Node 22 or later in the directory %q: %w", cmp.Or(p.config.Dir, "."), err)
	}
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	setUp := Config{Package: p.config.Package, Export: p.config.Export, Options: p.config.Options}
	if err := started.call(ctx, "setUp", setUp, nil); err != nil {
		started.close()
		return nil, fmt.Errorf("load %s, which needs \"npm install computesdk@4.1.4 %[1]s\" in the directory %q: %w",
			p.config.Package, cmp.Or(p.config.Dir, "."), p.explain(err, nil))
	}
	p.sidecar = started
	return started, nil
}

// explain adds a package's own message to its error, with everything masked that may be secret.
func (p *Provider) explain(err error, secrets map[string]string) error {
	thrown, ok := errors.AsType[*vendorError](err)
	if !ok {
		return err
	}
	hidden := maps.Clone(p.settings)
	for _, value := range secrets {
		hidden[value] = value
	}
	return fmt.Errorf("%w: %s", err, rest.Quote(thrown.message, hidden))
}

func (p *Provider) call(ctx context.Context, method string, params, result any, secrets map[string]string) error {
	sidecar, err := p.running(ctx)
	if err != nil {
		return err
	}
	return p.explain(sidecar.call(ctx, method, params, result), secrets)
}

// Describe implements [providers.Provider].
func (p *Provider) Describe() providers.Descriptor {
	members := providers.Members{"env", "secrets", "workspace.environment", "workspace.image"}
	d := providers.Descriptor{
		Name:            p.config.Name,
		Capabilities:    providers.MeshCapabilities(),
		CreateGuarantee: contract.AtMostOnce,
		MaxLifetime:     p.config.MaxLifetime,
		Honours:         slices.DeleteFunc(members, p.quirks.ignores.Covers),
	}
	d.Capabilities.Workspace = contract.WorkspaceCapabilities{Read: true, Write: true, Exec: true}
	if p.hasSnapshots() {
		d.Capabilities.Lifecycle = &contract.LifecycleCapabilities{Snapshots: true}
		d.Capabilities.Branching = contract.BranchingCapabilities{Checkpoint: true, Fork: true}
		// Only such a sandbox has ports of its own, and commands that are marked.
		d.Capabilities.Ports = &contract.PortCapabilities{Services: true}
	}
	return d
}

// hasSnapshots is true by default only for the packages whose sandboxes are known to be machines of their own.
// A restore replaces files in the home, and another package may run its commands on the host.
func (p *Provider) hasSnapshots() bool { return *cmp.Or(p.config.Snapshots, &p.quirks.ownMachine) }

// Create implements [providers.Provider]. Whatever the package throws leaves the outcome open.
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (sandboxID string, _ error) {
	if _, err := p.running(ctx); err != nil {
		return "", contract.Errorf(contract.ProviderFailed,
			"provider %s cannot start its sidecar; restart the worker to see why", p.config.Name).WithRetry()
	}
	params := map[string]any{"token": spec.Token, "options": p.quirks.createOptions(spec)}
	err := p.call(ctx, "create", params, &sandboxID, spec.Input.Secrets.Values)
	return sandboxID, err
}

// Lookup implements [providers.Provider]. It finds a sandbox that this sidecar made, or that the package lists with its labels.
func (p *Provider) Lookup(ctx context.Context, token string) (sandboxID string, _ error) {
	params := map[string]any{"label": providers.LabelToken, "token": token, "list": !p.quirks.cannotList}
	err := p.call(ctx, "find", params, &sandboxID, nil)
	return sandboxID, err
}

// Probe implements [providers.Provider]. Its command gives git an identity.
func (p *Provider) Probe(ctx context.Context, sandboxID string) error {
	command := providers.Command{Script: toolchain.GitIdentityScript, Timeout: contract.ToMillis(5 * time.Second)}
	reply, err := p.Exec(ctx, sandboxID, command)
	if err == nil && reply.ExitCode != 0 {
		return fmt.Errorf("the probe ended with status %d", reply.ExitCode)
	}
	return err
}
