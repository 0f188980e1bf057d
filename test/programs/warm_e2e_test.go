//go:build e2e

package programs

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// agentProcess returns the name and the id of the one agent's process that the sandbox has.
func (s *presetSession) agentProcess(t *testing.T) string {
	t.Helper()
	processes := strings.Fields(s.Shell(t, s.environment, "cd ~/.agentmesh/turns; grep -H . */.pid"))
	if len(processes) != 1 {
		t.Fatalf("want one agent, but the sandbox has %q", processes)
	}
	return processes[0]
}

// One conversation with each preset, in one process: follow-ups, an interrupt, and a mesh that is killed between turns and during one.
func TestE2EPresetsStayWarm(t *testing.T) {
	t.Parallel()
	for _, agent := range preset.All() {
		t.Run(agent.Name, func(t *testing.T) {
			t.Parallel()
			facts := factsOf[agent.Name]
			s := startPreset(t, agent.Name, facts.basePath)
			model := fmt.Sprintf(`"model":%q`, facts.models[0])
			say := func(prompt, answer string, cost int64) presetTurn {
				t.Helper()
				turn := s.run(t, prompt, model, "{}", costing(modeltest.Say(answer), cost))
				testkit.Equal(t, "the answer", turn.Text, answer)
				checkCost(t, turn, cost)
				return turn
			}
			say("Remember quince.", "First answer.", 1)
			process := s.agentProcess(t)
			say("Remember medlar.", "Second answer.", 2)
			testkit.Equal(t, "the process of a follow-up", s.agentProcess(t), process)

			s.model.Script(facts.shell("echo $$ >begun; exec sleep 600"))
			long := s.start(t, "Take your time.", model, "{}", true)
			s.Grant(t, s.AwaitRequest(t, long, 1), contract.GrantAllowOnce)
			s.Shell(t, s.environment, "until [ -s begun ]; do sleep 0.05; done")
			s.interrupts = true
			steered := say("No, stop.", "Stopped.", 3)
			s.interrupts = false
			testkit.Contains(t, "the history after an interrupt", steered.requests[0].Conversation(),
				"quince", "First answer.", "medlar", "Second answer.", "Take your time.", "No, stop.")
			_, result := s.Finish(t, long)
			testkit.Equal(t, "the interrupted turn", fmt.Sprint(result.Status, " ", result.Reason), "cancelled superseded")
			s.Shell(t, s.environment, "while kill -0 $(cat begun); do sleep 0.05; done")
			if agent.Name == "codex" { // It leaves the command running, which only its exit stops.
				process = s.agentProcess(t)
			}
			testkit.Equal(t, "the process after an interrupt", s.agentProcess(t), process)

			// A turn fails the test if the model gets more requests than it has steps.
			restart := func() {
				s.kill(t)
				s.devMesh.run(t, s.flags...)
			}
			restart()
			gate, command := make(chan struct{}), facts.shell("echo ran >>runs")
			asked := len(s.model.Requests())
			end := s.begin(t, "Go on.", model, `{}`,
				modeltest.Step{Text: []string{"Before "}, Gate: gate, Later: []string{"and after. "}, Call: command.Call},
				modeltest.Say("Last answer."))
			testkit.Eventually(t, "the model is called", func() bool {
				return slices.ContainsFunc(s.model.Requests()[asked:], func(r modeltest.Request) bool { return !isAside(r) })
			})
			restart()
			close(gate)
			last := end()
			testkit.Equal(t, "text and runs", last.Text+s.Shell(t, s.environment, "cat runs"), "Before and after. Last answer.ran\n")
			testkit.Equal(t, "the process after five turns", s.agentProcess(t), process)

			// The agent has not exited, so this shows that it saves each answer before it says that the turn is over.
			saved := say("And rowan.", "Saved answer.", 4)
			_, err := s.Restore(testkit.Context(t), contract.RestoreRequest{EnvironmentID: s.environment, SnapshotID: saved.SnapshotID})
			testkit.Must(t, err)
			testkit.Contains(t, "the history in the snapshot", say("What now?", "Restored.", 5).requests[0].Conversation(),
				"quince", "Stopped.", "Last answer.", "rowan", "Saved answer.")
		})
	}
}
