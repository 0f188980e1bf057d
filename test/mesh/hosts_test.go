//go:build integration

package mesh

import (
	"slices"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// machine is a data directory with a worker.
type machine struct {
	*local.Provider
	dir   string
	leave func()
}

func (h *machine) route() model.Route {
	return model.Route{Provider: h.Describe().Name, Host: h.Host()}
}

func addMachine(t *testing.T, m *meshtest.Mesh) *machine {
	dir := sandboxtest.Dir(t)
	h := &machine{Provider: sandboxtest.Provider(t, dir), dir: dir}
	h.leave = m.StartWorker(t, h.Provider)
	return h
}

func TestWorkOutlivesItsHost(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, natstest.Start(t, 1))
	m.CoordinatorConfig.HostTimeout, m.WorkerConfig.Lease, m.WorkerConfig.SweepInterval = time.Second, time.Second, 200*time.Millisecond
	m.StartCoordinator(t)
	db, first := m.Store(t), addMachine(t, m)
	moving, staying := m.NewEnvironment(t), m.NewEnvironment(t)
	_, saved := m.Finish(t, m.Start(t, moving, prompt("echo saved >saved")))
	m.Ran(t, staying, "true")
	for _, id := range []string{moving, staying} {
		m.Shell(t, id, "echo unsaved >unsaved")
	}
	putService(t, m, contract.PutServiceRequest{EnvironmentID: moving, Name: "idler", Command: "sleep 600"})
	leftBehind := sandboxOf(t, db, first.dir, moving)

	// The host goes away. One environment is used meanwhile, and the other is not.
	first.leave()
	second := addMachine(t, m)
	for _, id := range []string{moving, staying} {
		testkit.Equal(t, "reason", m.AwaitStatus(t, id, contract.EnvironmentStopped).Reason, contract.ReasonHostLost)
	}
	log, result := m.Finish(t, m.Start(t, moving, prompt("cat *; echo later >later")))
	testkit.Equal(t, "the files elsewhere", result.Text, "saved\n")
	testkit.Equal(t, "warnings", warnings(log), []string{contract.WarningWorkspaceRestored})
	testkit.Equal(t, "the service runs elsewhere", m.Shell(t, moving, marked) != "", true)

	// It comes back.
	first.leave = m.StartWorker(t, first.Provider)
	testkit.Eventually(t, "the old sandbox is deleted", func() bool {
		return !slices.Contains(sandboxtest.Sandboxes(t, first.dir), leftBehind)
	})
	all := snapshotsOf(t, m, moving)
	recovered := all[slices.IndexFunc(all, func(s contract.Snapshot) bool { return s.Cause == contract.CauseRecovered })]
	testkit.Equal(t, "what was recovered",
		changed(t, m, contract.DiffRequest{EnvironmentID: moving, From: saved.SnapshotID, To: recovered.ID}), []string{"added unsaved"})
	testkit.Equal(t, "the latest snapshot", m.AwaitStatus(t, moving, contract.EnvironmentRunning).SnapshotID, result.SnapshotID)
	testkit.Equal(t, "the files of the one that stayed", m.Shell(t, staying, "cat unsaved"), "unsaved\n")

	// A move names its machine, and a drain takes running and stopped environments off one.
	ctx := testkit.Context(t)
	for range 2 {
		_, err := m.Move(ctx, contract.MoveRequest{EnvironmentID: moving, MachineID: first.Host()})
		testkit.Must(t, err)
	}
	testkit.Equal(t, "the service runs after a move", m.Shell(t, moving, marked) != "", true)
	testkit.Equal(t, "sandboxes on the second", len(sandboxtest.Sandboxes(t, second.dir)), 0)
	mustStop(t, m, staying)
	testkit.Must(t, db.Hosts.Drain(ctx, first.route()))
	testkit.Eventually(t, "the first is empty", func() bool {
		tenancy, err := workflow.New(db).Environments.Vacate(ctx, first.route())
		testkit.Must(t, err)
		return tenancy.Vacated
	})
	testkit.Equal(t, "sandboxes on the first", len(sandboxtest.Sandboxes(t, first.dir)), 0)
	testkit.Equal(t, "the files after all that", m.Shell(t, moving, "cat *")+m.Shell(t, staying, "cat *"), "later\nsaved\nunsaved\n")
}
