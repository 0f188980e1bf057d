//go:build integration

package mesh

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestQuestionsAndPlans(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, `,"secrets":{"KEY":"the-planted-value"}`)
	// answered returns the result of a turn whose one request gets this answer.
	answered := func(t *testing.T, script string, outcome contract.Outcome, data string) contract.Result {
		t.Helper()
		run := m.Start(t, id, meshtest.Consulting(script))
		testkit.Equal(t, "status", meshtest.Answer(t, m.User, m.AwaitRequest(t, run, 1), outcome, data).Status, contract.RespondAccepted)
		_, result := m.Finish(t, run)
		return result
	}

	t.Run("an answer that does not fit leaves the question open", func(t *testing.T) {
		run := m.Start(t, id, meshtest.Consulting("question Who are you?"))
		request := m.AwaitRequest(t, run, 1)
		testkit.Equal(t, "request", []string{request.Kind, request.Title}, []string{"question", "Who are you?"})
		for data, rule := range map[string]string{
			`{}`:                         "name is required",
			`{"name":"A"}`:               "at least 2 characters",
			`{"name":"Ada","count":1.5}`: "whole number",
			`{"name":"Ada","extras":["docs","tests","types"]}`: "at most 2 choices",
		} {
			reply := meshtest.Answer(t, m.User, request, contract.OutcomeAccepted, data)
			testkit.Equal(t, data, reply.Status, contract.RespondInvalid)
			contains(t, reply.Message, rule)
		}
		testkit.Equal(t, "pending", pending(t, m, run), []contract.InteractionRequest{request})
		meshtest.Answer(t, m.User, request, contract.OutcomeAccepted,
			`{"name":"Ada","count":2.0,"colour":["red"],"extras":["docs"],"sure":false}`)
		_, result := m.Finish(t, run)
		testkit.Equal(t, "text", result.Text, `[accept {"colour":"red","count":2,"extras":["docs"],"name":"Ada","sure":false}]`)
	})

	t.Run("each outcome reaches the agent", func(t *testing.T) {
		for _, c := range []struct {
			script     string
			outcome    contract.Outcome
			data, text string
		}{
			{"question Why?", contract.OutcomeDeclined, "", "[decline]"},
			{"question Why?", contract.OutcomeCancelled, "", "[cancel]"},
			{"plan Do it", contract.OutcomeAccepted, "", "[manual]"},
			{"plan Do it", contract.OutcomeAccepted, `{"mode":["auto"],"feedback":" "}`, "[auto]"},
			{"plan Do it", contract.OutcomeAccepted, `{"mode":["auto"],"feedback":"use Go"}`, "[rejected: use Go]"},
			{"plan Do it", contract.OutcomeDeclined, "", "[rejected]"},
			{"plan1 Do it", contract.OutcomeAccepted, "", "[approved]"},
			{"plan1 Do it\nsay more", contract.OutcomeDeclined, "", ""},
		} {
			result := answered(t, c.script, c.outcome, c.data)
			testkit.Equal(t, c.script+c.data, []any{result.Status, result.Text}, []any{contract.TurnCompleted, c.text})
		}
	})

	t.Run("a plan too long for its request is whole in the turn's text", func(t *testing.T) {
		plan := strings.Repeat("step ", 5000) + "last"
		testkit.Equal(t, "text", answered(t, "plan "+plan, contract.OutcomeAccepted, "").Text, plan+"\n[manual]")
	})

	t.Run("a kind that the turn has not enabled is not raised", func(t *testing.T) {
		testkit.Equal(t, "a question", outline(t, m, m.Start(t, id, meshtest.Asking("question Why?"))),
			[]string{"warning interaction_declined", "text [decline]", "completed"})
		log, result := m.Finish(t, m.Start(t, id, prompt("plan1 Do it")))
		testkit.Equal(t, "a plan", []any{len(log.Requests()), result.Reason}, []any{0, contract.ReasonPermissionDenied})
		contains(t, log.Warnings()[0].Message, "interactions.plan")

		run := m.Start(t, id, meshtest.Asking("plan Do it"))
		request := m.AwaitRequest(t, run, 1)
		testkit.Equal(t, "with only permissions, the kind", request.Kind, contract.InteractionPermission)
		m.Grant(t, request, contract.GrantAllowSession)
		_, result = m.Finish(t, run)
		testkit.Equal(t, "text", result.Text, "[manual]")
		testkit.Equal(t, "that grant approves no plan", answered(t, "plan Do it", contract.OutcomeDeclined, "").Text, "[rejected]")
	})

	t.Run("secrets are masked before a request is stored", func(t *testing.T) {
		form := `{"mode":"form","message":"$KEY?","requestedSchema":{"properties":{"$KEY":{"type":"string","enum":["a","$KEY"]}}}}`
		run := m.Start(t, id, meshtest.Consulting("elicit "+form+"\nplan Use $KEY"))
		question := m.AwaitRequest(t, run, 1)
		testkit.Equal(t, "the stored question", pending(t, m, run), []contract.InteractionRequest{question.WithDigest()})
		testkit.Equal(t, "title", question.Title, "[secret]?")
		meshtest.Answer(t, m.User, question, contract.OutcomeAccepted, `{"_1":["_2"]}`)
		plan := m.AwaitRequest(t, run, 2)
		testkit.Equal(t, "the stored plan", pending(t, m, run)[0].Body, "Use [secret]")
		meshtest.Answer(t, m.User, plan, contract.OutcomeAccepted, "")
		_, result := m.Finish(t, run)
		testkit.Equal(t, "what the agent got", result.Text, `[accept {"[secret]":"[secret]"}][manual]`)
	})

	t.Run("a request ends with a cancel, or when the agent takes it back", func(t *testing.T) {
		for _, script := range []string{"question Why?", "plan Do it"} {
			run := m.Start(t, id, meshtest.Consulting(script))
			request := m.AwaitRequest(t, run, 1)
			_, err := m.Cancel(t.Context(), contract.CancelRequest{RunID: run})
			testkit.Must(t, err)
			events := outline(t, m, run)
			testkit.Equal(t, script, []any{slices.Contains(events, "withdrawn"), events[len(events)-1]}, []any{true, "cancelled"})
			testkit.Equal(t, "status", meshtest.Answer(t, m.User, request, contract.OutcomeDeclined, "").Status, contract.RespondCancelled)
		}
		run := m.Start(t, id, meshtest.Consulting("hasty Why?\nsh "+meshtest.Gate("go")+"\nsay on"))
		m.AwaitRequest(t, run, 1)
		m.Shell(t, id, "touch ~/hasty")
		testkit.Eventually(t, "the question has ended", func() bool { return len(pending(t, m, run)) == 0 })
		m.Shell(t, id, "touch go")
		testkit.Equal(t, "events", outline(t, m, run), []string{"interaction", "withdrawn", "text on", "completed"})
	})

	t.Run("a request expires", func(t *testing.T) {
		started, err := m.Client.Start(t.Context(), contract.StartTurnRequest{
			EnvironmentID: id, Turn: meshtest.Consulting("question Why?\nplan1 Do it"), InteractionTimeout: 50,
		})
		testkit.Must(t, err)
		_, result := m.Finish(t, started.ControlRef.RunID)
		testkit.Equal(t, "result", []any{result.Text, result.Reason}, []any{"[decline]", contract.ReasonPermissionDenied})
		contains(t, result.Error, "interactionTimeoutMs")
	})

	t.Run("a list of things to do", func(t *testing.T) {
		log, _ := m.Finish(t, m.Start(t, id, prompt("todo +read, >write, test")))
		at := slices.IndexFunc(log, func(e contract.Event) bool { return e.Type == contract.EventPlanUpdated })
		testkit.Equal(t, "data", log[at].Data, json.RawMessage(`{"entries":[{"content":"read","priority":"medium","status":"completed"},`+
			`{"content":"write","priority":"medium","status":"in_progress"},{"content":"test","priority":"medium","status":"pending"}]}`))
		testkit.Equal(t, "the event before it", log[at-1].Type, contract.EventRaw)
	})
}

func TestQuestionsAndPlansOutliveTheirWorkers(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	stop := m.StartWorker(t, m.Provider)
	restart := func(meanwhile func()) {
		stop()
		meanwhile()
		stop = m.StartWorker(t, m.Provider)
	}
	run := m.Start(t, agentEnvironment(t, m, ""), meshtest.Consulting("question Who?\nplan First\nplan Second"))
	question := m.AwaitRequest(t, run, 1)
	restart(func() {})
	meshtest.Answer(t, m.User, question, contract.OutcomeAccepted, `{"name":"Ada","colour":["red"]}`)
	first := m.AwaitRequest(t, run, 2)
	restart(func() { meshtest.Answer(t, m.User, first, contract.OutcomeAccepted, `{"feedback":"shorter"}`) })
	second := m.AwaitRequest(t, run, 3)
	restart(func() { meshtest.Answer(t, m.User, second, contract.OutcomeAccepted, `{"mode":["auto"]}`) })
	log, result := m.Finish(t, run)
	testkit.Equal(t, "text", result.Text, `[accept {"colour":"red","name":"Ada"}][rejected: shorter][auto]`)
	testkit.Equal(t, "requests", log.Requests(), []contract.InteractionRequest{question, first, second})
}
