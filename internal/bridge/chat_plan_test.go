package bridge

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// chatOf returns a chat with one turn for each word, which is its message's id and text. The runs are r0, r1 and so on.
// A turn has run, unless its word ends in "?", which stands for one that was cancelled in its queue. "!" marks an undone turn.
func chatOf(words string) (chat chatTurns) {
	for i, word := range strings.Fields(words) {
		id, at := strings.TrimRight(word, "?!"), time.Unix(int64(i), 0)
		turn := model.Turn{Ref: contract.ControlRef{RunID: fmt.Sprint("r", i), SessionID: "c"}, Result: &contract.Result{}}
		turn.Input = contract.TurnInput{TurnID: "c/" + id, Parts: []contract.Part{{Type: "text", Text: id}}}
		if last := chat.lastOf(id); last >= 0 {
			turn.Input.TurnID = redoTurnID("c", id, chat.all[last].Ref.RunID)
		}
		turn.Generation, turn.AdmittedIn = i, i
		turn.History = model.History[contract.TurnStatus]{
			{Status: contract.TurnQueued, At: at}, {Status: contract.TurnStarting, At: at}, {Status: contract.TurnCompleted, At: at},
		}
		if strings.HasSuffix(word, "?") {
			turn.History = append(turn.History[:1], model.Transition[contract.TurnStatus]{Status: contract.TurnCancelled, At: at})
		}
		if strings.HasSuffix(word, "!") {
			chat.lineage = append(chat.lineage, model.Rewind{From: model.MomentOf(turn), To: model.MomentOf(turn)})
		}
		chat.all = append(chat.all, turn)
	}
	return chat
}

func TestPlanRedo(t *testing.T) {
	t.Parallel()
	const regenerate = "regenerate-message"
	after := func(runID string) string { return redoTurnID("c", "a", runID) + " " }
	// Each request is for the message a. The outcome is the turn's id and the runs that it replaces, or a part of the refusal.
	for name, c := range map[string]struct {
		chat, text string
		request    chatRequest
		want       string
	}{
		"a message that never arrived":         {"", "a", chatRequest{}, "c/a []"},
		"the same message again":               {"a b", "a", chatRequest{}, "c/a []"},
		"the same, from a page that goes back": {"a b", "a", chatRequest{Drops: []string{"b"}}, after("r0") + "[r0 r1]"},
		"an edit":                              {"z a b", "new", chatRequest{}, after("r1") + "[r1 r2]"},
		"an edit again":                        {"a! a", "new", chatRequest{}, after("r1") + "[r1]"},
		"a regenerate":                         {"a", "a", chatRequest{Trigger: regenerate}, after("r0") + "[r0]"},
		"its retry after the restore":          {"a!", "a", chatRequest{Trigger: regenerate, ReplacesRunID: "r0"}, after("r0") + "[]"},
		"its retry after the start":            {"a! a", "a", chatRequest{Trigger: regenerate, ReplacesRunID: "r0"}, after("r0") + "[]"},
		"its retry, naming the answer":         {"a! a", "a", chatRequest{Trigger: regenerate, MessageID: "r0"}, after("r0") + "[]"},
		"an edit of a refused message":         {"z b", "new", chatRequest{Drops: []string{"b"}}, "c/a [r1]"},
		"an edit past a cancelled message":     {"a! b?", "new", chatRequest{}, after("r0") + "[]"},
		"a page that has missed a message":     {"a b", "new", chatRequest{Drops: []string{}}, "later messages"},
		"a message that was left behind":       {"a! b", "new", chatRequest{}, "gone on without it"},
	} {
		c.request.ID, c.request.Messages = "c", []chatMessage{{ID: "a"}}
		turn := contract.TurnInput{TurnID: "c/a", Parts: []contract.Part{{Type: "text", Text: c.text}}}
		turnID, replaced, err := planRedo(c.request, turn, chatOf(c.chat))
		testkit.Contains(t, name, fmt.Sprint(turnID, " ", runIDs(replaced), err), c.want)
	}
}

func TestAChatLeavesOutWhatWasReplaced(t *testing.T) {
	t.Parallel()
	for words, want := range map[string]string{"a b! b": "[r0 r2]", "a b? c? b": "[r0 r3]", "a b! c? b": "[r0 r3]", "a a!": "[r0]"} {
		testkit.Equal(t, words, fmt.Sprint(runIDs(chatOf(words).branch())), want)
	}
}

func runIDs(turns []model.Turn) (ids []string) {
	for _, turn := range turns {
		ids = append(ids, turn.Ref.RunID)
	}
	return ids
}
