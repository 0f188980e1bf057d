package model

import (
	"cmp"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Restore is a request to put an environment's files back to a snapshot. It is carried out as an [Order].
type Restore struct {
	// OperationID and RequestDigest tell a retry from another restore.
	OperationID   string `json:"operationId"`
	RequestDigest string `json:"requestDigest"`
	SnapshotID    string `json:"snapshotId"`
	// From is when the restore was placed, and To is the moment that it goes back to.
	From Moment `json:"from,omitzero"`
	To   Moment `json:"to,omitzero"`
	// OnlySession, if set, has the restore refused if it would undo anything but turns of that session.
	OnlySession string `json:"onlySession,omitzero"`
	// Undo is the snapshot of the files that are replaced. It is written before any of them is.
	Undo string `json:"undo,omitzero"`
	// Before is what [Saved.WakeFrom] goes back to if the restore fails.
	Before string `json:"before,omitzero"`
	// Touched is written before the first file is changed, and Applied once the sandbox has all the snapshot's files.
	Touched bool            `json:"touched,omitzero"`
	Applied bool            `json:"applied,omitzero"`
	Done    bool            `json:"done,omitzero"`
	Error   *contract.Error `json:"error,omitzero"`
}

// Restoring has the transitions of a restore.
type Restoring struct{ env *Environment }

// RestoreOf returns those transitions of an environment.
func RestoreOf(env *Environment) Restoring { return Restoring{env} }

// Begin places the order, as [Stopping.Begin] does. An environment without a sandbox simply wakes from the snapshot.
func (r Restoring) Begin(restore Restore, now time.Time) error {
	e := r.env
	e.Restore = restore
	e.Restore.From = Moment{e.Instance.Generation, now}
	if e.Status() == contract.EnvironmentStopped && e.Instance.SandboxID == "" {
		r.MarkUndo(cmp.Or(e.Saved.WakeFrom, e.Saved.SnapshotID))
	}
	return StopOf(e).Begin(Order{Reason: contract.ReasonRestoring, Wake: true}, now)
}

// MarkUndo records the snapshot of the present files. A new sandbox would now start from the restored ones.
func (r Restoring) MarkUndo(snapshotID string) {
	e := r.env
	e.Restore.Undo, e.Restore.Before = snapshotID, e.Saved.WakeFrom
	e.Saved.Owe()
	e.Saved.WakeFrom, e.Saved.WakeFromUntil = e.Restore.SnapshotID, e.Saved.Asked
}

// MarkApplied records that the sandbox has the snapshot's files.
func (r Restoring) MarkApplied() {
	r.env.Restore.Applied = true
	r.env.Saved.Owe()
	r.env.Saved.WakeFromUntil = r.env.Saved.Asked
}

// Midway reports whether the sandbox may have some files of the snapshot, and some of before.
func (r Restoring) Midway() bool {
	e := r.env
	return e.Restore.Touched && !e.Restore.Applied && !e.Restore.Done
}

// Rewind returns what the latest restore has done, and reports whether it has put the files back.
func (r Restoring) Rewind() (_ Rewind, happened bool) {
	restore := r.env.Restore
	return Rewind{restore.From, restore.To, restore.Undo}, restore.Applied || (restore.Done && restore.Error == nil)
}

func (r Restoring) revert() {
	if e := r.env; e.Restore.Undo != "" {
		e.Saved.WakeFrom, e.Restore.Undo = e.Restore.Before, ""
	}
}

// SnapshotAfter returns the snapshot that has all that a turn wrote, or "" if there is none yet.
// For a turn that ended without one, that is the first of the environment's snapshots that was taken afterwards.
func SnapshotAfter(turn Turn, all []contract.Snapshot) string {
	if turn.Result == nil {
		return ""
	}
	if turn.Result.SnapshotID != "" {
		return turn.Result.SnapshotID
	}
	for _, later := range all {
		if later.Cause != contract.CauseRecovered && later.ID != turn.Before && later.CreatedAt.After(turn.StartedAt()) &&
			(later.RunID == turn.Ref.RunID || !later.CreatedAt.Before(turn.EndedAt()) || later.Cause == contract.CauseStop) {
			return later.ID
		}
	}
	return ""
}
