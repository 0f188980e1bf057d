//go:build integration

package mesh

import (
	"context"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestSharedReadOfTenantsOutlivesTheCallerThatBeganIt(t *testing.T) {
	t.Parallel()
	store := meshtest.New(t, natstest.Start(t, 1)).Store(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range 200 {
		_ = store.Tenants.Refresh(ended) // It begins a read, and leaves.
		testkit.Must(t, store.Tenants.Refresh(testkit.Context(t)))
	}
}
