//go:build integration

package mesh

import (
	"context"
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestAgentOutcomes(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	stop := m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, "")
	outcome := func(t *testing.T, run string) string {
		t.Helper()
		_, result := m.Finish(t, run)
		return fmt.Sprint(result.Status, " ", result.Reason, " ", result.Success)
	}
	const completed, blocked, cancelled = "completed  true", "failed permission_denied false", "cancelled requested false"
	const readFile = `update {"sessionUpdate":"tool_call","toolCallId":"read","status":"completed"}`

	// withTakeover replaces the worker after it has read the agent's reply, and before it has ended the log.
	withTakeover := func(cause func()) {
		answers := m.Provider.Calls(meshtest.AfterAnswer)
		m.Provider.On(meshtest.AfterAnswer, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		cause()
		testkit.Eventually(t, "the agent has answered", func() bool { return m.Provider.Calls(meshtest.AfterAnswer) > answers })
		stop()
		m.Provider.On(meshtest.AfterAnswer, nil)
		stop = m.StartWorker(t, m.Provider)
	}
	directly := func(cause func()) { cause() }

	t.Run("a cancel that is answered with end_turn", func(t *testing.T) {
		for _, carryOut := range []func(func()){directly, withTakeover} {
			run := m.Start(t, id, prompt("stubborn"))
			m.ReadUntil(t, run, "waiting")
			carryOut(func() {
				_, err := m.Cancel(t.Context(), contract.CancelRequest{RunID: run})
				testkit.Must(t, err)
			})
			testkit.Equal(t, "outcome", outcome(t, run), cancelled)
		}
	})

	t.Run("a tool that is denied without asking", func(t *testing.T) {
		for script, want := range map[string]string{
			"quit bash":                               blocked,
			"ask bash\nsay I cannot":                  blocked,
			"ask bash\n" + readFile:                   blocked,
			"ask bash\n" + readFile + "\nsay Read it": completed,
		} {
			testkit.Equal(t, script, outcome(t, m.Start(t, id, prompt(script))), want)
		}
	})

	t.Run("a tool that its user denies", func(t *testing.T) {
		for script, want := range map[string]string{"quit bash": blocked, "ask bash\nsay Very well": completed} {
			for _, carryOut := range []func(func()){directly, withTakeover} {
				run := m.Start(t, id, meshtest.Asking(script))
				request := m.AwaitRequest(t, run, 1)
				carryOut(func() { m.Grant(t, request, contract.GrantDeny) })
				testkit.Equal(t, script, outcome(t, run), want)
			}
		}
	})

	t.Run("an agent that stops before it has finished", func(t *testing.T) {
		for _, reason := range []string{"max_tokens", "refusal", "cancelled"} {
			run := m.Start(t, id, prompt(`print {"jsonrpc":"2.0","id":7,"result":{"stopReason":"`+reason+`"}}`))
			testkit.Equal(t, reason, outcome(t, run), "failed agent_failed false")
		}
	})

	t.Run("a notice is a warning, and no part of the text", func(t *testing.T) {
		log, result := m.Finish(t, m.Start(t, id, prompt("notice The model is old\nsay done")))
		testkit.Equal(t, "warnings", log.Warnings(), []contract.Warning{{Code: "agent_notice", Message: "The model is old"}})
		testkit.Equal(t, "text", result.Text, "done")
	})
}
