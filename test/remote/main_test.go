//go:build integration || e2e

// Package remote tests whole meshes, in the test's own process, against the stand-ins of the remote providers.
package remote

import (
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// longSettle is a lag of look-ups that outlasts any test, so that an empty look-up never proves a sandbox absent.
var longSettle = contract.ToMillis(time.Hour)

// withSpool are the providers on which the mesh runs processes itself.
var withSpool = []string{e2b.Name, daytona.Name}

// forever is a count that no test runs down.
const forever = 1_000_000

// vendorMesh is a mesh whose default provider is a stand-in.
type vendorMesh struct {
	*meshtest.Mesh
	standin.Service
	stopWorker func()
}

func start(t *testing.T, service standin.Service, changes ...func(*meshtest.Mesh)) *vendorMesh {
	w := &vendorMesh{Mesh: meshtest.NewWithoutProvider(t, natstest.Start(t, 1)), Service: service}
	w.CoordinatorConfig.DefaultProvider, w.CoordinatorConfig.BillingOwners = service.Name, []string{natstest.Tenant + ":*"}
	for _, change := range changes {
		change(w.Mesh)
	}
	w.stopWorker = w.StartWorker(t, service.Open())
	w.StartCoordinator(t)
	return w
}

func sweepOften(m *meshtest.Mesh) { m.WorkerConfig.SweepInterval = 200 * time.Millisecond }

// submit sends a create, and returns its environment's id without waiting for it.
func (w *vendorMesh) submit(t *testing.T, key string) string {
	t.Helper()
	reply, err := w.Create(testkit.Context(t), contract.CreateRequest{Input: contract.CreateInput{IdempotencyKey: key}, Wait: new(false)})
	testkit.Must(t, err)
	return reply.Environment.ID
}

func (w *vendorMesh) status(t *testing.T, id string) contract.EnvironmentStatus {
	t.Helper()
	env, err := w.Environment(testkit.Context(t), id)
	testkit.Must(t, err)
	return env.Status
}

// counts returns how many sandboxes were ever made, and how many exist.
func (w *vendorMesh) counts() [2]int { return [2]int{len(w.Made()), len(w.Live())} }

func (w *vendorMesh) awaitCounts(t *testing.T, made, live int) {
	t.Helper()
	testkit.Eventually(t, "the stand-in's counts are as wanted", func() bool { return w.counts() == [2]int{made, live} })
}

// requireMembers checks that a JSON object has each member of another.
func requireMembers(t *testing.T, got []byte, want string) {
	t.Helper()
	have, err := jsonx.Parse(got)
	testkit.Must(t, err)
	wanted, err := jsonx.Parse([]byte(want))
	testkit.Must(t, err)
	for _, member := range wanted.Members {
		if !have.Get(member.Name).Present() {
			t.Errorf("%s is missing from %s", member.Name, got)
			continue
		}
		testkit.Equal(t, member.Name, string(have.Get(member.Name).Canonical()), string(member.Value.Canonical()))
	}
}
