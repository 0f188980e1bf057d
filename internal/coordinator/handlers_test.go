package coordinator

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/memory"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

func TestMain(m *testing.M) { natstest.Main(m) }

const tenant = storetest.Tenant

// fixture has a coordinator's handlers over a store, with no worker and no reconciler. Tests play their parts.
type fixture struct {
	t        testing.TB
	db       *store.Store
	commands *dispatcher
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return openFixture(t)
}

func openFixture(t testing.TB, changes ...func(*Config)) fixture {
	db, config := storetest.Open(t), DefaultConfig()
	provider := memory.New(contract.ExactlyOne, 0).Describe()
	provider.Capabilities.Observation = &contract.ObservationCapabilities{ResourceUse: true}
	provider.Honours = append(provider.Honours, "secrets")
	config.Providers, config.DefaultProvider = []providers.Descriptor{provider}, memory.Name
	for _, change := range changes {
		change(&config)
	}
	return fixture{t: t, db: db, commands: newDispatcher(db.Tenants, newRoutes(db, workflow.New(db), config))}
}

// send carries out a command. Its data is a format, with the given arguments.
func send[Reply any](f fixture, op, data string, args ...any) (reply Reply, _ error) {
	cmd := command{Command: events.Command{Tenant: tenant, Op: op, Data: fmt.Appendf(nil, data, args...)}, received: time.Now()}
	encoded, err := f.commands.execute(testkit.Context(f.t), cmd)
	if err != nil {
		return reply, err
	}
	err = jsonx.Unmarshal(encoded, &reply)
	return reply, err
}

func must[Reply any](f fixture, op, data string, args ...any) Reply {
	f.t.Helper()
	reply, err := send[Reply](f, op, data, args...)
	testkit.Must(f.t, err)
	return reply
}

func (f fixture) running() model.Environment {
	return storetest.Pending(f.t, f.db, memory.Name, storetest.RunningOn("", "sandbox")).Value
}

func (f fixture) failCreate(id string) {
	storetest.Change(f.t, f.db, id, func(env *model.Environment) error {
		env.Instance.Failure = contract.Errorf(contract.ProviderFailed, "the provider failed")
		return errors.Join(env.MarkSent("", store.Now()), env.MarkFailed(store.Now()))
	})
}

const createNamed = `{"wait":false,"input":{"idempotencyKey":"key","name":%q}}`

var anyWorker = model.Route{Provider: memory.Name}

func TestEveryOperationHasAHandler(t *testing.T) {
	f := newFixture(t)
	var names []string
	for _, op := range events.Operations() {
		names = append(names, op.Name)
	}
	slices.Sort(names)
	testkit.Equal(t, "routes", slices.Sorted(maps.Keys(f.commands.routes)), names)
}

func TestRacingCreatesUnderOneKeyMakeOneEnvironmentAndOneJob(t *testing.T) {
	f := newFixture(t)
	replies := make([]contract.CreateReply, 20)
	var senders sync.WaitGroup
	for i := range replies {
		senders.Go(func() {
			var err error
			if replies[i], err = send[contract.CreateReply](f, events.EnvCreate, createNamed, "first"); err != nil {
				t.Error(err)
			}
		})
	}
	senders.Wait()
	id, outcomes := replies[0].Environment.ID, map[string]int{}
	for _, reply := range replies {
		outcomes[reply.Environment.ID+" "+string(reply.Creation)]++
	}
	testkit.Equal(t, "replies", outcomes, map[string]int{id + " created": 1, id + " replayed": 19})
	testkit.Equal(t, "jobs", storetest.Jobs(t, f.db, anyWorker, store.EnvironmentJob), []string{id})

	_, err := send[contract.CreateReply](f, events.EnvCreate, createNamed, "second")
	testkit.Contains(t, "the conflict", testkit.Refused(t, err, contract.IdempotencyConflict).Message, id, "name")
}

func TestKeyOfAFailedCreate(t *testing.T) {
	f := newFixture(t)
	create := func(name string) contract.CreateReply {
		return must[contract.CreateReply](f, events.EnvCreate, createNamed, name)
	}
	id := create("first").Environment.ID

	f.failCreate(id)
	again := create("first")
	testkit.Equal(t, "an equal request", fmt.Sprint(again.Environment.ID, " ", again.Creation), id+" created")
	testkit.Equal(t, "its generation", storetest.Environment(t, f.db, id).Value.Instance.Generation, 2)

	f.failCreate(id)
	otherID := create("second").Environment.ID
	listed := must[contract.ListEnvironmentsReply](f, events.EnvList, `{}`).Environments
	if otherID == id || len(listed) != 1 || listed[0].ID != otherID {
		t.Fatalf("other input must replace %s with a new environment; it got %s, and the list is %v", id, otherID, listed)
	}

	f.failCreate(otherID)
	must[contract.EnvironmentReply](f, events.EnvDestroy, `{"environmentId":%q}`, otherID)
	_, err := send[contract.CreateReply](f, events.EnvCreate, createNamed, "second")
	testkit.Refused(t, err, contract.Gone)
}

func TestTurnIsAdmittedOnceAndUnbound(t *testing.T) {
	f := newFixture(t)
	const start = `{"environmentId":%q,"turn":{"turnId":"t","prompt":%q}}`
	env := f.running()
	first := must[contract.StartTurnReply](f, events.TurnStart, start, env.ID, "one")
	turn := storetest.Turn(t, f.db, first.ControlRef.RunID).Value
	testkit.Equal(t, "status and instance", fmt.Sprint(turn.Status(), turn.Binding), fmt.Sprint(contract.TurnQueued, model.Binding{}))
	testkit.Equal(t, "jobs", storetest.Jobs(t, f.db, anyWorker, store.TurnJob), []string{turn.Ref.RunID})

	// A replay does not need the sandbox, so it is answered even when a new turn would be refused.
	storetest.Change(t, f.db, env.ID, func(env *model.Environment) error { return env.MarkUnreachable(store.Now()) })
	replay := must[contract.StartTurnReply](f, events.TurnStart, start, env.ID, "one")
	testkit.Equal(t, "the replay", replay, contract.StartTurnReply{ControlRef: first.ControlRef, Creation: contract.Replayed})
	_, err := send[contract.StartTurnReply](f, events.TurnStart, start, env.ID, "two")
	testkit.Refused(t, err, contract.IdempotencyConflict)
	_, err = send[contract.StartTurnReply](f, events.TurnStart, `{"environmentId":%q,"turn":{"prompt":"new"}}`, env.ID)
	testkit.Refused(t, err, contract.FailedPrecondition)
}

func TestWorkInASandboxIsUseAndReadingIsNot(t *testing.T) {
	f := newFixture(t)
	id := f.running().ID
	started := must[contract.StartTurnReply](f, events.TurnStart, `{"environmentId":%q,"turn":{"prompt":"p"}}`, id)
	must[contract.CancelReply](f, events.TurnCancel, `{"runId":%q}`, started.ControlRef.RunID)
	named := `"environmentId":"` + id + `"`
	longAgo := store.Now().Add(-time.Hour)
	for _, c := range []struct {
		op, members string
		use         bool
	}{
		{events.TurnStart, named + `,"turn":{"prompt":"p"}`, true},
		{events.EnvExec, named + `,"command":"true"`, true},
		{events.EnvRead, named + `,"path":"file"`, true},
		{events.TerminalList, named, false},
		{events.EnvFiles, named, true},
		{events.CheckpointCreate, `"waitMs":0,"source":` + string(jsonx.MustMarshal(started.ControlRef)), true},
		{events.EnvGet, named, false},
		{events.EnvObserve, named, false},
		{events.TurnList, named, false},
	} {
		storetest.Change(t, f.db, id, func(env *model.Environment) error {
			env.UsedAt = longAgo
			env.Instance.Inspectable = true // With this, reading it also calls a worker.
			return nil
		})
		// No worker runs, so the calls that are passed on get no further than the gate.
		if _, err := send[any](f, c.op, `{%s}`, c.members); err != nil {
			testkit.Refused(t, err, contract.Unavailable)
		}
		testkit.Equal(t, c.op+" is use", storetest.Environment(t, f.db, id).Value.UsedAt.After(longAgo), c.use)
	}
}

func TestOperationIDOfACancelIsClaimedOnce(t *testing.T) {
	f := newFixture(t)
	ref := must[contract.StartTurnReply](f, events.TurnStart, `{"environmentId":%q,"turn":{"prompt":"p"}}`, f.running().ID).ControlRef
	var replies []string
	for _, reason := range []string{"first", "first", "second"} {
		reply := must[contract.CancelReply](f, events.TurnCancel, "%s", jsonx.MustMarshal(contract.NewCancelRequest("id", ref, reason)))
		replies = append(replies, fmt.Sprint(reply.Status, " ", reply.Effect))
	}
	testkit.Equal(t, "replies", replies, []string{"accepted cancelled", "replayed cancelled", "conflict unknown"})
}

func TestListsArePagedInOrderOfCreation(t *testing.T) {
	f := newFixture(t)
	var created, listed []string
	for range 5 {
		created = append(created, must[contract.CreateReply](f, events.EnvCreate, `{"wait":false,"input":{}}`).Environment.ID)
	}
	pages := 0
	for cursor := "0"; cursor != ""; pages++ {
		page := must[contract.ListEnvironmentsReply](f, events.EnvList, `{"limit":2,"cursor":%q}`, cursor)
		for _, env := range page.Environments {
			listed = append(listed, env.ID)
		}
		cursor = page.NextCursor
	}
	testkit.Equal(t, "listed", listed, created)
	testkit.Equal(t, "pages", pages, 3)
}

func TestCommandsThatStopWorkHaveARateOfTheirOwn(t *testing.T) {
	var rates rateLimits
	now := time.Now()
	for range 2 {
		testkit.Must(t, rates.take(tenant, events.RateOrdinary, 2, now))
	}
	refusal := testkit.Refused(t, rates.take(tenant, events.RateOrdinary, 2, now), contract.ResourceExhausted)
	testkit.Equal(t, "the pause", refusal.Details.RetryAfter, 501)
	testkit.Must(t, rates.take(tenant, events.RateStopping, 2, now))
	testkit.Must(t, rates.take("other", events.RateOrdinary, 2, now))
	testkit.Must(t, rates.take(tenant, events.RateOrdinary, 2, now.Add(refusal.Details.RetryAfter.Duration())))
}

func TestKeyInTheEnvelopeReachesTheWorkerInTheRequest(t *testing.T) {
	for data, want := range map[string]string{
		`{"command":"c"}`:                     `{"command":"c","operationId":"key"}`,
		`{"operationId":null,"command":"c"}`:  `{"command":"c","operationId":"key"}`,
		`{"command":"c","operationId":"key"}`: `{"command":"c","operationId":"key"}`,
	} {
		request, _, err := withKey(command{Command: events.Command{IdempotencyKey: "key", Data: []byte(data)}, keyField: "operationId"})
		testkit.Must(t, err)
		testkit.Equal(t, data, string(request), want)
	}
}
