package reconcile

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/testutil/storetest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// asking returns a running turn that may ask.
func (f *fixture) asking() model.Turn {
	env := f.running(host)
	runID := storetest.Queued(f.t, f.db, env, "s").Value.Ref.RunID
	row, err := f.db.Turns.Update(f.t.Context(), tenant, runID, func(turn *model.Turn) error {
		turn.MayAsk, turn.Input.TurnID = true, "the turn"
		return errors.Join(turn.Start(env, store.Now()), turn.MarkRunning(store.Now()))
	})
	testkit.Must(f.t, err)
	return row.Value
}

// ask stores a request that repeats a secret, and does nothing more, like a worker that dies at once.
func (f *fixture) ask(turn model.Turn, id string) kv.Row[model.Interaction] {
	const secret = "a secret value"
	request := contract.InteractionRequest{
		ID: id, Kind: "question", Title: "Use " + secret + "?", Body: secret, Binding: turn.Ref.Bind(id),
		Subject: &contract.InteractionSubject{Type: "tool", ToolName: secret, Input: []byte(`{"key":"` + secret + `"}`)},
	}
	stored, err := f.db.Interactions.Open(redact.With(f.t.Context(), secret), turn.Ref, model.Interaction{Request: request.WithDigest()})
	testkit.Must(f.t, err)
	return kv.Row[model.Interaction]{Value: stored}
}

func (f *fixture) eventsAfter(cursor string) (list []events.Envelope) {
	reader, err := f.db.Events.NewReader(f.t.Context(), tenant, contract.ListEventsRequest{LastEventID: cursor})
	testkit.Must(f.t, err)
	page, err := reader.Next(f.t.Context(), 100, 0)
	testkit.Must(f.t, err)
	testkit.Must(f.t, jsonx.Unmarshal(jsonx.MustMarshal(page.Events), &list))
	return list
}

func TestTheFeedAloneAnnouncesARequestWithoutItsSecrets(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	turn := f.asking()
	live, err := f.db.JetStream.Conn().SubscribeSync("mesh.dev.event.interaction." + turn.Ref.RunID)
	testkit.Must(t, err)
	asked := f.ask(turn, "ask-1")
	feed, err := f.db.Changes.Open(ctx, time.Minute)
	testkit.Must(t, err)
	defer wait.Go(ctx, func(ctx context.Context) { feed.Serve(ctx, 1, f.Reconciler) })()

	msg, err := live.NextMsgWithContext(ctx)
	testkit.Must(t, err)
	var event struct {
		Type, Subject string                        `json:",case:ignore"`
		Data          contract.InteractionRequested `json:"data"`
	}
	testkit.Must(t, jsonx.Unmarshal(msg.Data, &event))
	testkit.Equal(t, "type and subject", event.Type+" "+event.Subject, "agentmesh.interaction.requested.v1 "+turn.Ref.RunID)
	testkit.Equal(t, "data", event.Data, contract.InteractionRequested{ControlRef: turn.Ref, Request: asked.Value.Request.WithDigest()})
	testkit.Equal(t, "secrets", strings.Count(string(msg.Data), "a secret value"), 0)
	testkit.Equal(t, "masks", strings.Count(string(msg.Data), redact.Mask), 4)
}

func TestRequestsAreAnnouncedOnceAndBeforeTheResult(t *testing.T) {
	f, ctx := newFixture(t), testkit.Context(t)
	turn := f.asking()
	first, second := f.ask(turn, "ask-1"), f.ask(turn, "ask-2")
	var racers errgroup.Group
	for range 4 {
		racers.Go(func() error {
			_, err := f.Interaction(ctx, first)
			return err
		})
	}
	testkit.Must(t, racers.Wait())
	result := contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonExit, Text: strings.Repeat("x", 9000)}
	_, err := f.db.Log.Abort(ctx, workflow.LogOf(turn), result)
	testkit.Must(t, err)
	f.passTurn(turn.Ref.RunID)
	_, err = f.Interaction(ctx, second)
	testkit.Must(t, err)

	list := f.eventsAfter("")
	var outline []string
	var last contract.TurnStatusChange
	for _, event := range list {
		data, _ := jsonx.Parse(event.Data)
		outline = append(outline, data.Get("status").Text+data.Get("request").Get("id").Text)
	}
	testkit.Equal(t, "events", outline, []string{"queued", "starting", "running", "ask-1", "ask-2", "failed"})
	testkit.Equal(t, "the events after a request's", f.eventsAfter(list[3].ID), list[4:])
	testkit.Must(t, jsonx.Unmarshal(list[5].Data, &last))
	testkit.Equal(t, "the turn id and the reason", last.TurnID+": "+string(last.Result.Reason), "the turn: exit")
	if got := last.Result.Text; len(got) < 8000 || len(got) > 8<<10 || !last.Result.Truncated {
		t.Errorf("the result has %d bytes of text, and truncated is %v", len(got), last.Result.Truncated)
	}
}
