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
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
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
}

// Provider is one provider package. A sidecar that ends is replaced at the next call.
type Provider struct {
	config Config
	env    []string
	// settings are the texts that the package was given, any of which may be a key.
	settings map[string]string

	mu      sync.Mutex
	sidecar *sidecar
	closed  bool
}

// New starts the sidecar and loads the package, so that a fault in the set-up shows at once.
func New(ctx context.Context, config Config) (*Provider, error) {
	config.Name = cmp.Or(config.Name, Name)
	p := &Provider{config: config, env: []string{"PATH=" + os.Getenv("PATH")}, settings: map[string]string{}}
	for _, name := range config.PassEnv {
		value, set := os.LookupEnv(name)
		if !set {
			return nil, fmt.Errorf("passEnv: the variable %s is not set", name)
		}
		p.env = append(p.env, name+"="+value)
		p.settings[value] = value
	}
	options, _ := jsonx.Parse(config.Options)
	p.noteSettings(options)
	if _, err := p.running(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Provider) noteSettings(value jsonx.Value) {
	if value.Kind == jsonx.String {
		p.settings[value.Text] = value.Text
	}
	for _, member := range value.Members {
		p.noteSettings(member.Value)
	}
}

// Close ends the sidecar.
func (p *Provider) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed = true; p.sidecar != nil {
		p.sidecar.close()
	}
}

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
	if err := started.call(ctx, "setUp", Config{Package: p.config.Package, Export: p.config.Export, Options: p.config.Options}, nil); err != nil {
		started.close()
		return nil, fmt.Errorf("load %s, which needs \"npm install computesdk@4.1.4 %[1]s\" in the directory %q: %w", p.config.Package, cmp.Or(p.config.Dir, "."), p.explain(err, nil))
	}
	p.sidecar = started
	return started, nil
}

// explain adds a package's own words to its error, less all that may be secret.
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
	d := providers.Descriptor{
		Name: p.config.Name, Capabilities: providers.MeshCapabilities(), CreateGuarantee: contract.AtMostOnce, MaxLifetime: p.config.MaxLifetime,
		Honours: providers.Members{"env", "secrets", "workspace.environment", "workspace.image"},
	}
	d.Capabilities.Workspace = contract.WorkspaceCapabilities{Read: true, Write: true, Exec: true}
	return d
}

type createOptions struct {
	Template string            `json:"templateId,omitzero"`
	Image    string            `json:"image,omitzero"`
	Env      map[string]string `json:"envs"`
	Metadata map[string]string `json:"metadata"`
	Timeout  contract.Millis   `json:"timeout"`
}

// Create implements [providers.Provider]. Whatever the package throws leaves the outcome open.
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (sandboxID string, _ error) {
	if _, err := p.running(ctx); err != nil {
		return "", contract.Errorf(contract.ProviderFailed, "provider %s cannot start its sidecar; restart the worker to see why", p.config.Name).WithRetry()
	}
	in := spec.Input
	options := createOptions{in.Workspace.Environment, in.Workspace.Image, in.Variables(), rest.Labels(spec), contract.ToMillis(spec.Lifetime)}
	err := p.call(ctx, "create", options, &sandboxID, in.Secrets.Values)
	return sandboxID, err
}

// Lookup implements [providers.Provider]. It finds a sandbox only if the package lists it with its metadata.
func (p *Provider) Lookup(ctx context.Context, token string) (sandboxID string, _ error) {
	err := p.call(ctx, "find", map[string]string{"label": providers.LabelToken, "value": token}, &sandboxID, nil)
	return sandboxID, err
}

// Alive implements [providers.Inspector].
func (p *Provider) Alive(ctx context.Context, sandboxID string) (bool, error) {
	var status string
	err := p.call(ctx, "status", sandboxID, &status, nil)
	return status == "running", rest.UnlessGone(err)
}

// Probe implements [providers.Provider]. Its command gives git an identity.
func (p *Provider) Probe(ctx context.Context, sandboxID string) error {
	reply, err := p.Exec(ctx, sandboxID, providers.Command{Script: rest.GitIdentity, Timeout: contract.ToMillis(5 * time.Second)})
	if err == nil && reply.ExitCode != 0 {
		return fmt.Errorf("the probe ended with status %d", reply.ExitCode)
	}
	return err
}

// Destroy implements [providers.Provider]. Some packages go on showing a deleted sandbox, as stopped.
func (p *Provider) Destroy(ctx context.Context, sandboxID string) error {
	if err := p.call(ctx, "destroy", sandboxID, nil, nil); err != nil {
		return rest.UnlessGone(err)
	}
	return rest.AwaitAbsence(ctx, func() error {
		alive, err := p.Alive(ctx, sandboxID)
		if err == nil && !alive {
			return providers.ErrNotFound
		}
		return err
	})
}
