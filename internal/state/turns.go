package state

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/streaming"
)

// TurnRow is a turn's record at one revision.
type TurnRow = kv.Row[Turn]

// Turns returns a tenant's view of the turns.
func (s *Store) Turns(tenant string) Records[Turn] {
	return Records[Turn]{
		table: s.turns, prefix: runPrefix, tenant: tenant,
		owner: func(t Turn) (string, string) { return t.Tenant, t.Ref.RunID },
		missing: func() error {
			return contract.Errorf(contract.NotFound, "there is no such run; turn.list shows an environment's turns")
		},
	}
}

// ReadTurn opens a turn's log after a cursor. The reader must be closed.
func (s *Store) ReadTurn(ctx context.Context, tenant, runID, lastEventID string) (*streaming.Reader, error) {
	row, err := s.Turns(tenant).Get(ctx, runID)
	if err != nil {
		return nil, err
	}
	if row.Value.LogExpired {
		return nil, streaming.Expired(runID)
	}
	if row.Value.Status().Ended() {
		return s.Log.Replay(ctx, row.Value.Run(), lastEventID)
	}
	return s.Log.NewReader(ctx, row.Value.Run(), lastEventID)
}

// StopTurn demands that a turn end. One that is queued ends here and now; a
// worker that runs one notices the change. It reports whether this call made the demand.
func (s *Store) StopTurn(ctx context.Context, tenant, runID string, stop Stop) (row TurnRow, first bool, err error) {
	row, err = s.Turns(tenant).Update(ctx, runID, func(turn *Turn) error {
		if first = turn.Stop == nil; !first || turn.Status().Ended() {
			return kv.ErrUnchanged
		}
		turn.Stop = &stop
		return nil
	})
	if err != nil {
		return row, false, err
	}
	row, err = s.DriveTurn(ctx, row)
	return row, first, err
}

// DriveTurn takes the steps that follow from a turn's status: it settles the
// outcome if there is one, joins or leaves the session, and wakes that session's next turn.
func (s *Store) DriveTurn(ctx context.Context, row TurnRow) (_ TurnRow, err error) {
	if !row.Value.Status().Ended() {
		if row, _, err = s.SettleTurn(ctx, row); err != nil {
			return row, err
		}
	}
	return row, s.syncSession(ctx, row.Value)
}

// SettleTurn returns a turn's outcome, or nil if it has none yet. The log's
// terminal event decides that, so a record that lags is brought up to date.
func (s *Store) SettleTurn(ctx context.Context, row TurnRow) (_ TurnRow, result *contract.Result, err error) {
	switch turn := row.Value; {
	case turn.LogExpired:
		return row, turn.Result, nil
	case turn.Status().Ended():
		result, err = s.Log.FinalResult(ctx, turn.Run())
	case turn.Status() != contract.TurnQueued:
		result, err = s.Log.Result(ctx, turn.Run())
	case turn.Stop != nil:
		// It never started, so even the loss of its sandbox did not interrupt it.
		result, err = s.Log.Abort(ctx, turn.Run(), contract.Result{Status: contract.TurnCancelled, Reason: turn.Stop.Reason, Error: turn.Stop.Note})
	}
	if err != nil || result == nil || row.Value.Status().Ended() {
		return row, result, err
	}
	// Before the record ends, since nothing comes back to it afterwards.
	if result.Usage != nil || row.Value.BillingOwner != "" {
		if err := s.addToIndex(ctx, row.Value.usageIndexKey()); err != nil {
			return row, nil, err
		}
	}
	var ended error
	row, err = s.Turns(row.Value.Tenant).Update(ctx, row.Value.Ref.RunID, func(turn *Turn) error {
		ended = turn.End(*result)
		return ended
	})
	if err == nil && ended == nil && row.Value.LogBudget > 0 {
		err = s.chargeLog(ctx, row.Value)
	}
	return row, result, err
}

// chargeLog is called by whoever ends the record, so a crash just then leaves a log uncharged, and never charges it twice.
func (s *Store) chargeLog(ctx context.Context, turn Turn) error {
	size, err := s.Log.Size(ctx, turn.Run())
	if err != nil {
		return err
	}
	return s.Charge(ctx, turn.Tenant, size+int64(len(jsonx.MustMarshal(turn.Input))), turn.ChargeFor.Duration())
}

// AnnounceTurn publishes the status events that are still owed.
func (s *Store) AnnounceTurn(ctx context.Context, turn Turn) error {
	return announce(ctx, s, turn.Tenant, turn.Ref.RunID, turn.History, func(t Transition[contract.TurnStatus]) events.Envelope {
		event := events.New(events.TypeTurnStatus, jsonx.MustMarshal(contract.TurnStatusChange{ControlRef: turn.Ref, Status: t.Status}))
		event.TraceParent = turn.TraceParent
		return event
	}, func() error { return s.IndexTurn(ctx, turn) })
}
