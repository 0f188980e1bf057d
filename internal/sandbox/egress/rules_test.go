package egress

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/gateway"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The tests in this file call pure functions: they connect to nothing and look up no name.

func TestDomains(t *testing.T) {
	strict := Policy{Mode: contract.EgressStrict, AllowDomains: []string{"Exact.example", "*.Wild.example", "11.0.0.8", "*.0.9"}}
	for want, hosts := range map[bool]string{
		true:  "exact.example EXACT.EXAMPLE exact.example. a.wild.example a.b.WILD.example. 11.0.0.8",
		false: "a.exact.example inexact.example exact.example.org wild.example notwild.example example 11.0.0.9 " + HostName,
	} {
		for host := range strings.FieldsSeq(hosts) {
			testkit.Equal(t, "strict, "+host, strict.checkHost(host) == nil, want)
			testkit.Equal(t, "strict, a route to "+host, strict.checkRouteHost(host) == nil, true)
			testkit.Equal(t, "open, "+host, Policy{Mode: contract.EgressOpen}.checkHost(host) == nil, true)
			for _, mode := range []contract.EgressMode{contract.EgressBlocked, "unknown"} {
				closed := Policy{Mode: mode, AllowDomains: strict.AllowDomains}
				testkit.Equal(t, string(mode)+", "+host, closed.checkHost(host) == nil || closed.checkRouteHost(host) == nil, false)
			}
		}
	}
	for _, host := range []string{
		"", ".wild.example", "a..example", "\u212a.example", "a b", "fe80::1%eth0", strings.Repeat("a.", 200) + "a",
	} {
		testkit.Equal(t, "valid: "+host, gateway.ValidHost(host), false)
	}
}
