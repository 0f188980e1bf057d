//go:build integration

package mesh

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestCreate(t *testing.T) {
	t.Parallel()
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		m := meshtest.New(t, cluster).StartAll(t)
		m.StartCoordinator(t)
		m.StartWorker(t, m.Provider)
		for name, test := range map[string]func(*testing.T, *meshtest.Mesh){
			"equal calls race":        testEqualCreates,
			"different calls race":    testRivalCreates,
			"equal retries":           testEqualRetries,
			"conflicts":               testConflicts,
			"a refusal":               testRefusalClaimsNothing,
			"ready on return":         testReadyOnReturn,
			"a failure and its retry": testFailedCreate,
			"an unclear create":       testUnclearCreate,
			"replay after destroy":    testReplayAfterDestroy,
			"destroy in mid-create":   testDestroyDuringCreate,
		} {
			t.Run(name, func(t *testing.T) { test(t, m) })
		}
	})
}

// expectSandboxes checks, when the test ends, how many sandboxes it has added.
func expectSandboxes(t *testing.T, m *meshtest.Mesh, added int) {
	before := m.Sandboxes(t)
	t.Cleanup(func() { testkit.Equal(t, "sandboxes added", m.Sandboxes(t)-before, added) })
}

// hook sets a provider's hook for the length of a test.
func hook(t *testing.T, m *meshtest.Mesh, point meshtest.Point, err error) {
	m.Provider.On(point, func(context.Context) error { return err })
	t.Cleanup(func() { m.Provider.On(point, nil) })
}

func testEqualCreates(t *testing.T, m *meshtest.Mesh) {
	expectSandboxes(t, m, 1)
	calls := m.Provider.Calls(meshtest.BeforeCreate)
	replies, errs := race(50, func(int) (contract.CreateReply, error) { return m.SendCreate(t, keyed(t, "")) })
	testkit.Must(t, errors.Join(errs...))
	created := 0
	for _, reply := range replies {
		meshtest.SameEnvironment(t, reply.Environment, replies[0].Environment)
		if reply.Creation == contract.Created {
			created++
		}
	}
	testkit.Equal(t, "status", replies[0].Environment.Status, contract.EnvironmentRunning)
	testkit.Equal(t, "calls that say created", created, 1)
	testkit.Equal(t, "provider calls", m.Provider.Calls(meshtest.BeforeCreate)-calls, 1)
}

func testRivalCreates(t *testing.T, m *meshtest.Mesh) {
	expectSandboxes(t, m, 1)
	replies, errs := race(20, func(i int) (contract.CreateReply, error) {
		return m.SendCreate(t, keyed(t, fmt.Sprintf(`,"name":"%d"`, i)))
	})
	winner, err := m.EnvironmentByKey(t.Context(), t.Name())
	testkit.Must(t, err)
	for i, err := range errs {
		if fmt.Sprint(i) == winner.Name {
			testkit.Equal(t, "the winner's id", replies[i].Environment.ID, winner.ID)
		} else {
			testkit.Equal(t, "the id in a conflict", testkit.Refused(t, err, contract.IdempotencyConflict).Details.EnvironmentID, winner.ID)
		}
	}
}

func testEqualRetries(t *testing.T, m *meshtest.Mesh) {
	expectSandboxes(t, m, 1)
	first, err := m.SendCreate(t, keyed(t, `,"secrets":{"TOKEN":"first"},"metadata":{"a":1,"b":2}`))
	testkit.Must(t, err)
	for _, retry := range []string{
		keyed(t, `,"metadata":{"b":2.0,"a":1},"secrets":{"TOKEN":"rotated"},"name":null,"profile":{}`),
		keyed(t, `,"metadata":{"a":1,"b":2},"secrets":["TOKEN"],"backend":"shell"`),
		`{"ttlMs":60000,"wait":false,"provider":"` + first.Environment.Provider + `",` +
			keyed(t, `,"secrets":["TOKEN"],"metadata":{"a":1,"b":2}`)[1:],
	} {
		reply, err := m.SendCreate(t, retry)
		testkit.Must(t, err)
		meshtest.SameEnvironment(t, reply.Environment, first.Environment)
		testkit.Equal(t, "creation", reply.Creation, contract.Replayed)
		if reply.RequestDigest == "" || reply.RequestDigest == first.RequestDigest {
			t.Errorf("the digest %q is not that of this call's own input", reply.RequestDigest)
		}
	}
	testkit.Equal(t, "the secret", m.Shell(t, first.Environment.ID, "echo $TOKEN"), "first\n")
}

func testConflicts(t *testing.T, m *meshtest.Mesh) {
	first, err := m.SendCreate(t, keyed(t, `,"env":{"A":"old-value"}`))
	testkit.Must(t, err)
	calls := m.Provider.Calls(meshtest.BeforeCreate)
	for differing, retry := range map[string]string{
		"env,name": keyed(t, `,"env":{"A":"new-value"},"name":"n"`),
		"backend":  keyed(t, `,"env":{"A":"old-value"},"backend":"opencode"`),
		"provider": `{"provider":"elsewhere",` + keyed(t, `,"env":{"A":"old-value"}`)[1:],
	} {
		_, err := m.SendCreate(t, retry)
		conflict := testkit.Refused(t, err, contract.IdempotencyConflict)
		want := contract.ErrorDetails{EnvironmentID: first.Environment.ID, Differing: strings.Split(differing, ",")}
		testkit.Equal(t, "details", conflict.Details, want)
		if conflict.Retryable || strings.Contains(conflict.Message, "-value") {
			t.Errorf("the conflict is retryable, or shows a value: %+v", conflict)
		}
	}
	testkit.Equal(t, "provider calls", m.Provider.Calls(meshtest.BeforeCreate), calls)
}

func testRefusalClaimsNothing(t *testing.T, m *meshtest.Mesh) {
	expectSandboxes(t, m, 1)
	for request, code := range map[string]contract.Code{
		keyed(t, `,"resources":{"gpu":"a"}`):          contract.Unsupported,
		keyed(t, `,"title":"x"`):                      contract.InvalidArgument,
		`{"provider":"no.such >",` + keyed(t, "")[1:]: contract.InvalidArgument,
		`{"ttlMs":999999999999,` + keyed(t, "")[1:]:   contract.InvalidArgument,
	} {
		_, err := m.SendCreate(t, request)
		testkit.Refused(t, err, code)
	}
	reply, err := m.SendCreate(t, keyed(t, `,"name":"other input"`))
	testkit.Must(t, err)
	testkit.Equal(t, "creation", reply.Creation, contract.Created)
}

func testReadyOnReturn(t *testing.T, m *meshtest.Mesh) {
	hook(t, m, meshtest.BeforeProbe, errors.New("still booting"))
	probes := m.Provider.Calls(meshtest.BeforeProbe)
	admitted, err := m.SendCreate(t, `{"wait":false,`+keyed(t, "")[1:])
	testkit.Must(t, err)
	testkit.Eventually(t, "three probes have failed", func() bool { return m.Provider.Calls(meshtest.BeforeProbe) >= probes+3 })
	m.AwaitStatus(t, admitted.Environment.ID, contract.EnvironmentProvisioning)
	_, err = m.SendTurn(t, admitted.Environment.ID, `{"prompt":"true"}`)
	testkit.Equal(t, "retryable", testkit.Refused(t, err, contract.FailedPrecondition).Retryable, true)

	m.Provider.On(meshtest.BeforeProbe, nil)
	reply, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
	testkit.Equal(t, "output", m.Shell(t, reply.Environment.ID, "echo ok"), "ok\n")
}

func testFailedCreate(t *testing.T, m *meshtest.Mesh) {
	before := m.Sandboxes(t)
	hook(t, m, meshtest.BeforeProbe, contract.Errorf(contract.ProviderFailed, "the image is broken"))
	_, err := m.SendCreate(t, keyed(t, ""))
	failure := testkit.Refused(t, err, contract.ProviderFailed)
	testkit.Equal(t, "sandboxes after the failure", m.Sandboxes(t), before)

	m.Provider.On(meshtest.BeforeProbe, nil)
	replies, errs := race(10, func(int) (contract.CreateReply, error) { return m.SendCreate(t, keyed(t, "")) })
	testkit.Must(t, errors.Join(errs...))
	testkit.Equal(t, "id", replies[0].Environment.ID, failure.Details.EnvironmentID)
	testkit.Equal(t, "sandboxes after the retry", m.Sandboxes(t), before+1)
	testkit.Equal(t, "events", m.Statuses(t, replies[0].Environment.ID, "running"),
		[]string{"pending", "provisioning", "failed", "pending", "provisioning", "running"})
}

func testUnclearCreate(t *testing.T, m *meshtest.Mesh) {
	expectSandboxes(t, m, 1)
	m.Provider.On(meshtest.AfterCreate, func(context.Context) error {
		m.Provider.On(meshtest.AfterCreate, nil)
		return errors.New("the reply was lost")
	})
	_, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
}

func testReplayAfterDestroy(t *testing.T, m *meshtest.Mesh) {
	expectSandboxes(t, m, 0)
	reply, err := m.SendCreate(t, keyed(t, ""))
	testkit.Must(t, err)
	id := reply.Environment.ID
	for range 2 {
		_, err := m.Destroy(t.Context(), id)
		testkit.Must(t, err)
		m.AwaitStatus(t, id, contract.EnvironmentDestroyed)
	}
	_, err = m.SendCreate(t, keyed(t, ""))
	testkit.Equal(t, "id", testkit.Refused(t, err, contract.Gone).Details.EnvironmentID, id)
	_, err = m.ReadFile(t.Context(), id, "a")
	testkit.Refused(t, err, contract.Gone)
	_, err = m.SendTurn(t, id, `{"prompt":"true"}`)
	testkit.Refused(t, err, contract.Gone)
	testkit.Equal(t, "events", m.Statuses(t, id, "destroyed"), []string{"pending", "provisioning", "running", "destroying", "destroyed"})
}

func testDestroyDuringCreate(t *testing.T, m *meshtest.Mesh) {
	expectSandboxes(t, m, 0)
	release := m.Provider.Hold(meshtest.BeforeCreate)
	defer release()
	admitted, err := m.SendCreate(t, `{"wait":false,`+keyed(t, "")[1:])
	testkit.Must(t, err)
	id := admitted.Environment.ID
	m.AwaitStatus(t, id, contract.EnvironmentProvisioning)
	testkit.Must(t, m.Conn.Publish("mesh.dev.cmd.env.destroy", []byte(`{"environmentId":"`+id+`"}`)))
	m.AwaitStatus(t, id, contract.EnvironmentDestroying)
	release()
	testkit.Equal(t, "events", m.Statuses(t, id, "destroyed"), []string{"pending", "provisioning", "destroying", "destroyed"})
}

func TestWorkQueuesUpWithoutAWorker(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.CoordinatorConfig.CreateWait = 50 * time.Millisecond
	m.StartCoordinator(t)
	_, err := m.SendCreate(t, keyed(t, ""))
	timeout := testkit.Refused(t, err, contract.DeadlineExceeded)
	testkit.Equal(t, "retryable", timeout.Retryable, true)

	unwanted, err := m.SendCreate(t, `{"wait":false,"input":{}}`)
	testkit.Must(t, err)
	env, err := m.Destroy(t.Context(), unwanted.Environment.ID)
	testkit.Must(t, err)
	testkit.Equal(t, "an environment that never had a sandbox", env.Status, contract.EnvironmentDestroyed)

	workers := func() int {
		list, err := m.Providers(t.Context())
		testkit.Must(t, err)
		return list[0].Workers
	}
	testkit.Equal(t, "workers", workers(), 0)
	stop := m.StartWorker(t, m.Provider)
	m.AwaitStatus(t, timeout.Details.EnvironmentID, contract.EnvironmentRunning)
	testkit.Equal(t, "workers and sandboxes", []int{workers(), m.Sandboxes(t)}, []int{1, 1})
	stop()
	testkit.Equal(t, "workers", workers(), 0)
}

func TestSandboxThatNeverGetsReadyIsDeleted(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.WorkerConfig.ReadyTimeout = 500 * time.Millisecond
	defer m.Provider.Hold(meshtest.BeforeProbe)()
	_, err := m.StartAll(t).Create(testkit.Context(t), contract.CreateRequest{})
	testkit.Refused(t, err, contract.ProviderFailed)
	testkit.Equal(t, "sandboxes", m.Sandboxes(t), 0)
}

func TestUnknownOutcomeStaysUntilALookupSettlesIt(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.Provider.Guarantee = contract.AtMostOnce
	hook(t, m, meshtest.AfterCreate, errors.New("the reply was lost"))
	hook(t, m, meshtest.BeforeLookup, providers.ErrNotFound)
	m.StartAll(t)
	var id string
	for range 2 {
		_, err := m.SendCreate(t, keyed(t, ""))
		id = testkit.Refused(t, err, contract.OutcomeUnknown).Details.EnvironmentID
	}
	m.Provider.On(meshtest.BeforeLookup, nil)
	m.AwaitStatus(t, id, contract.EnvironmentRunning)
	testkit.Equal(t, "creates and sandboxes", []int{m.Provider.Calls(meshtest.BeforeCreate), m.Sandboxes(t)}, []int{1, 1})
}

func TestReconcilerFinishesWhatACoordinatorLeft(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	// The claim, and nothing of what a coordinator does after it.
	id := model.NewEnvironmentID(m.Tenant, "key")
	_, err := m.Store(t).Environments.Claim(t.Context(), id, func(env *model.Environment, _ bool) error {
		*env = model.Environment{Tenant: m.Tenant, ID: id, Provider: m.Provider.Describe().Name}
		env.Input.Backend = "shell"
		return env.BeginInstance(model.Lifetime{TTL: time.Hour, Max: time.Hour}, time.Now())
	})
	testkit.Must(t, err)

	testkit.Equal(t, "events", m.StartAll(t).Statuses(t, id, "running"), []string{"pending", "provisioning", "running"})
	testkit.Equal(t, "listed", listed(t, m.User, contract.ListEnvironmentsRequest{}), []string{id})
}

func TestJobsFollowTheirHost(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.StartCoordinator(t)
	stop := m.StartWorker(t, m.Provider)
	id := m.NewEnvironment(t)
	m.Shell(t, id, "echo here > file")
	stop()

	otherDir := sandboxtest.Dir(t)
	m.StartWorker(t, sandboxtest.Provider(t, otherDir))
	run := m.Start(t, id, prompt("cat file"))
	_, err := m.Exec(t.Context(), contract.ExecRequest{EnvironmentID: id, Command: "true"})
	testkit.Refused(t, err, contract.Unavailable)
	m.NewEnvironment(t)
	testkit.Equal(t, "sandboxes on the other host", len(sandboxtest.Sandboxes(t, otherDir)), 1)

	m.StartWorker(t, m.Provider)
	_, result := m.Finish(t, run)
	testkit.Equal(t, "text", result.Text, "here\n")
}
