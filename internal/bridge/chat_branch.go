package bridge

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// A message's first turn has the id "<chat id>/<message id>". Each further one adds "#" and a hash.
// The TypeScript client reads these ids in the same way.
var redoSuffix = regexp.MustCompile(`#[a-z2-7]{24}$`)

func redoTurnID(chatID, messageID, replacedRunID string) string {
	return chatID + "/" + messageID + "#" + kv.Hash(replacedRunID)
}

// messageIDOf returns the id of the message that a turn answers. A turn that no chat started gets one from its run id.
func messageIDOf(turn model.Turn) string {
	id, ofChat := strings.CutPrefix(turn.Input.TurnID, turn.Ref.SessionID+"/")
	if !ofChat {
		return turn.Ref.RunID + "/prompt"
	}
	return redoSuffix.ReplaceAllString(id, "")
}

// chatTurns is all that a chat has ever had.
type chatTurns struct {
	all     []model.Turn
	lineage model.Lineage
}

// branch returns the conversation as it now stands. That leaves out what restores have undone. It also leaves out all that
// came between two turns for the same message, since a turn that never ran is replaced without a restore.
func (c chatTurns) branch() (turns []model.Turn) {
	var sent []string
	for _, turn := range c.all {
		if at := slices.Index(sent, messageIDOf(turn)); at >= 0 && !c.lineage.Undone(turn) {
			sent, turns = sent[:at], turns[:at]
		}
		sent, turns = append(sent, messageIDOf(turn)), append(turns, turn)
	}
	return slices.DeleteFunc(turns, c.lineage.Undone)
}

// from returns the conversation from the first turn that answers one of some messages.
func (c chatTurns) from(messageIDs []string) []model.Turn {
	turns := c.branch()
	if at := slices.IndexFunc(turns, func(t model.Turn) bool { return slices.Contains(messageIDs, messageIDOf(t)) }); at >= 0 {
		return turns[at:]
	}
	return nil
}

// lastOf returns the index of a message's last turn, undone or not, or -1.
func (c chatTurns) lastOf(messageID string) int {
	for i, turn := range slices.Backward(c.all) {
		if messageIDOf(turn) == messageID {
			return i
		}
	}
	return -1
}

// isUndone reports whether a restore has taken a turn back. That is forgotten with the turn's environment.
func isUndone(ctx context.Context, db *store.Store, tenant, runID string) (bool, error) {
	turn, err := db.Turns.Get(ctx, tenant, runID)
	if err != nil || !turn.Value.Status().Ended() {
		return false, err
	}
	lineage, err := db.Lineages().OfTurn(ctx, turn.Value)
	return lineage.Undone(turn.Value), err
}
