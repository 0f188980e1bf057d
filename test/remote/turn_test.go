//go:build integration || e2e

package remote

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/clibridge"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

var withOwnAgents = []string{tangle.Name, clibridge.Name}

func lines(from, to int) string {
	var text strings.Builder
	for n := from; n <= to; n++ {
		fmt.Fprintln(&text, n)
	}
	return text.String()
}

func TestOutputSurvivesCutStreamsAndAnotherWorker(t *testing.T) {
	vendors.Each(t, append([]string{clibridge.Name}, vendors.Hosted...), func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		w.Set(func(traps *standin.Traps) { traps.CutStreamsAt = []int{7, 8, 150} })
		gate := filepath.Join(t.TempDir(), "go")
		run := w.Start(t, w.NewEnvironment(t), contract.TurnInput{Prompt: "seq 100; " + meshtest.Gate(gate) + "; seq 101 200"})
		w.ReadUntil(t, run, "100\n")
		w.stopWorker()
		testkit.Must(t, os.WriteFile(gate, nil, 0o600))
		w.StartWorker(t, w.Open())
		_, result := w.Finish(t, run)
		testkit.Equal(t, "the stored text", w.Stored(t, run).Text(), lines(1, 200))
		if slices.Contains(withOwnAgents, name) {
			testkit.Equal(t, "usage", [2]int64{result.Usage.InputTokens, result.Usage.OutputTokens}, [2]int64{7, 200})
			testkit.Equal(t, "runs, and cuts left", [2]int{len(w.Runs.Launched()), len(w.Traps().CutStreamsAt)}, [2]int{1, 0})
		}
	})
}

func TestStreamWithNoOutcomeIsJudgedByStatus(t *testing.T) {
	want := map[string]string{tangle.Name: "completed  half\n", clibridge.Name: "failed interrupted half\n"}
	vendors.Each(t, withOwnAgents, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		w.Set(func(traps *standin.Traps) { traps.NoOutcome = true })
		_, result := w.Finish(t, w.Start(t, w.NewEnvironment(t), contract.TurnInput{Prompt: "echo half"}))
		testkit.Equal(t, "result", fmt.Sprint(result.Status, " ", result.Reason, " ", result.Text), want[name])
		testkit.Equal(t, "runs", len(w.Runs.Launched()), 1)
	})
}

func TestOwnAgentsFailTimeOutAndEndWithTheirEnvironment(t *testing.T) {
	vendors.Each(t, withOwnAgents, func(t *testing.T, name string) {
		w := start(t, vendors.Start(t, name, standin.Settle))
		id := w.NewEnvironment(t)
		_, result := w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: "exit 3"}))
		testkit.Equal(t, "a failure", fmt.Sprint(result.Reason, ": ", result.Error), "agent_failed: the agent exited with status 3")
		_, result = w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: "sleep 600", Timeout: 300}))
		testkit.Equal(t, "a timeout", result.Reason, contract.ReasonTimeout)

		run := w.Start(t, id, contract.TurnInput{Prompt: "echo begun; sleep 600"})
		w.ReadUntil(t, run, "begun")
		_, err := w.Destroy(testkit.Context(t), id)
		testkit.Must(t, err)
		_, result = w.Finish(t, run)
		testkit.Equal(t, "a destroy", result.Reason, contract.ReasonDestroyed)
		testkit.Eventually(t, "the provider's run has ended", func() bool {
			_, status, _ := w.Runs.Launched()[2].State()
			return status != ""
		})
	})
}

func TestBridgeAdmitsARunOnceAndRefusesInItsOwnWords(t *testing.T) {
	t.Parallel()
	w := start(t, vendors.Start(t, clibridge.Name, 0))
	id := w.NewEnvironment(t)
	w.Set(func(traps *standin.Traps) {
		traps.Throttle, traps.RetryAfter, traps.LoseCreateReplies = 1, time.Second, 1
	})
	_, result := w.Finish(t, w.Start(t, id, contract.TurnInput{Prompt: "echo ok"}))
	testkit.Equal(t, "text, runs and early requests", fmt.Sprint(result.Text, len(w.Runs.Launched()), w.EarlyRequests()), "ok\n1 0")

	reply, err := w.SendTurn(t, id, `{"prompt":"x","providerOptions":{"backend":{"type":"codex"}}}`)
	testkit.Must(t, err)
	_, result = w.Finish(t, reply.ControlRef.RunID)
	want := "start_failed: provider cli-bridge refused with status 404: no backend matches codex"
	testkit.Equal(t, "a refusal", fmt.Sprint(result.Reason, ": ", result.Error), want)
}
