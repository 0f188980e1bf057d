//go:build integration

package mesh

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// notedServer returns a service that adds a line to the file "runs" whenever it starts.
func notedServer(t *testing.T, id string) contract.PutServiceRequest {
	const command = "echo run >>runs; listen $PORT"
	return contract.PutServiceRequest{EnvironmentID: id, Name: "web", Command: command, Port: testkit.ReservePort(t)}
}

func putService(t *testing.T, m *meshtest.Mesh, request contract.PutServiceRequest) contract.Service {
	t.Helper()
	service, err := m.PutService(testkit.Context(t), request)
	testkit.Must(t, err)
	testkit.Equal(t, "the status after a put", service.Status, contract.ServiceRunning)
	return service
}

func serviceStatuses(t *testing.T, m *meshtest.Mesh, id string) (statuses []string) {
	t.Helper()
	services, err := m.Services(testkit.Context(t), id)
	testkit.Must(t, err)
	for _, service := range services {
		statuses = append(statuses, service.Name+" "+string(service.Status))
	}
	return statuses
}

// awaitRuns waits for the starts of a notedServer. It asks nothing about services, since that would start one that is missing.
func awaitRuns(t *testing.T, m *meshtest.Mesh, id string, count int) {
	t.Helper()
	got := m.Shell(t, id, fmt.Sprintf("until [ $(wc -l <runs) -ge %d ]; do sleep 0.02; done; cat runs", count))
	testkit.Equal(t, "the runs", got, strings.Repeat("run\n", count))
}

func askWorker[Reply any](t *testing.T, m *meshtest.Mesh, id, op string, request any) (reply Reply) {
	t.Helper()
	db := m.Store(t)
	data, err := workercall.Caller{Conn: db.JetStream.Conn()}.
		Call(testkit.Context(t), storetest.Environment(t, db, id).Value, op, 0, jsonx.MustMarshal(request))
	testkit.Must(t, err)
	testkit.Must(t, jsonx.Unmarshal(data, &reply))
	return reply
}

func TestServices(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	sandboxtest.InstallSelf(t, m.Dir, sandboxtest.ListenName)
	db := m.Store(t)

	t.Run("a service comes back after a stop, a restore and a loss", func(t *testing.T) {
		t.Parallel()
		ctx, id := testkit.Context(t), m.NewEnvironment(t)
		web := notedServer(t, id)
		putService(t, m, web)
		putService(t, m, web)
		awaitRuns(t, m, id, 1)
		_, saved := m.Finish(t, m.Start(t, id, prompt("true")))

		mustStop(t, m, id)
		testkit.Equal(t, "while it is stopped", serviceStatuses(t, m, id), []string{"web stopped"})
		output, err := m.ServiceLogs(ctx, id, "web")
		testkit.Must(t, err)
		testkit.Equal(t, "the output and the status", output+string(storetest.Environment(t, db, id).Value.Status()), "stopped")
		awaitRuns(t, m, id, 2)
		web.Restart = true
		putService(t, m, web)
		awaitRuns(t, m, id, 3)

		_, err = m.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, SnapshotID: saved.SnapshotID})
		testkit.Must(t, err)
		awaitRuns(t, m, id, 2)
		sandboxtest.Signal(t, sandboxOf(t, db, m.Dir, id), syscall.SIGKILL)
		testkit.Eventually(t, "the loss is noticed", func() bool {
			_, err := m.Services(ctx, id)
			return err == nil && storetest.Environment(t, db, id).Value.Status().Asleep()
		})
		awaitRuns(t, m, id, 3)
		m.Ran(t, id, "true")
		testkit.Must(t, supervisor.Sandbox(sandboxOf(t, db, m.Dir, id)).Remove(ctx))
		awaitRuns(t, m, id, 4)
		testkit.Equal(t, "a fork's services", serviceStatuses(t, m, m.NewFork(t, m.CheckpointAfter(t, id, "true"), "")), nil)

		_, err = m.Destroy(ctx, id)
		testkit.Must(t, err)
		_, err = m.Services(ctx, id)
		testkit.Refused(t, err, contract.Gone)
		testkit.Eventually(t, "the record is deleted", func() bool {
			record, err := db.Services().Get(ctx, id)
			return err == nil && record.Revision == 0
		})
	})

	t.Run("a cancel and a checkpoint leave it alone, and a look mends a killed keeper", func(t *testing.T) {
		t.Parallel()
		id := m.NewEnvironment(t)
		web := notedServer(t, id)
		web.Command = "read -r _ _ _ keeper _ </proc/$PPID/stat; echo $keeper >keeper; " + web.Command
		putService(t, m, web)
		run := m.Start(t, id, prompt("echo begun; "+meshtest.Gate("never")))
		m.ReadUntil(t, run, "begun")
		_, err := meshtest.Send[contract.Empty](t, m.User, events.TurnCancel, `{"runId":"`+run+`"}`, nil)
		testkit.Must(t, err)
		m.Finish(t, run)
		m.CheckpointAfter(t, id, "true")
		testkit.Equal(t, "the services", serviceStatuses(t, m, id), []string{"web running"})
		awaitRuns(t, m, id, 1)

		m.Shell(t, id, "read -r pid <keeper; kill -KILL $pid; while [ -e /proc/$pid ]; do sleep 0.01; done")
		testkit.Eventually(t, "it runs again", func() bool {
			request := contract.PortRequest{EnvironmentID: id, Port: web.Port}
			report := askWorker[workercall.PortReport](t, m, id, workercall.PortState, request)
			return report == workercall.PortReport{Listening: true, Service: contract.ServiceRunning}
		})
		awaitRuns(t, m, id, 2)

		free := testkit.ReservePort(t)
		listed := askWorker[contract.ListPortsReply](t, m, id, events.PortList, workercall.PortQuery{EnvironmentID: id, Also: []int{free}})
		want := []contract.Port{{Port: web.Port, Listening: true, Program: "listen"}, {Port: free}}
		if free < web.Port {
			want[0], want[1] = want[1], want[0]
		}
		testkit.Equal(t, "the ports", listed.Ports, want)
	})

	t.Run("one that keeps dying is reported, stays stored, and can be mended", func(t *testing.T) {
		t.Parallel()
		ctx := testkit.Context(t)
		secrets := contract.Secrets{Values: map[string]string{"TOKEN": "a planted secret"}}
		id := m.NewEnvironmentFor(t, contract.CreateRequest{Input: contract.CreateInput{Secrets: secrets}})
		dying := contract.PutServiceRequest{EnvironmentID: id, Name: "job", Command: `echo "$TOKEN"; [ -e mended ] || exit 7; sleep 600`}
		_, err := m.PutService(ctx, dying)
		testkit.Contains(t, "the refusal", testkit.Refused(t, err, contract.FailedPrecondition).Message, "code 7", "[secret]\n[secret]")
		testkit.Equal(t, "the services", serviceStatuses(t, m, id), []string{"job failing"})
		m.Shell(t, id, "touch mended")
		testkit.Equal(t, "the restarts since the put", putService(t, m, dying).Restarts, 0)
		output, err := m.ServiceLogs(ctx, id, "job")
		testkit.Must(t, err)
		testkit.Equal(t, "the output", output, "[secret]\n")
	})

	t.Run("a port that another process or service has is refused", func(t *testing.T) {
		t.Parallel()
		ctx, id := testkit.Context(t), m.NewEnvironment(t)
		web := notedServer(t, id)
		m.Shell(t, id, fmt.Sprintf("listen %d up >/dev/null 2>&1 & echo $! >pid; %s", web.Port, meshtest.Gate("up")))
		_, err := m.PutService(ctx, web)
		testkit.Contains(t, "the refusal", testkit.Refused(t, err, contract.FailedPrecondition).Message, "another process", "in use")
		m.Shell(t, id, "kill $(cat pid)")
		putService(t, m, web)
		web.Name = "second"
		_, err = m.PutService(ctx, web)
		testkit.Contains(t, "the refusal", testkit.Refused(t, err, contract.FailedPrecondition).Message, "service web has this port")
	})

	t.Run("bad input stores nothing, and odd text stays text", func(t *testing.T) {
		t.Parallel()
		ctx, id := testkit.Context(t), m.NewEnvironment(t)
		for _, members := range []string{
			`"name":"../x"`, `"name":"a b"`, `"name":"-rf"`, `"name":"a","cwd":"missing"`, `"name":"a","cwd":".."`,
			`"name":"a","env":{"A;touch x":""}`, `"name":"a","port":65536`,
		} {
			body := `{"environmentId":"` + id + `","command":"true",` + members + `}`
			_, err := meshtest.Send[contract.Empty](t, m.User, events.ServicePut, body, nil)
			if code := contract.CodeOf(err); code != contract.InvalidArgument && code != contract.NotFound {
				t.Errorf("%s: %v", members, err)
			}
		}
		testkit.Equal(t, "the services", serviceStatuses(t, m, id), nil)
		_, err := m.ServiceLogs(ctx, id, "a")
		testkit.Refused(t, err, contract.NotFound)
		testkit.Must(t, m.DeleteService(ctx, id, "a"))
		_, err = m.As(t, natstest.OtherTenant).Services(ctx, id)
		testkit.Refused(t, err, contract.NotFound)

		const text = "'\"$(touch x)`touch x`\\\n*"
		putService(t, m, contract.PutServiceRequest{
			EnvironmentID: id, Name: "0._-", Env: map[string]string{"TEXT": text}, Command: `printf %s "$TEXT" >text; sleep 600 # '`,
		})
		testkit.Equal(t, "the files", m.Shell(t, id, meshtest.Gate("text")+"; ls; cat text"), "text\n"+text)
	})

	t.Run("a delete ends it, whether the environment runs or not", func(t *testing.T) {
		t.Parallel()
		ctx, id := testkit.Context(t), m.NewEnvironment(t)
		web := notedServer(t, id)
		putService(t, m, web)
		testkit.Must(t, m.DeleteService(ctx, id, "web"))
		ports := workercall.PortQuery{EnvironmentID: id}
		testkit.Equal(t, "the ports", len(askWorker[contract.ListPortsReply](t, m, id, events.PortList, ports).Ports), 0)
		putService(t, m, web)
		mustStop(t, m, id)
		testkit.Must(t, m.DeleteService(ctx, id, "web"))
		testkit.Equal(t, "the status", storetest.Environment(t, db, id).Value.Status(), contract.EnvironmentStopped)
		testkit.Equal(t, "the processes after a wake", m.Shell(t, id, marked), "")
	})
}

// marked is a command that lists the processes of a sandbox's services.
const marked = `grep -ls "AGENTMESH_SERVICE=$(pwd -P | cksum | cut -d ' ' -f 1)/" /proc/[0-9]*/environ; true`

func TestServicesOutliveWorkersAndRacesWithAWake(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.New(t, natstest.Start(t, 1)), testkit.Context(t)
	sandboxtest.InstallSelf(t, m.Dir, sandboxtest.ListenName)
	m.StartCoordinator(t)
	stopWorker := m.StartWorker(t, m.Provider)
	db, id := m.Store(t), m.NewEnvironment(t)
	putService(t, m, notedServer(t, id))
	stopWorker()
	m.Provider.On(meshtest.BeforePorts, func(context.Context) error { return contract.Errorf(contract.Unsupported, "an old supervisor") })
	m.StartWorker(t, m.Provider)
	testkit.Equal(t, "under the next worker, which cannot list ports", serviceStatuses(t, m, id), []string{"web running"})
	awaitRuns(t, m, id, 1)

	mustStop(t, m, id)
	m.Provider.On(meshtest.AfterExec, func(context.Context) error { return contract.Errorf(contract.ProviderFailed, "no services today") })
	_, err := m.Wake(ctx, id)
	testkit.Must(t, err)
	m.Provider.On(meshtest.AfterExec, nil)
	testkit.Equal(t, "the service has processes", m.Shell(t, id, marked) != "", true)

	// The wake has read the record and started the service when the delete comes.
	mustStop(t, m, id)
	execs, release := m.Provider.Calls(meshtest.AfterExec), m.Provider.Hold(meshtest.AfterExec)
	var racers sync.WaitGroup
	var wakeErr, deleteErr error
	racers.Go(func() { _, wakeErr = m.Wake(ctx, id) })
	testkit.Eventually(t, "the wake has started it", func() bool { return m.Provider.Calls(meshtest.AfterExec) > execs })
	racers.Go(func() { deleteErr = m.DeleteService(ctx, id, "web") })
	testkit.Eventually(t, "it is forgotten", func() bool {
		record, err := db.Services().Get(ctx, id)
		return err == nil && len(record.All) == 0
	})
	release()
	racers.Wait()
	testkit.Must(t, errors.Join(wakeErr, deleteErr))
	testkit.Equal(t, "the processes that are left", m.Shell(t, id, marked), "")
}
