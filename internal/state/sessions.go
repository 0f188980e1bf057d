package state

import (
	"context"
	"errors"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// MaxOpenTurns is how many turns one session may have queued or running.
const MaxOpenTurns = 64

// session orders turns, which a work queue cannot. The record exists only
// while the session has open turns.
type session struct {
	// Queue holds run ids in order of admission. Only the first may run.
	Queue []string `json:"queue"`
}

func sessionKey(ref contract.ControlRef) string {
	return "session." + ref.EnvironmentID + "." + kv.Hash(ref.SessionID)
}

func sessionsOf(environmentID string) string { return "session." + environmentID + ".*" }

// OpenTurns returns the run ids that are open in a turn's session, in order.
func (s *Store) OpenTurns(ctx context.Context, ref contract.ControlRef) ([]string, error) {
	row, err := s.sessions.Get(ctx, sessionKey(ref))
	if errors.Is(err, kv.ErrNotFound) {
		return nil, nil
	}
	return row.Value.Queue, err
}

// syncSession adds a queued turn to its session or removes an ended one, and
// then wakes the turn at the head.
func (s *Store) syncSession(ctx context.Context, turn Turn) error {
	key, runID, status := sessionKey(turn.Ref), turn.Ref.RunID, turn.Status()
	for {
		row, err := s.sessions.Upsert(ctx, key, func(session *session, _ bool) error {
			switch at := slices.Index(session.Queue, runID); {
			case at < 0 && status == contract.TurnQueued:
				session.Queue = append(session.Queue, runID)
			case at >= 0 && status.Ended():
				if session.Queue = slices.Delete(session.Queue, at, at+1); len(session.Queue) == 0 {
					return kv.ErrDelete
				}
			default:
				return kv.ErrUnchanged
			}
			return nil
		})
		if err != nil || len(row.Value.Queue) == 0 {
			return err
		}

		runID = row.Value.Queue[0]
		head, err := s.Turns(turn.Tenant).Get(ctx, runID)
		if err == nil && !head.Value.Status().Ended() {
			job := Job{Route{turn.Ref.Provider, turn.Host}, TurnJob, turn.Tenant, runID}
			return s.enqueue(ctx, job, head.Value.Lease, head.Revision)
		}
		if err != nil && contract.CodeOf(err) != contract.NotFound {
			return err
		}
		status = contract.TurnCancelled // The head has ended or is gone: remove it too.
	}
}
