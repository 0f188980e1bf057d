package model

import (
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Moment is a point in an environment's past. The generation says which restores came before it, whatever the clocks say,
// because each restore ends one. The time orders only the moments between the same two restores.
type Moment struct {
	Generation int       `json:"generation"`
	At         time.Time `json:"at"`
}

// Rewind is a restore that has succeeded: at From, the environment went back to how it was at To.
type Rewind struct {
	From Moment `json:"from"`
	To   Moment `json:"to"`
	// Undo is the snapshot of the files at From.
	Undo string `json:"undo"`
}

// Write is an env.write or an upload that has succeeded.
type Write struct {
	Moment
	Path string `json:"path"`
}

// Lineage is an environment's rewinds, oldest first. It tells what is still in effect from what has been undone.
type Lineage []Rewind

// stretchOf returns the number of rewinds that came before a moment.
func (l Lineage) stretchOf(m Moment) int {
	n, _ := slices.BinarySearchFunc(l, m.Generation, func(r Rewind, generation int) int { return r.From.Generation - generation })
	return n
}

// Holds reports whether what happened at a moment is still in effect.
func (l Lineage) Holds(m Moment) bool {
	return l.stretchOf(m) == len(l) || l.HeldAt(l[len(l)-1].To, m)
}

// HeldAt reports whether what happened at the moment m was in effect at the moment then.
func (l Lineage) HeldAt(then, m Moment) bool {
	for l.stretchOf(then) > l.stretchOf(m) {
		then = l[l.stretchOf(then)-1].To
	}
	return l.stretchOf(then) == l.stretchOf(m) && m.At.Before(then.At)
}

// Undone reports whether a restore has taken a turn back.
func (l Lineage) Undone(turn Turn) bool {
	return turn.Status().Ended() && !l.Holds(MomentOf(turn))
}

// Redo returns the undo snapshot whose restore would bring an undone turn back, or "" if there is none.
func (l Lineage) Redo(turn Turn) string {
	for i, rewind := range slices.Backward(l) {
		// If later restores have found the same files, the snapshot stands for the last of them. See MomentOfSnapshot.
		reused := func(later Rewind) bool { return later.Undo == rewind.Undo }
		if l.HeldAt(rewind.From, MomentOf(turn)) && !slices.ContainsFunc(l[i+1:], reused) {
			return rewind.Undo
		}
	}
	return ""
}

// MomentOf returns when a turn started. One that never left its queue counts from its end.
func MomentOf(turn Turn) Moment {
	if turn.StartedAt().IsZero() {
		return Moment{turn.AdmittedIn, turn.EndedAt()}
	}
	return Moment{turn.Generation, turn.StartedAt()}
}

// MomentOfSnapshot returns the moment to which the restore of a snapshot goes back.
func (l Lineage) MomentOfSnapshot(snapshot contract.Snapshot) Moment {
	for _, rewind := range slices.Backward(l) {
		if rewind.Undo == snapshot.ID {
			return rewind.From // The snapshot may be older than that, if the turns in between changed no file.
		}
		if rewind.From.At.Before(snapshot.CreatedAt) {
			return Moment{rewind.From.Generation + 1, snapshot.CreatedAt}
		}
	}
	return Moment{At: snapshot.CreatedAt}
}
