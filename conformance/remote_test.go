//go:build integration || e2e

package conformance_test

import (
	"testing"

	"github.com/agentmesh/agentmesh/conformance"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/clibridge"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/daytona"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/e2b"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/tangle"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func conforms(t *testing.T, service standin.Service, options conformance.Options) {
	t.Helper()
	conformance.Run(t, service.Open, options)
	testkit.Equal(t, "sandboxes and snapshots left", len(service.Live())+service.Snapshots.Counts()[1], 0)
}

func TestE2B(t *testing.T) {
	t.Parallel()
	conforms(t, e2b.Start(t), conformance.Options{})
}

func TestDaytona(t *testing.T) {
	t.Parallel()
	conforms(t, daytona.Start(t), allButSnapshots())
}

func TestTangle(t *testing.T) {
	t.Parallel()
	conforms(t, tangle.Start(t), conformance.Options{})
}

func TestCLIBridge(t *testing.T) {
	t.Parallel()
	conforms(t, clibridge.Start(t), conformance.Options{})
}
