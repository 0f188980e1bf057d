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

func redoTurnID(chatID, messageID, key string) string {
	return chatID + "/" + messageID + "#" + kv.Hash(key)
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

// from returns a message's turn and those after it, in the conversation as it now stands. That leaves out what restores
// have undone, and what a later turn for the same message has replaced: a turn that never ran needs no restore.
func (c chatTurns) from(messageID string) []model.Turn {
	var branch []model.Turn
	places := map[string]int{}
	for _, turn := range c.all {
		if c.lineage.Undone(turn) {
			continue
		}
		if at, redone := places[messageIDOf(turn)]; redone {
			for _, replaced := range branch[at:] {
				delete(places, messageIDOf(replaced))
			}
			branch = branch[:at]
		}
		places[messageIDOf(turn)] = len(branch)
		branch = append(branch, turn)
	}
	if at, found := places[messageID]; found {
		return branch[at:]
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
	env, err := db.Environments.Get(ctx, tenant, turn.Value.Ref.EnvironmentID)
	if err != nil {
		return false, store.IgnoreMissing(err)
	}
	lineage, err := db.Lineages().Of(ctx, env.Value)
	return lineage.Undone(turn.Value), err
}
