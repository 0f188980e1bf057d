package store_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

func TestMain(m *testing.M) { natstest.Main(m) }

const tenant = storetest.Tenant

func TestRecordIsFoundOnlyByItsOwnTenantAndID(t *testing.T) {
	t.Parallel()
	db, ctx := storetest.Open(t), testkit.Context(t)
	id := storetest.Pending(t, db, "p").Value.ID
	sameKey := id[:len(id)-8] + "22222222"
	for _, wrong := range []store.RecordID{
		{Tenant: "other", ID: id}, {Tenant: tenant, ID: sameKey}, {Tenant: tenant, ID: "run" + id[3:]},
		{Tenant: tenant, ID: "env_*"}, {Tenant: tenant},
	} {
		_, err := db.Environments.Get(ctx, wrong.Tenant, wrong.ID)
		testkit.Refused(t, err, contract.NotFound)
		_, err = db.Environments.Update(ctx, wrong.Tenant, wrong.ID, func(*model.Environment) error { return kv.ErrDelete })
		testkit.Refused(t, err, contract.NotFound)
	}
	row, err := db.Environments.Claimed(ctx, sameKey)
	testkit.Must(t, err)
	testkit.Equal(t, "the record of the key", row.Value.ID, id)
}

func TestOneOfManyCallersClaimsAnOperationID(t *testing.T) {
	t.Parallel()
	db, ctx := storetest.Open(t), testkit.Context(t)
	id := store.ExecID(tenant, "env", "operation", time.Minute)

	refusal := contract.Errorf(contract.InvalidArgument, "no")
	_, first, err := db.Operations.Claim(ctx, id, model.Operation{}, func() error { return refusal })
	testkit.Refused(t, err, refusal.Code)
	testkit.Equal(t, "a refused claim is first", first, false)

	holders := make([]model.Operation, 20)
	var winners atomic.Int64
	var callers sync.WaitGroup
	for i := range holders {
		callers.Go(func() {
			holder, first, err := db.Operations.Claim(ctx, id, model.Operation{RequestDigest: "equal"}, nil)
			if err != nil {
				t.Error(err)
			}
			holders[i] = holder
			if first {
				winners.Add(1)
			}
		})
	}
	callers.Wait()
	testkit.Equal(t, "winners", winners.Load(), 1)
	testkit.Equal(t, "holders", holders, slices.Repeat(holders[:1], len(holders)))

	testkit.Must(t, db.Operations.Release(ctx, id, model.Operation{Call: "another's"}))
	_, first, err = db.Operations.Claim(ctx, id, model.Operation{}, nil)
	testkit.Equal(t, "first after another's release", fmt.Sprint(first, err), "false <nil>")
	testkit.Must(t, db.Operations.Release(ctx, id, holders[0]))
	_, first, err = db.Operations.Claim(ctx, id, model.Operation{}, nil)
	testkit.Equal(t, "first after the holder's release", fmt.Sprint(first, err), "true <nil>")
}

func TestJobIsQueuedUnlessALiveWorkerHoldsIt(t *testing.T) {
	t.Parallel()
	db, ctx := storetest.Open(t), testkit.Context(t)
	route := model.Route{Provider: "p", Host: "h"}
	testkit.Must(t, db.Workers.Renew(ctx, "alive", "p", time.Hour))
	for revision, holder := range []string{"", "alive", "dead", "dead"} {
		job := store.NewJob(route, store.TurnJob, tenant, "held-by-"+holder)
		testkit.Must(t, db.Jobs.Enqueue(ctx, job, kv.Lease{Holder: holder}, uint64(revision)))
	}
	testkit.Equal(t, "jobs", storetest.Jobs(t, db, route, store.TurnJob), []string{"held-by-", "held-by-dead"})

	queues, err := db.Jobs.Count(ctx, tenant, []contract.Provider{{Name: "p"}})
	testkit.Must(t, err)
	testkit.Equal(t, "counts", queues, []contract.Queue{{Provider: "p", Kind: "turn", Waiting: 2}})
}

// environmentReconciler is a reconciler for a store that has only environments.
type environmentReconciler struct {
	store.Reconciler
	act func(store.EnvironmentRow) time.Time
}

func (r environmentReconciler) Environment(_ context.Context, row store.EnvironmentRow) (time.Time, error) {
	return r.act(row), nil
}

func TestFeedBringsARecordBackWhenItIsDueAndWhenItChanges(t *testing.T) {
	t.Parallel()
	db, ctx := storetest.Open(t), testkit.Context(t)
	id := storetest.Pending(t, db, "p").Value.ID
	feed, err := db.Changes.Open(ctx, time.Minute)
	testkit.Must(t, err)

	var passes atomic.Int64
	var status atomic.Value
	stop := wait.Go(ctx, func(ctx context.Context) {
		feed.Serve(ctx, 1, environmentReconciler{act: func(row store.EnvironmentRow) time.Time {
			status.Store(row.Value.Status())
			if passes.Add(1) == 1 {
				return time.Now().Add(10 * time.Millisecond)
			}
			return time.Time{}
		}})
	})
	defer stop()
	testkit.Eventually(t, "the timer has fired", func() bool { return passes.Load() == 2 })
	storetest.Change(t, db, id, storetest.RunningOn("", "sandbox"))
	testkit.Eventually(t, "the change is shown", func() bool { return status.Load() == contract.EnvironmentRunning })
}

func TestUpgradeWaitsForWorkersOfAnEarlierRelease(t *testing.T) {
	t.Parallel()
	db, ctx := storetest.Open(t), testkit.Context(t)
	registry, err := kv.OpenBucket(ctx, db.JetStream, kv.BucketConfig{Name: "agentmesh_registry", Replicas: 1})
	testkit.Must(t, err)
	// This is what the first release stores.
	const firstLayout = `{"version":1,"replicas":1,"logShards":1}`
	testkit.Must(t, registry.Put(ctx, "layout", []byte(firstLayout), 0))
	presence := map[string]string{"id": "old", "provider": "p"}
	testkit.Must(t, kv.NewTable[map[string]string](registry, db.Keyring).Put(ctx, "worker.old", presence))
	testkit.Must(t, db.Workers.Renew(ctx, "new", "p", time.Hour))
	layout := func() string {
		entry, err := registry.Get(ctx, "layout")
		testkit.Must(t, err)
		return string(entry.Value)
	}

	testkit.Contains(t, "the refusal", testkit.Refused(t, db.Upgrade(ctx), contract.Unavailable).Message, "worker old")
	testkit.Equal(t, "the layout meanwhile", layout(), firstLayout)
	testkit.Must(t, db.Workers.Remove(ctx, "old"))

	coordinator, err := micro.AddService(db.JetStream.Conn(), micro.Config{Name: "agentmesh", Version: "1.0.0"})
	testkit.Must(t, err)
	testkit.Contains(t, "the refusal", testkit.Refused(t, db.Upgrade(ctx), contract.Unavailable).Message, "a coordinator")
	testkit.Must(t, coordinator.Stop())
	testkit.Eventually(t, "it is upgraded", func() bool { return db.Upgrade(ctx) == nil })
	testkit.Equal(t, "the layout", layout(), `{"version":4,"replicas":1,"logShards":1}`)
}
