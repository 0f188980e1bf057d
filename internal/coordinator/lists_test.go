package coordinator

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/streaming"
)

func (f fixture) finish(row store.TurnRow, log ...contract.Event) {
	f.end(row, contract.Result{Status: contract.TurnCompleted}, log...)
}

// end ends a queued turn as a worker would, after writing some events to its log.
func (f fixture) end(row store.TurnRow, result contract.Result, log ...contract.Event) {
	_, err := workflow.New(f.db).Turns.Drive(testkit.Context(f.t), f.endLog(row, result, log...))
	testkit.Must(f.t, err)
}

// endLog starts a queued turn and writes its whole log, but leaves its record open.
func (f fixture) endLog(row store.TurnRow, result contract.Result, log ...contract.Event) store.TurnRow {
	ctx := testkit.Context(f.t)
	env := storetest.Environment(f.t, f.db, row.Value.Ref.EnvironmentID).Value
	row, err := f.db.Turns.Update(ctx, tenant, row.Value.Ref.RunID, func(turn *model.Turn) error {
		return errors.Join(turn.Start(env, store.Now()), turn.MarkRunning(store.Now()))
	})
	testkit.Must(f.t, err)
	writer, err := f.db.Log.NewWriter(ctx, workflow.LogOf(row.Value), streaming.WriterConfig{Epoch: 1})
	testkit.Must(f.t, err)
	defer writer.Close()
	testkit.Must(f.t, writer.Append(ctx, "", log...))
	testkit.Must(f.t, writer.Finish(ctx, result))
	return row
}

// listed stores a queued turn together with its entry in the index.
func (f fixture) listed(env model.Environment, session string) store.TurnRow {
	row := storetest.Queued(f.t, f.db, env, session)
	testkit.Must(f.t, f.db.Index.Add(testkit.Context(f.t), store.TurnEntry(row.Value)))
	return row
}

// runIDs reads all pages of turn.list, and requires newestFirst to give the same turns in reverse. Each filter ends in a comma.
func (f fixture) runIDs(filters string) []string {
	read := func(newestFirst bool) (runIDs []string) {
		for cursor := "0"; cursor != ""; {
			const data = `{%s"limit":2,"cursor":%q,"newestFirst":%t}`
			page := must[contract.ListTurnsReply](f, events.TurnList, data, filters, cursor, newestFirst)
			for _, turn := range page.Turns {
				runIDs = append(runIDs, turn.ControlRef.RunID)
			}
			cursor = page.NextCursor
		}
		return runIDs
	}
	forward, backward := read(false), read(true)
	slices.Reverse(backward)
	testkit.Equal(f.t, "newest first, with "+filters, backward, forward)
	return forward
}

func TestSessionsHaveTheirTurnsAndTheirLastTitles(t *testing.T) {
	f := newFixture(t)
	env := f.running()
	title := func(text string) contract.Event { return contract.SessionUpdatedEvent("a", text) }
	none := must[contract.ListSessionsReply](f, events.SessionList, `{"environmentId":%q}`, env.ID)
	testkit.Equal(t, "before any turn", len(none.Sessions), 0)

	// The first release put no note in a turn's entry.
	old := storetest.Queued(t, f.db, env, "a")
	_, err := f.db.JetStream.Publish(t.Context(), "$KV.agentmesh_index.dev.run."+env.ID+"."+old.Value.Ref.RunID, []byte("1"))
	testkit.Must(t, err)
	f.finish(old, title("first"))
	f.finish(f.listed(env, "b"))
	f.finish(f.listed(env, "a"), title("second"), title("third"), contract.StderrEvent("more"))
	f.finish(f.listed(env, "a"))
	lastOfA, onlyOfC := f.listed(env, "a"), f.listed(env, "c")
	f.listed(f.running(), "a")

	first := must[contract.ListSessionsReply](f, events.SessionList, `{"environmentId":%q,"limit":2}`, env.ID)
	a, b := first.Sessions[0], first.Sessions[1]
	testkit.Equal(t, "the first", a, contract.Session{ID: "a", Title: "third", Turns: 4, LastUsedAt: lastOfA.Value.History[0].At})
	testkit.Equal(t, "the second", fmt.Sprintf("%s %q %d", b.ID, b.Title, b.Turns), `b "" 1`)
	f.listed(env, "b")
	rest := must[contract.ListSessionsReply](f, events.SessionList, `{"environmentId":%q,"cursor":%q}`, env.ID, first.NextCursor)
	testkit.Equal(t, "the next page", rest,
		contract.ListSessionsReply{Sessions: []contract.Session{{ID: "c", Turns: 1, LastUsedAt: onlyOfC.Value.History[0].At}}})

	for _, id := range []string{"*", model.NewEnvironmentID(tenant, "")} {
		_, err = send[contract.ListSessionsReply](f, events.SessionList, `{"environmentId":%q}`, id)
		testkit.Refused(t, err, contract.NotFound)
	}
}

func TestTurnsAreListedAcrossEnvironmentsAndByStatus(t *testing.T) {
	f := newFixture(t)
	one, other := f.running(), f.running()
	var all []string
	for i, env := range []model.Environment{one, other, one, other, one} {
		row := f.listed(env, fmt.Sprint("session-", i%3))
		all = append(all, row.Value.Ref.RunID)
		if i < 2 {
			f.finish(row)
		}
	}
	list := f.runIDs
	testkit.Equal(t, "all", list(""), all)
	testkit.Equal(t, "completed", list(`"status":"completed",`), all[:2])
	testkit.Equal(t, "queued", list(`"status":"queued",`), all[2:])
	testkit.Equal(t, "running", list(`"status":"running",`), nil)
	testkit.Equal(t, "queued in one", list(`"status":"queued","environmentId":"`+other.ID+`",`), all[3:4])
	testkit.Equal(t, "one session", list(`"sessionId":"session-0","environmentId":"`+one.ID+`",`), all[:1])

	for data, code := range map[string]contract.Code{
		`{"sessionId":"session-0"}`:               contract.InvalidArgument,
		`{"environmentId":""}`:                    contract.InvalidArgument,
		`{"status":"waiting"}`:                    contract.InvalidArgument,
		`{"environmentId":"*","status":"queued"}`: contract.NotFound,
	} {
		_, err := send[contract.ListTurnsReply](f, events.TurnList, "%s", data)
		testkit.Refused(t, err, code)
	}
	for _, data := range []string{`{}`, `{"status":"queued"}`} {
		cmd := command{Command: events.Command{Tenant: "other", Op: events.TurnList, Data: []byte(data)}}
		reply, err := f.commands.execute(t.Context(), cmd)
		testkit.Must(t, err)
		testkit.Equal(t, "another tenant's", string(reply), `{"turns":[]}`)
	}
}

func TestRareTurnsAreOnTheFirstPageHoweverManyOthersThereAre(t *testing.T) {
	f := newFixture(t)
	env := f.running()
	crowd := func() {
		for range maxExamined {
			turn := model.Turn{Ref: contract.ControlRef{EnvironmentID: env.ID, SessionID: "crowd"}}
			subject := "$KV.agentmesh_index.dev.run." + env.ID + "." + model.NewRunID(tenant, env.ID, "")
			_, err := f.db.JetStream.PublishAsync(subject, jsonx.MustMarshal(store.NoteOf(turn)))
			testkit.Must(t, err)
		}
		<-f.db.JetStream.PublishAsyncComplete()
	}
	crowd()
	open, failed := f.listed(env, "open"), f.listed(env, "failed")
	f.end(failed, contract.Result{Status: contract.TurnFailed})
	crowd()
	for filter, want := range map[string]store.TurnRow{
		`"status":"queued"`: open,
		`"status":"failed"`: failed,
		`"sessionId":"open","environmentId":"` + env.ID + `"`: open,
	} {
		for _, newestFirst := range []bool{false, true} {
			page := must[contract.ListTurnsReply](f, events.TurnList, `{%s,"newestFirst":%t}`, filter, newestFirst)
			if len(page.Turns) != 1 || page.Turns[0].ControlRef != want.Value.Ref || page.NextCursor != "" {
				t.Errorf("with %s and newestFirst %t, the first page is %+v", filter, newestFirst, page)
			}
		}
	}
}

func TestFailedTurnsAreListedInTheOrderOfTheirFailures(t *testing.T) {
	f := newFixture(t)
	ctx, steps := testkit.Context(t), workflow.New(f.db).Turns
	one, other := f.running(), f.running()
	old, slow, quick := f.listed(one, "a"), f.listed(one, "b"), f.listed(other, "c")
	failure := contract.Result{Status: contract.TurnFailed}

	// The first release kept no list of failures.
	_, err := f.db.Turns.Update(ctx, tenant, old.Value.Ref.RunID, func(turn *model.Turn) error {
		turn.LogExpired = true
		return turn.End(failure, store.Now())
	})
	testkit.Must(t, err)
	testkit.Must(t, steps.IndexFailures(ctx))
	f.end(quick, failure)
	f.finish(f.listed(other, "d"))
	f.end(slow, failure)
	testkit.Must(t, steps.IndexFailures(ctx))

	want := []string{old.Value.Ref.RunID, quick.Value.Ref.RunID, slow.Value.Ref.RunID}
	testkit.Equal(t, "failed", f.runIDs(`"status":"failed",`), want)
	testkit.Equal(t, "in one session", f.runIDs(`"status":"failed","sessionId":"b","environmentId":"`+one.ID+`",`), want[2:])

	testkit.Must(t, steps.Forget(ctx, storetest.Turn(t, f.db, want[1]).Value))
	position, err := f.db.Index.Position(ctx, store.FailureEntry(quick.Value))
	testkit.Must(t, err)
	testkit.Equal(t, "the position of a turn that is forgotten", position, 0)
}

func TestTurnIsListedAsFailedOnceItsLogSaysSo(t *testing.T) {
	f := newFixture(t)
	env := f.running()
	f.listed(env, "open")
	failed := f.endLog(f.listed(env, "failed"), contract.Result{Status: contract.TurnFailed})
	testkit.Equal(t, "failed", f.runIDs(`"status":"failed",`), []string{failed.Value.Ref.RunID})
}

func TestEndedTurnHasItsUsageAndCost(t *testing.T) {
	f := newFixture(t)
	row, usage := f.listed(f.running(), "s"), contract.Usage{InputTokens: 7, OutputTokens: 3, Cost: 0.25}
	f.end(row, contract.Result{Status: contract.TurnFailed, Usage: &usage})
	got := must[contract.Turn](f, events.TurnGet, `{"runId":%q}`, row.Value.Ref.RunID)
	testkit.Equal(t, "turn.get", got.Result.Usage, &usage)
	testkit.Equal(t, "turn.list", must[contract.ListTurnsReply](f, events.TurnList, `{}`).Turns[0].Result.Usage, &usage)
}

func TestEnvironmentsAreSearchedNewestFirst(t *testing.T) {
	f := newFixture(t)
	create := func(key, name string) string {
		const data = `{"wait":false,"input":{"idempotencyKey":%q,"name":%q}}`
		return must[contract.CreateReply](f, events.EnvCreate, data, key, name).Environment.ID
	}
	byName, other, byKey := create("1", "Größe der SHOP-Seite"), create("2", "other"), create("shop-2", "")
	f.failCreate(byName)
	for filters, want := range map[string][]string{
		``:                                    {byKey, other, byName},
		`"search":"",`:                        {byKey, other, byName},
		`"search":"Shop-",`:                   {byKey, byName},
		`"search":"GRÖ",`:                     {byName},
		`"search":"` + other[8:20] + `",`:     {other},
		`"search":".*",`:                      nil,
		`"search":"shop-","status":"failed",`: {byName},
		`"status":"pending",`:                 {byKey, other},
	} {
		var listed []string
		for cursor := "0"; cursor != ""; {
			page := must[contract.ListEnvironmentsReply](f, events.EnvList, `{%s"newestFirst":true,"limit":1,"cursor":%q}`, filters, cursor)
			for _, env := range page.Environments {
				listed = append(listed, env.ID)
			}
			cursor = page.NextCursor
		}
		testkit.Equal(t, filters, listed, want)
	}
}
