package ledger

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

func TestMain(m *testing.M) { natstest.Main(m) }

const tenant = "dev"

var (
	today = time.Date(2027, time.March, 10, 0, 0, 0, 0, time.UTC)
	now   = today.Add(12 * time.Hour)
)

type fixture struct {
	*Ledger
	t  testing.TB
	js jetstream.JetStream
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return open(t, natstest.NewAccount(t).JetStream(t))
}

func open(t testing.TB, js jetstream.JetStream) fixture {
	ctx := testkit.Context(t)
	registry, err := kv.OpenBucket(ctx, js, kv.BucketConfig{Name: "registry", Replicas: 1})
	testkit.Must(t, err)
	keyring, err := kv.OpenKeyring(ctx, registry, "a deployment key for tests, and only for tests")
	testkit.Must(t, err)
	space, err := jsio.WatchSpace(js.Conn())
	testkit.Must(t, err)
	t.Cleanup(space.Close)
	ledger, err := Open(ctx, js, 1, space, keyring)
	testkit.Must(t, err)
	return fixture{ledger, t, js}
}

func environment(id, owner string) model.Environment {
	env := model.Environment{Tenant: tenant, ID: id}
	env.Input.BillingOwner = owner
	return env
}

func turnAt(at time.Time, runID string, env model.Environment, modelName string) model.Turn {
	return model.Turn{
		Tenant: tenant, Ref: contract.ControlRef{RunID: runID, EnvironmentID: env.ID}, Model: modelName,
		BillingOwner: env.Input.BillingOwner, History: model.History[contract.TurnStatus]{{Status: contract.TurnQueued, At: at}},
	}
}

// store appends entries as a writer does whose repeats come too late for the server to drop them.
func (f fixture) store(entries ...entry) {
	for _, e := range entries {
		_, err := f.js.PublishMsgAsync(f.seal(dayOf(tenant, e.At).subject(), e), jetstream.WithStallWait(testkit.Timeout))
		testkit.Must(f.t, err)
	}
	select {
	case <-f.js.PublishAsyncComplete():
	case <-time.After(testkit.Timeout):
		f.t.Fatal("the entries were not stored")
	}
}

func (f fixture) rollUp() { testkit.Must(f.t, f.RollUp(testkit.Context(f.t), tenant, now)) }

func (f fixture) page(request contract.UsageSummaryRequest) contract.UsageSummary {
	reply, err := f.Summarize(testkit.Context(f.t), tenant, request, OngoingAt(now))
	testkit.Must(f.t, err)
	return reply
}

// groups returns the groups of all pages, each of which must have the same total.
func (f fixture) groups(request contract.UsageSummaryRequest) (total contract.UsageTotals, groups []contract.UsageGroup) {
	for {
		reply := f.page(request)
		if request.Cursor != "" {
			testkit.Equal(f.t, "the total of a later page", reply.Total, total)
		}
		total, groups, request.Cursor = reply.Total, append(groups, reply.Groups...), reply.NextCursor
		if request.Cursor == "" {
			return total, groups
		}
	}
}

// fact is one turn, or one hour of being awake. The property test sums these up without the ledger's code.
type fact struct {
	at                         time.Time
	env                        model.Environment
	model                      string
	turns, tokens, cents, wake int64
}

func expected(facts []fact, from, to time.Time, by contract.UsageGrouping) (groups []contract.UsageGroup) {
	byKey := map[string]fact{}
	for _, f := range facts {
		if f.at.Before(from) || !f.at.Before(to) {
			continue
		}
		key := map[contract.UsageGrouping]string{
			contract.ByDay: f.at.Format(time.DateOnly), contract.ByModel: f.model,
			contract.ByEnvironment: f.env.ID, contract.ByBillingOwner: f.env.Input.BillingOwner,
		}[by]
		sum := byKey[key]
		byKey[key] = fact{turns: sum.turns + f.turns, tokens: sum.tokens + f.tokens, cents: sum.cents + f.cents, wake: sum.wake + f.wake}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		sum := byKey[key]
		groups = append(groups, contract.UsageGroup{Key: key, UsageTotals: contract.UsageTotals{
			Turns: sum.turns, InputTokens: sum.tokens, Cost: float64(sum.cents) / 100, AwakeSeconds: float64(sum.wake),
		}})
	}
	return groups
}

// Rollups come between the writes, so repeats and late entries also arrive for days that have been rolled up.
func TestEverythingCountsOnceInItsOwnDayThoughWritesAreRepeated(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, random := newFixture(t), rand.New(rand.NewPCG(seed, 0))
			pick := func(options ...string) string { return options[random.IntN(len(options))] }
			someHour := func() time.Time { return now.Add(-time.Duration(random.IntN(5*24)) * time.Hour) }
			var facts []fact
			var written []entry
			for step := range uint64(60) {
				env, at := environment(pick("a", "b", "c", "d", "e"), pick("", "acme", "globex")), someHour()
				own, other, cents := pick("", "large", "small"), pick("large", "small"), 1+random.Int64N(99)
				fresh := []entry{turnEntry(turnAt(at, fmt.Sprint("run", step), env, own), map[string]model.Spent{
					other: {Usage: contract.Usage{InputTokens: 7, Cost: float64(cents) / 100}},
				})}
				facts = append(facts, fact{at: at, env: env, model: own, turns: 1})
				facts = append(facts, fact{at: at, env: env, model: other, tokens: 7, cents: cents})
				stretch := model.Stretch{Number: step, From: someHour(), Until: someHour()} // Half of these end before they begin.
				for hour := stretch.From; hour.Before(stretch.Until); hour = hour.Add(time.Hour) {
					facts = append(facts, fact{at: hour, env: env, wake: 3600})
				}
				fresh = append(fresh, stretchEntries(env, stretch)...)
				written = append(written, fresh...)
				f.store(append(fresh, written[random.IntN(len(written))])...)
				if random.IntN(8) == 0 {
					f.rollUp()
				}

				by, from := groupings[random.IntN(len(groupings))], someHour().Add(-oneDay)
				to := from.Add(time.Duration(1+random.IntN(6*24)) * time.Hour)
				request := contract.UsageSummaryRequest{
					From: from.Format(time.RFC3339), To: to.Format(time.RFC3339), GroupBy: by, Limit: 2 + random.IntN(5),
				}
				_, got := f.groups(request)
				testkit.Equal(t, fmt.Sprintf("%+v", request), got, expected(facts, from, to, by))
			}
		})
	}
}

func TestADayThatIsRolledUpIsPagedWithoutItsEntries(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	const count = 3*sheetGroups + 1
	var entries []entry
	var ids []string
	for i := range count {
		ids = append(ids, fmt.Sprintf("env%04d", i))
		for _, at := range []time.Time{today.Add(-time.Hour), today.Add(-time.Duration(1+i%2) * oneDay)} {
			entries = append(entries, turnEntry(turnAt(at, fmt.Sprint(i, at), environment(ids[i], ""), ""), nil))
		}
	}
	f.store(entries...)
	f.rollUp()
	for whole := range (period{today.Add(-2 * oneDay), today}).days() {
		testkit.Must(t, f.stream.RemoveAllButLast(ctx, dayOf(tenant, whole.from).subject()))
	}
	for _, limit := range []int{0, 100, sheetGroups, sheetGroups + 1} {
		total, groups := f.groups(contract.UsageSummaryRequest{GroupBy: contract.ByEnvironment, Limit: limit})
		testkit.Equal(t, "turns", total.Turns, 2*count)
		testkit.Equal(t, "groups", len(groups), count)
		for i, g := range groups {
			testkit.Equal(t, "group", g, contract.UsageGroup{Key: ids[i], UsageTotals: contract.UsageTotals{Turns: 2}})
		}
	}
}

func TestADayWhoseRollupIsHalfReplacedIsReadFromItsEntries(t *testing.T) {
	f, ctx, day := newFixture(t), testkit.Context(t), dayOf(tenant, now)
	var entries []entry
	for i := range sheetGroups + 1 {
		entries = append(entries, turnEntry(turnAt(now, fmt.Sprint(i), environment(fmt.Sprint(i), ""), ""), nil))
	}
	f.store(entries...)
	request := contract.UsageSummaryRequest{GroupBy: contract.ByEnvironment}
	whole := f.page(request)
	for series, number := range map[string]int{string(contract.ByEnvironment): 1, idSeries: 0} {
		f.store(entries[0])
		f.rollUp()
		f.store(entries[1])
		_, err := f.js.PublishMsg(ctx, f.seal(day.sheetSubject(series, number), sheet{Through: 1}))
		testkit.Must(t, err)
		testkit.Equal(t, "with another sheet of "+series, f.page(request), whole)
	}
}

func TestRollupsAreWrittenOnlyIfTheyAreNewAndThereIsRoom(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	written := func() uint64 {
		last, err := f.stream.Last(ctx, ">")
		testkit.Must(t, err)
		return last.Sequence
	}
	f.store(turnEntry(turnAt(now, "first", environment("a", ""), ""), nil))
	f.rollUp()
	before := written()
	f.rollUp()
	f.store(turnEntry(turnAt(now, "second", environment("a", ""), ""), nil))
	jsio.ReportFull(f.js.Conn())
	testkit.Eventually(t, "the report has arrived", func() bool { return f.space.Check() != nil })
	testkit.Refused(t, f.RollUp(ctx, tenant, now), contract.Unavailable)
	testkit.Equal(t, "turns", f.page(contract.UsageSummaryRequest{}).Total.Turns, 2)
	testkit.Equal(t, "writes", written()-before, 1)
}

func TestAStretchThatEndsDuringASummaryCountsOnce(t *testing.T) {
	f, ctx, env := newFixture(t), testkit.Context(t), environment("a", "")
	stretch, ongoing := model.Stretch{Number: 3, From: today.Add(-time.Hour)}, OngoingAt(now)
	ongoing.Add(env, stretch)
	seconds := func() (byDay []float64) {
		reply, err := f.Summarize(ctx, tenant, contract.UsageSummaryRequest{}, ongoing)
		testkit.Must(t, err)
		for _, g := range reply.Groups {
			byDay = append(byDay, g.AwakeSeconds)
		}
		return byDay
	}
	testkit.Equal(t, "while it lasts", seconds(), []float64{3600, 12 * 3600})
	stretch.Until = today.Add(time.Minute)
	testkit.Must(t, f.AddStretch(ctx, env, stretch))
	testkit.Equal(t, "once it is stored", seconds(), []float64{3600, 60})
	f.rollUp()
	testkit.Equal(t, "once it is rolled up", seconds(), []float64{3600, 60})
}

func TestReportsThatMakeNoSenseSpoilNothing(t *testing.T) {
	f, ctx, env := newFixture(t), testkit.Context(t), environment("a", "")
	for i, usage := range []contract.Usage{
		{InputTokens: math.MaxInt64, Cost: math.MaxFloat64}, {InputTokens: math.MaxInt64, Cost: math.Inf(1)},
		{OutputTokens: -5, Cost: -1}, {OutputTokens: 2, Cost: math.NaN()},
	} {
		byModel := map[string]model.Spent{"m\xff": {Usage: usage}, "m\xfe": {Calls: 1}}
		testkit.Must(t, f.AddTurn(ctx, turnAt(now, fmt.Sprint(i), env, "m"), byModel))
	}
	testkit.Equal(t, "total", f.page(contract.UsageSummaryRequest{}).Total, contract.UsageTotals{
		Turns: 4, ModelCalls: 4, InputTokens: maxCount, OutputTokens: 2, Cost: float64(maxNanodollars) / 1e9,
	})
}

func TestTheLongestKeysFitInSheetsAndReplies(t *testing.T) {
	f, at := newFixture(t), today.Add(-time.Hour)
	const count = 2 * sheetGroups
	for i := range count {
		owner := fmt.Sprintf("%03d", i) + strings.Repeat("\x01", 509)
		f.store(turnEntry(turnAt(at, fmt.Sprint(i), environment("a", owner), strings.Repeat(owner, 30)), nil))
	}
	f.rollUp()
	for _, by := range []contract.UsageGrouping{contract.ByBillingOwner, contract.ByModel} {
		request := contract.UsageSummaryRequest{GroupBy: by}
		testkit.Equal(t, "the reply fits", len(jsonx.MustMarshal(f.page(request))) < contract.MaxMessageBytes, true)
		_, groups := f.groups(request)
		testkit.Equal(t, "groups", len(groups), count)
	}
}

func TestOnlyTheTenantsOwnDaysThatAreKeptCount(t *testing.T) {
	f, ctx, env := newFixture(t), testkit.Context(t), environment("a", "")
	oldest := today.AddDate(0, 0, -contract.UsageDays)
	foreign := turnAt(now, "foreign", env, "")
	foreign.Tenant = "other"
	for _, turn := range []model.Turn{turnAt(oldest, "kept", env, ""), turnAt(oldest.Add(-time.Second), "old", env, ""), foreign} {
		testkit.Must(t, f.AddTurn(ctx, turn, nil))
	}
	reply := f.page(contract.UsageSummaryRequest{From: "0001-01-01", To: "9999-12-31"})
	testkit.Equal(t, "from", reply.From, oldest)
	testkit.Equal(t, "groups", reply.Groups, []contract.UsageGroup{{Key: "2026-02-03", UsageTotals: contract.UsageTotals{Turns: 1}}})
}

func TestACursorMustBeOneOfTheSameGrouping(t *testing.T) {
	f := newFixture(t)
	f.store(stretchEntries(environment("a", ""), model.Stretch{From: now.Add(-oneDay), Until: now})...)
	for _, cursor := range []string{"?", "17", f.page(contract.UsageSummaryRequest{Limit: 1}).NextCursor} {
		request := contract.UsageSummaryRequest{GroupBy: contract.ByModel, Cursor: cursor}
		_, err := f.Summarize(testkit.Context(t), tenant, request, OngoingAt(now))
		testkit.Refused(t, err, contract.CursorInvalid)
	}
}
