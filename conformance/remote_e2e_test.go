//go:build e2e

package conformance_test

import (
	"testing"

	"github.com/agentmesh/agentmesh/conformance"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	computesdkstandin "github.com/agentmesh/agentmesh/internal/testutil/standin/computesdk"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/daytona"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/e2b"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/tangle"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/computesdk"
)

func TestE2EComputeSDK(t *testing.T) {
	t.Parallel()
	conforms(t, computesdkstandin.Start(t), conformance.Options{})
}

// The sandboxes of just-bash are in its sidecar's memory, so every worker here shares one adapter.
func TestE2EComputeSDKWithJustBash(t *testing.T) {
	t.Parallel()
	provider, err := computesdk.New(t.Context(), computesdk.Config{Dir: standin.Root(), Package: "@computesdk/just-bash"})
	testkit.Must(t, err)
	t.Cleanup(provider.Close)
	conformance.Run(t, func() providers.Provider { return provider }, conformance.Options{})
}

func TestE2ERemoteProvidersClone(t *testing.T) {
	t.Parallel()
	options := conformance.Options{Repository: sandboxtest.NewRepository(t, "").URL, Only: []string{"git"}}
	for _, service := range []standin.Service{e2b.Start(t), daytona.Start(t), tangle.Start(t)} {
		t.Run(service.Name, func(t *testing.T) { conforms(t, service, options) })
	}
}
