//go:build integration || e2e

package remote

import (
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestStateTellsStoppedFromAbsent(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		service := vendors.Start(t, name, standin.Settle)
		provider, ctx := service.Open(), testkit.Context(t)
		id, err := provider.Create(ctx, providers.Spec{Token: strings.Repeat("a", 40), Lifetime: time.Hour})
		testkit.Must(t, err)
		requireState := func(when string, want providers.State) {
			t.Helper()
			state, err := provider.(providers.Inspector).State(ctx, id)
			testkit.Must(t, err)
			testkit.Equal(t, "the state "+when, state, want)
		}

		requireState("right after the create", providers.Running)
		testkit.Eventually(t, "the sandbox is ready", func() bool { return provider.Probe(ctx, id) == nil })
		service.Made()[0].Stop()
		requireState("once the vendor has stopped it", providers.Stopped)
		testkit.Must(t, provider.Destroy(ctx, id))
		requireState("after the destroy", providers.Absent)
	})
}
