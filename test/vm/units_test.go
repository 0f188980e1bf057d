//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestUnits(t *testing.T) {
	m := newMesh(t, nil)
	id := m.NewEnvironment(t)

	t.Run("the services cannot read the operator's files", func(t *testing.T) {
		testkit.Equal(t, "readable", m.run(t, "cd /etc/agentmesh; for file in mesh/mesh.nk operator/*; do "+
			"runuser -u agentmesh -- test ! -r $file || echo $file; done"), "mesh/mesh.nk\n")
	})

	units := []string{"adapter-worker", "coordinator", "bridge", "nats@1"}
	for _, unit := range units {
		t.Run("a turn survives a restart of "+unit, func(t *testing.T) {
			prompt := fmt.Sprintf("echo %s >>starts; echo one; until [ -e %[1]s ]; do sleep 1; done; echo two", unit)
			run := m.Start(t, id, contract.TurnInput{Prompt: prompt})
			m.ReadUntil(t, run, "one")
			m.run(t, "systemctl restart agentmesh-"+unit)
			m.awaitReady(t)
			testkit.Must(t, m.OverHTTP(t).WriteFile(testkit.Context(t), id, unit, nil))
			transcript, result := m.Finish(t, run)
			testkit.Equal(t, "output", transcript.Text(), "one\ntwo\n")
			testkit.Equal(t, "success", result.Success, true)
		})
	}

	t.Run("no unit has failed", func(t *testing.T) {
		testkit.Equal(t, "failures", m.run(t, "journalctl --quiet --output cat --grep 'agentmesh-.*Failed with result' || true"), "")
	})

	t.Run("the mesh comes back from a reboot", func(t *testing.T) {
		m.shutDown(t)
		if console := m.console(); strings.Contains(console, "Waiting for process") {
			t.Errorf("a sandbox held up the shutdown:\n%s", console)
		}
		m.powerOn(t)
		m.awaitLoss(t, id)
		_, starts := m.Ran(t, id, "cat starts")
		testkit.Equal(t, "the turns that started", strings.Fields(starts), units)
		m.Ran(t, m.NewEnvironment(t), "true")
	})
}
