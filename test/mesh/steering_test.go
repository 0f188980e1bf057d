//go:build integration

package mesh

import (
	"fmt"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestInterrupt(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	s := warmSession{m, agentEnvironment(t, m, ""), "s"}
	pid := s.pid(t)
	running := m.Start(t, s.id, s.turn("stubborn"))
	beside := m.Start(t, s.id, contract.TurnInput{Prompt: "say beside\nsh " + meshtest.Gate("go"), SessionID: "other"})
	m.ReadUntil(t, running, "waiting")
	queued := m.Start(t, s.id, s.turn("sh touch stale"))

	request := contract.StartTurnRequest{EnvironmentID: s.id, Turn: s.turn("history"), Interrupt: true}
	request.Turn.TurnID = "correction"
	started, err := m.Client.Start(testkit.Context(t), request)
	testkit.Must(t, err)
	for _, run := range []string{running, queued} {
		_, result := m.Finish(t, run)
		testkit.Equal(t, "an earlier turn", fmt.Sprint(result.Status, " ", result.Reason), "cancelled superseded")
	}
	_, result := m.Finish(t, started.ControlRef.RunID)
	testkit.Equal(t, "process and history", result.Text, pid+"\n2")
	testkit.Equal(t, "files", m.Shell(t, s.id, "ls"), "")

	later := m.Start(t, s.id, s.turn("sh "+meshtest.Gate("go")))
	replayed, err := m.Client.Start(testkit.Context(t), request)
	testkit.Must(t, err)
	testkit.Equal(t, "creation", replayed.Creation, contract.Replayed)
	m.Shell(t, s.id, "touch go")
	for what, run := range map[string]string{"another session's turn": beside, "a turn that came before the replay": later} {
		_, result := m.Finish(t, run)
		testkit.Equal(t, what, result.Status, contract.TurnCompleted)
	}

	request.Turn = contract.TurnInput{Prompt: "say x"}
	_, err = m.Client.Start(testkit.Context(t), request)
	testkit.Equal(t, "without a session", testkit.Refused(t, err, contract.InvalidArgument).Field, "interrupt")
}

// A coordinator reads an interrupting turn, and acts on it only after a later one has interrupted that.
func TestALateInterruptStopsNoLaterTurn(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	stop := m.StartWorker(t, m.Provider)
	request := contract.StartTurnRequest{EnvironmentID: agentEnvironment(t, m, ""), Turn: prompt("say x"), Interrupt: true}
	request.Turn.SessionID = "s"
	stop()
	db, ctx := m.Store(t), testkit.Context(t)
	first, err := m.Client.Start(ctx, request)
	testkit.Must(t, err)
	stale, err := db.Turns.Get(ctx, m.Tenant, first.ControlRef.RunID)
	testkit.Must(t, err)
	second, err := m.Client.Start(ctx, request)
	testkit.Must(t, err)
	_, err = workflow.New(db).Turns.Drive(ctx, stale)
	testkit.Must(t, err)
	m.StartWorker(t, m.Provider)
	testkit.Equal(t, "the later turn", outline(t, m, second.ControlRef.RunID), []string{"text x", "completed"})
}

func TestAWaitingTurnLendsItsSlotInTheReserve(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.WorkerConfig.Slots = 4
	m.StartWorker(t, m.Provider)
	busy := m.NewEnvironment(t)
	for range 12 {
		m.Start(t, busy, prompt("echo >>begun; sleep 600"))
	}
	testkit.Eventually(t, "the burst has the slots", func() bool { return m.Shell(t, busy, "cat begun | wc -l") == "4\n" })
	other := m.As(t, natstest.OtherTenant)
	id := other.NewEnvironmentFor(t, contract.CreateRequest{Input: contract.CreateInput{Backend: "resume"}})
	other.AwaitRequest(t, other.Start(t, id, meshtest.Asking("ask bash")), 1)
	_, result := other.Finish(t, other.Start(t, id, prompt("say here")))
	testkit.Equal(t, "the next turn", result.Text, "here")
	testkit.Equal(t, "running turns of the burst", m.Shell(t, busy, "wc -l <begun"), "4\n")
}

func TestAnswersCanWait(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.WorkerConfig.Slots, m.WorkerConfig.InteractionTimeout = 1, time.Millisecond
	m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, "")
	start := func(session string, timeout time.Duration) (contract.StartTurnReply, error) {
		turn := meshtest.Asking("ask bash")
		turn.SessionID = session
		return m.Client.Start(testkit.Context(t),
			contract.StartTurnRequest{EnvironmentID: id, Turn: turn, InteractionTimeout: contract.ToMillis(timeout)})
	}

	// One slot and a reserve of one could not hold these.
	var waiting []contract.InteractionRequest
	for _, session := range []string{"a", "b", "c"} {
		started, err := start(session, m.CoordinatorConfig.MaxLifetime)
		testkit.Must(t, err)
		waiting = append(waiting, m.AwaitRequest(t, started.ControlRef.RunID, 1))
	}
	testkit.Equal(t, "a turn meanwhile", outline(t, m, m.Start(t, id, prompt("say here"))), []string{"text here", "completed"})
	for _, request := range waiting {
		testkit.Equal(t, "timeout", request.Timeout.Duration(), m.CoordinatorConfig.MaxLifetime)
		testkit.Equal(t, "the answer", m.Grant(t, request, contract.GrantAllowOnce), contract.RespondAccepted)
		_, result := m.Finish(t, request.Binding.RunID)
		testkit.Equal(t, "text", result.Text, "[allowed]")
	}

	_, err := start("d", m.CoordinatorConfig.MaxLifetime+time.Millisecond)
	testkit.Equal(t, "too long a wait", testkit.Refused(t, err, contract.InvalidArgument).Field, "interactionTimeoutMs")
}
