// Package daytona is the provider for Daytona sandboxes.
//
// A sandbox's name is unique in its organisation, and here it is made from the
// token. The guarantee is therefore contract.ExactlyOne.
package daytona

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/internal/spool"
)

// Name is the provider's type, and its name by default.
const Name = "daytona"

// Config is the provider's entry in a worker's config file. Every member is optional.
type Config struct {
	Name string `json:"name,omitzero"`
	// APIKey defaults to $DAYTONA_API_KEY.
	APIKey string `json:"apiKey,omitzero"`
	// APIURL defaults to https://app.daytona.io/api.
	APIURL string `json:"apiUrl,omitzero"`
	// Target is a region, and defaults to the organisation's.
	Target string `json:"target,omitzero"`
	// Snapshot is for creates with neither workspace.environment nor workspace.image, and defaults to Daytona's own.
	Snapshot string `json:"snapshot,omitzero"`
	// InstallAgents installs a create's agent with npm if the snapshot lacks it.
	InstallAgents bool `json:"installAgents,omitzero"`
	// NetworkOverrides says that the organisation's tier lets a sandbox choose its
	// network policy. It claims the egress modes open and strict.
	NetworkOverrides bool `json:"networkOverrides,omitzero"`
	// Ephemeral says that the region deletes a sandbox that stops. Stopping an environment is then a snapshot and a delete.
	Ephemeral bool `json:"ephemeral,omitzero"`
	// MaxLifetime is the region's limit on a sandbox's life, if it has one. That runs on while a sandbox is stopped,
	// so it implies Ephemeral.
	MaxLifetime contract.Millis `json:"maxLifetimeMs,omitzero" is:"min=60000"`
	// Settle is how long a create without a reply may take to show, and defaults to a minute.
	Settle contract.Millis `json:"settleMs,omitzero" is:"min=1"`
}

// Provider is one Daytona organisation.
type Provider struct {
	spool.Spool
	config Config
	api    rest.Client
	// proxies has the URL of each sandbox's toolbox proxy.
	proxies rest.Cache[string]
}

// New checks the config and returns the provider. It does not contact Daytona.
func New(_ context.Context, config Config) (*Provider, error) {
	key, err := rest.Key(config.APIKey, "DAYTONA_API_KEY")
	if err != nil {
		return nil, err
	}
	p := &Provider{config: config}
	p.Spool = spool.New(toolbox{p}, ".daytona")
	p.api, err = rest.New(cmp.Or(config.APIURL, "https://app.daytona.io/api"), rest.Bearer(key))
	if err != nil {
		return nil, fmt.Errorf("apiUrl: %w", err)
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
	d.CreateGuarantee = contract.ExactlyOne
	d.Settle = cmp.Or(p.config.Settle, contract.ToMillis(time.Minute))
	d.MaxLifetime = p.config.MaxLifetime
	d.Capabilities.Lifecycle.Stop = p.stops()
	d.Capabilities.Ports.Previews = []contract.PortAccess{contract.PortPrivate, contract.PortPublic}
	d.ReservedPorts = []int{toolboxPort, sshPort, terminalPort, recordingsPort}
	d.InstallAgents = p.config.InstallAgents
	d.Capabilities.Branching = contract.BranchingCapabilities{Checkpoint: true, Fork: true}
	d.Honours = append(d.Honours, "workspace.environment", "workspace.image",
		"resources.cpu", "resources.memoryMb", "resources.diskMb", "resources.gpu")
	d.Capabilities.Create = &contract.CreateCapabilities{Egress: []contract.EgressMode{contract.EgressBlocked}}
	if p.config.NetworkOverrides {
		d.Capabilities.Create.Egress = []contract.EgressMode{contract.EgressOpen, contract.EgressStrict, contract.EgressBlocked}
	}
	return d
}

func (p *Provider) stops() bool { return !p.config.Ephemeral && p.config.MaxLifetime == 0 }

type sandbox struct {
	ID          string            `json:"id"`
	State       string            `json:"state"`
	Class       string            `json:"sandboxClass"`
	ErrorReason string            `json:"errorReason"`
	Labels      map[string]string `json:"labels"`
	Env         map[string]string `json:"env"`
	ProxyURL    string            `json:"toolboxProxyUrl"`
	BlockAll    bool              `json:"networkBlockAll"`
	// Desired is the state that was last asked for. State follows it some time later.
	Desired     string `json:"desiredState"`
	Recoverable bool   `json:"recoverable"`
	// AutoDelete is the minutes after which a stopped sandbox is deleted, or negative for never.
	AutoDelete float64 `json:"autoDeleteInterval"`
	// AutoDestroyAt is set if the sandbox has a TTL.
	AutoDestroyAt string `json:"autoDestroyAt"`
}

func (s sandbox) keptWhenStopped() bool { return s.AutoDelete < 0 }

func (s sandbox) ready() bool {
	return s.State == "started" && cmp.Or(s.Desired, "started") == "started"
}

func (s sandbox) failed() bool { return s.State == "error" || s.State == "build_failed" }

func (s sandbox) doomed() bool { return s.State == "destroying" || s.Desired == "destroyed" }

// atRest reports whether the sandbox runs nothing, and can be started.
func (s sandbox) atRest() bool {
	return s.Desired != "started" && slices.Contains([]string{"stopped", "paused", "archiving", "archived"}, s.State)
}

// down reports whether the sandbox will take no work unless someone starts it again.
// A state that is not known here does not count, since it may be temporary.
func (s sandbox) down() bool {
	return s.failed() || s.doomed() || s.atRest() || s.State == "stopping" || s.State == "pausing" || s.Desired == "stopped"
}

func (s sandbox) failure() error {
	return contract.Errorf(contract.ProviderFailed, "the sandbox's state is %s: %s", s.State, rest.Quote(s.ErrorReason, s.Env))
}

// awakeStates are those of a sandbox that takes work, or is on its way to that.
var awakeStates = []string{
	"creating", "pending_build", "building_snapshot", "pulling_snapshot", "restoring", "starting", "resuming",
	"started", "resizing", "snapshotting", "forking", "unknown",
}

func pathOf(idOrName string) string { return "/sandbox/" + url.PathEscape(idOrName) }

func (p *Provider) get(ctx context.Context, idOrName string) (found sandbox, _ error) {
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: pathOf(idOrName)}, &found)
	if found.State == "destroyed" {
		return found, providers.ErrNotFound
	}
	return found, rest.AboutSandbox(err)
}

// Lookup implements [providers.Provider].
func (p *Provider) Lookup(ctx context.Context, token string) (string, error) {
	found, err := p.get(ctx, nameFor(token))
	if err == nil && found.Labels[providers.LabelToken] != token {
		return "", providers.ErrNotFound
	}
	return found.ID, err
}

// Probe implements [providers.Provider].
func (p *Provider) Probe(ctx context.Context, sandboxID string) error {
	found, err := p.get(ctx, sandboxID)
	switch {
	case err != nil:
		return err
	case found.failed():
		return found.failure()
	case found.down():
		return providers.ErrNotFound
	case found.State != "started":
		return fmt.Errorf("the sandbox's state is %.32q", found.State)
	}
	if err := p.Spool.Probe(ctx, sandboxID); err != nil {
		return err
	}
	if found.BlockAll {
		return p.confirmBlock(ctx, sandboxID)
	}
	return nil
}

// State implements [providers.Inspector].
func (p *Provider) State(ctx context.Context, sandboxID string) (providers.State, error) {
	found, err := p.get(ctx, sandboxID)
	return rest.StateOf(found.down(), err)
}

// List implements [providers.Lister].
func (p *Provider) List(ctx context.Context, filter providers.Filter) iter.Seq2[providers.Sandbox, error] {
	labels := jsonx.MustMarshal(map[string]string{providers.LabelInstallation: filter.Installation})
	all := rest.Pages(func(cursor string) ([]sandbox, string, error) {
		query := url.Values{"labels": {string(labels)}, "limit": {"200"}}
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		if filter.Awake {
			query["states"] = awakeStates
		}
		var page struct {
			Items []sandbox `json:"items"`
			Next  string    `json:"nextCursor"`
		}
		_, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: "/sandbox?" + query.Encode()}, &page)
		existing := slices.DeleteFunc(page.Items, func(s sandbox) bool { return s.State == "destroyed" })
		return existing, page.Next, rest.OrThrottled(err)
	})
	return rest.Selected(all, filter, func(s sandbox) (string, map[string]string, bool) { return s.ID, s.Labels, s.down() })
}

// Destroy implements [providers.Provider]. It confirms by id, since the name is freed before the sandbox has gone.
func (p *Provider) Destroy(ctx context.Context, sandboxID string) error {
	accepted := false
	return rest.AwaitAbsence(ctx, func() error {
		if !accepted {
			_, err := p.api.Do(ctx, rest.Request{Method: http.MethodDelete, Path: pathOf(sandboxID)}, nil)
			if err != nil && rest.StatusOf(err) != http.StatusConflict { // After a conflict the delete is sent again.
				return rest.AboutSandbox(err)
			}
			accepted = err == nil
		}
		_, err := p.get(ctx, sandboxID)
		return err
	})
}
