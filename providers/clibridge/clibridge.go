// Package clibridge is the provider for CLI Bridge, a server in front of the coding agents of one machine.
//
// It has no sandboxes. An environment is only a name for its turns, which run
// on the bridge's machine, confined no more than the bridge's operator has arranged.
package clibridge

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// Name is the provider's type, and its name by default.
const Name = "cli-bridge"

// Config is the provider's entry in a worker's config file. Every member is optional.
type Config struct {
	Name string `json:"name,omitzero"`
	// APIKey is the bridge's bearer token, if it has one, and defaults to $CLI_BRIDGE_BEARER.
	APIKey string `json:"apiKey,omitzero"`
	// APIURL defaults to http://127.0.0.1:3344. Every worker of the provider must reach the same bridge.
	APIURL string `json:"apiUrl,omitzero"`
	// Backends are the bridge's harnesses, the default first.
	// They default to claude-code, opencode, codex, gemini and kimi-code.
	Backends []string `json:"backends,omitzero" is:"id"`
}

// Provider is one bridge.
type Provider struct {
	config Config
	api    rest.Client
	// cancelled has the turns that must get no further attempt, by run id.
	// Memory is enough for that, since the worker that follows a turn is the one that cancels it.
	cancelled rest.Cache[struct{}]
}

// New checks the config and returns the provider. It does not contact the bridge.
func New(_ context.Context, config Config) (*Provider, error) {
	header := http.Header{}
	if key := strings.TrimSpace(cmp.Or(config.APIKey, os.Getenv("CLI_BRIDGE_BEARER"))); key != "" {
		header = rest.Bearer(key)
	}
	api, err := rest.New(cmp.Or(config.APIURL, "http://127.0.0.1:3344"), header)
	if err != nil {
		return nil, fmt.Errorf("apiUrl: %w", err)
	}
	config.Name = cmp.Or(config.Name, Name)
	if len(config.Backends) == 0 {
		config.Backends = []string{"claude-code", "opencode", "codex", "gemini", "kimi-code"}
	}
	return &Provider{config: config, api: api}, nil
}

// Close releases the provider's connections.
func (p *Provider) Close() { p.api.Close() }

// Credentials implements [providers.Credentialed].
func (p *Provider) Credentials() []string { return p.api.Credentials() }

// passedOn are the backend options that are sent to the bridge, which decides what a harness does with them.
var passedOn = providers.Members{
	"model.model", "profile.prompt", "profile.model", "profile.tools", "profile.permissions", "profile.mcp",
}

// Describe implements [providers.Provider].
func (p *Provider) Describe() providers.Descriptor {
	d := providers.Descriptor{
		Name:            p.config.Name,
		Capabilities:    providers.MeshCapabilities(),
		CreateGuarantee: contract.ExactlyOne,
		Honours:         providers.Members{"env"},
	}
	d.Capabilities.Usage = true
	d.Capabilities.Workspace.CwdBases = &contract.CwdBases{Host: true}
	for _, name := range p.config.Backends {
		d.Backends = append(d.Backends, providers.Backend{Name: name, Honours: passedOn})
	}
	return d
}

// Create implements [providers.Provider]. It only checks that the bridge has the environment's harness.
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (string, error) {
	type harness struct {
		Name string `json:"name"`
	}
	var health struct {
		Harnesses []harness `json:"backends"`
	}
	if _, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: "/health"}, &health); err != nil {
		return "", rest.OfCreate(err, p.config.Name, nil)
	}
	backend := cmp.Or(spec.Input.Backend, p.config.Backends[0])
	// The bridge also takes "claude" for claude-code, and "kimi" for kimi-code.
	if !slices.Contains(health.Harnesses, harness{backend}) && !slices.Contains(health.Harnesses, harness{backend + "-code"}) {
		const message = "the bridge has the harness %s switched off; add it to BRIDGE_BACKENDS there, or choose another backend"
		return "", contract.Errorf(contract.ProviderFailed, message, backend).WithField("input.backend")
	}
	return spec.Token, nil
}

// Lookup implements [providers.Provider]. An environment is its token, so it is always found.
func (*Provider) Lookup(_ context.Context, token string) (string, error) { return token, nil }

// Destroy implements [providers.Provider]. There is nothing to delete, and the mesh cancels the environment's turns.
func (*Provider) Destroy(context.Context, string) error { return nil }

// Probe implements [providers.Provider].
func (p *Provider) Probe(ctx context.Context, _ string) error {
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: "/health"}, nil)
	return rest.OrRefused(err, p.config.Name, nil)
}
