// Package egress is the HTTP proxy that is a sandbox's only way out. It applies
// the sandbox's policy, and serves its routes through package gateway.
//
// It knows nothing of processes or namespaces: package supervisor runs it.
package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
)

// HostName stands for the host's loopback, since 127.0.0.1 in a sandbox is its own.
const HostName = "host.agentmesh.internal"

// Policy says what a sandbox may reach. It holds no secret.
type Policy struct {
	Mode         contract.EgressMode `json:"mode"`
	AllowDomains []string            `json:"allowDomains,omitzero"`
	// AllowPrivate is set by the worker's operator, and applies in the modes open and strict.
	AllowPrivate publicnet.Rules `json:"allowPrivate,omitzero"`
}

// denial is a refusal by the policy. Its text goes to the sandbox and into the turn's log.
type denial struct {
	mode         contract.EgressMode
	host, reason string
}

func (d *denial) Error() string {
	return fmt.Sprintf("the egress policy %s refuses %.253s: %s", d.mode, d.host, d.reason)
}

// Denied implements [gateway.Denial].
func (*denial) Denied() {}

func isAddress(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.Zone() == ""
}

func canonical(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

// checkHost decides by name alone, so that a refused name is never even looked up.
func (p Policy) checkHost(host string) error {
	listed := contract.Egress{AllowDomains: p.AllowDomains}.Lists(canonical(host))
	if isAddress(canonical(host)) { // An address must be listed exactly, since wildcards are for names.
		listed = slices.Contains(p.AllowDomains, canonical(host))
	}
	if p.Mode == contract.EgressStrict && !listed {
		return &denial{p.Mode, canonical(host), "it is not in the environment's egress.allowDomains"}
	}
	return p.checkRouteHost(host)
}

// checkRouteHost is checkHost for a route's target, which needs no place in AllowDomains.
func (p Policy) checkRouteHost(host string) error {
	if p.Mode != contract.EgressOpen && p.Mode != contract.EgressStrict {
		return &denial{p.Mode, canonical(host), "it allows no connection; create an environment with the mode strict or open"}
	}
	return nil
}
