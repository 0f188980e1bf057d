//go:build integration || e2e

package remote

import (
	"fmt"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	daytonastandin "github.com/agentmesh/agentmesh/internal/testutil/standin/daytona"
	e2bstandin "github.com/agentmesh/agentmesh/internal/testutil/standin/e2b"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
)

// turn runs a prompt to its end, and returns what it printed and the codes of its warnings.
func (w *vendorMesh) turn(t *testing.T, id, prompt string) (result contract.Result, warnings []string) {
	t.Helper()
	log, result := w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: prompt}))
	testkit.Equal(t, "the outcome of "+prompt, fmt.Sprint(result.Status, result.Reason, result.Error), "completed")
	for _, warning := range log.Warnings() {
		warnings = append(warnings, warning.Code)
	}
	return result, warnings
}

func (w *vendorMesh) stop(t *testing.T, id string) {
	t.Helper()
	env, err := w.Stop(testkit.Context(t), id)
	testkit.Must(t, err)
	testkit.Equal(t, "the status after a stop", env.Status, contract.EnvironmentStopped)
}

const (
	writeFiles = "mkdir -p ~/.cache; echo work > f; echo memory > ~/.cache/f"
	readFiles  = "cat f ~/.cache/f"
)

// checkLoss loses the sandbox of an environment whose last turn ran writeFiles, and requires the next turn to have those files.
func checkLoss(t *testing.T, w *vendorMesh, id string) {
	w.Live()[0].Remove()
	lost := w.AwaitStatus(t, id, contract.EnvironmentStopped)
	testkit.Equal(t, "the reason after the loss", lost.Reason, contract.ReasonSandboxLost)
	result, warnings := w.turn(t, id, readFiles)
	testkit.Equal(t, "the files after the loss", result.Text, "work\nmemory\n")
	testkit.Equal(t, "the warnings", warnings, []string{contract.WarningWorkspaceRestored})
	testkit.Equal(t, "restoredFrom", w.AwaitStatus(t, id, contract.EnvironmentRunning).RestoredFrom, lost.SnapshotID)
	testkit.Equal(t, "there was a snapshot", lost.SnapshotID != "", true)
}

func TestWorkOutlivesTheVendorsSandbox(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle), sweepOften)
		id := w.NewEnvironment(t)
		sandbox := w.Made()[0]
		w.turn(t, id, writeFiles)

		w.stop(t, id)
		testkit.Equal(t, "the vendor has stopped it", sandbox.Stopped(), true)
		// A new worker lists the stopped sandboxes too. The orphan's removal shows that it has done so.
		w.stopWorker()
		orphan := w.plantOrphan(providers.LabelToken, "unrecorded")
		orphan.Stop()
		w.StartWorker(t, w.Open())
		testkit.Eventually(t, "the stopped orphan is removed", func() bool { return !orphan.Exists() })
		sandbox.Neglect(365 * 24 * time.Hour)
		testkit.Equal(t, "after a wake by use", w.Shell(t, id, readFiles+"; echo unsaved > g"), "work\nmemory\n")

		sandbox.Stop()
		testkit.Equal(t, "the reason", w.AwaitStatus(t, id, contract.EnvironmentStopped).Reason, contract.ReasonProviderStopped)
		result, warnings := w.turn(t, id, "cat g")
		testkit.Equal(t, "after the vendor's own stop", fmt.Sprint(result.Text, warnings), "unsaved\n[]")
		testkit.Equal(t, "sandboxes so far, with the orphan", w.counts(), [2]int{2, 1})

		checkLoss(t, w, id)
		w.stop(t, id)
		_, err := w.Destroy(testkit.Context(t), id)
		testkit.Must(t, err)
		w.awaitCounts(t, 3, 0)
	})
}

// checkStopByDelete requires a stop to save what no turn has saved, and to delete the sandbox.
func checkStopByDelete(t *testing.T, w *vendorMesh) (id string) {
	id = w.NewEnvironment(t)
	w.Shell(t, id, writeFiles)
	w.stop(t, id)
	w.awaitCounts(t, 1, 0)
	result, warnings := w.turn(t, id, readFiles)
	testkit.Equal(t, "after the wake", fmt.Sprint(result.Text, warnings), "work\nmemory\n[]")
	return id
}

// The provider claims lifecycle.stop, and learns only from the create that this region deletes what stops.
func TestStopSavesWhatTheVendorWouldDelete(t *testing.T) {
	t.Parallel()
	checkStopByDelete(t, start(t, daytonastandin.Start(t, func(c *daytona.Config) { c.Target = daytonastandin.EphemeralRegion })))
}

// The plan's limit on a stretch of running is what is tested, so this takes that long.
func TestSandboxIsRenewedBeforeThePlansLimit(t *testing.T) {
	t.Parallel()
	const limit = 12 * time.Second
	w := start(t, e2bstandin.Start(t, func(c *e2b.Config) { c.MaxLifetime = contract.ToMillis(limit) }))
	w.Set(func(traps *standin.Traps) { traps.LifetimeCap = limit })
	id := w.NewEnvironment(t)
	w.Shell(t, id, writeFiles)
	testkit.Eventually(t, "the mesh has paused it", func() bool { return w.Made()[0].Stopped() || w.Made()[0].Stretch().Number > 1 })
	testkit.Equal(t, "the reason", w.AwaitStatus(t, id, contract.EnvironmentStopped).Reason, contract.ReasonMaxLifetime)
	testkit.Equal(t, "the files", w.Shell(t, id, readFiles), "work\nmemory\n")
	testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 1})
}

func TestMoveToAVendorAndBack(t *testing.T) {
	t.Parallel()
	m, service := meshtest.Start(t), e2bstandin.Start(t)
	m.StartWorker(t, service.Open())
	id := m.NewEnvironment(t)
	m.Shell(t, id, writeFiles+`; mkdir d; printf x > "d/$(printf 'a\nb')"; ln f d/hard; ln -s ../f d/soft; chmod 500 d; touch -d @1.5 f`)
	const describe = readFiles + `; find . -mindepth 1 -printf '%p %M %T@ %l\n' -type f -printf '%n\n' | sort`
	before, local := m.Shell(t, id, describe), m.Provider.Describe().Name
	for _, provider := range []string{e2b.Name, local} {
		env, err := m.Move(testkit.Context(t), contract.MoveRequest{EnvironmentID: id, Provider: provider})
		testkit.Must(t, err)
		testkit.Equal(t, "where it runs", fmt.Sprint(env.Provider, " ", env.Status), provider+" running")
		testkit.Equal(t, "the files at "+provider, m.Shell(t, id, describe+"; echo "+provider+" >> ~/visited"), before)
	}
	testkit.Equal(t, "what was written on the way", m.Shell(t, id, "cat ~/visited"), "e2b\n"+local+"\n")
	testkit.Eventually(t, "one sandbox is left", func() bool { return len(service.Live()) == 0 && m.Sandboxes(t) == 1 })
}
