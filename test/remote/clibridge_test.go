//go:build integration || e2e

package remote

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	bridgestandin "github.com/agentmesh/agentmesh/internal/testutil/standin/clibridge"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// startBridge returns a mesh and an environment whose create has the given members besides its backend.
func startBridge(t *testing.T, members string) (*vendorMesh, string) {
	t.Parallel()
	w := start(t, bridgestandin.Start(t))
	created, err := w.SendCreate(t, `{"input":{"backend":"claude-code"`+members+`}}`)
	testkit.Must(t, err)
	return w, created.Environment.ID
}

// summary runs a turn to its end, and returns its status, its reason and its text.
func (w *vendorMesh) summary(t *testing.T, environmentID string, turn contract.TurnInput) string {
	t.Helper()
	_, result := w.Finish(t, w.Start(t, environmentID, turn))
	return strings.Join(strings.Fields(fmt.Sprint(result.Status, " ", result.Reason, " ", result.Text)), " ")
}

// The bridge admits 8 runs and queues 16.
func TestBridgeRunsEveryTurnOfACrowdOnce(t *testing.T) {
	w, id := startBridge(t, "")
	gate := filepath.Join(t.TempDir(), "go")
	var runs []string
	for i := range 25 {
		runs = append(runs, w.Start(t, id, contract.TurnInput{SessionID: fmt.Sprint(i), Prompt: meshtest.Gate(gate) + "; echo ok"}))
	}
	testkit.Eventually(t, "a turn has been turned away", func() bool { return w.TurnedAway.Load() > 0 })
	testkit.Must(t, os.WriteFile(gate, nil, 0o600))
	for _, run := range runs {
		_, result := w.Finish(t, run)
		testkit.Equal(t, "result", result.Error+result.Text, "ok\n")
	}
	testkit.Equal(t, "commands run", len(w.Runs.Launched()), len(runs))
}

func TestBridgeTurnThatTimesOutOfTheQueueIsSentAgainAndOutlivesItsWorker(t *testing.T) {
	w, id := startBridge(t, "")
	w.Set(func(traps *standin.Traps) { traps.HoldQueue, traps.Throttle = true, 1 })
	gate := filepath.Join(t.TempDir(), "go")
	run := w.Start(t, id, contract.TurnInput{Prompt: "echo begun; " + meshtest.Gate(gate) + "; echo ended"})
	turns := w.Store(t).Turns
	testkit.Eventually(t, "the mesh follows the queued run", func() bool {
		turn, err := turns.Get(t.Context(), w.Tenant, run)
		return err == nil && turn.Value.Status() == contract.TurnRunning
	})
	w.Set(func(traps *standin.Traps) { traps.HoldQueue = false })
	w.ReadUntil(t, run, "begun")
	w.stopWorker()
	testkit.Must(t, os.WriteFile(gate, nil, 0o600))
	w.StartWorker(t, w.Open())
	transcript, result := w.Finish(t, run)
	testkit.Equal(t, "text", result.Text, "begun\nended\n")
	testkit.Equal(t, "warnings and commands", [2]int{len(transcript.Warnings()), len(w.Runs.Launched())}, [2]int{1, 1})
}

func TestBridgeTurnThatWaitsForRoomCanTimeOut(t *testing.T) {
	w, id := startBridge(t, "")
	w.Set(func(traps *standin.Traps) { traps.Throttle = 1 })
	testkit.Equal(t, "result", w.summary(t, id, contract.TurnInput{Prompt: "echo ran", Timeout: 300}), "failed timeout")
	testkit.Equal(t, "commands run", len(w.Runs.Launched()), 0)
}

func TestBridgeSessionRefusesAnotherModel(t *testing.T) {
	w, id := startBridge(t, "")
	for _, step := range []struct{ session, model, want string }{
		{"a", "sonnet", "completed claude-code/sonnet"},
		{"a", "opus", "failed start_failed"},
		{"a", "sonnet", "completed claude-code/sonnet"},
		{"a", "", "completed claude-code/sonnet"},
		{"b", "opus", "completed claude-code/opus"},
	} {
		got := w.summary(t, id, contract.TurnInput{SessionID: step.session, Model: step.model, Prompt: "echo $MODEL"})
		testkit.Equal(t, fmt.Sprint(step), got, step.want)
	}
}

func TestBridgeModelAgreesWithTheProfile(t *testing.T) {
	w, id := startBridge(t, `,"profile":{"model":{"provider":"acme","default":"small"}}`)
	for model, want := range map[string]string{"": "acme/small", "large": "acme/large", "acme/large": "acme/large"} {
		got := w.summary(t, id, contract.TurnInput{SessionID: "with " + model + ".", Model: model, Prompt: "echo $MODEL"})
		testkit.Equal(t, "the model "+model, got, "completed claude-code/"+want)
	}
}

func TestBridgeDefaultsToAHarnessThatIsOnAndRefusesOneThatIsOff(t *testing.T) {
	w, _ := startBridge(t, "")
	testkit.Equal(t, "the default", w.summary(t, w.NewEnvironment(t), contract.TurnInput{Prompt: "echo $MODEL"}), "completed claude-code")
	_, err := w.SendCreate(t, `{"input":{"backend":"opencode"}}`)
	if message := testkit.Refused(t, err, contract.ProviderFailed).Message; !strings.Contains(message, "BRIDGE_BACKENDS") {
		t.Errorf("the refusal says %q", message)
	}
}

func TestBridgeLimitOnARunIsATimeout(t *testing.T) {
	w, id := startBridge(t, "")
	w.Set(func(traps *standin.Traps) { traps.RunLifetime = 100 * time.Millisecond })
	testkit.Equal(t, "result", w.summary(t, id, contract.TurnInput{Prompt: "sleep 600"}), "failed timeout")
}

func TestBridgeUsageIsOnlyWhatWasMeasured(t *testing.T) {
	w, id := startBridge(t, "")
	for backend, want := range map[string]*contract.Usage{"claude-code": {InputTokens: 7, OutputTokens: 1, Cost: 0.5}, "gemini": nil} {
		reply, err := w.SendTurn(t, id, `{"prompt":"echo a","providerOptions":{"backend":{"type":"`+backend+`"}}}`)
		testkit.Must(t, err)
		_, result := w.Finish(t, reply.ControlRef.RunID)
		testkit.Equal(t, "the usage of "+backend, result.Usage, want)
	}
}
