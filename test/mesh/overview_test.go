//go:build integration

package mesh

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestQueuesCountOnlyTheTenantsJobs(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.WorkerConfig.Slots = 2
	m.StartCoordinator(t)
	await := func(user meshtest.User, want ...contract.Queue) {
		t.Helper()
		testkit.Eventually(t, fmt.Sprint("the queues are ", want), func() bool {
			got, err := user.Queues(testkit.Context(t))
			testkit.Must(t, err)
			return cmp.Equal(append([]contract.Queue{}, got...), append([]contract.Queue{}, want...))
		})
	}
	name := m.Provider.Describe().Name
	created, err := m.SendCreate(t, `{"wait":false,"input":{}}`)
	testkit.Must(t, err)
	await(m.User, contract.Queue{Provider: name, Kind: "env", Waiting: 1})
	m.StartWorker(t, m.Provider)
	env := m.AwaitStatus(t, created.Environment.ID, contract.EnvironmentRunning).ID
	for range 5 {
		m.Start(t, env, prompt(meshtest.Gate("go")))
	}
	await(m.User, contract.Queue{Provider: name, Kind: "turn", Waiting: 3, Active: 2})
	await(m.As(t, natstest.OtherTenant))
	m.Shell(t, env, "touch go")
	await(m.User)
}

func TestMaxAgeLeavesOutOlderEvents(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	old := m.NewEnvironment(t)
	m.Statuses(t, old, "running")
	since := time.Now()
	time.Sleep(2 * time.Second) // The events' age is the subject, and the NATS server measures it on the real clock.
	recent := m.NewEnvironment(t)
	m.Statuses(t, recent, "running")
	for age, want := range map[time.Duration][2]bool{time.Since(since) - time.Second/10: {false, true}, time.Hour: {true, true}} {
		_, reply := m.HTTP(t, http.MethodPost, "/v1/event.list", fmt.Sprintf(`{"maxAgeMs":%d}`, age.Milliseconds()))
		testkit.Equal(t, fmt.Sprint("events within ", age), [2]bool{strings.Contains(reply, old), strings.Contains(reply, recent)}, want)
	}
}
