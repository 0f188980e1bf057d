package model

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Keeping holds the settings of an environment that outlives its sandbox.
type Keeping struct {
	// Idle is how long the environment may go unused before it stops.
	Idle contract.Millis `json:"idleMs"`
	// Snapshots says that snapshots are taken without being asked for. A stop that deletes the sandbox takes one anyway.
	Snapshots bool `json:"snapshots,omitzero"`
	// MaxLifetime is the coordinator's --max-lifetime at the create. It is here because any role can begin a wake.
	MaxLifetime contract.Millis `json:"maxLifetimeMs"`
	// ExpiryLimit is the time to which an expiry can be put off.
	ExpiryLimit time.Time `json:"expiryLimit"`
	// AwakeUntil is the time before which the environment does not count as idle.
	AwakeUntil time.Time `json:"awakeUntil,omitzero"`
}

// useInterval returns how often use is written to the record. An idle stop may come that much later than was asked.
func (k *Keeping) useInterval() time.Duration {
	if k == nil {
		return UseInterval
	}
	return min(UseInterval, k.Idle.Duration()/4)
}

// Pulse returns how often work in flight has to call [StayBusy].
func (k *Keeping) Pulse() time.Duration {
	return max(10*time.Millisecond, min(busyLead/4, k.useInterval()))
}

// SaveInterval is how often an environment that is in use gets a snapshot, besides those of its turns.
const SaveInterval = 5 * time.Minute

// These bound the lists of [Saved], the first in entries and the second in bytes.
const (
	maxLeftBehind = 32
	maxKeptOut    = 4 << 10
)

// Leftover is an earlier sandbox that may have unsaved files. Those are saved before it is deleted.
type Leftover struct {
	SandboxID string   `json:"sandboxId"`
	KeptOut   []string `json:"keptOut,omitzero"`
}

// Saved is what the record knows of the environment's snapshots. The snapshots themselves are listed in its timeline.
type Saved struct {
	// SnapshotID and SnapshotAt describe the latest snapshot. They are written before anybody is told of it.
	SnapshotID string    `json:"snapshotId,omitzero"`
	SnapshotAt time.Time `json:"snapshotAt,omitzero"`
	// CheckedAt is when the files were last known to equal a snapshot.
	CheckedAt time.Time `json:"checkedAt,omitzero"`

	// Asked counts the times that a snapshot became due. Covered is that count when the last successful one began.
	Asked   int `json:"asked,omitzero"`
	Covered int `json:"covered,omitzero"`
	// Failures paces the snapshots that the mesh goes on trying. It is apart from the job's, so that it delays no wake.
	Failures FailureStreak `json:"failures,omitzero"`

	// AuthFiles holds, by run id, the paths at which turns may have credentials. No snapshot has them.
	// AuthTurns counts those turns, so that a snapshot also notices one that has come and gone meanwhile.
	AuthFiles map[string][]string `json:"authFiles,omitzero"`
	AuthTurns int                 `json:"authTurns,omitzero"`

	// WakeFrom, if set, is the snapshot that a restore has put in place. A new sandbox starts from it instead of the latest,
	// until a snapshot has been taken that covers the count WakeFromUntil.
	WakeFrom      string `json:"wakeFrom,omitzero"`
	WakeFromUntil int    `json:"wakeFromUntil,omitzero"`
	// Lost says that the sandbox was lost, so that the next one may lack work that no snapshot had.
	Lost bool `json:"lost,omitzero"`
	// RestoredFrom is the snapshot that the last such sandbox started from. Unannounced holds until a turn has said so.
	RestoredFrom string     `json:"restoredFrom,omitzero"`
	Unannounced  bool       `json:"unannounced,omitzero"`
	LeftBehind   []Leftover `json:"leftBehind,omitzero"`
}

// Owe makes a snapshot due. Only one that begins afterwards settles the debt.
func (s *Saved) Owe() { s.Asked++ }

// Owed reports whether the sandbox may have files that no snapshot has, although one is due.
func (s Saved) Owed() bool { return s.Covered < s.Asked }

// Record takes in a snapshot that was begun at the given time, when the record showed before.
func (s *Saved) Record(snapshot contract.Snapshot, before Saved, began time.Time) {
	if !snapshot.CreatedAt.Before(s.SnapshotAt) || s.SnapshotID == before.SnapshotID {
		s.SnapshotID, s.SnapshotAt = snapshot.ID, snapshot.CreatedAt
	}
	s.CheckedAt, s.Covered, s.Failures = later(s.CheckedAt, began), max(s.Covered, before.Asked), FailureStreak{}
	if before.Asked >= s.WakeFromUntil {
		s.WakeFrom = ""
	}
}

// Delay records that a snapshot has failed, and makes another due after a pause.
func (s *Saved) Delay(now time.Time) {
	s.Owe()
	s.Failures.Add(now)
}

// retryAt returns when a snapshot may be tried again. The pause grows with the age of the streak, from a second to a minute.
func (s Saved) retryAt() time.Time {
	age := s.Failures.Last.Sub(s.Failures.Since)
	return s.Failures.Last.Add(min(max(age/4, time.Second), time.Minute))
}

// KeepOut keeps the paths of a turn's credentials out of snapshots.
func (s *Saved) KeepOut(runID string, paths []string) error {
	if len(strings.Join(distinct(slices.Concat(s.KeptOut(), paths)), "")) > maxKeptOut {
		return contract.Errorf(contract.ResourceExhausted,
			"the paths of the authFiles of the environment's open turns are longer than %d bytes together; use fewer", maxKeptOut)
	}
	if s.AuthFiles == nil {
		s.AuthFiles = map[string][]string{}
	}
	s.AuthFiles[runID] = paths
	s.AuthTurns++
	return nil
}

// LetIn undoes KeepOut, once the turn's credentials are deleted. The user may have files of their own at those paths.
func (s *Saved) LetIn(runID string) error {
	if s.AuthFiles[runID] == nil {
		return kv.ErrUnchanged
	}
	delete(s.AuthFiles, runID)
	s.Owe()
	return nil
}

// KeptOut returns the paths that no snapshot may have.
func (s Saved) KeptOut() []string {
	return distinct(slices.Concat(slices.Collect(maps.Values(s.AuthFiles))...))
}

// Leftover returns what is known of a sandbox that was left behind with unsaved files, and reports whether it was.
func (s Saved) Leftover(sandboxID string) (Leftover, bool) {
	at := slices.IndexFunc(s.LeftBehind, func(left Leftover) bool { return left.SandboxID == sandboxID })
	if at < 0 {
		return Leftover{}, false
	}
	return s.LeftBehind[at], true
}

// Recovered takes a sandbox off the list of those that were left behind.
func (s *Saved) Recovered(sandboxID string) {
	s.LeftBehind = slices.DeleteFunc(s.LeftBehind, func(left Leftover) bool { return left.SandboxID == sandboxID })
}

func (s *Saved) leaveBehind(sandboxID string) {
	s.LeftBehind = append(s.LeftBehind, Leftover{sandboxID, s.KeptOut()})
	s.LeftBehind = s.LeftBehind[max(0, len(s.LeftBehind)-maxLeftBehind):]
}
