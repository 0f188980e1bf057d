//go:build integration

package remote

import (
	"strconv"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// A provider without a gateway gives the agent the model's own key, so only an agent that gets none stays warm there.
func TestWarmAgentsOnVendors(t *testing.T) {
	vendors.Each(t, withSpool, func(t *testing.T, name string) {
		dir := t.TempDir()
		sandboxtest.InstallSelf(t, dir, agenttest.Name)
		w := start(t, vendors.Start(t, name, standin.Settle), func(m *meshtest.Mesh) {
			programs := local.AgentsDir(local.Config{Dir: dir}) + "/bin"
			m.WorkerConfig.Agents = []string{"scripted=PATH=" + programs + ":$PATH " + agenttest.Name + " resume"}
		})
		id := w.NewEnvironmentFor(t, contract.CreateRequest{Input: contract.CreateInput{Backend: "scripted"}})
		var turns int
		pidOf := func(model contract.BackendModel) string {
			t.Helper()
			turn := contract.TurnInput{Prompt: "sh echo $PPID\nhistory", SessionID: "s", Timeout: 600_000}
			turn.ProviderOptions.Backend = &contract.BackendOptions{Model: model}
			_, result := w.Finish(t, w.Start(t, id, turn))
			pid, history, _ := strings.Cut(result.Text, "\n")
			testkit.Equal(t, "history", result.Error+history, strconv.Itoa(turns))
			turns++
			return pid
		}
		runs := func(pid string) bool {
			return w.Shell(t, id, "grep -qs 'State:.[RST]' /proc/"+pid+"/status; echo $?") == "0\n"
		}

		first := pidOf(contract.BackendModel{})
		w.stopWorker()
		w.StartWorker(t, w.Open())
		testkit.Equal(t, "the process under another worker", pidOf(contract.BackendModel{}), first)

		_, err := w.Stop(testkit.Context(t), id)
		testkit.Must(t, err)
		testkit.Equal(t, "it runs after a wake", runs(first), false)
		withKey := pidOf(contract.BackendModel{BaseURL: "http://model.test", APIKey: "real-key"})
		testkit.Equal(t, "an agent with a key runs", runs(withKey), false)
	})
}
