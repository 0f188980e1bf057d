//go:build integration

package mesh

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestCreatorCleansUpAfterAnUnclearCreateWithoutItsLease(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	records, ids := m.Store(t).Environments, make(chan string, 1)
	m.Provider.On(meshtest.AfterCreate, func(context.Context) error {
		// Meanwhile another worker has taken over, found nothing, and finished a destroy.
		_, err := records.Update(ctx, m.Tenant, <-ids, func(env *model.Environment) error {
			return errors.Join(env.BeginEnding(contract.ReasonRequested, time.Now()), env.MarkEnded(nil, time.Now()))
		})
		return errors.Join(err, contract.Errorf(contract.ProviderFailed, "the sandbox exists, but the provider says otherwise"))
	})
	admitted, err := m.SendCreate(t, `{"wait":false,"input":{}}`)
	testkit.Must(t, err)
	ids <- admitted.Environment.ID
	m.AwaitStatus(t, admitted.Environment.ID, contract.EnvironmentDestroyed)
	testkit.Eventually(t, "the sandbox is deleted", func() bool { return m.Sandboxes(t) == 0 })
}

func TestWorkerThatFailsAJobLetsOthersHaveIt(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	hook(t, m, meshtest.BeforeAttach, errors.New("this worker cannot reach the sandbox"))
	id := m.NewEnvironment(t)
	run := m.Start(t, id, prompt("echo ran >> runs; cat runs"))
	testkit.Eventually(t, "the first worker has failed", func() bool { return m.Provider.Calls(meshtest.BeforeAttach) > 0 })
	m.StartWorker(t, m.Provider.Provider)
	_, result := m.Finish(t, run)
	testkit.Equal(t, "text", result.Text, "ran\n")
}

func TestOverdueCallIsDropped(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	id := m.NewEnvironment(t)
	route := model.Route{Provider: m.Provider.Describe().Name, Host: m.Provider.Host()}
	for op, members := range map[string]string{events.EnvWrite: `"path":"late","content":""`, events.EnvExec: `"command":"touch late"`} {
		data := []byte(`{"environmentId":"` + id + `",` + members + `}`)
		call := workercall.Call{Tenant: m.Tenant, Op: op, StartBy: time.Now(), Data: data}
		reply, err := m.Cluster.JetStream(t).Conn().RequestMsg(call.Message(route), testkit.Timeout)
		testkit.Must(t, err)
		_, err = events.DecodeReply(reply.Data)
		testkit.Refused(t, err, contract.Unavailable)
	}
	m.Shell(t, id, "test ! -e late")
}

func TestRefusedExecClaimsNothing(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	request := contract.ExecRequest{EnvironmentID: m.NewEnvironment(t), OperationID: "op", Command: "true", Cwd: "missing"}
	_, err := m.Exec(t.Context(), request)
	testkit.Refused(t, err, contract.InvalidArgument)
	request.Cwd = ""
	_, err = m.Exec(t.Context(), request)
	testkit.Must(t, err)
}

func TestSandboxThatDiedIdleIsWokenByAReplay(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.StartCoordinator(t)
	stop := m.StartWorker(t, m.Provider)
	_, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
	stop()
	sandboxtest.Signal(t, sandboxtest.Sandboxes(t, m.Dir)[0], syscall.SIGKILL) // As a reboot would.
	testkit.Eventually(t, "the sandbox is dead", func() bool {
		for _, err := range m.Provider.Dead(t.Context()) {
			return err == nil
		}
		return false
	})

	m.StartWorker(t, m.Provider)
	replay, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
	testkit.Equal(t, "status, wakes and sandboxes",
		fmt.Sprint(replay.Environment.Status, " ", m.Provider.Calls(meshtest.BeforeWake), m.Sandboxes(t)), "running 1 1")
}

func TestSuccessorReleasesTheSpoolOfAnEndedTurn(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.StartCoordinator(t)
	defer m.Provider.Hold(meshtest.BeforeRelease)()
	stop := m.StartWorker(t, m.Provider)
	run := m.Start(t, m.NewEnvironment(t), prompt("echo out"))
	m.Finish(t, run)
	_, err := m.Turn(t.Context(), run) // This ends the record.
	testkit.Must(t, err)
	stop()

	m.StartWorker(t, m.Provider.Provider)
	row, err := m.Store(t).Turns.Get(t.Context(), m.Tenant, run)
	testkit.Must(t, err)
	testkit.Eventually(t, "the spool is released", func() (released bool) {
		for _, err := range m.Provider.Provider.ProcessOutput(t.Context(), row.Value.SandboxID, run, "") {
			released = errors.Is(err, providers.ErrNoProcess)
		}
		return released
	})
}
