package workflow

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// maxAnnouncedText bounds the text of the result in a turn's last status event.
const maxAnnouncedText = 8 << 10

// Announce publishes the lifecycle events that the turn still owes. Its last status comes after all of its requests.
func (s Turns) Announce(ctx context.Context, turn model.Turn) error {
	if !turn.Status().Ended() {
		return s.announceStatuses(ctx, turn, nil)
	}
	if !s.db.Events.Keeps(turn.EndedAt()) {
		return nil
	}
	if turn.MayAsk {
		for seen, err := range s.db.Interactions.All(ctx, turn.Ref) {
			if err == nil {
				err = s.AnnounceRequest(ctx, turn, seen.Value)
			}
			if err != nil {
				return err
			}
		}
	}
	result, err := s.announcedResult(ctx, turn)
	if err != nil {
		return err
	}
	return s.announceStatuses(ctx, turn, result)
}

// announcedResult returns the result of a turn that has ended, with the beginning of its text, which only the log has.
func (s Turns) announcedResult(ctx context.Context, turn model.Turn) (*contract.Result, error) {
	if !turn.Result.Truncated {
		return turn.Result, nil
	}
	logged, err := s.outcome(ctx, turn)
	if logged == nil {
		return turn.Result, err
	}
	return new(logged.WithText(logged.Text, maxAnnouncedText)), nil
}

// AnnounceRequest publishes the event of an agent's request, unless it has been. The statuses before the turn's end come first.
func (s Turns) AnnounceRequest(ctx context.Context, turn model.Turn, asked model.Interaction) error {
	if !s.db.Events.Keeps(asked.AskedAt) {
		return nil
	}
	topic, err := s.db.Events.RequestTopic(ctx, turn.Tenant, turn.Ref.RunID, asked.Request.ID)
	if err != nil || topic.Published() > 0 {
		return err
	}
	if turn.Status().Ended() {
		turn.History = turn.History[:len(turn.History)-1]
	}
	if err := s.announceStatuses(ctx, turn, nil); err != nil {
		return err
	}
	data := contract.InteractionRequested{ControlRef: turn.Ref, Request: asked.Request}
	event := events.New(events.TypeInteractionRequested, jsonx.MustMarshal(data))
	event.Time, event.TraceParent = asked.AskedAt, turn.TraceParent
	return topic.Publish(ctx, 1, event)
}

func (s Turns) announceStatuses(ctx context.Context, turn model.Turn, result *contract.Result) error {
	return announce(ctx, s.db, announcement[contract.TurnStatus]{
		tenant: turn.Tenant, id: turn.Ref.RunID, traceParent: turn.TraceParent, entry: store.TurnEntry(turn), history: turn.History,
		describe: func(t model.Transition[contract.TurnStatus]) events.Envelope {
			change := contract.TurnStatusChange{ControlRef: turn.Ref, Status: t.Status, TurnID: turn.Input.TurnID}
			if t.Status.Ended() {
				change.Result = result
			}
			return events.New(events.TypeTurnStatus, jsonx.MustMarshal(change))
		},
	})
}
