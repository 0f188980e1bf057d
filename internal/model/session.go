package model

import (
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// MaxOpenTurns is how many turns one session may have queued or running.
const MaxOpenTurns = 64

// Session puts the turns of one conversation in order, which a work queue cannot do.
// The record exists only while the session has open turns.
type Session struct {
	// Tenant is empty in a record of the first release.
	Tenant string `json:"tenant,omitzero"`
	// Queue holds run ids in order of admission. Only the first may run.
	Queue []string `json:"queue"`
}

// Head returns the run id of the turn that may run, or "".
func (s Session) Head() string {
	if len(s.Queue) == 0 {
		return ""
	}
	return s.Queue[0]
}

// Before returns the turns that would run before the given one, which is none if that is not in the queue.
func (s Session) Before(runID string) []string { return s.Queue[:max(0, slices.Index(s.Queue, runID))] }

// Sync adds a turn that is queued, or removes one that has ended. It returns [kv.ErrDelete] when the last turn leaves.
func (s *Session) Sync(runID string, status contract.TurnStatus) error {
	at := slices.Index(s.Queue, runID)
	if at < 0 && status == contract.TurnQueued {
		s.Queue = append(s.Queue, runID)
		return nil
	}
	if at < 0 || !status.Ended() {
		return kv.ErrUnchanged
	}
	s.Queue = slices.Delete(s.Queue, at, at+1)
	if len(s.Queue) == 0 {
		return kv.ErrDelete
	}
	return nil
}
