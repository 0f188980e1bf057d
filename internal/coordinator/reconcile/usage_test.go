package reconcile

import (
	"errors"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func (f *fixture) usage() contract.UsageTotals {
	summary, err := f.steps.Usage.Summarize(testkit.Context(f.t), tenant, contract.UsageSummaryRequest{})
	testkit.Must(f.t, err)
	return summary.Total
}

// runningSince stores an environment that got ready at the given time.
func (f *fixture) runningSince(at time.Time) model.Environment {
	return storetest.Pending(f.t, f.db, "p", func(env *model.Environment) error {
		err := errors.Join(env.MarkSent("", at), env.Adopt("sandbox", at), env.MarkRunning(at))
		env.ExpiresAt = f.clock.Add(time.Hour)
		return err
	}).Value
}

func (f *fixture) end(id string, at time.Time) store.EnvironmentRow {
	return storetest.Change(f.t, f.db, id, func(env *model.Environment) error { return env.Abandon(contract.ReasonHostLost, "", at) })
}

var paidResult = contract.Result{
	Status: contract.TurnCompleted, ModelCalls: 3, UsageIncomplete: true, Usage: &contract.Usage{InputTokens: 10, Cost: 0.1},
}

func TestUsageCountsOnceThoughStepsAreRepeatedAndOutlastsTheRecords(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	ready := f.clock.Add(-2 * day)
	env := f.runningSince(ready)
	f.passEnvironment(env.ID)
	testkit.Equal(t, "it counts while it is awake", f.usage().AwakeSeconds >= (2*day).Seconds(), true)

	// These turns have their results, and their workers die before they settle them.
	var open []store.TurnRow
	for _, session := range []string{"a", "b", "c"} {
		row, err := f.db.Turns.Update(ctx, tenant, storetest.Queued(t, f.db, env, session).Value.Ref.RunID,
			func(turn *model.Turn) error { return errors.Join(turn.Start(env, f.clock), turn.MarkRunning(f.clock)) })
		testkit.Must(t, err)
		_, err = f.db.Log.Abort(ctx, workflow.LogOf(row.Value), paidResult)
		testkit.Must(t, err)
		open = append(open, row)
	}
	ended := f.end(env.ID, ready.Add(30*time.Hour))
	want := contract.UsageTotals{Turns: 3, ModelCalls: 9, IncompleteCalls: 3, InputTokens: 30, Cost: 0.3, AwakeSeconds: 30 * 3600}
	testkit.Equal(t, "before the reconciler's pass", f.usage(), want)

	testkit.Must(t, f.steps.Usage.Meter(ctx, ended.Value))
	for _, row := range open {
		_, _, err := f.steps.Turns.Settle(ctx, row)
		testkit.Must(t, err)
	}
	listed := storetest.Turn(t, f.db, open[0].Value.Ref.RunID).Value.Usage()
	testkit.Equal(t, "the calls in usage.list", []any{listed.ModelCalls, listed.UsageIncomplete}, []any{int64(3), true})
	testkit.Equal(t, "after the repeats", f.usage(), want)

	f.clock = f.clock.Add(30 * day)
	f.passEnvironment(env.ID)
	for _, row := range open {
		for range 3 { // These begin the retention, mark the log as expired, and delete the record.
			f.passTurn(row.Value.Ref.RunID)
		}
		_, err := f.db.Turns.Get(ctx, tenant, row.Value.Ref.RunID)
		testkit.Refused(t, err, contract.NotFound)
	}
	_, err := f.db.Environments.Get(ctx, tenant, env.ID)
	testkit.Refused(t, err, contract.NotFound)
	testkit.Equal(t, "without the records", f.usage(), want)
}

func TestAnEnvironmentThatEndsBetweenPassesIsMeteredOnce(t *testing.T) {
	f := newFixture(t)
	env := f.runningSince(f.clock.Add(-time.Minute))
	f.end(env.ID, f.clock)
	f.passEnvironment(env.ID)
	metered := storetest.Environment(t, f.db, env.ID).Revision
	f.passEnvironment(env.ID)
	testkit.Equal(t, "the revision after another pass", storetest.Environment(t, f.db, env.ID).Revision, metered)
	testkit.Equal(t, "seconds", f.usage().AwakeSeconds, 60)
}

func TestAStretchThatIsListedTooLateIsTakenOffTheList(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	forgotten := store.StretchID{EnvironmentID: model.NewEnvironmentID(tenant, ""), Number: 3}
	testkit.Must(t, f.db.Awake.Add(ctx, tenant, forgotten))
	testkit.Equal(t, "usage", f.usage(), contract.UsageTotals{})
	for id, err := range f.db.Awake.Of(ctx, tenant) {
		t.Errorf("%v is still listed (%v)", id, err)
	}
}

func TestRecordsFromBeforeTheLedgerAreImportedOnce(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	env := f.runningSince(f.clock.Add(-time.Minute))
	endUncounted := func(runID string) {
		_, err := f.db.Turns.Update(ctx, tenant, runID, func(turn *model.Turn) error {
			return errors.Join(turn.Start(env, f.clock), turn.MarkRunning(f.clock), turn.End(paidResult, f.clock))
		})
		testkit.Must(t, err)
	}
	first, second := storetest.Queued(t, f.db, env, "a"), storetest.Queued(t, f.db, env, "b")
	endUncounted(first.Value.Ref.RunID)
	f.end(env.ID, f.clock)
	testkit.Must(t, f.tendLedger(ctx))
	want := contract.UsageTotals{Turns: 1, ModelCalls: 3, IncompleteCalls: 1, InputTokens: 10, Cost: 0.1, AwakeSeconds: 60}
	testkit.Equal(t, "after the import", f.usage(), want)

	endUncounted(second.Value.Ref.RunID)
	testkit.Must(t, f.tendLedger(ctx))
	testkit.Equal(t, "the records are not read again", f.usage(), want)
}
