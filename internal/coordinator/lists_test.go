package coordinator

import (
	"errors"
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/streaming"
)

// finish ends a queued turn as a worker would, after writing some events to its log.
func (f fixture) finish(row store.TurnRow, log ...contract.Event) {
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
	testkit.Must(f.t, writer.Finish(ctx, contract.Result{Status: contract.TurnCompleted}))
	_, err = workflow.New(f.db).Turns.Drive(ctx, row)
	testkit.Must(f.t, err)
}

// listed stores a queued turn together with its entry in the index.
func (f fixture) listed(env model.Environment, session string) store.TurnRow {
	row := storetest.Queued(f.t, f.db, env, session)
	testkit.Must(f.t, f.db.Index.Add(testkit.Context(f.t), store.TurnEntry(row.Value)))
	return row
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
	list := func(filter string) (runIDs []string) {
		for cursor := "0"; cursor != ""; {
			page := must[contract.ListTurnsReply](f, events.TurnList, `{%s"limit":2,"cursor":%q}`, filter, cursor)
			for _, turn := range page.Turns {
				runIDs = append(runIDs, turn.ControlRef.RunID)
			}
			cursor = page.NextCursor
		}
		return runIDs
	}
	testkit.Equal(t, "all", list(""), all)
	testkit.Equal(t, "completed", list(`"status":"completed",`), all[:2])
	testkit.Equal(t, "queued", list(`"status":"queued",`), all[2:])
	testkit.Equal(t, "running", list(`"status":"running",`), nil)
	testkit.Equal(t, "queued in one", list(`"status":"queued","environmentId":"`+other.ID+`",`), all[3:4])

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

func TestOpenTurnsAreOnTheFirstPageHoweverManyCameBefore(t *testing.T) {
	f := newFixture(t)
	env := f.running()
	for range maxExamined {
		_, err := f.db.JetStream.PublishAsync("$KV.agentmesh_index.dev.run."+env.ID+"."+model.NewRunID(tenant, env.ID, ""), []byte("1"))
		testkit.Must(t, err)
	}
	<-f.db.JetStream.PublishAsyncComplete()
	open := f.listed(env, "s")
	page := must[contract.ListTurnsReply](f, events.TurnList, `{"status":"queued"}`)
	if len(page.Turns) != 1 || page.Turns[0].ControlRef != open.Value.Ref || page.NextCursor != "" {
		t.Errorf("the first page is %+v", page)
	}
}
