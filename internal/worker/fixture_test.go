package worker

import (
	"errors"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/memory"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestMain(m *testing.M) { natstest.Main(m) }

const tenant = storetest.Tenant

var (
	errUnclear = errors.New("the connection was reset")
	lostReply  = memory.Fault{Err: errUnclear, AfterEffect: true}
	neverSent  = memory.Fault{Err: errUnclear}
	refused    = memory.Fault{Err: contract.Errorf(contract.InvalidArgument, "the provider refuses")}
)

// fixture is a worker that serves no queue. A test hands it one job at a time.
type fixture struct {
	*worker
	t        *testing.T
	provider *memory.Provider
}

func newFixture(t *testing.T, provider *memory.Provider) fixture {
	t.Parallel()
	return join(t, storetest.Open(t), provider)
}

// join adds a worker to a store.
func join(t *testing.T, db *store.Store, provider *memory.Provider) fixture {
	w, err := newWorker(db, provider, DefaultConfig())
	testkit.Must(t, err)
	w.serving = t.Context()
	testkit.Must(t, db.Workers.Renew(testkit.Context(t), w.id, memory.Name, time.Hour))
	return fixture{worker: w, t: t, provider: provider}
}

func exactlyOne() *memory.Provider { return memory.New(contract.ExactlyOne, 0) }

func (f fixture) environmentJob(id string) error {
	return newEnvironmentRunner(f.worker).handle(testkit.Context(f.t), store.RecordID{Tenant: tenant, ID: id})
}

func (f fixture) turnJob(runID string) error {
	return newTurnRunner(f.worker).handle(testkit.Context(f.t), store.RecordID{Tenant: tenant, ID: runID})
}

func (f fixture) pending() string { return storetest.Pending(f.t, f.db, memory.Name).Value.ID }

func (f fixture) running() model.Environment {
	id := f.pending()
	testkit.Must(f.t, f.environmentJob(id))
	return f.env(id)
}

func (f fixture) env(id string) model.Environment { return storetest.Environment(f.t, f.db, id).Value }

func (f fixture) turn(runID string) model.Turn { return storetest.Turn(f.t, f.db, runID).Value }

func (f fixture) destroy(id string) {
	_, err := f.steps.Environments.Destroy(testkit.Context(f.t), tenant, id)
	testkit.Must(f.t, err)
}

// comesBack checks that a job has stayed in its queue.
func comesBack(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, jsio.ErrLater) {
		t.Fatalf("got %v, want the job to come back", err)
	}
}

// longStreak is a streak of failures that is long enough to give up, and whose delay has passed.
func longStreak() model.FailureStreak {
	return model.FailureStreak{Count: 9, Since: store.Now().Add(-time.Hour), Last: store.Now().Add(-time.Minute)}
}
