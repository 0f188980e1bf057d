package contract

import (
	"strings"
	"time"
)

// Snapshot is an environment's workspace and home at one moment.
type Snapshot struct {
	ID        string        `json:"id"`
	CreatedAt time.Time     `json:"createdAt"`
	Cause     SnapshotCause `json:"cause"`
	// RunID is the turn at whose start or end the snapshot was taken.
	RunID string `json:"runId,omitzero"`
	// RestoredFrom names the snapshot that a restore put in place.
	RestoredFrom string `json:"restoredFrom,omitzero"`
	// AddedBytes is what storing it took, beyond what earlier snapshots had stored.
	AddedBytes int64 `json:"addedBytes"`
}

// SnapshotCause says why a snapshot was taken.
type SnapshotCause string

// The causes. Clients should expect others in later releases.
const (
	// CauseReady is for the first snapshot of an environment.
	CauseReady SnapshotCause = "ready"
	// CauseBeforeTurn is for what had changed between two turns.
	CauseBeforeTurn SnapshotCause = "before_turn"
	// CauseTurn is for the end of a turn.
	CauseTurn SnapshotCause = "turn"
	// CauseUse is for other use, such as an exec or a terminal.
	CauseUse SnapshotCause = "use"
	// CauseStop is for a stop or a move.
	CauseStop SnapshotCause = "stop"
	// CauseBeforeRestore is for what a restore replaced.
	CauseBeforeRestore SnapshotCause = "before_restore"
	// CauseRestore is for what a restore put in place.
	CauseRestore SnapshotCause = "restore"
	// CauseCheckpoint is for a checkpoint.
	CauseCheckpoint SnapshotCause = "checkpoint"
	// CauseRecovered is for unsaved files on a host that came back after its environment had gone on elsewhere.
	// Such a snapshot is never the latest, and is kept for as long as the environment.
	CauseRecovered SnapshotCause = "recovered"
)

// ListSnapshotsRequest is the data of snapshot.list.
type ListSnapshotsRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	Limit         int    `json:"limit,omitzero" is:"min=1"`
	Cursor        string `json:"cursor,omitzero"`
}

// ListSnapshotsReply is a page of snapshots, oldest first. Only a missing NextCursor ends the list.
type ListSnapshotsReply struct {
	Snapshots  []Snapshot `json:"snapshots"`
	NextCursor string     `json:"nextCursor,omitzero"`
}

// DiffRequest is the data of env.diff. It takes a runId or a from.
type DiffRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// RunID asks for what changed during a turn, or so far if the turn is open.
	RunID string `json:"runId,omitzero" is:"id"`
	// From and To are snapshots. Without To, the comparison is with the files as they are now.
	From string `json:"from,omitzero" is:"id"`
	To   string `json:"to,omitzero" is:"id"`
}

// Check requires exactly one of the two forms.
func (r DiffRequest) Check() error {
	if (r.RunID == "") == (r.From == "") {
		return violate("runId", "or from is required, but not both")
	}
	if r.To != "" && r.From == "" {
		return violate("to", "goes with from, and not with runId")
	}
	return nil
}

// DiffReply answers env.diff. It covers the workspace, less .git and what .gitignore names.
type DiffReply struct {
	// Files are in the order of their paths.
	Files []FileDiff `json:"files"`
	// Truncated says that files or patches were left out, because they did not fit in a reply.
	Truncated bool `json:"truncated,omitzero"`
}

// FileDiff is what has changed in one file.
type FileDiff struct {
	Path   string `json:"path"`
	Change Change `json:"change"`
	// Patch is a unified diff that git apply takes. A binary file has none.
	Patch  string `json:"patch,omitzero"`
	Binary bool   `json:"binary,omitzero"`
}

// Change says what has become of a file.
type Change string

// The values of Change.
const (
	Added    Change = "added"
	Modified Change = "modified"
	Deleted  Change = "deleted"
)

// RestoreRequest is the data of env.restore. It takes a snapshotId or a beforeRunId.
type RestoreRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	SnapshotID    string `json:"snapshotId,omitzero" is:"id"`
	// BeforeRunID names the state in which a turn began.
	BeforeRunID string `json:"beforeRunId,omitzero" is:"id"`
	// ProtectOtherWork refuses the restore if it would undo a turn of another session than BeforeRunID's, or a user's edit.
	ProtectOtherWork bool `json:"protectOtherWork,omitzero"`
	// OperationID makes a retry return the first result instead of restoring again. It is scoped to the environment.
	OperationID string `json:"operationId,omitzero" is:"id"`
}

// Check requires exactly one target.
func (r RestoreRequest) Check() error {
	if (r.SnapshotID == "") == (r.BeforeRunID == "") {
		return violate("snapshotId", "or beforeRunId is required, but not both")
	}
	if r.ProtectOtherWork && r.BeforeRunID == "" {
		return violate("protectOtherWork", "goes with beforeRunId, which names the session whose turns may be undone")
	}
	return nil
}

// The reasons in the refusal of a restore.
const (
	// ReasonTurnOpen means that the environment has a turn that has not ended. It also refuses a stop or a move.
	ReasonTurnOpen Reason = "turn_open"
	// ReasonOtherSession means that the restore would undo a turn of another session.
	ReasonOtherSession Reason = "other_session"
	// ReasonUserEdit means that the restore would undo a change that no turn made, or that this cannot be ruled out.
	ReasonUserEdit Reason = "user_edit"
)

// RestoreReply answers env.restore.
type RestoreReply struct {
	Environment Environment `json:"environment"`
	// UndoSnapshotID holds what the restore replaced. Restoring it undoes the restore.
	UndoSnapshotID string `json:"undoSnapshotId"`
}

// FilesRequest is the data of env.files.
type FilesRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// Path is a folder, relative to the workspace. It defaults to the workspace itself.
	Path string `json:"path,omitzero" is:"max=4096"`
}

// Check refuses what no folder can be named.
func (r FilesRequest) Check() error {
	if strings.Contains(r.Path, "\x00") {
		return violate("path", "must not hold NUL")
	}
	return nil
}

// FilesReply answers env.files.
type FilesReply struct {
	// Entries are in the order of their names.
	Entries []FileEntry `json:"entries"`
	// Truncated says that the folder has more entries than fit in a reply.
	Truncated bool `json:"truncated,omitzero"`
}

// FileEntry is one entry of a folder.
type FileEntry struct {
	Name       string    `json:"name"`
	Type       FileType  `json:"type"`
	Size       int64     `json:"size"`
	ModifiedAt time.Time `json:"modifiedAt"`
}

// FileType is the kind of a folder's entry.
type FileType string

// The values of FileType.
const (
	TypeFile      FileType = "file"
	TypeDirectory FileType = "directory"
	TypeSymlink   FileType = "symlink"
)
