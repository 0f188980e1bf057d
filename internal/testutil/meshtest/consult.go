package meshtest

import (
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Consulting returns a turn of the session "s" whose agent may ask for permission, ask questions and offer plans.
func Consulting(prompt string) contract.TurnInput {
	turn := Asking(prompt)
	turn.Interactions[contract.InteractionQuestion], turn.Interactions[contract.InteractionPlan] = true, true
	return turn
}

// Answer has a user answer a request of any kind. The data is a JSON object, or "".
func Answer(t testing.TB, u User, request contract.InteractionRequest, outcome contract.Outcome, data string) contract.RespondReply {
	t.Helper()
	response := contract.InteractionResponse{ID: request.ID, Outcome: outcome}
	if data != "" {
		response.Data = []byte(data)
	}
	reply, err := u.Respond(testkit.Context(t), contract.RespondRequest{RunID: request.Binding.RunID, Response: response})
	testkit.Must(t, err)
	return reply
}

// Plans returns each state of the agent's list of things to do.
func (tr Transcript) Plans() [][]contract.PlanEntry { return collect(tr, contract.Event.Plan) }
