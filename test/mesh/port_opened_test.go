//go:build integration

package mesh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// opening returns a piece of shell that leaves a server on a port, and ends once that listens.
func opening(port int) string {
	file := fmt.Sprint("up-", port)
	return fmt.Sprintf("listen %d %s >/dev/null 2>&1 & %s; ", port, file, meshtest.Gate(file))
}

func TestTurnAnnouncesThePortsThatItOpens(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	sandboxtest.InstallSelf(t, m.Dir, sandboxtest.ListenName)
	stopWorker := m.StartWorker(t, m.Provider)
	opened := func(id, text string) []int {
		log, result := m.Finish(t, m.Start(t, id, prompt(text)))
		testkit.Equal(t, "the outcome", result.Status, contract.TurnCompleted)
		return log.OpenedPorts()
	}
	port := testkit.ReservePort(t, 1, 2, 3, 4)
	id := m.NewThrowaway(t)
	testkit.Equal(t, "by a short turn", opened(id, opening(port)), []int{port})
	testkit.Equal(t, "by the next one", opened(id, "true"), nil)
	testkit.Equal(t, "by an agent", opened(agentEnvironment(t, m, ""), "sh "+opening(port+1)), []int{port + 1})

	// One port is announced by the first worker, before the turn has any output. The other opens while there is no worker.
	run := m.Start(t, id, prompt(opening(port+2)+meshtest.Gate("second")+"; "+opening(port+3)+"echo done"))
	var seen meshtest.Transcript
	seen.Read(t, m.Readers()["turn.follow"], run, func(log meshtest.Transcript) bool { return len(log.OpenedPorts()) > 0 })
	stopWorker()
	sandbox := sandboxOf(t, m.Store(t), m.Dir, id)
	testkit.Must(t, os.WriteFile(sandbox+"/workspace/second", nil, 0o644))
	testkit.Eventually(t, "the second port listens", func() bool {
		_, err := os.Stat(fmt.Sprint(sandbox, "/workspace/up-", port+3))
		return err == nil
	})
	m.StartWorker(t, m.Provider)
	log, result := m.Finish(t, run)
	testkit.Equal(t, "across a takeover", []any{log.OpenedPorts(), result.Text}, []any{[]int{port + 2, port + 3}, "done\n"})

	m.Provider.On(meshtest.BeforePorts, func(context.Context) error { return errors.New("no ports today") })
	testkit.Equal(t, "while looks fail", opened(id, opening(port+4)), nil)
	defer m.Provider.Hold(meshtest.BeforePorts)()
	testkit.Equal(t, "while looks hang", opened(id, "true"), nil)
}
