//go:build integration || e2e

package remote

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	tanglestandin "github.com/agentmesh/agentmesh/internal/testutil/standin/tangle"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

// plantOrphan adds a sandbox like the first, but for an environment that does not exist, and with one more label changed.
func (w *vendorMesh) plantOrphan(label, value string) *standin.Sandbox {
	labels := maps.Clone(w.Made()[0].Labels)
	labels[providers.LabelEnvironment], labels[label] = "env_"+strings.Repeat("0", 32), value
	return w.Add(labels, nil, nil)
}

// The account also holds other people's sandboxes, another installation's, and a create in flight.
func TestSweepRemovesOnlyOurOrphans(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, longSettle), sweepOften)
		recorded := w.NewEnvironment(t)
		held, release := context.WithCancel(t.Context())
		defer release()
		w.Set(func(traps *standin.Traps) {
			traps.PageSize, traps.OnCreate = 2, func(committed bool) {
				if committed {
					<-held.Done()
				}
			}
		})
		inFlight := w.submit(t, "in flight")
		w.awaitCounts(t, 2, 2)
		w.Add(nil, nil, nil)
		w.plantOrphan(providers.LabelInstallation, "another")

		for range 2 { // The second orphan's removal shows that a whole sweep has passed.
			orphan := w.plantOrphan(providers.LabelToken, "unrecorded")
			testkit.Eventually(t, "the orphan is removed", func() bool { return !orphan.Exists() })
		}
		testkit.Equal(t, "sandboxes", w.counts(), [2]int{6, 4})
		release()
		w.AwaitStatus(t, inFlight, contract.EnvironmentRunning)
		w.Shell(t, recorded, "true")
	})
}

func TestTurnIsInterruptedWhenItsSandboxGoesDown(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		id := w.NewEnvironment(t)
		for _, goDown := range []func(){w.Made()[0].Stop, w.Made()[0].Remove} {
			run := w.Start(t, id, contract.TurnInput{Prompt: "echo $$ >> turns; echo begun; sleep 600"})
			w.ReadUntil(t, run, "begun")
			goDown()
			_, result := w.Finish(t, run)
			testkit.Equal(t, "result", fmt.Sprint(result.Status, " ", result.Reason), "failed interrupted")
			// The turn that was stopped left its file, and no process. The one whose sandbox was lost left nothing.
			got := w.Shell(t, id, `wc -l < turns; grep -s '^State:.[^Z]' /proc/$(cat turns)/status || true`)
			testkit.Equal(t, "turns that are remembered, and those that run", got, "1\n")
		}
		testkit.Equal(t, "sandboxes", w.counts(), [2]int{2, 1})
	})
}

func TestGetAsksTheProvider(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		id := w.NewEnvironment(t)
		w.turn(t, id, "true") // It now has a snapshot.
		w.Made()[0].Remove()
		testkit.Equal(t, "status", w.status(t, id), contract.EnvironmentStopped)
	})
}

// The vendor stops a sandbox that gets no calls. The turn sleeps for over twice that limit.
func TestSilentTurnOutlastsAnIdleLimit(t *testing.T) {
	t.Parallel()
	w := start(t, tanglestandin.Start(t, func(c *tangle.Config) { c.IdleTimeout = contract.ToMillis(4 * time.Second) }), sweepOften)
	id := w.NewEnvironment(t)
	_, result := w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: "sleep 10; echo done"}))
	testkit.Equal(t, "result", fmt.Sprint(result.Status, " ", result.Text), "completed done\n")
	// With no turn, nothing keeps it running.
	testkit.Equal(t, "reason", w.AwaitStatus(t, id, contract.EnvironmentStopped).Reason, contract.ReasonProviderStopped)
}

// The vendor's limit on a sandbox's life falls in the middle of a turn. The mesh must end it in time to save its files.
func TestHardLifetimeEndsATurnAndKeepsItsFiles(t *testing.T) {
	t.Parallel()
	w := start(t, tanglestandin.Start(t, func(c *tangle.Config) { c.MaxLifetime = contract.ToMillis(16 * time.Second) }))
	id := w.NewEnvironment(t)
	_, result := w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: "echo kept > f; sleep 600"}))
	testkit.Equal(t, "reason", result.Reason, contract.ReasonTimeout)
	w.awaitCounts(t, 1, 0)
	testkit.Equal(t, "the file in the next sandbox", w.Shell(t, id, "cat f"), "kept\n")
}

// Nobody destroys the environment, so its sandbox must not run up a bill for good.
func TestAbandonedSandboxExpires(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		reply, err := w.SendCreate(t, `{"ttlMs":1000,"input":{}}`)
		testkit.Must(t, err)
		w.AwaitStatus(t, reply.Environment.ID, contract.EnvironmentExpired)
		testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 0})
	})
}

func TestExtensionReachesTheProvider(t *testing.T) {
	vendors.Each(t, []string{e2b.Name, daytona.Name}, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle), func(m *meshtest.Mesh) { m.CoordinatorConfig.DefaultTTL = time.Minute })
		id := w.NewEnvironment(t)
		before := w.Made()[0].StopsAt()
		env, err := w.Extend(testkit.Context(t), id, 40*time.Minute)
		testkit.Must(t, err)
		testkit.Equal(t, "it needed extending", before.Before(env.ExpiresAt), true)
		testkit.Eventually(t, "the provider holds the sandbox", func() bool { return w.Made()[0].StopsAt().After(env.ExpiresAt) })
	})
}
