package workflow_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestMain(m *testing.M) { natstest.Main(m) }

const tenant = storetest.Tenant

var host = model.Route{Provider: "p", Host: "h"}

// setUp returns a store with one running environment on the host.
func setUp(t *testing.T) (*store.Store, workflow.Steps, model.Environment) {
	t.Parallel()
	db := storetest.Open(t)
	return db, workflow.New(db), storetest.Pending(t, db, host.Provider, storetest.RunningOn(host.Host, "sandbox")).Value
}

func unusedForAnHour(env *model.Environment) error {
	env.UsedAt = env.UsedAt.Add(-time.Hour)
	return nil
}

func TestGateWritesOnlyUseThatIsNew(t *testing.T) {
	db, steps, env := setUp(t)
	stale := storetest.Change(t, db, env.ID, unusedForAnHour)
	var revisions []uint64
	for range 3 {
		_, err := steps.Gate.Use(testkit.Context(t), stale.Value)
		testkit.Must(t, err)
		revisions = append(revisions, storetest.Environment(t, db, env.ID).Revision-stale.Revision)
	}
	testkit.Equal(t, "writes after each use", revisions, []uint64{1, 1, 1})
	testkit.Equal(t, "the use is recorded", storetest.Environment(t, db, env.ID).Value.UsedAt.Before(env.UsedAt), false)
}

func TestGateLosesToADestroyThatCameAfterTheRead(t *testing.T) {
	db, steps, env := setUp(t)
	read := storetest.Change(t, db, env.ID, unusedForAnHour).Value
	_, err := steps.Environments.Destroy(testkit.Context(t), tenant, env.ID)
	testkit.Must(t, err)
	_, err = steps.Gate.Use(testkit.Context(t), read)
	testkit.Refused(t, err, contract.Gone)
}

func TestGateLetsWorkInWhileTheStoreIsFull(t *testing.T) {
	db, steps, env := setUp(t)
	stale := storetest.Change(t, db, env.ID, unusedForAnHour)
	testkit.Eventually(t, "the store is known to be full", func() bool {
		jsio.ReportFull(db.JetStream.Conn())
		return db.Space.Check() != nil
	})
	_, err := steps.Gate.Use(testkit.Context(t), stale.Value)
	testkit.Must(t, err)
	testkit.Equal(t, "revision", storetest.Environment(t, db, env.ID).Revision, stale.Revision)
}

func TestWakeThatFailsAfterTheReadFailsItsTurnAndIsNotRepeated(t *testing.T) {
	db, steps, env := setUp(t)
	now := store.Now()
	waking := storetest.Change(t, db, env.ID, func(env *model.Environment) error {
		env.Keeping = &model.Keeping{}
		order := model.Order{Reason: contract.ReasonRequested}
		return errors.Join(model.StopOf(env).Begin(order, now), model.StopOf(env).Finish(now), model.WakeOf(env).Begin(false, now))
	}).Value
	turn := storetest.Queued(t, db, waking, "s").Value
	storetest.Change(t, db, env.ID, func(env *model.Environment) error {
		return model.WakeOf(env).Fail(contract.Errorf(contract.ProviderFailed, "no wake today"), now)
	})

	testkit.Must(t, workflow.WakeFor(steps.Turns, testkit.Context(t), turn, waking))
	testkit.Equal(t, "the environment", storetest.Environment(t, db, env.ID).Value.Status(), contract.EnvironmentStopped)
	testkit.Equal(t, "the turn's reason", storetest.Turn(t, db, turn.Ref.RunID).Value.Result.Reason, contract.ReasonStartFailed)
}

func TestOnlyTheFirstTurnOfASessionIsQueued(t *testing.T) {
	db, steps, env := setUp(t)
	first, second := storetest.Queued(t, db, env, "s").Value.Ref.RunID, storetest.Queued(t, db, env, "s").Value.Ref.RunID
	other := storetest.Queued(t, db, env, "other").Value.Ref.RunID
	testkit.Equal(t, "jobs on the environment's host", storetest.Jobs(t, db, host, store.TurnJob), []string{first, other})

	row, wasFirst, err := steps.Turns.Stop(testkit.Context(t), tenant, first, model.Stop{Reason: contract.ReasonRequested, Note: "no"})
	testkit.Must(t, err)
	testkit.Equal(t, "the first stop", wasFirst, true)
	testkit.Equal(t, "result", *row.Value.Result,
		contract.Result{Status: contract.TurnCancelled, Reason: contract.ReasonRequested, Error: "no"})
	testkit.Equal(t, "jobs afterwards", storetest.Jobs(t, db, host, store.TurnJob), []string{first, other, second})
}

func TestDestroyCancelsEveryQueuedTurnWithoutQueueingTheNext(t *testing.T) {
	db, steps, env := setUp(t)
	var runIDs []string
	for range 3 {
		runIDs = append(runIDs, storetest.Queued(t, db, env, "s").Value.Ref.RunID)
	}
	_, err := steps.Environments.Destroy(testkit.Context(t), tenant, env.ID)
	testkit.Must(t, err)
	for _, runID := range runIDs {
		testkit.Equal(t, "reason", storetest.Turn(t, db, runID).Value.Result.Reason, contract.ReasonDestroyed)
	}
	testkit.Equal(t, "turn jobs", storetest.Jobs(t, db, host, store.TurnJob), runIDs[:1])
	testkit.Equal(t, "environment jobs", storetest.Jobs(t, db, host, store.EnvironmentJob), []string{env.ID})
}

func TestQueuedTurnOfAForgottenEnvironmentIsCancelled(t *testing.T) {
	db, steps, env := setUp(t)
	testkit.Must(t, steps.Environments.Forget(testkit.Context(t), env))
	runID := storetest.Queued(t, db, env, "s").Value.Ref.RunID
	testkit.Equal(t, "reason", storetest.Turn(t, db, runID).Value.Result.Reason, contract.ReasonDestroyed)
}

func TestEachTransitionIsAnnouncedOnce(t *testing.T) {
	db, steps, env := setUp(t)
	ctx := testkit.Context(t)
	var announcers sync.WaitGroup
	for range 4 {
		announcers.Go(func() {
			if err := steps.Environments.Announce(ctx, env); err != nil {
				t.Error(err)
			}
		})
	}
	announcers.Wait()
	reader, err := db.Events.NewReader(ctx, tenant, contract.ListEventsRequest{})
	testkit.Must(t, err)
	page, err := reader.Next(ctx, 100, 0)
	testkit.Must(t, err)
	var statuses []contract.EnvironmentStatus
	for _, encoded := range page.Events {
		var event struct {
			Data contract.EnvironmentReply `json:"data"`
		}
		testkit.Must(t, jsonx.Unmarshal(encoded, &event))
		statuses = append(statuses, event.Data.Environment.Status)
	}
	testkit.Equal(t, "events", statuses, []contract.EnvironmentStatus{"pending", "provisioning", "running"})
}

func TestFullLimitDropsOnlyHoldsThatAreNoLongerNeeded(t *testing.T) {
	db, steps, env := setUp(t)
	ctx := testkit.Context(t)
	_, err := db.Tenants.Change(ctx, tenant, func(tenant *model.Tenant, _ bool) error {
		tenant.Limits.Environments = 1
		return nil
	})
	testkit.Must(t, errors.Join(err, db.Tenants.Refresh(ctx)))
	unwritten, next := env, env
	unwritten.ID, next.ID = model.NewEnvironmentID(tenant, ""), model.NewEnvironmentID(tenant, "")

	testkit.Must(t, steps.Limits.AdmitInstance(ctx, env))
	testkit.Refused(t, steps.Limits.AdmitInstance(ctx, unwritten), contract.ResourceExhausted)

	// The environment ends, and no reconciler releases its hold.
	storetest.Change(t, db, env.ID, func(env *model.Environment) error { return env.Abandon(contract.ReasonHostLost, "", store.Now()) })
	testkit.Must(t, steps.Limits.AdmitInstance(ctx, unwritten))

	// A hold whose record is not written counts until its command must have ended.
	testkit.Refused(t, steps.Limits.AdmitInstance(ctx, next), contract.ResourceExhausted)
	testkit.Must(t, db.Holds.Update(ctx, tenant, model.KindEnvironment, func(holds *model.Holds) error {
		holds.Take(unwritten.ID, 1, time.Now().Add(-model.AdmissionTime))
		return nil
	}))
	testkit.Must(t, steps.Limits.AdmitInstance(ctx, next))
}
