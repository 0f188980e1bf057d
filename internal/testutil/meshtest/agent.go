package meshtest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// Asking returns a turn of the session "s" whose agent may ask for permission.
func Asking(prompt string) contract.TurnInput {
	return contract.TurnInput{Prompt: prompt, SessionID: "s", Interactions: map[string]bool{contract.InteractionPermission: true}}
}

// AwaitRequest returns a turn's nth interaction, counting from 1.
func (u User) AwaitRequest(t testing.TB, runID string, n int) contract.InteractionRequest {
	t.Helper()
	var log Transcript
	log.Read(t, u.readPages, runID, func(log Transcript) bool { return len(log.Requests()) == n })
	if len(log.Requests()) < n {
		t.Fatalf("the turn ended after %d requests: %s", len(log.Requests()), log[len(log)-1].Data)
	}
	return log.Requests()[n-1]
}

// Grant answers a request for permission, and returns the reply's status.
func (u User) Grant(t testing.TB, request contract.InteractionRequest, grant string) contract.RespondStatus {
	t.Helper()
	answer := contract.RespondRequest{RunID: request.Binding.RunID, Response: contract.NewGrant(request.ID, grant)}
	reply, err := u.Respond(testkit.Context(t), answer)
	testkit.Must(t, err)
	return reply.Status
}

func collect[T any](tr Transcript, pick func(contract.Event) (T, bool)) (picked []T) {
	for _, event := range tr {
		if value, ok := pick(event); ok {
			picked = append(picked, value)
		}
	}
	return picked
}

// Requests returns the turn's interactions.
func (tr Transcript) Requests() []contract.InteractionRequest {
	return collect(tr, contract.Event.Interaction)
}

// Warnings returns the turn's warnings.
func (tr Transcript) Warnings() []contract.Warning { return collect(tr, contract.Event.Warning) }

// ModelCalls returns the data of the usage events.
func (tr Transcript) ModelCalls() []contract.ModelCall { return collect(tr, contract.Event.ModelCall) }

// OpenedPorts returns the ports that were announced, in order.
func (tr Transcript) OpenedPorts() []int { return collect(tr, contract.Event.PortOpened) }

// Outline returns a line for each event, with what matters most about it. It leaves out raw events, and those of usage,
// which have no fixed place among the others.
func (tr Transcript) Outline() []string {
	return collect(tr, func(event contract.Event) (string, bool) {
		tool, isTool := event.Tool()
		end, isEnd := event.InteractionEnd()
		warning, isWarning := event.Warning()
		result, isResult := event.Result()
		switch {
		case event.Text() != "":
			return "text " + event.Text(), true
		case event.Reasoning() != "":
			return "reasoning " + event.Reasoning(), true
		case isTool:
			return fmt.Sprint("tool ", tool.Tool, " ", tool.State.Status), true
		case isEnd && end.Response != nil:
			return "answered " + end.Response.Grant(), true
		case isEnd:
			return end.Reason, true
		case isWarning:
			return "warning " + warning.Code, true
		case isResult:
			return string(result.Status), true
		default:
			return event.Type, !slices.Contains([]string{contract.EventRaw, contract.EventStatus, contract.EventUsage}, event.Type)
		}
	})
}
