//go:build integration || e2e

package remote

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	daytonastandin "github.com/agentmesh/agentmesh/internal/testutil/standin/daytona"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
)

func TestCreateWaitsForCapacity(t *testing.T) {
	vendors.Each(t, withSpool, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, longSettle))
		w.Set(func(traps *standin.Traps) { traps.NoCapacity = 2 })
		w.NewEnvironment(t)
		testkit.Equal(t, "refusals left", w.Traps().NoCapacity, 0)
		testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 1})
	})
}

// A throttle tells the worker that nothing was made, so a create that never gets room fails with a known outcome.
func TestLackOfCapacityIsAThrottleWithAReason(t *testing.T) {
	vendors.Each(t, withSpool, func(t *testing.T, name string) {
		service := vendors.Start(t, name, longSettle)
		service.Set(func(traps *standin.Traps) { traps.NoCapacity = 1 })
		_, err := service.Open().Create(testkit.Context(t), providers.Spec{Token: "a", Lifetime: time.Hour})
		if throttled, ok := errors.AsType[*providers.Throttled](err); !ok || throttled.Reason == "" {
			t.Errorf("the create gives %v", err)
		}
	})
}

func TestDaytonaRegionOfEphemeralSandboxesWithoutGPUs(t *testing.T) {
	t.Parallel()
	w := start(t, daytonastandin.Start(t, func(c *daytona.Config) { c.Target = daytonastandin.EphemeralRegion }))
	w.NewEnvironment(t)
	// No wait can help where the quota is 0.
	_, err := w.SendCreate(t, `{"input":{"workspace":{"image":"debian"},"resources":{"gpu":"H100"}}}`)
	if message := testkit.Refused(t, err, contract.ProviderFailed).Message; !strings.Contains(message, "GPU limit") {
		t.Errorf("the refusal says %q", message)
	}
}

func TestDaytonaForksACheckpointThatHasBecomeInactive(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, daytona.Name, standin.Settle))
	checkpoint := w.CheckpointAfter(t, w.NewEnvironment(t), "echo kept > f")
	w.Set(func(traps *standin.Traps) { traps.InactiveSnapshots = 1 })
	testkit.Equal(t, "the fork's file", w.Shell(t, w.NewFork(t, checkpoint, ""), "cat f"), "kept\n")
	testkit.Equal(t, "deactivations left", w.Traps().InactiveSnapshots, 0)
}

func TestE2BExtensionOutlastsASnapshot(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, e2b.Name, standin.Settle), func(m *meshtest.Mesh) { m.CoordinatorConfig.DefaultTTL = time.Minute })
	id := w.NewEnvironment(t)
	w.Set(func(traps *standin.Traps) { traps.BusyExtensions = 1 })
	env, err := w.Extend(testkit.Context(t), id, 40*time.Minute)
	testkit.Must(t, err)
	testkit.Eventually(t, "the provider holds the sandbox", func() bool { return w.Made()[0].StopsAt().After(env.ExpiresAt) })
	testkit.Equal(t, "refusals left", w.Traps().BusyExtensions, 0)
}
