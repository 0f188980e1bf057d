// Package vendors starts any of the stand-ins, for tests that hold several providers to one rule.
package vendors

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	clibridgestandin "github.com/agentmesh/agentmesh/internal/testutil/standin/clibridge"
	computesdkstandin "github.com/agentmesh/agentmesh/internal/testutil/standin/computesdk"
	daytonastandin "github.com/agentmesh/agentmesh/internal/testutil/standin/daytona"
	e2bstandin "github.com/agentmesh/agentmesh/internal/testutil/standin/e2b"
	tanglestandin "github.com/agentmesh/agentmesh/internal/testutil/standin/tangle"
	"github.com/agentmesh/agentmesh/providers/clibridge"
	"github.com/agentmesh/agentmesh/providers/computesdk"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

// Hosted are the providers that have sandboxes and a list, and whose tests need only Go.
var Hosted = []string{e2b.Name, daytona.Name, tangle.Name}

// Start starts the stand-in of a provider, whose adapter is told that a look-up may lag by settle.
func Start(t testing.TB, name string, settle contract.Millis) standin.Service {
	switch name {
	case e2b.Name:
		return e2bstandin.Start(t, func(c *e2b.Config) { c.Settle = settle })
	case daytona.Name:
		return daytonastandin.Start(t, func(c *daytona.Config) { c.Settle = settle })
	case tangle.Name:
		return tanglestandin.Start(t, func(c *tangle.Config) { c.Settle = settle })
	case clibridge.Name:
		return clibridgestandin.Start(t)
	case computesdk.Name:
		return computesdkstandin.Start(t)
	}
	t.Fatalf("there is no stand-in for %s", name)
	return standin.Service{}
}

// Each runs a test for each of the providers, in parallel.
func Each(t *testing.T, names []string, test func(t *testing.T, name string)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, name)
		})
	}
}
