//go:build integration

package mesh

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestLostQuorumRefusesAndLosesNothing(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 3)).StartAll(t)
	created, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
	env := created.Environment.ID
	run := m.Start(t, env, prompt("echo ran >> runs; echo before; "+meshtest.Gate("go")+"; echo after"))
	m.ReadUntil(t, run, "before")

	restarts := []func(){m.Cluster.StopNode(t, 0), m.Cluster.StopNode(t, 1)}
	status, reply := m.HTTP(t, http.MethodPost, "/v1/env.create", `{"input":{"idempotencyKey":"during"}}`)
	testkit.Equal(t, reply, fmt.Sprint(status, strings.Contains(reply, `"retryable":true`)), "503 true")
	testkit.Eventually(t, "the bridge is not ready", func() bool {
		status, _ := m.HTTP(t, http.MethodGet, "/readyz", "")
		return status == http.StatusServiceUnavailable
	})
	for _, restart := range restarts {
		restart()
	}

	again, err := m.Create(testkit.Context(t), contract.CreateRequest{Input: contract.CreateInput{IdempotencyKey: t.Name()}})
	testkit.Must(t, err)
	testkit.Must(t, m.WriteFile(testkit.Context(t), env, "go", nil))
	_, result := m.Finish(t, run)
	got := []string{again.Environment.ID, result.Text, m.Shell(t, env, "cat runs")}
	testkit.Equal(t, "the key, the text and the runs", got, []string{env, "before\nafter\n", "ran\n"})
}

func TestCoordinatorStartsThroughABrokenSocket(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	// The socket breaks as the coordinator asks whether the server has its last subscription.
	m.StartCoordinatorOn(t, m.StoreOn(t, m.Cluster.BreakingJetStream(t, ".paged.", "PING")))
	m.StartWorker(t, m.Provider)
	m.NewEnvironment(t)
	testkit.Equal(t, "sandboxes", m.Sandboxes(t), 1)
}

func TestWorkerIsReadyOnlyOnceCallsReachIt(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.StartCoordinator(t)
	stop := m.StartWorker(t, m.Provider)
	env := m.NewEnvironment(t)
	stop()
	// The socket breaks under the subscription to calls, so the server learns of it only after a reconnect.
	m.StartWorkerOn(t, m.StoreOn(t, m.Cluster.BreakingJetStream(t, "SUB agentmesh.call.")), m.Provider)
	testkit.Equal(t, "the first exec", m.Shell(t, env, "echo reached"), "reached\n")
}

func TestLostHostEndsWorkThatHasNoSnapshotAndIsSweptOnReturn(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.CoordinatorConfig.HostTimeout, m.WorkerConfig.Lease, m.WorkerConfig.SweepInterval = 4*time.Second, 3*time.Second, 200*time.Millisecond
	m.StartCoordinator(t)
	stop := m.StartWorker(t, m.Provider)
	env := m.NewThrowaway(t)
	running := m.Start(t, env, contract.TurnInput{SessionID: "s", Prompt: "echo begun; sleep 600"})
	queued := m.Start(t, env, contract.TurnInput{SessionID: "s", Prompt: "true"})
	m.ReadUntil(t, running, "begun")
	stop()

	ended := m.AwaitStatus(t, env, contract.EnvironmentDestroyed)
	testkit.Equal(t, "reason and doubt", fmt.Sprint(ended.Reason, " ", ended.Error.Code), "host_lost outcome_unknown")
	for run, want := range map[string]string{running: "failed host_lost", queued: "cancelled host_lost"} {
		_, result := m.Finish(t, run)
		testkit.Equal(t, "result", fmt.Sprint(result.Status, " ", result.Reason), want)
	}
	m.StartWorker(t, m.Provider)
	testkit.Eventually(t, "the sandbox is swept", func() bool { return m.Sandboxes(t) == 0 })
}

func TestJobThatKeepsFailingEndsAndFreesItsSession(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.WorkerConfig.GiveUpAfter = time.Second
	m.StartAll(t)
	env := m.NewEnvironment(t)
	m.Provider.On(meshtest.BeforeAttach, func(context.Context) error { return errors.New("the sandbox talks nonsense") })
	_, result := m.Finish(t, m.Start(t, env, contract.TurnInput{SessionID: "s", Prompt: "sleep 600"}))
	testkit.Equal(t, "result", fmt.Sprint(result.Status, " ", result.Reason), "failed abandoned")
	m.Provider.On(meshtest.BeforeAttach, nil)
	_, result = m.Finish(t, m.Start(t, env, contract.TurnInput{SessionID: "s", Prompt: "true"}))
	testkit.Equal(t, "the next turn", result.Status, contract.TurnCompleted)
}
