package bridge

import (
	"cmp"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
)

// planRedo returns the id of the turn to start, and the turns to take back first. For a repeat, that turn exists.
//
// A new turn's id follows from the run that it replaces. So two tabs that race make one turn between them.
func planRedo(request chatRequest, turn contract.TurnInput, chat chatTurns) (turnID string, replaced []model.Turn, _ error) {
	messageID := request.message().ID
	turnID = turn.TurnID
	last := chat.lastOf(messageID)
	if last >= 0 {
		turnID = redoTurnID(request.ID, messageID, cmp.Or(request.ReplacesRunID, chat.all[last].Ref.RunID))
	}
	if slices.ContainsFunc(chat.all, func(t model.Turn) bool { return t.Input.TurnID == turnID }) {
		return turnID, nil, nil
	}

	// A message that was refused has no turn, but those after it may have.
	ids := append([]string{messageID}, request.Drops...)
	replaced = chat.from(ids)
	if len(replaced) > 0 && repeats(request, turn, replaced) {
		return replaced[0].Input.TurnID, nil, nil
	}
	unseen := func(t model.Turn) bool { return request.Drops != nil && !slices.Contains(ids, messageIDOf(t)) }
	if slices.ContainsFunc(replaced, unseen) {
		return "", nil, staleChat("the chat has later messages than this page has seen")
	}
	wasUndone := last >= 0 && (len(replaced) == 0 || messageIDOf(replaced[0]) != messageID)
	if wasUndone && slices.ContainsFunc(chat.all[last+1:], func(t model.Turn) bool { return mayHaveRun(t) && !chat.lineage.Undone(t) }) {
		return "", nil, staleChat("the message has been undone, and the chat has gone on without it")
	}
	return turnID, replaced, nil
}

// repeats reports whether a request asks for nothing but the first of the turns that it would replace.
func repeats(request chatRequest, turn contract.TurnInput, replaced []model.Turn) bool {
	current := replaced[0].Input
	if request.regenerates() {
		// The AI SDK's own transport names the answer that it regenerates, if the user does.
		return request.ReplacesRunID == "" && current.TurnID == redoTurnID(request.ID, request.message().ID, request.MessageID)
	}
	// It sends a message again just as it sends an edit, so only a change makes it one, or a page that drops later turns.
	goesBack := len(replaced) > 1 && len(request.Drops) > 0
	return !goesBack && slices.Equal(current.Parts, turn.Parts) && redoSuffix.ReplaceAllString(current.TurnID, "") == turn.TurnID
}

func staleChat(why string) error {
	return contract.Errorf(contract.FailedPrecondition, "%s; load the chat again", why).WithField("messages")
}
