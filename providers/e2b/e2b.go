// Package e2b is the provider for E2B sandboxes.
//
// E2B may ignore an idempotency key without saying so, and does not list a
// create in flight. Its guarantee is therefore contract.OneSurvivor.
package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/internal/spool"
)

// Name is the provider's type, and its name by default.
const Name = "e2b"

// Config is the provider's entry in a worker's config file. Every member is optional.
type Config struct {
	Name string `json:"name,omitzero"`
	// APIKey defaults to $E2B_API_KEY.
	APIKey string `json:"apiKey,omitzero"`
	// APIURL defaults to https://api.e2b.app.
	APIURL string `json:"apiUrl,omitzero"`
	// SandboxURL is the proxy in front of all sandboxes. By default it follows from each one's domain.
	SandboxURL string `json:"sandboxUrl,omitzero"`
	// Template is for creates without workspace.environment, and defaults to "base".
	Template string `json:"template,omitzero"`
	// InstallAgents installs a create's agent with npm if the template lacks it.
	InstallAgents bool `json:"installAgents,omitzero"`
	// MaxLifetime is the limit of the account's plan, and defaults to the lowest, an hour.
	MaxLifetime contract.Millis `json:"maxLifetimeMs,omitzero" is:"min=1000"`
	// Settle is the wait before a create without a reply is sent again, and defaults to 2 minutes.
	Settle contract.Millis `json:"settleMs,omitzero" is:"min=1"`
}

// Provider is one E2B account.
type Provider struct {
	spool.Spool
	config    Config
	api       rest.Client
	endpoints rest.Cache[endpoint]
}

// New checks the config and returns the provider. It does not contact E2B.
func New(_ context.Context, config Config) (*Provider, error) {
	key, err := rest.Key(config.APIKey, "E2B_API_KEY")
	if err != nil {
		return nil, err
	}
	p := &Provider{config: config}
	p.Spool = spool.New(envd{p})
	p.api, err = rest.New(cmp.Or(config.APIURL, "https://api.e2b.app"), http.Header{"X-Api-Key": {key}})
	if err != nil {
		return nil, fmt.Errorf("apiUrl: %w", err)
	}
	if _, err := rest.New(cmp.Or(config.SandboxURL, p.api.Base), nil); err != nil {
		return nil, fmt.Errorf("sandboxUrl: %w", err)
	}
	return p, nil
}

// Close releases the provider's connections.
func (p *Provider) Close() { p.api.Close() }

// Credentials implements [providers.Credentialed].
func (p *Provider) Credentials() []string { return p.api.Credentials() }

// Describe implements [providers.Provider].
func (p *Provider) Describe() providers.Descriptor {
	d := spool.Describe(cmp.Or(p.config.Name, Name))
	d.CreateGuarantee = contract.OneSurvivor
	d.Settle = cmp.Or(p.config.Settle, contract.ToMillis(2*time.Minute))
	d.MaxLifetime = cmp.Or(p.config.MaxLifetime, contract.ToMillis(time.Hour))
	d.InstallAgents = p.config.InstallAgents
	d.Honours = append(d.Honours, "workspace.environment")
	d.Capabilities.Branching = contract.BranchingCapabilities{Checkpoint: true, Fork: true}
	d.Capabilities.Lifecycle.Stop = true
	d.Capabilities.Ports.Previews = []contract.PortAccess{contract.PortPrivate, contract.PortPublic}
	d.ReservedPorts = []int{envdPort}
	d.Capabilities.Create = &contract.CreateCapabilities{
		Egress: []contract.EgressMode{contract.EgressOpen, contract.EgressStrict, contract.EgressBlocked},
	}
	return d
}

type createRequest struct {
	TemplateID    string            `json:"templateID"`
	Timeout       int64             `json:"timeout"`
	Metadata      map[string]string `json:"metadata"`
	EnvVars       map[string]string `json:"envVars"`
	AllowInternet bool              `json:"allow_internet_access"`
	Network       network           `json:"network"`
	// AutoPause makes the timeout pause the sandbox instead of deleting it. Traffic does not resume it.
	AutoPause bool `json:"autoPause,omitzero"`
}

type timeout struct {
	Seconds int64 `json:"timeout"`
}

type network struct {
	// PublicPorts is sent as false. By default E2B publishes every port, even one that is bound to loopback.
	PublicPorts bool     `json:"allowPublicTraffic"`
	AllowOut    []string `json:"allowOut,omitzero"`
	DenyOut     []string `json:"denyOut,omitzero"`
	// MaskHost replaces the Host of requests to the sandbox's ports. Vite and Django refuse a name that they do not know.
	MaskHost string `json:"maskRequestHost,omitzero"`
}

type sandbox struct {
	ID          string            `json:"sandboxID"`
	State       string            `json:"state"`
	Metadata    map[string]string `json:"metadata"`
	Domain      string            `json:"domain"`
	AccessToken string            `json:"envdAccessToken"`
	// TrafficToken is only in the replies to a create and a connect, and Network only in that to a look-up.
	TrafficToken string  `json:"trafficAccessToken"`
	Network      network `json:"network"`
}

func (s sandbox) paused() bool { return s.State == "paused" }

func pathOf(sandboxID string) string { return "/sandboxes/" + url.PathEscape(sandboxID) }

// Create implements [providers.Provider].
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (string, error) {
	variables, err := spool.Variables(spec)
	if err != nil {
		return "", err
	}
	request := createRequest{
		TemplateID: cmp.Or(spec.Snapshot, spec.Input.Workspace.Environment, p.config.Template, "base"),
		Timeout:    rest.Whole(spec.Lifetime, time.Second), Metadata: rest.Labels(spec), EnvVars: variables, AllowInternet: true,
		AutoPause: spec.Lasting, Network: network{MaskHost: "localhost:" + portPlaceholder},
	}
	switch egress := spec.Input.Egress; {
	case egress == nil || egress.Mode == contract.EgressOpen:
	case len(egress.AllowDomains) == 0:
		request.AllowInternet = false
	default:
		request.Network.AllowOut, request.Network.DenyOut = egress.AllowDomains, []string{"0.0.0.0/0"}
	}
	var made sandbox
	header := http.Header{"Idempotency-Key": {spec.Token}}
	_, err = p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: "/v2/sandboxes", Header: header, JSON: request}, &made)
	if err != nil {
		return "", p.startError(err, spec)
	}
	if made.ID == "" {
		return "", errors.New("the reply to a create names no sandbox")
	}
	p.cacheEndpoint(made)
	return made.ID, nil
}

// startError classes the error of a create or a resume, by E2B's error code and its Should-Retry header.
func (p *Provider) startError(err error, spec providers.Spec) error {
	name, secrets := p.Describe().Name, spec.Input.Secrets.Values
	failed, ok := errors.AsType[*rest.StatusError](err)
	if !ok {
		return rest.OfCreate(err, name, secrets)
	}
	body, _ := jsonx.Parse(failed.Body)
	code, retry := body.Get("error_code").Text, failed.Header.Get("Should-Retry")
	switch {
	case code == "idempotency_in_progress" || code == "idempotency_outcome_unknown":
		return fmt.Errorf("%w: %s", err, code)
	case code == "sandbox_no_compatible_node":
		return failed.Refusal(name, secrets)
	case code == "sandbox_capacity_unavailable",
		retry == "true" && (failed.Status/100 == 4 || failed.Status == http.StatusServiceUnavailable):
		pause := failed.Throttled()
		pause.Reason = rest.Explain(failed.Body, secrets)
		return pause
	case failed.Status == http.StatusTooManyRequests && retry == "false":
		return failed.Refusal(name, secrets)
	}
	return rest.OfCreate(err, name, secrets)
}

// Lookup implements [providers.Provider]. Of several it returns the oldest, so that all workers choose alike.
func (p *Provider) Lookup(ctx context.Context, token string) (oldest string, _ error) {
	for found, err := range p.labelled(ctx, providers.LabelToken, token, anyState) {
		if err != nil {
			return "", err
		}
		if found.Metadata[providers.LabelToken] == token {
			oldest = found.ID
		}
	}
	if oldest == "" {
		return "", providers.ErrNotFound
	}
	return oldest, nil
}

const anyState = "running,paused"

// labelled yields sandboxes, newest first. The value must be hexadecimal, since E2B unescapes it several times.
func (p *Provider) labelled(ctx context.Context, label, value, states string) iter.Seq2[sandbox, error] {
	return rest.Pages(func(cursor string) (page []sandbox, next string, _ error) {
		query := url.Values{"metadata": {label + "=" + value}, "state": {states}, "limit": {"100"}}
		if cursor != "" {
			query.Set("nextToken", cursor)
		}
		header, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: "/v2/sandboxes?" + query.Encode()}, &page)
		return page, header.Get("X-Next-Token"), rest.OrThrottled(err)
	})
}

// List implements [providers.Lister].
func (p *Provider) List(ctx context.Context, filter providers.Filter) iter.Seq2[providers.Sandbox, error] {
	label, value := providers.LabelInstallation, filter.Installation
	if filter.Token != "" {
		label, value = providers.LabelToken, filter.Token
	}
	states := anyState
	if filter.Awake {
		states = "running"
	}
	return rest.Selected(p.labelled(ctx, label, value, states), filter, func(s sandbox) (string, map[string]string, bool) {
		return s.ID, s.Metadata, s.paused()
	})
}

func (p *Provider) get(ctx context.Context, sandboxID string) (sandbox, error) {
	var found sandbox
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: pathOf(sandboxID)}, &found)
	return found, rest.AboutSandbox(err)
}

// running returns ErrNotFound for a paused sandbox too.
func (p *Provider) running(ctx context.Context, sandboxID string) (sandbox, error) {
	found, err := p.get(ctx, sandboxID)
	if err == nil && found.paused() {
		return found, providers.ErrNotFound
	}
	return found, err
}

// State implements [providers.Inspector].
func (p *Provider) State(ctx context.Context, sandboxID string) (providers.State, error) {
	found, err := p.get(ctx, sandboxID)
	return rest.StateOf(found.paused(), err)
}

// Extend implements [providers.Extender].
func (p *Provider) Extend(ctx context.Context, sandboxID string, until time.Time) error {
	body := timeout{rest.Whole(time.Until(until), time.Second)}
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: pathOf(sandboxID) + "/timeout", JSON: body}, nil)
	if rest.StatusOf(err) == http.StatusConflict { // Its state is changing, as during a snapshot.
		return err
	}
	return rest.OrRefused(rest.AboutSandbox(err), p.Describe().Name, nil)
}

// Destroy implements [providers.Provider].
func (p *Provider) Destroy(ctx context.Context, sandboxID string) error {
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodDelete, Path: pathOf(sandboxID)}, nil)
	return rest.UnlessGone(rest.AboutSandbox(err))
}
