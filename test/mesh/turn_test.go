//go:build integration

package mesh

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestTurns(t *testing.T) {
	t.Parallel()
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		m := meshtest.New(t, cluster).StartAll(t)
		m.StartCoordinator(t)
		m.StartWorker(t, m.Provider)
		for name, test := range map[string]func(*testing.T, *meshtest.Mesh, string){
			"a turn id runs once":      testTurnRunsOnce,
			"identity":                 testTurnIdentity,
			"outcomes":                 testOutcomes,
			"sessions":                 testSessions,
			"a full session":           testFullSession,
			"cancel from elsewhere":    testCancelThroughAnotherBridge,
			"cancel by operation id":   testExactCancel,
			"cancel races with start":  testCancelRacesWithStart,
			"destroy with turns open":  testDestroyCancelsTurns,
			"the largest prompt":       testLargePrompt,
			"resume on each transport": testResumeAnywhere,
			"bad cursors":              testBadCursors,
			"a byte at a time":         testBytewiseText,
			"the live subject":         testLiveSubject,
		} {
			t.Run(name, func(t *testing.T) { test(t, m, m.NewEnvironment(t)) })
		}
	})
}

func testTurnRunsOnce(t *testing.T, m *meshtest.Mesh, id string) {
	const turn = `{"turnId":"t é","prompt":"echo ran >> runs"}`
	replies, errs := race(20, func(int) (contract.StartTurnReply, error) { return m.SendTurn(t, id, turn) })
	testkit.Must(t, errors.Join(errs...))
	ref, created := replies[0].ControlRef, 0
	for _, reply := range replies {
		testkit.Equal(t, "ref", reply.ControlRef, ref)
		if reply.Creation == contract.Created {
			created++
		}
	}
	testkit.Equal(t, "calls that say created", created, 1)
	m.Finish(t, ref.RunID)
	late, err := m.SendTurn(t, id, turn)
	testkit.Must(t, err)
	testkit.Equal(t, "a late retry", late, contract.StartTurnReply{ControlRef: ref, Creation: contract.Replayed})
	testkit.Equal(t, "runs", m.Shell(t, id, "cat runs"), "ran\n")
	testkit.Equal(t, "events", m.Statuses(t, ref.RunID, "completed"), []string{"queued", "starting", "running", "completed"})

	session := contract.DeriveSessionID(ref.Provider, id, "t é")
	digests, err := contract.DigestTurn(contract.TurnScope{Provider: ref.Provider, EnvironmentID: id, SessionID: session}, []byte(turn))
	testkit.Must(t, err)
	got := []string{ref.SessionID, ref.ExecutionID, ref.RequestDigest}
	testkit.Equal(t, "ref by the contract's recipe", got, []string{session, digests.ExecutionID, digests.Request})
}

func testTurnIdentity(t *testing.T, m *meshtest.Mesh, id string) {
	first, err := m.SendTurn(t, id, `{"turnId":"t","prompt":"true"}`)
	testkit.Must(t, err)
	ref := string(jsonx.MustMarshal(first.ControlRef))
	for _, same := range []string{
		`{"prompt":"true","turnId":"t","detach":true,"model":null,"providerOptions":{},"lastEventId":"7"}`,
		`{"turnId":"t","prompt":"true","sessionId":"` + first.ControlRef.SessionID + `",
			"executionId":"` + first.ControlRef.ExecutionID + `"}`,
		`{"prompt":"true","controlRef":` + ref + `}`,
		`{"controlRef":` + ref + `}`,
	} {
		reply, err := m.SendTurn(t, id, same)
		testkit.Must(t, err)
		testkit.Equal(t, same, reply, contract.StartTurnReply{ControlRef: first.ControlRef, Creation: contract.Replayed})
	}
	_, err = m.SendTurn(t, id, `{"turnId":"t","prompt":"false","timeoutMs":5}`)
	testkit.Equal(t, "details", testkit.Refused(t, err, contract.IdempotencyConflict).Details,
		contract.ErrorDetails{EnvironmentID: id, RunID: first.ControlRef.RunID, Differing: []string{"prompt", "timeoutMs"}})

	for turn, code := range map[string]contract.Code{
		`{"prompt":"false","controlRef":` + ref + `}`:                         contract.IdempotencyConflict,
		`{"controlRef":` + strings.Replace(ref, "session-turn", "x", 1) + `}`: contract.InvalidArgument,
		`{"turnId":"free","prompt":"true","lastEventId":"a:1"}`:               contract.CursorInvalid,
		`{"turnId":"free","prompt":"true","model":"m"}`:                       contract.Unsupported,
		`{"turnId":"free"}`: contract.InvalidArgument,
	} {
		_, err := m.SendTurn(t, id, turn)
		testkit.Refused(t, err, code)
	}
	runs := map[string]bool{first.ControlRef.RunID: true}
	for _, turn := range []string{
		`{"turnId":"free","prompt":"echo"}`, `{"prompt":"true","sessionId":"s"}`, `{"prompt":"true","sessionId":"s"}`,
	} {
		reply, err := m.SendTurn(t, id, turn)
		testkit.Must(t, err)
		runs[reply.ControlRef.RunID] = true
	}
	runs[m.Start(t, m.NewEnvironment(t), contract.TurnInput{TurnID: "t", Prompt: "true"})] = true
	testkit.Equal(t, "distinct runs", len(runs), 5)
}

func testOutcomes(t *testing.T, m *meshtest.Mesh, id string) {
	for _, c := range []struct {
		turn contract.TurnInput
		want contract.Result
	}{
		{prompt("echo out; echo err >&2"), contract.Result{Status: contract.TurnCompleted, Success: true, Text: "out\n", ExitCode: new(0)}},
		{
			prompt("exit 3"),
			contract.Result{
				Status: contract.TurnFailed, Reason: contract.ReasonExit,
				Error: "the command exited with status 3", ExitCode: new(3),
			},
		},
		{
			contract.TurnInput{Prompt: "sleep 600", Timeout: 50},
			contract.Result{
				Status: contract.TurnFailed, Reason: contract.ReasonTimeout,
				Error: "the command was killed after its timeoutMs of 50", ExitCode: new(137),
			},
		},
		{
			contract.TurnInput{
				Prompt: "echo prompt",
				Parts:  []contract.Part{{Type: "text", Text: "echo a"}, {Type: "text", Text: "echo b"}},
			},
			contract.Result{Status: contract.TurnCompleted, Success: true, Text: "a\nb\n", ExitCode: new(0)},
		},
	} {
		run := m.Start(t, id, c.turn)
		_, result := m.Finish(t, run)
		testkit.Equal(t, "result", saved(t, result), c.want)
		// No wait: whoever has read the terminal event must find the turn ended.
		turn, err := m.Turn(t.Context(), run)
		testkit.Must(t, err)
		testkit.Equal(t, "result of turn.get", turn.Result, &result)
		if turn.Status != c.want.Status || turn.EndedAt.IsZero() || turn.Prompt != c.turn.Prompt || turn.PendingInteractions == nil {
			t.Errorf("turn.get gave %+v", turn)
		}
	}
}

func testSessions(t *testing.T, m *meshtest.Mesh, id string) {
	runs := []string{m.Start(t, id, contract.TurnInput{SessionID: "a", Prompt: meshtest.Gate("go")})}
	for i := range 5 {
		// During the pause, a turn that wrongly ran at the same time would write between the brackets.
		script := fmt.Sprintf("echo -n '<%d' >> order; sleep 0.02; echo -n '>' >> order", i)
		runs = append(runs, m.Start(t, id, contract.TurnInput{SessionID: "a", Prompt: script}))
	}
	cancelled, err := m.Cancel(t.Context(), contract.CancelRequest{RunID: runs[3]})
	testkit.Must(t, err)
	testkit.Equal(t, "effect on a queued turn", cancelled.Effect, contract.EffectCancelled)

	m.Start(t, id, contract.TurnInput{SessionID: "b", Prompt: "touch go"}) // Only another session can open the gate.
	m.Finish(t, runs[5])
	testkit.Equal(t, "order", m.Shell(t, id, "cat order"), "<0><1><3><4>")
	var inSession []string
	for turn, err := range m.Turns(t.Context(), contract.ListTurnsRequest{EnvironmentID: id, SessionID: "a", Limit: 4}) {
		testkit.Must(t, err)
		inSession = append(inSession, turn.ControlRef.RunID)
	}
	testkit.Equal(t, "listed", inSession, runs)
}

func testFullSession(t *testing.T, m *meshtest.Mesh, id string) {
	var last string
	for range model.MaxOpenTurns {
		last = m.Start(t, id, contract.TurnInput{SessionID: "s", Prompt: "sleep 600"})
	}
	_, err := m.SendTurn(t, id, `{"sessionId":"s","turnId":"extra","prompt":"true"}`)
	testkit.Refused(t, err, contract.ResourceExhausted)
	_, err = m.Cancel(t.Context(), contract.CancelRequest{RunID: last})
	testkit.Must(t, err)
	reply, err := m.SendTurn(t, id, `{"sessionId":"s","turnId":"extra","prompt":"echo other content"}`)
	testkit.Must(t, err)
	testkit.Equal(t, "creation", reply.Creation, contract.Created)
}

// A user closes the tab, returns through another bridge, then presses Stop.
func testCancelThroughAnotherBridge(t *testing.T, m *meshtest.Mesh, id string) {
	run := m.Start(t, id, prompt("echo $$ > pid; echo one; "+meshtest.Gate("go")+"; echo two; sleep 600"))
	tab := m.User
	var closeBridge func()
	tab.HTTPURL, closeBridge = m.StartBridge(t)
	var seen meshtest.Transcript
	seen.Read(t, tab.Readers()["WebSocket"], run, func(tr meshtest.Transcript) bool { return tr.Text() == "one\n" })
	closeBridge()
	m.Shell(t, id, "touch go")
	seen.Read(t, m.Readers()["SSE"], run, func(tr meshtest.Transcript) bool { return tr.Text() == "one\ntwo\n" })

	for _, status := range []contract.CancelStatus{contract.CancelAccepted, contract.CancelReplayed} {
		reply, err := m.OverHTTP(t).Cancel(t.Context(), contract.CancelRequest{RunID: run, Reason: "Stop"})
		testkit.Must(t, err)
		testkit.Equal(t, "status", reply.Status, status)
	}
	seen.Read(t, m.Readers()["SSE"], run, nil)
	want := contract.Result{Status: contract.TurnCancelled, Reason: contract.ReasonRequested, Error: "Stop", Text: "one\ntwo\n"}
	testkit.Equal(t, "result", saved(t, seen.Result(t)), want)
	m.Shell(t, id, `! kill -0 $(cat pid)`)
	for name, read := range m.Readers() {
		var replay meshtest.Transcript
		replay.Read(t, read, run, nil)
		testkit.Equal(t, name, replay, seen)
	}
}

func testExactCancel(t *testing.T, m *meshtest.Mesh, id string) {
	ctx := testkit.Context(t)
	started, err := m.StartTurn(ctx, id, prompt("sleep 600"))
	testkit.Must(t, err)
	finished, err := m.StartTurn(ctx, id, prompt("true"))
	testkit.Must(t, err)
	m.Finish(t, finished.ControlRef.RunID)
	ref, altered := started.ControlRef, started.ControlRef
	altered.ExecutionID = "another"
	forged := contract.NewCancelRequest("op", ref, "")
	forged.Reason = "added later"
	for _, bad := range []contract.CancelRequest{forged, contract.NewCancelRequest("op", altered, "")} {
		_, err := m.Cancel(ctx, bad)
		testkit.Refused(t, err, contract.InvalidArgument)
	}

	request := contract.NewCancelRequest("op", ref, "why")
	accepted, err := m.Cancel(ctx, request)
	testkit.Must(t, err)
	testkit.Equal(t, "status", accepted.Status, contract.CancelAccepted)
	m.Finish(t, ref.RunID)
	for _, c := range []struct {
		request contract.CancelRequest
		want    string
	}{
		{request, "replayed cancelled "},
		{contract.NewCancelRequest("op", finished.ControlRef, "why"), "conflict unknown " + request.RequestDigest},
		{contract.NewCancelRequest("op2", finished.ControlRef, ""), "accepted not_live "},
	} {
		reply, err := m.Cancel(ctx, c.request)
		testkit.Must(t, err)
		testkit.Equal(t, "answer", fmt.Sprint(reply.Status, " ", reply.Effect, " ", reply.ExistingRequestDigest), c.want)
		echoed := contract.NewCancelRequest(reply.OperationID, reply.Run, c.request.Reason).RequestDigest
		testkit.Equal(t, "echo", echoed, reply.RequestDigest)
	}
}

func testCancelRacesWithStart(t *testing.T, m *meshtest.Mesh, id string) {
	answers, errs := race(20, func(i int) (contract.CancelReply, error) {
		started, err := m.SendTurn(t, id, fmt.Sprintf(`{"prompt":"touch ran%d; sleep 600"}`, i))
		if err != nil {
			return contract.CancelReply{}, err
		}
		return m.Cancel(t.Context(), contract.CancelRequest{RunID: started.ControlRef.RunID})
	})
	testkit.Must(t, errors.Join(errs...))
	for i, answer := range answers {
		log, result := m.Finish(t, answer.Run.RunID)
		testkit.Equal(t, "status", result.Status, contract.TurnCancelled)
		if len(log) == 1 { // It never left the queue.
			m.Shell(t, id, fmt.Sprintf("test ! -e ran%d", i))
		}
	}
}

func testDestroyCancelsTurns(t *testing.T, m *meshtest.Mesh, id string) {
	turn := contract.TurnInput{TurnID: "t", SessionID: "s", Prompt: "echo up; sleep 600"}
	running, queued := m.Start(t, id, turn), m.Start(t, id, contract.TurnInput{SessionID: "s", Prompt: "echo never"})
	m.ReadUntil(t, running, "up")
	_, err := m.Destroy(t.Context(), id)
	testkit.Must(t, err)
	for run, text := range map[string]string{running: "up\n", queued: ""} {
		_, result := m.Finish(t, run)
		testkit.Equal(t, "result", result, contract.Result{Status: contract.TurnCancelled, Reason: contract.ReasonDestroyed, Text: text})
	}
	testkit.Equal(t, "the run of a replay after destroy", m.Start(t, id, turn), running)
}

func testLargePrompt(t *testing.T, m *meshtest.Mesh, id string) {
	text := strings.Repeat("x", contract.MaxBulkBytes-len("echo "))
	run := m.Start(t, id, prompt("echo "+text))
	log, result := m.Finish(t, run)
	whole := log.Text() == text+"\n" && result.Text == text+"\n" && !result.Truncated
	testkit.Equal(t, "text is whole in the log and its result", whole, true)
	turn, err := meshtest.Send[contract.Turn](t, m.User, "turn.get", `{"runId":"`+run+`"}`, nil)
	testkit.Must(t, err)
	testkit.Equal(t, "turn.get has the prompt, and marks the text as cut", turn.Prompt == "echo "+text && turn.Result.Truncated, true)
}

// Two workers face ten jobs. Each job sleeps for three times the ack wait, after which JetStream would deliver it again.
func TestLongJobsAreSharedAndNotRedelivered(t *testing.T) {
	t.Parallel()
	const ackWait, slots, jobs = 2 * time.Second, 3, 10
	m := meshtest.New(t, natstest.Start(t, 1))
	m.WorkerConfig.Lease, m.WorkerConfig.Slots = 3*ackWait, slots
	second := &meshtest.Provider{Provider: m.Provider.Provider}
	m.StartAll(t).StartWorker(t, second)
	id := m.NewEnvironment(t)
	var runs []string
	for i := range jobs {
		script := fmt.Sprintf("echo %d >> runs; echo + >> load; %s; sleep %.0f; echo - >> load",
			i, meshtest.Gate("go"), 3*ackWait.Seconds())
		runs = append(runs, m.Start(t, id, prompt(script)))
	}
	testkit.Eventually(t, "every slot is taken", func() bool { return strings.Count(m.Shell(t, id, "cat load; true"), "+") >= 2*slots })
	m.Shell(t, id, "touch go")
	for _, run := range runs {
		m.Finish(t, run)
	}

	testkit.Equal(t, "runs", m.Shell(t, id, "sort runs | tr -d '\n'"), "0123456789")
	load, peak := 0, 0
	for change := range strings.FieldsSeq(m.Shell(t, id, "cat load")) {
		load += map[string]int{"+": 1, "-": -1}[change]
		peak = max(peak, load)
	}
	testkit.Equal(t, "turns at once", peak, 2*slots)
	a, b := m.Provider.Calls(meshtest.BeforeAttach), second.Calls(meshtest.BeforeAttach)
	if a < slots || b < slots || a+b != jobs {
		t.Errorf("the workers attached %d and %d times", a, b)
	}
	name := m.Provider.Describe().Name + "_" + m.Provider.Host() + "_turn"
	consumer, err := m.Cluster.JetStream(t).Consumer(t.Context(), "AGENTMESH_JOBS", name)
	testkit.Must(t, err)
	testkit.Equal(t, "deliveries", consumer.CachedInfo().Delivered.Consumer, jobs)
}

func TestTurnGoesOnAcrossAGracefulRestart(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.WorkerConfig.Lease = time.Hour // So that only a released lease lets the test end.
	m.StartCoordinator(t)
	stop := m.StartWorker(t, m.Provider)
	id := m.NewEnvironment(t)
	run := m.Start(t, id, prompt("echo one; "+meshtest.Gate("go")+"; echo two"))
	m.ReadUntil(t, run, "one")
	stop()
	m.StartWorker(t, m.Provider)
	m.Shell(t, id, "touch go")
	log, result := m.Finish(t, run)
	testkit.Equal(t, "text", []string{log.Text(), result.Text}, []string{"one\ntwo\n", "one\ntwo\n"})
}
