package reconcile

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestMain(m *testing.M) { natstest.Main(m) }

const (
	tenant = storetest.Tenant
	day    = 24 * time.Hour
)

var (
	config = Config{KeyRetention: day, LogRetention: 7 * day, MaxLifetime: day, HostTimeout: 2 * time.Minute}
	host   = model.Route{Provider: "p", Host: "h"}
)

// fixture is a reconciler that takes one pass when it is told to, and whose clock moves only when it is set.
type fixture struct {
	*Reconciler
	t     *testing.T
	clock time.Time
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return join(t, storetest.Open(t))
}

// join adds a reconciler to a store.
func join(t *testing.T, db *store.Store) *fixture {
	f := &fixture{Reconciler: New(db, workflow.New(db), config), t: t, clock: store.Now()}
	f.now = func() time.Time { return f.clock }
	f.hosts.now = f.now
	return f
}

func (f *fixture) running(route model.Route) model.Environment {
	return storetest.Pending(f.t, f.db, route.Provider, storetest.RunningOn(route.Host, "sandbox")).Value
}

func (f *fixture) env(id string) model.Environment { return storetest.Environment(f.t, f.db, id).Value }

func (f *fixture) passEnvironment(id string) (next time.Time) {
	next, err := f.Environment(testkit.Context(f.t), storetest.Environment(f.t, f.db, id))
	testkit.Must(f.t, err)
	return next
}

func (f *fixture) passTurn(runID string) (next time.Time) {
	next, err := f.Turn(testkit.Context(f.t), storetest.Turn(f.t, f.db, runID))
	testkit.Must(f.t, err)
	return next
}

// watchHosts looks at the hosts as often as Run does, for a while.
func (f *fixture) watchHosts(d time.Duration) {
	for end := f.clock.Add(d); f.clock.Before(end); f.clock = f.clock.Add(config.HostTimeout / 8) {
		testkit.Must(f.t, f.reconcileHosts(testkit.Context(f.t)))
	}
}

func TestPassQueuesWhatACoordinatorLeft(t *testing.T) {
	f := newFixture(t)
	id := storetest.Pending(t, f.db, "p").Value.ID
	testkit.Equal(t, "the next pass", f.passEnvironment(id), f.clock.Add(model.Recheck))
	testkit.Equal(t, "jobs", storetest.Jobs(t, f.db, model.Route{Provider: "p"}, store.EnvironmentJob), []string{id})
}

func TestEnvironmentExpiresAfterItsTurnsAndIsForgottenAfterRetention(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	env := f.running(model.Route{Provider: "p"})
	runID := storetest.Queued(t, f.db, env, "s").Value.Ref.RunID

	f.clock = f.passEnvironment(env.ID)
	testkit.Equal(t, "the first timer", f.clock, env.ExpiresAt)
	f.passEnvironment(env.ID)
	testkit.Equal(t, "the expiry with an open turn", f.env(env.ID).ExpiresAt, env.ExpiresAt.Add(time.Minute))

	_, _, err := f.steps.Turns.Stop(ctx, tenant, runID, model.Stop{Reason: contract.ReasonRequested})
	testkit.Must(t, err)
	f.clock = f.passEnvironment(env.ID)
	f.passEnvironment(env.ID)
	testkit.Equal(t, "reason", f.env(env.ID).View().Reason, contract.ReasonExpired)

	storetest.Change(t, f.db, env.ID, func(env *model.Environment) error { return env.MarkEnded(nil, f.clock) })
	freed := f.passEnvironment(env.ID)
	testkit.Equal(t, "when the key is freed", freed, f.clock.Add(config.KeyRetention))
	f.clock = freed
	f.passEnvironment(env.ID)
	_, err = f.db.Environments.Get(ctx, tenant, env.ID)
	testkit.Refused(t, err, contract.NotFound)
}

func TestTurnAndItsLogLastWithTheirEnvironment(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	env := f.running(host)
	runID := storetest.Queued(t, f.db, env, "s").Value.Ref.RunID
	_, _, err := f.steps.Turns.Stop(ctx, tenant, runID, model.Stop{Reason: contract.ReasonRequested})
	testkit.Must(t, err)
	f.clock = f.clock.Add(100 * day)
	testkit.Equal(t, "the timer while the environment lives", f.passTurn(runID), never)

	endedAt := f.clock
	storetest.Change(t, f.db, env.ID, func(env *model.Environment) error { return env.Abandon(contract.ReasonRequested, "", endedAt) })
	f.clock = f.passEnvironment(env.ID)
	f.passEnvironment(env.ID) // The environment is forgotten long before its logs are.
	f.clock = f.passTurn(runID)
	testkit.Equal(t, "the end of the log", f.clock, endedAt.Add(config.LogRetention))

	f.passTurn(runID)
	f.clock = f.passTurn(runID)
	_, err = f.steps.Turns.Read(ctx, tenant, runID, "")
	testkit.Refused(t, err, contract.CursorExpired)
	f.passTurn(runID)
	_, err = f.steps.Turns.Read(ctx, tenant, runID, "")
	testkit.Refused(t, err, contract.NotFound)
}

func TestLostHostIsFoundWithoutATimerForEachEnvironment(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	present := model.Route{Provider: "p", Host: "present"}
	testkit.Must(t, f.db.Hosts.Renew(ctx, present, time.Hour))
	lost, kept := f.running(host), f.running(present)
	for _, env := range []model.Environment{lost, kept} {
		testkit.Equal(t, "the only timer", f.passEnvironment(env.ID), env.ExpiresAt)
	}

	// The coordinator that saw the environments is gone. Its successor knows only what is stored.
	f = join(t, f.db)
	f.watchHosts(config.HostTimeout)
	testkit.Equal(t, "status before the timeout", f.env(lost.ID).Status(), contract.EnvironmentRunning)
	f.watchHosts(time.Second)
	view := f.env(lost.ID).View()
	testkit.Equal(t, "status and reason", fmt.Sprint(view.Status, " ", view.Reason), "destroyed host_lost")
	testkit.Equal(t, "the error", view.Error.Code, contract.OutcomeUnknown)

	f.watchHosts(forgetAfter * config.HostTimeout)
	testkit.Equal(t, "status on the other host", f.env(kept.ID).Status(), contract.EnvironmentRunning)
	watched, err := f.db.Hosts.Watched(ctx)
	testkit.Must(t, err)
	testkit.Equal(t, "hosts that are still watched", watched, []model.Route{present})
}

func TestOutageOfTheMeshIsNotHeldAgainstAHost(t *testing.T) {
	f := newFixture(t)
	env := f.running(host)
	f.passEnvironment(env.ID)
	f.watchHosts(config.HostTimeout / 2)
	f.clock = f.clock.Add(10 * config.HostTimeout)
	f.watchHosts(config.HostTimeout)
	testkit.Equal(t, "status", f.env(env.ID).Status(), contract.EnvironmentRunning)
}

func TestWorkThatWaitsForALostHostEndsAtItsRecheck(t *testing.T) {
	f := newFixture(t)
	sent := func(env *model.Environment) error { return env.MarkSent(host.Host, f.clock) }
	creating := storetest.Pending(t, f.db, host.Provider, sent).Value
	env := f.running(host)
	runID := storetest.Queued(t, f.db, env, "s").Value.Ref.RunID
	_, err := f.db.Turns.Update(testkit.Context(t), tenant, runID, func(turn *model.Turn) error { return turn.Start(env, f.clock) })
	testkit.Must(t, err)
	recheck := f.clock.Add(config.HostTimeout / 4)
	testkit.Equal(t, "rechecks", []time.Time{f.passEnvironment(creating.ID), f.passTurn(runID)}, []time.Time{recheck, recheck})

	f.watchHosts(2 * config.HostTimeout)
	f.passEnvironment(creating.ID)
	f.passTurn(runID)
	testkit.Equal(t, "the environment's reason", f.env(creating.ID).View().Reason, contract.ReasonHostLost)
	testkit.Equal(t, "the turn's reason", storetest.Turn(t, f.db, runID).Value.Result.Reason, contract.ReasonHostLost)
	jobs := append(storetest.Jobs(t, f.db, host, store.EnvironmentJob), storetest.Jobs(t, f.db, host, store.TurnJob)...)
	testkit.Equal(t, "jobs that nobody would take", jobs, nil)
}

func TestHostThatHasJustComeBackKeepsItsNewWorkAndStaysWatched(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	f.passEnvironment(f.running(host).ID)
	f.watchHosts(2 * config.HostTimeout)
	// Another coordinator has watched the host for longer, and forgets it. It returns before this one looks again.
	testkit.Must(t, join(t, f.db).hosts.forget(ctx, host))
	testkit.Must(t, f.db.Hosts.Renew(ctx, host, time.Hour))

	id := f.running(host).ID
	f.passEnvironment(id)
	testkit.Equal(t, "status", f.env(id).Status(), contract.EnvironmentRunning)
	for _, when := range []string{"after its return", "after a late attempt to forget it"} {
		watched, err := f.db.Hosts.Watched(ctx)
		testkit.Must(t, err)
		testkit.Equal(t, "hosts that are watched "+when, watched, []model.Route{host})
		testkit.Must(t, f.hosts.forget(ctx, host))
	}
}

func TestMoveThatNoWorkerTakesUpIsCalledOff(t *testing.T) {
	f := newFixture(t)
	id := f.running(model.Route{Provider: "p"}).ID
	storetest.Change(t, f.db, id, func(env *model.Environment) error {
		env.Keeping = &model.Keeping{Idle: contract.ToMillis(time.Hour), ExpiryLimit: f.clock.Add(day)}
		order := model.Order{Reason: contract.ReasonMoving, Discard: true, Wake: true, Target: model.Route{Provider: "q"}}
		return errors.Join(model.StopOf(env).Begin(order, f.clock), model.StopOf(env).Finish(f.clock))
	})
	f.clock = f.passEnvironment(id)
	testkit.Equal(t, "the provider meanwhile", f.env(id).Provider, "q")
	f.clock = f.clock.Add(time.Hour)
	f.passEnvironment(id)
	env := f.env(id)
	testkit.Equal(t, "status, provider and outcome",
		fmt.Sprint(env.Status(), " ", env.Provider, " ", env.Order.Error.Code), "stopped p provider_failed")
	testkit.Equal(t, "jobs", storetest.Jobs(t, f.db, model.Route{Provider: "q"}, store.EnvironmentJob), nil)
}
