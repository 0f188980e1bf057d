//go:build integration

package mesh

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// sayPID has the scripted agent say the id of its own process.
const sayPID = "sh echo $PPID"

// warmSession runs the turns of one session, each of which first says which process it is in.
type warmSession struct {
	m       *meshtest.Mesh
	id      string
	session string
}

func (s warmSession) turn(prompt string) contract.TurnInput {
	return contract.TurnInput{Prompt: sayPID + "\n" + prompt, SessionID: s.session}
}

func (s warmSession) finish(t *testing.T, turn contract.TurnInput) (pid, text string) {
	t.Helper()
	_, result := s.m.Finish(t, s.m.Start(t, s.id, turn))
	testkit.Equal(t, "the turn's error", result.Error, "")
	pid, text, _ = strings.Cut(result.Text, "\n")
	return pid, text
}

func (s warmSession) pid(t *testing.T) string {
	t.Helper()
	pid, _ := s.finish(t, s.turn("say "))
	return pid
}

func (s warmSession) runs(t *testing.T, pid string) bool {
	t.Helper()
	return s.m.Shell(t, s.id, "kill -0 "+pid+" 2>/dev/null && echo yes; true") == "yes\n"
}

func (s warmSession) awaitEnd(t *testing.T, pid string) {
	t.Helper()
	testkit.Eventually(t, "the agent has ended", func() bool { return !s.runs(t, pid) })
}

func TestWarmAgents(t *testing.T) {
	t.Parallel()
	server := sandboxtest.NewServer(t)
	m := agentMesh(t, server.Address)
	m.WorkerConfig.MaxWarm = 100
	m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, "")
	run := func(name string, test func(*testing.T, warmSession)) {
		t.Run(name, func(t *testing.T) { test(t, warmSession{m, id, name}) })
	}
	withBackend := func(turn contract.TurnInput, options contract.BackendOptions) contract.TurnInput {
		turn.ProviderOptions.Backend = &options
		return turn
	}

	run("five turns share a process, and other settings restart it", func(t *testing.T, s warmSession) {
		first := s.pid(t)
		for earlier := 1; earlier < 5; earlier++ {
			pid, history := s.finish(t, s.turn("history"))
			testkit.Equal(t, "process and history", []string{pid, history}, []string{first, strconv.Itoa(earlier)})
		}
		testkit.Equal(t, "another session shares it", warmSession{m, id, "other"}.pid(t) == first, false)
		last := first
		for i, options := range []contract.BackendOptions{
			{Model: contract.BackendModel{Model: "another"}}, {Profile: &contract.Profile{Name: "another"}}, {},
		} {
			pid, history := s.finish(t, withBackend(s.turn("history"), options))
			testkit.Equal(t, "history", history, strconv.Itoa(5+i))
			testkit.Equal(t, "the old process runs", s.runs(t, last), false)
			last = pid
		}
		s.finish(t, withBackend(s.turn("history"), contract.BackendOptions{Type: "load"}))
		testkit.Equal(t, "the other backend's process runs", s.runs(t, last), false)
	})

	run("a turn's key works only during that turn", func(t *testing.T, s warmSession) {
		if !m.Provider.Describe().Gateway {
			t.Skip("this machine cannot create namespaces")
		}
		var pids []string
		for _, key := range []string{"first-key", "second-key"} {
			model := contract.BackendModel{BaseURL: server.URL, APIKey: key}
			call := s.turn("sh echo $AGENTMESH_MODEL_URL >route; fetch $AGENTMESH_MODEL_URL/chat")
			pid, text := s.finish(t, withBackend(call, contract.BackendOptions{Model: model}))
			testkit.Equal(t, "reply and key", []any{text, server.Authorization.Load()}, []any{"200 hello\n", "Bearer " + key})
			contains(t, m.Shell(t, id, "fetch $(cat route)/chat"), "404")
			pids = append(pids, pid)
		}
		testkit.Equal(t, "the second process", pids[1], pids[0])
	})

	run("an agent that was given a credential is not kept", func(t *testing.T, s warmSession) {
		putSecret(t, m.User, "MCP_TOKEN", "a-token-for-a-server")
		server := contract.MCPServer{Command: "true", Args: []contract.ConfigValue{{Kind: contract.SecretRef, Key: "MCP_TOKEN"}}}
		s.id = agentEnvironment(t, m, `,"secrets":{"OWN_KEY":"a-key-of-the-sandbox"}`)
		for _, options := range []contract.BackendOptions{
			{Model: contract.BackendModel{BaseURL: "http://127.0.0.1:9", APIKeyEnv: "OWN_KEY"}},
			{Model: contract.BackendModel{AuthFiles: []contract.AuthFile{{Path: "token", Content: "a credential"}}}},
			{Profile: &contract.Profile{MCP: map[string]contract.MCPServer{"db": server}}},
		} {
			pid, _ := s.finish(t, withBackend(s.turn("say "), options))
			testkit.Equal(t, "it runs", s.runs(t, pid), false)
		}
	})

	run("what an agent prints between turns is in no log", func(t *testing.T, s warmSession) {
		pid := s.pid(t)
		const late = `{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"%s","update":` +
			`{"sessionUpdate":"notice","severity":"warning","title":"late"}}}\nnot JSON\n`
		m.Shell(t, id, "printf '"+late+"' any >/proc/"+pid+"/fd/1")
		next := m.Start(t, id, s.turn("say next"))
		testkit.Equal(t, "events", outline(t, m, next), []string{"text " + pid + "\n", "text next", "completed"})
	})

	run("an agent that has died while idle is replaced", func(t *testing.T, s warmSession) {
		dead := s.pid(t)
		m.Shell(t, id, "kill -9 "+dead)
		pid, history := s.finish(t, s.turn("history"))
		testkit.Equal(t, "history", history, "1")
		testkit.Equal(t, "the process after that", s.pid(t), pid)
	})

	run("an agent that leaves a call open is not kept", func(t *testing.T, s warmSession) {
		pid, _ := s.finish(t, s.turn(`update {"sessionUpdate":"tool_call","toolCallId":"open","status":"in_progress"}`))
		testkit.Equal(t, "it runs", s.runs(t, pid), false)
	})

	run("a timeout ends only its own turn", func(t *testing.T, s warmSession) {
		turn := s.turn("say ")
		turn.Timeout = 60_000
		pid, _ := s.finish(t, turn)
		testkit.Equal(t, "watchdogs", m.Shell(t, id, "cat /proc/*/cmdline 2>/dev/null | grep -ac 'kill -s ST[O]P'; true"), "0\n")
		turn.Prompt, turn.Timeout = sayPID+"\ndeaf", 1000
		_, result := m.Finish(t, m.Start(t, id, turn))
		testkit.Equal(t, "reason", result.Reason, contract.ReasonTimeout)
		testkit.Equal(t, "it runs", s.runs(t, pid), false)
	})

	run("a refused connection is reported in each turn", func(t *testing.T, s warmSession) {
		if !m.Provider.Describe().Gateway {
			t.Skip("this machine cannot create namespaces")
		}
		s.id = agentEnvironment(t, m, `,"egress":{"mode":"blocked"}`)
		for range 2 {
			log, _ := m.Finish(t, m.Start(t, s.id, s.turn("sh fetch "+server.URL+"; fetch "+server.URL)))
			testkit.Equal(t, "warnings", len(log.Warnings()), 1)
		}
	})

	run("a restore puts back the memory of a warm agent", func(t *testing.T, s warmSession) {
		s.id = agentEnvironment(t, m, "")
		s.pid(t)
		second := m.Start(t, s.id, s.turn("say "))
		m.Finish(t, second)
		_, err := m.Restore(testkit.Context(t), contract.RestoreRequest{EnvironmentID: s.id, BeforeRunID: second})
		testkit.Must(t, err)
		_, history := s.finish(t, s.turn("history"))
		testkit.Equal(t, "history", history, "1")
		testkit.Equal(t, "folders of processes", m.Shell(t, s.id, "ls ~/.agentmesh/turns | wc -l"), "1\n")
	})
}

func TestAnEnvironmentStartsItsAgent(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	withSpare := func(t *testing.T) (s warmSession, pid string) {
		s = warmSession{m, agentEnvironment(t, m, ""), "s"}
		m.Shell(t, s.id, "until ls ~/history-* 2>/dev/null; do sleep 0.02; done") // The agent has opened its session.
		return s, m.Shell(t, s.id, "cd ~/.agentmesh/turns/spare-*; printf %s $(cat /proc/$(cat .pid)/task/*/children)")
	}

	t.Run("the first turn takes it", func(t *testing.T) {
		s, spare := withSpare(t)
		testkit.Equal(t, "processes", []string{s.pid(t), s.pid(t)}, []string{spare, spare})
		_, err := m.Stop(testkit.Context(t), s.id)
		testkit.Must(t, err)
		_, history := s.finish(t, s.turn("history"))
		testkit.Equal(t, "history after a wake", history, "2")
	})

	t.Run("a first turn with other settings ends it", func(t *testing.T) {
		s, spare := withSpare(t)
		turn := s.turn("say ")
		turn.Model = "another"
		s.finish(t, turn)
		testkit.Equal(t, "it runs", s.runs(t, spare), false)
	})

	t.Run("it is not used once the workspace has changed", func(t *testing.T) {
		s, spare := withSpare(t)
		m.Shell(t, s.id, "until [ AGENTS.md -nt ~/.agentmesh/turns/spare-*/.pid ]; do echo 'Use tabs.' >AGENTS.md; done")
		testkit.Equal(t, "it is used", s.pid(t) == spare, false)
	})

	t.Run("one that has died costs the turn nothing", func(t *testing.T) {
		s, spare := withSpare(t)
		m.Shell(t, s.id, "kill -9 "+spare)
		_, history := s.finish(t, s.turn("history"))
		testkit.Equal(t, "history", history, "0")
	})

	t.Run("a fork's session keeps its history", func(t *testing.T) {
		s, _ := withSpare(t)
		s.pid(t)
		s.id = m.NewFork(t, m.CheckpointAfter(t, s.id, "say "), "") // That is a second turn of the session.
		m.Shell(t, s.id, "until [ -s ~/.agentmesh/turns/spare-*/.pid ]; do sleep 0.02; done")
		_, history := s.finish(t, s.turn("history"))
		testkit.Equal(t, "history", history, "2")
	})
}

func TestWarmAgentsAreBounded(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.WorkerConfig.MaxWarm = 2
	stop := m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, "")
	a, b, c := warmSession{m, id, "a"}, warmSession{m, id, "b"}, warmSession{m, id, "c"}
	first, server := a.finish(t, a.turn("sh sleep 600 >/dev/null 2>&1 & echo $!"))
	second, third := b.pid(t), c.pid(t)
	a.awaitEnd(t, first)
	testkit.Equal(t, "the others, and what the first left running",
		[]bool{a.runs(t, second), a.runs(t, third), a.runs(t, strings.TrimSpace(server))}, []bool{true, true, true})

	// A new worker takes over what the old one kept, and has its own time for what it keeps.
	stop()
	m.WorkerConfig.MaxWarm, m.WorkerConfig.KeepWarm = 1, time.Second
	m.StartWorker(t, m.Provider)
	a.awaitEnd(t, second)
	testkit.Equal(t, "the process under the new worker", c.pid(t), third)
	a.awaitEnd(t, third)
	testkit.Eventually(t, "nothing is left", func() bool { return m.Shell(t, id, "ls ~/.agentmesh/turns") == "" })
	_, history := a.finish(t, a.turn("history"))
	testkit.Equal(t, "history", history, "1")
}

// The worker stops at each point of a turn in a warm agent. The process stays the same, and runs each prompt once.
func TestWarmAgentOutlivesItsWorkers(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	stop := m.StartWorker(t, m.Provider)
	s := warmSession{m, agentEnvironment(t, m, ""), "s"}
	pid := s.pid(t)
	for i, point := range []meshtest.Point{meshtest.BeforeAttach, meshtest.AfterAnswer, meshtest.BeforeScan} {
		hold := func() (reached func() bool) {
			before := m.Provider.Calls(point)
			m.Provider.Hold(point)
			return func() bool { return m.Provider.Calls(point) > before }
		}
		var reached func() bool
		if point == meshtest.BeforeAttach {
			reached = hold()
		}
		gate := fmt.Sprint("go-", i)
		run := m.Start(t, s.id, s.turn("sh echo ran >>runs; echo begun; "+meshtest.Gate(gate)+"\nhistory"))
		if reached == nil {
			m.ReadUntil(t, run, "begun")
			reached = hold()
		}
		m.Shell(t, s.id, "touch "+gate)
		testkit.Eventually(t, "the worker is at "+string(point), reached)
		stop()
		m.Provider.On(point, nil)
		stop = m.StartWorker(t, m.Provider)
		want := []string{"text " + pid + "\n", "text begun\n", fmt.Sprint("text ", i+1), "completed"}
		testkit.Equal(t, string(point), outline(t, m, run), want)
	}
	testkit.Equal(t, "runs", m.Shell(t, s.id, "cat runs"), "ran\nran\nran\n")
	testkit.Equal(t, "the last process", s.pid(t), pid)

	// With no worker, the timeout still stops the agent.
	turn := s.turn("deaf")
	turn.Timeout = 2000
	run := m.Start(t, s.id, turn)
	m.ReadUntil(t, run, "deaf")
	stop()
	row, err := m.Store(t).Turns.Get(testkit.Context(t), m.Tenant, run)
	testkit.Must(t, err)
	wait := providers.Command{Script: "until grep -q 'State:.T' /proc/" + pid + "/status; do sleep 0.05; done"}
	_, err = m.Provider.Exec(testkit.Context(t), row.Value.SandboxID, wait)
	testkit.Must(t, err)
	m.StartWorker(t, m.Provider)
	_, result := m.Finish(t, run)
	testkit.Equal(t, "reason", result.Reason, contract.ReasonTimeout)
	testkit.Equal(t, "it runs", s.runs(t, pid), false)
}

func TestWarmAgentThatHangsIsReplaced(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	m.StartWorker(t, m.Provider)
	s := warmSession{m, agentEnvironment(t, m, ""), "s"}
	frozen := s.pid(t)
	m.Shell(t, s.id, "kill -STOP "+frozen)
	_, history := s.finish(t, s.turn("history"))
	testkit.Equal(t, "history", history, "1")
	testkit.Equal(t, "the frozen process runs", s.runs(t, frozen), false)
}

// Output comes so late that an idle agent seems to hang. The turn that has not begun gets another, and the one at work keeps its own.
func TestSlowOutputEndsNoAgentThatIsAtWork(t *testing.T) {
	t.Parallel()
	m := agentMesh(t)
	stop := m.StartWorker(t, m.Provider)
	id := agentEnvironment(t, m, "")
	busy, idle := warmSession{m, id, "busy"}, warmSession{m, id, "idle"}
	busyPID, idlePID := busy.pid(t), idle.pid(t)
	running := m.Start(t, id, busy.turn("sh echo begun; "+meshtest.Gate("go")))
	m.ReadUntil(t, running, "begun")
	stop()

	attaches := m.Provider.Calls(meshtest.BeforeAttach)
	release := m.Provider.Hold(meshtest.BeforeAttach)
	m.StartWorker(t, m.Provider)
	testkit.Eventually(t, "the successor attaches", func() bool { return m.Provider.Calls(meshtest.BeforeAttach) > attaches })
	next := m.Start(t, id, idle.turn("sh echo ran >>runs"))
	idle.awaitEnd(t, idlePID)
	release()
	m.Shell(t, id, "touch go")
	for _, run := range []string{running, next} {
		_, result := m.Finish(t, run)
		testkit.Equal(t, "status", result.Status, contract.TurnCompleted)
	}
	testkit.Equal(t, "runs, and the busy session's process", []string{m.Shell(t, id, "cat runs"), busy.pid(t)}, []string{"ran\n", busyPID})
}
