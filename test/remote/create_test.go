//go:build integration || e2e

package remote

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/builtin"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/local"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

func shortReadyTimeout(m *meshtest.Mesh) { m.WorkerConfig.ReadyTimeout = 2 * time.Second }

// liftTraps changes the traps. It also replaces the worker with one that gives a sandbox time to get ready on a busy machine.
func (w *vendorMesh) liftTraps(t *testing.T, lift func(*standin.Traps)) {
	w.stopWorker()
	w.Set(lift)
	w.WorkerConfig.ReadyTimeout = testkit.Timeout
	w.stopWorker = w.StartWorker(t, w.Open())
}

// loseReplies leaves a create in doubt: it is committed, but no reply comes and nothing lists it.
func loseReplies(traps *standin.Traps) { traps.LoseCreateReplies, traps.HideNew = 1_000_000, true }

// The vendor commits a create, but its reply is lost and its list lags. The mesh waits, and makes no second sandbox.
func TestLostReplyIsAdoptedOnceItShows(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, longSettle), shortReadyTimeout)
		w.Set(loseReplies)
		id := w.submit(t, "k")
		testkit.Equal(t, "error", w.AwaitStatus(t, id, contract.EnvironmentUnknown).Error.Code, contract.OutcomeUnknown)
		w.liftTraps(t, func(traps *standin.Traps) { *traps = standin.Traps{} })
		w.AwaitStatus(t, id, contract.EnvironmentRunning)
		testkit.Equal(t, "output", w.Shell(t, id, "echo alive"), "alive\n")
		testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 1})
	})
}

// A create is in doubt when its environment is destroyed. The destroy completes only once the sandbox has shown and is deleted.
func TestDestroyWaitsForASandboxThatMayYetShow(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, longSettle), shortReadyTimeout)
		w.Set(loseReplies)
		id := w.submit(t, "k")
		w.AwaitStatus(t, id, contract.EnvironmentUnknown)
		// The destroy must not complete during this period.
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if env, err := w.Destroy(ctx, id); err == nil && env.Status != contract.EnvironmentDestroying {
			t.Errorf("the destroy says %s while the sandbox exists", env.Status)
		}
		testkit.Equal(t, "status", w.status(t, id), contract.EnvironmentDestroying)
		w.Set(func(traps *standin.Traps) { traps.HideNew = false })
		w.AwaitStatus(t, id, contract.EnvironmentDestroyed)
		testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 0})
	})
}

func TestFailedLookupIsNotAbsence(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, e2b.Name, 1), func(m *meshtest.Mesh) { m.WorkerConfig.ReadyTimeout = 3 * time.Second })
	w.Set(func(traps *standin.Traps) {
		traps.LoseCreateReplies, traps.FailLookups, traps.IgnoreKeys = 1, true, true
	})
	id := w.submit(t, "k")
	w.AwaitStatus(t, id, contract.EnvironmentUnknown)
	w.liftTraps(t, func(traps *standin.Traps) { traps.FailLookups = false })
	w.AwaitStatus(t, id, contract.EnvironmentRunning)
	testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 1})
}

func TestIgnoredKeyLeavesOneSurvivor(t *testing.T) {
	vendors.Each(t, []string{e2b.Name, tangle.Name}, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, 1), sweepOften)
		w.Set(func(traps *standin.Traps) { traps.LoseCreateReplies, traps.HideNew, traps.IgnoreKeys = 1, true, true })
		id := w.NewEnvironment(t)
		w.Shell(t, id, "echo kept > mark")
		testkit.Equal(t, "sandboxes while the first is hidden", w.counts(), [2]int{2, 2})
		w.Set(func(traps *standin.Traps) { traps.HideNew = false })
		w.awaitCounts(t, 2, 1)
		testkit.Equal(t, "the survivor", w.Shell(t, id, "cat mark"), "kept\n")
	})
}

// Daytona frees a name at delete, and the others answer an old key with a dead sandbox.
func TestReplayAfterDestroyAsksForNothing(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		id := w.submit(t, "k")
		w.AwaitStatus(t, id, contract.EnvironmentRunning)
		_, err := w.Destroy(testkit.Context(t), id)
		testkit.Must(t, err)
		testkit.Equal(t, "sandboxes once the destroy has returned", w.counts(), [2]int{1, 0})
		_, err = w.SendCreate(t, `{"input":{"idempotencyKey":"k"}}`)
		testkit.Refused(t, err, contract.Gone)
		testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 0})
	})
}

// The vendor says that a sandbox runs before it can run a command.
func TestReadyOnlyOnceCommandsRun(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		w.Set(func(traps *standin.Traps) { traps.NotReady = true })
		id := w.submit(t, "k")
		testkit.Eventually(t, "a probe has timed out and been repeated", func() bool { return w.Commands.Load() >= 2 })
		testkit.Equal(t, "status", w.status(t, id), contract.EnvironmentProvisioning)
		w.Set(func(traps *standin.Traps) { traps.NotReady = false })
		w.AwaitStatus(t, id, contract.EnvironmentRunning)
		_, result := w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: "echo ok", Timeout: contract.ToMillis(4 * time.Second)}))
		testkit.Equal(t, "a turn with less time than the wait took", result.Text, "ok\n")
	})
}

// The vendor says that a sandbox runs, but its commands never answer.
func TestSandboxThatIsNeverReadyIsDestroyed(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle), shortReadyTimeout)
		w.Set(func(traps *standin.Traps) { traps.NotReady = true })
		_, err := w.SendCreate(t, `{"input":{}}`)
		testkit.Equal(t, "retryable", testkit.Refused(t, err, contract.ProviderFailed).Retryable, true)
		testkit.Equal(t, "sandboxes", w.counts(), [2]int{1, 0})
	})
}

func TestVendorsRefusalReachesTheCaller(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ provider, workspace, message string }{
		{e2b.Name, `{"environment":"nope"}`, "template 'nope' not found"},
		{daytona.Name, `{"environment":"nope"}`, "Snapshot nope not found"},
		{daytona.Name, `{"image":"broken:1"}`, "build_failed: pull access denied"},
		{tangle.Name, `{"environment":"old"}`, "lacks the capability runs.eventReplay"},
	} {
		w := start(t, vendors.Start(t, c.provider, longSettle))
		_, err := w.SendCreate(t, fmt.Sprintf(`{"input":{"workspace":%s}}`, c.workspace))
		if message := testkit.Refused(t, err, contract.ProviderFailed).Message; !strings.Contains(message, c.message) {
			t.Errorf("%s says %q", c.provider, message)
		}
		testkit.Equal(t, "sandboxes left", len(w.Live()), 0)
	}
}

func TestRateLimitIsObeyed(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle), func(m *meshtest.Mesh) { m.WorkerConfig.SweepInterval = time.Hour })
		create := func() string { // A first snapshot would be under way when the limit is reached.
			created, err := w.SendCreate(t, `{"snapshots":false,"input":{}}`)
			testkit.Must(t, err)
			return created.Environment.ID
		}
		create()
		w.Set(func(traps *standin.Traps) { traps.Throttle, traps.RetryAfter = 2, time.Second })
		id := create()
		w.Set(func(traps *standin.Traps) { traps.Throttle++ })
		_, err := w.Destroy(testkit.Context(t), id)
		testkit.Must(t, err)
		testkit.Equal(t, "throttles left, and requests that came too soon", [2]int{w.Traps().Throttle, w.EarlyRequests()}, [2]int{})
		testkit.Equal(t, "sandboxes", w.counts(), [2]int{2, 1})
	})
}

func TestStuckProviderIsCappedAndDelaysNoOther(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, e2b.Name, standin.Settle), func(m *meshtest.Mesh) { m.WorkerConfig.Concurrency = 2 })
	other := vendors.Start(t, daytona.Name, standin.Settle)
	w.StartWorker(t, other.Open())
	var calls atomic.Int64
	stuck, release := context.WithCancel(t.Context())
	defer release()
	w.Set(func(traps *standin.Traps) {
		traps.OnCreate = func(bool) {
			calls.Add(1)
			<-stuck.Done()
		}
	})
	var ids []string
	for i := range 5 {
		ids = append(ids, w.submit(t, fmt.Sprint(i)))
	}
	testkit.Eventually(t, "the cap is reached", func() bool { return calls.Load() >= 2 })
	_, err := w.SendCreate(t, `{"provider":"daytona","input":{}}`)
	testkit.Must(t, err)
	testkit.Equal(t, "creates in flight", calls.Load(), 2)
	release()
	for _, id := range ids {
		w.AwaitStatus(t, id, contract.EnvironmentRunning)
	}
	testkit.Equal(t, "sandboxes", w.counts(), [2]int{5, 5})
}

// Neither can have made a sandbox, so there is nothing to wait for.
func TestWrongKeyOrAddressFailsAtOnce(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		for want, change := range map[string][2]string{
			"API key": {standin.APIKey, "wrong"}, "cannot be reached": {`"apiUrl":"[^"]*"`, `"apiUrl":"` + closed.URL + `"`},
		} {
			service, path := vendors.Start(t, name, longSettle), filepath.Join(t.TempDir(), "config")
			settings := regexp.MustCompile(change[0]).ReplaceAllString(service.Settings, change[1])
			testkit.Must(t, os.WriteFile(path, []byte(`{"providers":[`+settings+`]}`), 0o600))
			entries, err := builtin.Load(path)
			testkit.Must(t, err)
			provider, release, err := entries[0].Open(t.Context(), local.Config{})
			testkit.Must(t, err)
			t.Cleanup(release)
			service.Open = func() providers.Provider { return provider }
			_, err = start(t, service).SendCreate(t, `{"input":{}}`)
			if message := testkit.Refused(t, err, contract.ProviderFailed).Message; !strings.Contains(message, want) {
				t.Errorf("the refusal says %q", message)
			}
		}
	})
}
