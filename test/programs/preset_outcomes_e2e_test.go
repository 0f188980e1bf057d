//go:build e2e

package programs

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// listeners prints the HTTP status of each TCP listener in a sandbox other than its proxy, and the path of each Unix one.
const listeners = `for port in $(awk '$4 == "0A" { sub(/.*:/, "", $2); print $2 }' /proc/net/tcp /proc/net/tcp6); do
	port=$((0x$port))
	[ $port = "${HTTP_PROXY##*:}" ] || curl -s --noproxy '*' -o /dev/null -w '%{http_code}\n' http://127.0.0.1:$port/session
done
awk '$4 == "00010000" { print $8 }' /proc/net/unix`

type toolEnd struct {
	Status, Error string
	ExitCode      *int
}

// toolEnds returns the last state of each tool call that has ended.
func toolEnds(t *testing.T, log meshtest.Transcript) (ends []toolEnd) {
	for _, event := range log {
		if tool, ok := event.Tool(); ok && tool.State.Status.Ended() {
			var data struct{ Part struct{ State toolEnd } }
			testkit.Must(t, json.Unmarshal(event.Data, &data))
			ends = append(ends, data.Part.State)
		}
	}
	return ends
}

// Each agent has its own way to say that a command failed, was aborted or was denied.
func TestE2EPresetOutcomes(t *testing.T) {
	t.Parallel()
	for _, agent := range preset.All() {
		t.Run(agent.Name, func(t *testing.T) {
			t.Parallel()
			facts := factsOf[agent.Name]
			s := startPreset(t, agent.Name, facts.basePath)
			model := fmt.Sprintf(`"model":%q`, facts.models[0])

			s.model.Script(costing(facts.shell("touch file; echo said-$((6*7)); exit 7"), 1),
				costing(facts.shell("touch begun; sleep 600"), 2))
			run := s.start(t, "Go.", model, "{}", true)
			s.Grant(t, s.AwaitRequest(t, run, 1), contract.GrantAllowOnce)
			s.Grant(t, s.AwaitRequest(t, run, 2), contract.GrantAllowOnce)
			s.Shell(t, s.environment, meshtest.Gate("begun"))
			open := strings.ReplaceAll(s.Shell(t, s.environment, listeners), "401\n", "")
			testkit.Equal(t, "listeners that need no password", open, "")
			_, err := s.Cancel(t.Context(), contract.CancelRequest{RunID: run})
			testkit.Must(t, err)
			log, result := s.Finish(t, run)
			testkit.Equal(t, "a cancelled turn", result.Status, contract.TurnCancelled)
			checkCost(t, presetTurn{Result: result}, 3)
			ends := toolEnds(t, log)
			if len(ends) != 2 {
				t.Fatalf("want two calls in %q", log.Outline())
			}
			testkit.Equal(t, "the calls that failed and were aborted", []string{ends[0].Status, ends[1].Status}, []string{"error", "error"})
			testkit.Equal(t, "exit code", ends[0].ExitCode, new(7))
			testkit.Contains(t, "the error", ends[0].Error, "status 7", "said-42")

			s.id = "second"
			givingUp := modeltest.Say("I am not allowed to.") // Not every agent asks for this, so no later turn may get it.
			givingUp.When = func(r modeltest.Request) bool { return strings.Contains(r.Conversation(), "touch denied") }
			s.model.Script(facts.shell("touch denied"), givingUp)
			_, result = s.Finish(t, s.start(t, "Go.", model, "{}", false))
			testkit.Equal(t, "a turn that may not ask", fmt.Sprint(result.Status, " ", result.Reason), "failed permission_denied")

			s.checkBudget(t, facts, model)
			s.checkCostOfADestroyedTurn(t, facts, model)
		})
	}
}

const allowAll = `{"permissions":{"*":"allow"}}`

// checkBudget has the agent loop, and kills the whole mesh while the model's second reply is under way.
func (s *presetSession) checkBudget(t *testing.T, facts presetFacts, model string) {
	t.Helper()
	looping := func(r modeltest.Request) bool { return strings.Contains(r.Conversation(), "Loop.") }
	gate, earlier := make(chan struct{}), len(s.model.Requests())
	for i := range 10 {
		step := costing(facts.shell(fmt.Sprint("echo ", i)), 1)
		if step.When = looping; i == 1 {
			step.Gate = gate
		}
		s.model.Script(step)
	}
	replies := func() int64 { return int64(len(slices.DeleteFunc(s.model.Requests()[earlier:], isAside))) }
	s.id, s.budget = "looping", contract.Budget{MaxModelCalls: 5}
	run := s.start(t, "Loop.", model, allowAll, false)
	testkit.Eventually(t, "the second reply is under way", func() bool { return replies() == 2 })
	s.kill(t)
	close(gate)
	s.devMesh.run(t, s.flags...)

	log, result := s.Finish(t, run)
	testkit.Equal(t, "a looping turn", fmt.Sprint(result.Status, " ", result.Reason), "failed budget_exceeded")
	counts := []int{len(s.model.Requests()) - earlier, int(result.ModelCalls), len(log.ModelCalls())}
	testkit.Equal(t, "the model's requests, the result's calls, and their events", counts, []int{5, 5, 5})
	checkCost(t, presetTurn{Result: result}, replies())
}

func (s *presetSession) checkCostOfADestroyedTurn(t *testing.T, facts presetFacts, model string) {
	t.Helper()
	s.id, s.budget = "destroyed", contract.Budget{}
	s.model.Script(costing(facts.shell("touch doomed; sleep 600"), 7))
	run := s.start(t, "Go.", model, "{}", true)
	s.Grant(t, s.AwaitRequest(t, run, 1), contract.GrantAllowOnce)
	s.Shell(t, s.environment, meshtest.Gate("doomed"))
	_, err := s.Destroy(t.Context(), s.environment)
	testkit.Must(t, err)
	_, result := s.Finish(t, run)
	testkit.Equal(t, "reason", result.Reason, contract.ReasonDestroyed)
	checkCost(t, presetTurn{Result: result}, 7)
}
