package state

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/kv"
)

const (
	// visibleTrouble is the count of failures from which a caller is told.
	visibleTrouble = 3
	// leastTrouble keeps a few failures, far apart, from ending anything.
	leastTrouble = 5
	longestRest  = 30 * time.Second
)

// Trouble is a record's run of failed jobs. It is in the record so that it paces all workers, and outlasts any.
type Trouble struct {
	Count int       `json:"count"`
	Since time.Time `json:"since"`
	Last  time.Time `json:"last"`
	// Reported says that a turn's log has been warned of these failures.
	Reported bool `json:"reported,omitzero"`
}

// Note adds a failure. One that comes long after the last begins a new run.
func (t *Trouble) Note() {
	if now := Now(); now.Sub(t.Last) > 10*longestRest {
		*t = Trouble{Since: now}
	}
	t.Count, t.Last = t.Count+1, Now()
}

// Visible reports whether there have been enough failures to tell a caller.
func (t Trouble) Visible() bool { return t.Count >= visibleTrouble }

// Rest is how long the job must yet wait.
func (t Trouble) Rest() time.Duration {
	if !t.Visible() {
		return 0
	}
	return time.Until(t.Last.Add(min(t.Last.Sub(t.Since)/4, longestRest)))
}

// Hopeless reports whether at least five failures span the given time.
func (t Trouble) Hopeless(patience time.Duration) bool {
	return t.Count >= leastTrouble && t.Last.Sub(t.Since) >= patience
}

// AbandonTurn ends a turn's log without its worker, which is fenced by that.
func (s *Store) AbandonTurn(ctx context.Context, row TurnRow, result contract.Result) error {
	// The stop keeps a queued turn from starting once its log has ended.
	row, err := s.Turns(row.Value.Tenant).Update(ctx, row.Value.Ref.RunID, func(turn *Turn) error {
		if turn.Status().Ended() || turn.Stop != nil {
			return kv.ErrUnchanged
		}
		turn.Stop = &Stop{Reason: result.Reason, Note: result.Error}
		return nil
	})
	if err != nil || row.Value.Status().Ended() {
		return err
	}
	if row.Value.Status() != contract.TurnQueued {
		if _, err = s.Log.Abort(ctx, row.Value.Run(), result); err != nil {
			return err
		}
	}
	telemetry.Abandoned.WithLabelValues(string(result.Reason)).Inc()
	_, err = s.DriveTurn(ctx, row)
	return err
}
