package worker

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/memory"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

func TestCreateLeavesOneSandboxOrNone(t *testing.T) {
	const settle = time.Millisecond
	throttled := memory.Fault{Err: &providers.Throttled{After: time.Millisecond}}
	for _, c := range []struct {
		name      string
		guarantee contract.CreateGuarantee
		method    string
		fault     memory.Fault
		// want is the status, the number of creates that were sent, and the number of sandboxes that remain.
		want string
	}{
		{"a lost reply is sent again", contract.ExactlyOne, "Create", lostReply, "running 2 1"},
		{"a lost reply is looked up", contract.AtMostOnce, "Create", lostReply, "running 1 1"},
		{"a lost request is not sent again", contract.AtMostOnce, "Create", neverSent, "failed 1 0"},
		{"a lost request is sent again once it has settled", contract.OneSurvivor, "Create", neverSent, "running 2 1"},
		{"a throttled request is sent again", contract.AtMostOnce, "Create", throttled, "running 2 1"},
		{"a refusal fails", contract.AtMostOnce, "Create", refused, "failed 1 0"},
		{"a probe that fails is repeated", contract.ExactlyOne, "Probe", neverSent, "running 1 1"},
		{"a probe that refuses deletes the sandbox", contract.ExactlyOne, "Probe", refused, "failed 1 0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, memory.New(c.guarantee, settle))
			f.provider.Fail(c.method, c.fault)
			env := f.running()
			testkit.Equal(t, "outcome", fmt.Sprint(env.Status(), " ", f.provider.Calls("Create"), len(f.provider.Sandboxes())), c.want)
			testkit.Equal(t, "the lease's holder", env.Lease.Holder, "")
		})
	}
}

func TestCreateWithAnOpenOutcomeIsOnlyLookedFor(t *testing.T) {
	f := newFixture(t, memory.New(contract.AtMostOnce, 0))
	f.provider.Fail("Create", neverSent)
	id := f.pending()
	comesBack(t, f.environmentJob(id))
	unknown := storetest.Environment(t, f.db, id)
	testkit.Equal(t, "status", unknown.Value.Status(), contract.EnvironmentUnknown)

	comesBack(t, f.environmentJob(id))
	testkit.Equal(t, "the revision after a look", storetest.Environment(t, f.db, id).Revision, unknown.Revision)

	// The request arrives at the provider after all.
	sandboxID, err := f.provider.Create(t.Context(), providers.Spec{Token: f.sandboxes.token(unknown.Value)})
	testkit.Must(t, errors.Join(err, f.environmentJob(id)))
	testkit.Equal(t, "status and sandbox", fmt.Sprint(f.env(id).Status(), " ", f.env(id).Instance.SandboxID), "running "+sandboxID)
	testkit.Equal(t, "sandboxes", f.provider.Sandboxes(), []string{sandboxID})
}

func TestRefusedCreateFailsThoughTheLookUpIsRefusedToo(t *testing.T) {
	f := newFixture(t, memory.New(contract.AtMostOnce, time.Hour))
	f.provider.Fail("Create", refused)
	f.provider.Fail("Lookup", refused)
	testkit.Equal(t, "error", f.running().View().Error.Code, contract.InvalidArgument)
}

func TestSandboxThatARefusedCreateLeftIsDeletedThoughLaterCallsFail(t *testing.T) {
	f := newFixture(t, exactlyOne())
	f.provider.Fail("Create", memory.Fault{Err: refused.Err, AfterEffect: true})
	f.provider.Fail("Destroy", neverSent)
	id := f.pending()
	comesBack(t, f.environmentJob(id))
	f.provider.Fail("Lookup", neverSent)
	testkit.Must(t, f.environmentJob(id))
	testkit.Equal(t, "status and sandboxes", fmt.Sprint(f.env(id).Status(), " ", len(f.provider.Sandboxes())), "failed 0")
}

func TestJobWaitsForALiveHolderAndTakesOverFromADeadOne(t *testing.T) {
	f, ctx := newFixture(t, exactlyOne()), testkit.Context(t)
	first, id := join(t, f.db, f.provider), f.pending()
	// The first worker takes the lease and sends the create, and gets no further.
	row := storetest.Change(t, f.db, id, func(env *model.Environment) error { return newEnvironmentRunner(first.worker).acquire(ctx, env) })
	sandboxID, err := f.provider.Create(ctx, providers.Spec{Token: first.sandboxes.token(row.Value)})
	testkit.Must(t, err)

	comesBack(t, f.environmentJob(id))
	testkit.Equal(t, "the revision while it is held", storetest.Environment(t, f.db, id).Revision, row.Revision)

	testkit.Must(t, f.db.Workers.Remove(ctx, first.id))
	testkit.Must(t, f.environmentJob(id))
	testkit.Equal(t, "sandboxes", f.provider.Sandboxes(), []string{sandboxID})
	testkit.Equal(t, "the instance's sandbox", f.env(id).Instance.SandboxID, sandboxID)

	stale := leased[model.Environment]{
		lease: row.Value.Lease, id: store.RecordID{Tenant: tenant, ID: id}, records: f.db.Environments, state: environments{}.state,
	}
	err = stale.update(ctx, func(*model.Environment) error { return kv.ErrDelete })
	testkit.Equal(t, "the first worker is fenced", errors.Is(err, kv.ErrLeaseLost), true)
}

func TestJobOfAnotherHostIsQueuedThere(t *testing.T) {
	f := newFixture(t, exactlyOne())
	row := storetest.Pending(t, f.db, memory.Name, func(env *model.Environment) error { return env.MarkSent("elsewhere", store.Now()) })
	testkit.Must(t, f.environmentJob(row.Value.ID))
	testkit.Equal(t, "jobs there", storetest.Jobs(t, f.db, row.Value.Route(), store.EnvironmentJob), []string{row.Value.ID})
	testkit.Equal(t, "creates", f.provider.Calls("Create"), 0)
}

func TestDestroyThatKeepsFailingIsGivenUpOnlyAfterTheProvidersDeadline(t *testing.T) {
	f := newFixture(t, exactlyOne())
	id := f.running().ID
	f.destroy(id)
	f.provider.Fail("Destroy", neverSent, neverSent)
	failAgain := func(deadline time.Time) model.Environment {
		storetest.Change(t, f.db, id, func(env *model.Environment) error {
			env.Failures, env.Instance.Deadline = longStreak(), deadline
			return nil
		})
		comesBack(t, f.environmentJob(id))
		return f.env(id)
	}
	env := failAgain(store.Now().Add(time.Hour))
	testkit.Equal(t, "status, failures and holder", fmt.Sprint(env.Status(), " ", env.Failures.Count, env.Lease.Holder), "destroying 10")

	comesBack(t, f.environmentJob(id))
	testkit.Equal(t, "destroys during the retry delay", f.provider.Calls("Destroy"), 1)

	view := failAgain(store.Now().Add(-time.Hour)).View()
	testkit.Equal(t, "status and error", fmt.Sprint(view.Status, " ", view.Error.Code), "destroyed outcome_unknown")
}

func TestSweepDeletesOrphansAndReportsStoppedSandboxes(t *testing.T) {
	f, ctx := newFixture(t, exactlyOne()), testkit.Context(t)
	kept, stopped := f.running(), f.running()
	f.provider.Stop(stopped.Instance.SandboxID)
	for _, orphan := range []providers.Spec{
		{Tenant: tenant, EnvironmentID: model.NewEnvironmentID(tenant, ""), Token: "without a record"},
		{Tenant: tenant, EnvironmentID: kept.ID, Token: "of an earlier instance"},
	} {
		_, err := f.provider.Create(ctx, orphan)
		testkit.Must(t, err)
	}
	testkit.Must(t, (&sweeper{worker: f.worker}).sweep(ctx))
	testkit.Equal(t, "sandboxes", f.provider.Sandboxes(), []string{kept.Instance.SandboxID, stopped.Instance.SandboxID})
	testkit.Equal(t, "reasons", []contract.Reason{f.env(kept.ID).Reason, f.env(stopped.ID).Reason}, []contract.Reason{"", "sandbox_lost"})
}

func TestAWorkerThatJoinsHasTheRoutesSweeperMakeAFullSweep(t *testing.T) {
	f, ctx := newFixture(t, exactlyOne()), testkit.Context(t)
	holder := &sweeper{worker: f.worker}
	testkit.Must(t, holder.sweep(ctx))
	orphan, err := f.provider.Create(ctx, providers.Spec{Tenant: tenant, EnvironmentID: model.NewEnvironmentID(tenant, ""), Token: "lost"})
	testkit.Must(t, err)
	f.provider.Stop(orphan)
	testkit.Must(t, holder.sweep(ctx))
	testkit.Equal(t, "sandboxes after a usual sweep", f.provider.Sandboxes(), []string{orphan})

	testkit.Must(t, (&sweeper{worker: join(t, f.db, f.provider).worker, needsFull: true}).sweep(ctx))
	testkit.Must(t, holder.sweep(ctx))
	testkit.Equal(t, "sandboxes after another worker has joined", len(f.provider.Sandboxes()), 0)
}
