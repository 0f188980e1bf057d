package catalog

import (
	"net/url"
	"slices"
	"strconv"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/agents/workspace"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/providers"
)

// WithPublicURL returns the descriptor of a provider whose sandboxes use the bridges' gateway at a URL, if they can and need to.
func WithPublicURL(d providers.Descriptor, publicURL string) providers.Descriptor {
	if d.Input && !d.Metering {
		d.PublicURL = publicURL
	}
	return d
}

// GatewayHost returns the host at which a provider's sandboxes reach the bridges' gateway, or "".
func GatewayHost(d providers.Descriptor) string {
	public, err := url.Parse(d.PublicURL)
	if err != nil {
		return ""
	}
	return public.Hostname()
}

// UsesBridges reports whether an environment's sandbox uses the bridges' gateway.
// One with strict egress does not, if it was made before the gateway had its present host.
func UsesBridges(d providers.Descriptor, env model.Environment) bool {
	egress := ForProvider(d, env.Input, env.GatewayHost).Egress
	return d.PublicURL != "" && (!isStrict(egress) || egress.Lists(GatewayHost(d)))
}

func isStrict(egress *contract.Egress) bool {
	return egress != nil && egress.Mode == contract.EgressStrict
}

// ForProvider returns a create's input as its provider gets it. Strict egress allows the model,
// so a provider with no gateway of its own must allow the model's host, and that of the bridges' gateway if there is one.
func ForProvider(d providers.Descriptor, in contract.CreateInput, gatewayHost string) contract.CreateInput {
	if !isStrict(in.Egress) {
		return in
	}
	hosts := []string{gatewayHost}
	if backend, _ := d.Backend(in.Backend, ""); backend.Driver == driverACP && !d.Gateway {
		hosts = append(hosts, acp.ModelHost(preset.Named(in.Backend), in, contract.TurnInput{}))
	}
	for _, host := range hosts {
		if host != "" && !in.Egress.Lists(host) {
			in.Egress = &contract.Egress{Mode: in.Egress.Mode, AllowDomains: append(slices.Clone(in.Egress.AllowDomains), host)}
		}
	}
	return in
}

// noGateway says why a provider can neither enforce a budget nor hold git's token.
func noGateway(d providers.Descriptor) string {
	if d.Input {
		return "provider " + d.Name + " has no gateway until its workers are given --public-url"
	}
	return "provider " + d.Name + " cannot use the mesh's gateway"
}

// whyUnmetered says why none of a backend's calls go through the mesh's gateway, or returns "".
func whyUnmetered(d providers.Descriptor, backend providers.Backend) string {
	switch {
	case backend.Driver == "":
		return "backend " + backend.Name + " is the provider's own, and does not use the mesh's gateway"
	case !d.HasMeshGateway():
		return noGateway(d)
	default:
		return ""
	}
}

// CheckGateway refuses an environment that needs the mesh's gateway, on a provider where it would have none.
func CheckGateway(d providers.Descriptor, in contract.CreateInput, budget contract.Budget) error {
	backend, _ := d.Backend(in.Backend, "")
	why := whyUnmetered(d, backend)
	if why == "" {
		return nil
	}
	if options, _ := workspace.Check(in.Workspace); options.Push != nil {
		return contract.Errorf(contract.Unsupported, "gitPush needs a gateway to hold the token, and %s", why).
			WithField("input.workspace.providerOptions.gitPush")
	}
	if model.LimitsAnything(budget) {
		return unenforceable("budget", why)
	}
	return nil
}

func unenforceable(budget, why string) error {
	refusal := contract.Errorf(contract.Unsupported, "%s cannot be enforced, because %s", budget, why)
	if budget == "budget" {
		return refusal.WithField(budget)
	}
	return refusal
}

// DefaultModel returns the model of an environment's turns that name none, or "" if the backend chooses it or has none.
func DefaultModel(d providers.Descriptor, in contract.CreateInput) string {
	backend, _ := d.Backend(in.Backend, "")
	switch {
	case backend.Driver == driverACP:
		return acp.DefaultModel(preset.Named(in.Backend), in)
	case backend.Driver == driverShell || in.Profile.Inline == nil:
		return ""
	default:
		return in.Profile.Inline.Model.Default
	}
}

// CheckBudget refuses a budget that none of an environment's turns could be held to, unless they chose another model.
func CheckBudget(d providers.Descriptor, in contract.CreateInput, budget contract.Budget, prices model.Prices) error {
	if err := CheckGateway(d, in, budget); err != nil || !model.LimitsCost(budget) {
		return err
	}
	var name string
	if backend, _ := d.Backend(in.Backend, ""); backend.Driver == driverACP {
		name = acp.DefaultModel(preset.Named(in.Backend), in)
	}
	if name == "" && len(prices) > 0 {
		return nil
	}
	return checkPrice("budget", name, prices)
}

// CheckBudgets refuses a turn that could not be held to one of its budgets.
func (a Admission) CheckBudgets(terms model.Terms, prices model.Prices) error {
	if a.callsNoModel && !model.LimitsAnything(terms.Budget) {
		return nil
	}
	if budget := terms.Limit(model.LimitsAnything); budget != "" && a.unenforceable != "" {
		return unenforceable(budget, a.unenforceable)
	}
	if budget := terms.Limit(model.LimitsCost); budget != "" {
		return checkPrice(budget, a.Model, prices)
	}
	return nil
}

func checkPrice(budget, name string, prices model.Prices) error {
	switch _, priced := prices.Of(name); {
	case priced:
		return nil
	case len(prices) == 0:
		return unenforceable(budget, "it has maxCostUsd, and the coordinators have no --prices")
	case name == "":
		return unenforceable(budget, "it has maxCostUsd, and the turn does not name its model")
	default:
		return unenforceable(budget, "it has maxCostUsd, and the coordinators' --prices lack the model "+strconv.Quote(name))
	}
}

// meter decides whether an agent's calls go through the mesh's gateway, and whether it could avoid that.
func (a *Admission) meter(d providers.Descriptor, env model.Environment, plan acp.Plan) {
	const hasCredential = "the agent would have the model's credential itself; store the key, and leave it out of the create's secrets"
	switch {
	case !d.HasMeshGateway():
		a.unenforceable = noGateway(d)
	case !d.Metering && !UsesBridges(d, env):
		a.unenforceable = "the sandbox was made with strict egress before the gateway had its address; create another environment"
	case plan.SandboxHasCredential():
		// A bridge tells sandboxes apart by what they send in the key's place, so only a sandbox's own proxy can pass a key on.
		a.Metered, a.unenforceable = plan.HasEndpoint() && (d.Metering || !plan.UsesOwnKey()), hasCredential
	case !plan.HasEndpoint():
		a.unenforceable = "the mesh does not know the model's endpoint; name the model's provider, or give its baseUrl"
	default:
		a.Metered = true
	}
}
