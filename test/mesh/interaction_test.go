//go:build integration

package mesh

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func pending(t *testing.T, m *meshtest.Mesh, run string) []contract.InteractionRequest {
	t.Helper()
	turn, err := m.Turn(t.Context(), run)
	testkit.Must(t, err)
	return turn.PendingInteractions
}

func TestInteractions(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, "")
	respond := func(t *testing.T, command contract.RespondRequest) contract.RespondReply {
		t.Helper()
		reply, err := m.OverHTTP(t).Respond(t.Context(), command)
		testkit.Must(t, err)
		got := []any{reply.OperationID, reply.Binding, reply.CommandDigest}
		testkit.Equal(t, "the echo", got, []any{command.OperationID, *command.Binding, command.CommandDigest})
		return reply
	}

	t.Run("the statuses of an answer", func(t *testing.T) {
		run := m.Start(t, id, meshtest.Asking("ask bash"))
		request := m.AwaitRequest(t, run, 1)
		testkit.Equal(t, "digest", request.WithDigest(), request)
		subject := contract.InteractionSubject{Type: "tool", ToolName: "bash", Input: json.RawMessage(`{"command":"make"}`)}
		testkit.Equal(t, "subject", *request.Subject, subject)
		allow, deny := contract.NewGrant(request.ID, contract.GrantAllowOnce), contract.NewGrant(request.ID, contract.GrantDeny)

		for want, alter := range map[string]func(*contract.InteractionRequest, *contract.InteractionResponse){
			"unknown_run": func(r *contract.InteractionRequest, _ *contract.InteractionResponse) { r.Binding.RunID += "x" },
			"binding_mismatch env": func(r *contract.InteractionRequest, _ *contract.InteractionResponse) {
				r.Binding.EnvironmentID += "x"
			},
			"binding_mismatch ses": func(r *contract.InteractionRequest, _ *contract.InteractionResponse) { r.Binding.SessionID += "x" },
			"binding_mismatch digest": func(r *contract.InteractionRequest, _ *contract.InteractionResponse) {
				r.Title += "x"
				*r = r.WithDigest()
			},
			"unknown_interaction": func(r *contract.InteractionRequest, _ *contract.InteractionResponse) {
				r.Binding.InteractionID = "a.* >"
			},
			"invalid_response field": func(_ *contract.InteractionRequest, a *contract.InteractionResponse) {
				a.Data = []byte(`{"grant":["deny"],"x":1}`)
			},
			"invalid_response scope": func(_ *contract.InteractionRequest, a *contract.InteractionResponse) {
				*a = contract.NewGrant(a.ID, "allow_always")
			},
		} {
			altered, answer := request, allow
			alter(&altered, &answer)
			reply := respond(t, contract.NewRespondRequest("op", altered, answer))
			testkit.Equal(t, want, []any{string(reply.Status), reply.Message != ""}, []any{strings.Fields(want)[0], true})
		}
		foreign := m.As(t, natstest.OtherTenant).Grant(t, request, contract.GrantAllowOnce)
		testkit.Equal(t, "for another tenant", foreign, contract.RespondUnknownRun)
		forged := contract.NewRespondRequest("op", request, deny)
		forged.Response = allow
		_, err := m.Respond(t.Context(), forged)
		testkit.Equal(t, "field", testkit.Refused(t, err, contract.InvalidArgument).Field, "commandDigest")
		testkit.Equal(t, "still pending", pending(t, m, run), []contract.InteractionRequest{request})

		accepted := respond(t, contract.NewRespondRequest("op", request, allow))
		testkit.Equal(t, "status", accepted.Status, contract.RespondAccepted)
		testkit.Equal(t, "pending", len(pending(t, m, run)), 0)
		_, result := m.Finish(t, run)
		testkit.Equal(t, "text", result.Text, "[allowed]")
		testkit.Equal(t, "a repeat", respond(t, contract.NewRespondRequest("op", request, allow)), accepted)
		testkit.Equal(t, "later answers", []contract.RespondStatus{
			respond(t, contract.NewRespondRequest("new", request, allow)).Status,
			respond(t, contract.NewRespondRequest("new", request, deny)).Status,
			respond(t, contract.NewRespondRequest("op", request, deny)).Status,
		}, []contract.RespondStatus{contract.RespondAlreadySame, contract.RespondAlreadyDifferent, contract.RespondAlreadyDifferent})
	})

	t.Run("of racing answers the agent gets the accepted one", func(t *testing.T) {
		run := m.Start(t, id, meshtest.Asking("ask bash"))
		request := m.AwaitRequest(t, run, 1)
		grants, texts := []string{contract.GrantAllowOnce, contract.GrantDeny}, []string{"[allowed]", "[rejected]"}
		statuses, _ := race(20, func(i int) (contract.RespondStatus, error) { return m.Grant(t, request, grants[i%2]), nil })
		_, result := m.Finish(t, run)
		for i, status := range statuses {
			testkit.Equal(t, "accepted", status == contract.RespondAccepted, result.Text == texts[i%2])
		}
	})

	t.Run("two at once, and a cancel withdraws what is open", func(t *testing.T) {
		run := m.Start(t, id, meshtest.Asking("ask2 bash"))
		first, second := m.AwaitRequest(t, run, 1), m.AwaitRequest(t, run, 2)
		testkit.Equal(t, "pending", pending(t, m, run), []contract.InteractionRequest{first, second})
		m.Grant(t, second, contract.GrantAllowOnce)
		m.ReadUntil(t, run, "[allowed]")
		_, err := m.Cancel(t.Context(), contract.CancelRequest{RunID: run})
		testkit.Must(t, err)
		testkit.Equal(t, "status", m.Grant(t, first, contract.GrantAllowOnce), contract.RespondCancelled)
		events := outline(t, m, run)
		testkit.Equal(t, "the end", events[len(events)-3:], []string{"withdrawn", "tool bash error", "cancelled"})
	})

	t.Run("a grant for one session is none for another", func(t *testing.T) {
		for _, session := range []string{"one", "another"} {
			turn := meshtest.Asking("ask bash")
			turn.SessionID = session
			run := m.Start(t, id, turn)
			m.Grant(t, m.AwaitRequest(t, run, 1), contract.GrantAllowSession)
			m.Finish(t, run)
		}
	})

	t.Run("the sandbox is lost", func(t *testing.T) {
		run := m.Start(t, id, meshtest.Asking("ask bash"))
		request := m.AwaitRequest(t, run, 1)
		sandboxtest.Signal(t, sandboxtest.Sandboxes(t, m.Dir)[0], syscall.SIGKILL)
		m.Statuses(t, run, "failed")
		reply := respond(t, contract.NewRespondRequest("op", request, contract.NewGrant(request.ID, contract.GrantDeny)))
		testkit.Equal(t, "reply", []any{reply.Status, reply.Retryable}, []any{contract.RespondTransportFailure, new(false)})
	})
}

func TestUnansweredRequestIsDenied(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.WorkerConfig.InteractionTimeout = 100 * time.Millisecond
	m.StartWorker(t, m.Provider)
	run := m.Start(t, agentEnvironment(t, m, ""), meshtest.Asking("ask bash"))
	want := []string{"tool bash pending", "interaction", "expired", "tool bash error", "text [rejected]", "completed"}
	testkit.Equal(t, "events", outline(t, m, run), want)
	request := m.AwaitRequest(t, run, 1)
	testkit.Equal(t, "timeout", request.Timeout, 100)
	testkit.Equal(t, "status", m.Grant(t, request, contract.GrantAllowOnce), contract.RespondExpired)
}
