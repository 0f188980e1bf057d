// Package tangle is the provider for Tangle Sandbox, whose agents it runs.
//
// It is experimental: the service's API is known only from the vendor's
// examples and clients. Those give a repeated idempotency key the same
// sandbox, so the guarantee is contract.ExactlyOne.
package tangle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// Name is the provider's type, and its name by default.
const Name = "tangle"

// Config is the provider's entry in a worker's config file. Every member is optional.
type Config struct {
	Name string `json:"name,omitzero"`
	// APIKey defaults to $TANGLE_API_KEY.
	APIKey string `json:"apiKey,omitzero"`
	// APIURL defaults to https://sandbox.tangle.tools.
	APIURL string `json:"apiUrl,omitzero"`
	// Environment is for creates with neither workspace.environment nor workspace.image, and defaults to "universal".
	Environment string `json:"environment,omitzero"`
	// Backends are the account's agents, the default first. They default to opencode, claude-code and codex.
	Backends []string `json:"backends,omitzero" is:"id"`
	// ModelHost is the endpoint of Tangle's own models, which strict egress allows. It defaults to router.tangle.tools.
	ModelHost string `json:"modelHost,omitzero"`
	// BillsOthers says that Tangle lets this account bill its users, and so claims billingOwner.
	// For any other account Tangle ignores the owner without saying so.
	BillsOthers bool `json:"billsOthers,omitzero"`
	// MaxLifetime is the limit of the account's plan, if it has one. That runs on while a sandbox is stopped,
	// so stopping an environment is then a snapshot and a delete.
	MaxLifetime contract.Millis `json:"maxLifetimeMs,omitzero" is:"min=1000"`
	// IdleTimeout, if set, has Tangle stop a sandbox that has been without work for so long.
	IdleTimeout contract.Millis `json:"idleTimeoutMs,omitzero" is:"min=1000"`
	// Settle is how long a create without a reply may take to show, and defaults to 5 minutes.
	Settle contract.Millis `json:"settleMs,omitzero" is:"min=1"`
}

// Provider is one Tangle account.
type Provider struct {
	lifecycle
	*linker
	config Config
	api    rest.Client
}

// New checks the config and returns the provider. It does not contact Tangle.
func New(_ context.Context, config Config) (*Provider, error) {
	key, err := rest.Key(config.APIKey, "TANGLE_API_KEY")
	if err != nil {
		return nil, err
	}
	api, err := rest.New(cmp.Or(config.APIURL, "https://sandbox.tangle.tools"), rest.Bearer(key))
	if err != nil {
		return nil, fmt.Errorf("apiUrl: %w", err)
	}
	config.ModelHost = cmp.Or(config.ModelHost, "router.tangle.tools")
	config.Name = cmp.Or(config.Name, Name)
	if len(config.Backends) == 0 {
		config.Backends = []string{"opencode", "claude-code", "codex"}
	}
	p := &Provider{config: config, api: api}
	p.lifecycle, p.linker = newLifecycle(p), &linker{provider: p}
	return p, nil
}

// Close releases the provider's connections.
func (p *Provider) Close() { p.api.Close() }

// Credentials implements [providers.Credentialed].
func (p *Provider) Credentials() []string { return p.api.Credentials() }

// passedOn are the backend options that are sent to Tangle, which decides what an agent does with them.
var passedOn = providers.Members{
	"model", "server", "metadata", "profile.prompt", "profile.model", "profile.tools", "profile.permissions", "profile.mcp",
	"profile.resources", "profile.subagents", "profile.modes", "profile.hooks", "profile.connections", "profile.extensions",
}

// Describe implements [providers.Provider].
func (p *Provider) Describe() providers.Descriptor {
	d := providers.Descriptor{
		Name:            p.config.Name,
		Capabilities:    providers.MeshCapabilities(),
		CreateGuarantee: contract.ExactlyOne,
		Settle:          cmp.Or(p.config.Settle, contract.ToMillis(5*time.Minute)),
		MaxLifetime:     p.config.MaxLifetime,
		IdleLimit:       p.config.IdleTimeout,
		Honours: providers.Members{
			"env", "secrets", "workspace.environment", "workspace.image",
			"resources.cpu", "resources.memoryMb", "resources.diskMb", "resources.gpu",
		},
	}
	d.Capabilities.Usage = true
	d.Capabilities.Branching = contract.BranchingCapabilities{Checkpoint: true, Fork: true}
	d.Capabilities.Lifecycle = &contract.LifecycleCapabilities{Stop: p.stops(), Snapshots: true}
	d.Capabilities.Ports = &contract.PortCapabilities{Services: true, Previews: []contract.PortAccess{contract.PortPublic}}
	d.Capabilities.Workspace = contract.WorkspaceCapabilities{Read: true, Write: true, Exec: true, Git: true}
	d.Capabilities.Create = &contract.CreateCapabilities{
		BillingOwner: new(p.config.BillsOthers),
		Egress:       []contract.EgressMode{contract.EgressOpen, contract.EgressStrict, contract.EgressBlocked},
	}
	for _, name := range p.config.Backends {
		d.Backends = append(d.Backends, providers.Backend{Name: name, Honours: passedOn})
	}
	return d
}

func (p *Provider) do(ctx context.Context, request rest.Request, reply any) error {
	_, err := p.api.Do(ctx, request, reply)
	return waitIfUnavailable(ctx, err)
}

// waitIfUnavailable waits for the Retry-After of a 503, and then returns the error as it is. It cannot leave
// the wait to the worker by returning a *providers.Throttled, which would say that the request had no effect.
func waitIfUnavailable(ctx context.Context, err error) error {
	if failed, ok := errors.AsType[*rest.StatusError](err); ok && failed.Status == http.StatusServiceUnavailable {
		_ = wait.Sleep(ctx, failed.Throttled().After)
	}
	return err
}

type sandbox struct {
	ID         string          `json:"id"`
	Status     string          `json:"status"`
	Filesystem string          `json:"filesystemIncarnationReadiness"`
	Metadata   json.RawMessage `json:"metadata"`
	ExpiresAt  string          `json:"expiresAt"`
}

func (s sandbox) ready() bool { return s.Status == "running" && s.Filesystem == "ready" }

// gone reports whether the sandbox has ceased to exist. Tangle still returns its record after that.
func (s sandbox) gone() bool { return s.Status == "deleted" || s.Status == "expired" }

// down reports whether the sandbox exists but takes no work.
func (s sandbox) down() bool { return s.Status == "stopped" || s.Status == "failed" }

func (s sandbox) labels() map[string]string {
	labels := map[string]string{}
	metadata, _ := jsonx.Parse(s.Metadata)
	for _, member := range metadata.Members {
		labels[member.Name] = member.Value.Text
	}
	return labels
}

func pathOf(sandboxID string) string { return "/v1/sandboxes/" + url.PathEscape(sandboxID) }

func (p *Provider) get(ctx context.Context, sandboxID string) (found sandbox, _ error) {
	err := p.do(ctx, rest.Request{Method: http.MethodGet, Path: pathOf(sandboxID)}, &found)
	if found.gone() {
		return found, providers.ErrNotFound
	}
	return found, rest.AboutSandbox(err)
}

// State implements [providers.Inspector].
func (p *Provider) State(ctx context.Context, sandboxID string) (providers.State, error) {
	found, err := p.get(ctx, sandboxID)
	return rest.StateOf(found.down(), err)
}

// Probe implements [providers.Provider].
func (p *Provider) Probe(ctx context.Context, sandboxID string) error {
	found, err := p.get(ctx, sandboxID)
	switch {
	case err != nil:
		return err
	case found.Status == "stopped":
		return providers.ErrNotFound
	case found.down():
		return contract.Errorf(contract.ProviderFailed,
			"the sandbox's status is %s; check its environment, resources and repository", found.Status)
	case !found.ready():
		return fmt.Errorf("the sandbox's status is %.32q, and its filesystem's %.32q", found.Status, found.Filesystem)
	}
	if err := p.checkRuntime(ctx, sandboxID); err != nil {
		return err
	}
	return p.KeepAlive(ctx, sandboxID)
}

// Destroy implements [providers.Provider].
func (p *Provider) Destroy(ctx context.Context, sandboxID string) error {
	if err := p.do(ctx, rest.Request{Method: http.MethodDelete, Path: pathOf(sandboxID)}, nil); err != nil {
		return rest.UnlessGone(rest.AboutSandbox(err))
	}
	return rest.AwaitAbsence(ctx, func() error {
		_, err := p.get(ctx, sandboxID)
		return err
	})
}
