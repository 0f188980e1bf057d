package workflow

import (
	"context"
	"errors"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/streaming"
)

// Turns has the steps that follow from the changes of a turn.
type Turns struct {
	db     *store.Store
	limits *Limits
}

// LogOf names a turn's log.
func LogOf(turn model.Turn) streaming.Run {
	return streaming.Run{Tenant: turn.Tenant, ID: turn.Ref.RunID}
}

// Read opens a turn's log after a cursor. The caller must close the reader.
func (s Turns) Read(ctx context.Context, tenant, runID, lastEventID string) (*streaming.Reader, error) {
	row, err := s.db.Turns.Get(ctx, tenant, runID)
	if err != nil {
		return nil, err
	}
	turn := row.Value
	if turn.LogExpired {
		return nil, streaming.Expired(runID)
	}
	if turn.Status().Ended() {
		return s.db.Log.Replay(ctx, LogOf(turn), lastEventID)
	}
	return s.db.Log.NewReader(ctx, LogOf(turn), lastEventID)
}

// Route returns the workers that can run a turn. A turn that has started is bound to an instance.
// One that is queued will go to whichever instance its environment has.
func (s Turns) Route(ctx context.Context, turn model.Turn) (model.Route, error) {
	if turn.Status() != contract.TurnQueued {
		return turn.Route(), nil
	}
	env, err := s.db.Environments.Get(ctx, turn.Tenant, turn.Ref.EnvironmentID)
	return env.Value.Route(), err
}

// Stop demands that a turn end, and reports whether this call was the first to do so.
// A queued turn ends here and now. For any other, the worker that runs it notices the change of its record.
func (s Turns) Stop(ctx context.Context, tenant, runID string, stop model.Stop) (_ store.TurnRow, first bool, _ error) {
	row, err := s.db.Turns.Update(ctx, tenant, runID, func(turn *model.Turn) error {
		first = turn.Stop == nil
		return turn.RequestStop(stop)
	})
	if err != nil {
		return row, false, err
	}
	row, err = s.Drive(ctx, row)
	return row, first, err
}

// Abandon ends a turn without its worker. Ending the log fences that worker, if it is still there.
func (s Turns) Abandon(ctx context.Context, turn model.Turn, result contract.Result) error {
	// The stop keeps a queued turn from starting after its log has ended.
	row, err := s.db.Turns.Update(ctx, turn.Tenant, turn.Ref.RunID, func(turn *model.Turn) error {
		return turn.RequestStop(model.Stop{Reason: result.Reason, Note: result.Error})
	})
	if err != nil || row.Value.Status().Ended() {
		return err
	}
	if row.Value.Status() != contract.TurnQueued {
		tally, err := s.limits.spending.closeAbandoned(ctx, row.Value)
		if err != nil {
			return err
		}
		if _, err := s.db.Log.Abort(ctx, LogOf(row.Value), tally.Into(result)); err != nil {
			return err
		}
	}
	telemetry.Abandoned.WithLabelValues(string(result.Reason)).Inc()
	_, err = s.Drive(ctx, row)
	return err
}

// Drive takes the steps that follow from a turn's status. It settles the outcome if there is one,
// has the turn join or leave its session, and queues the job of the turn that is first in that session.
func (s Turns) Drive(ctx context.Context, row store.TurnRow) (_ store.TurnRow, err error) {
	if !row.Value.Status().Ended() {
		if row, _, err = s.Settle(ctx, row); err != nil {
			return row, err
		}
	}
	if turn := row.Value; turn.Interrupts && turn.Status() == contract.TurnQueued {
		if err := s.supersede(ctx, turn); err != nil {
			return row, err
		}
	}
	return row, s.advanceSession(ctx, row.Value)
}

// supersede has a turn join its session, and stops all that came before it. The one that may be running is stopped last,
// so that no queued one starts in its place.
func (s Turns) supersede(ctx context.Context, turn model.Turn) error {
	session, err := s.db.Sessions.Sync(ctx, turn.Tenant, turn.Ref, turn.Ref.RunID, turn.Status())
	if err != nil {
		return err
	}
	// A turn that has ended since it was read has just joined again, behind turns that came after it.
	row, err := s.db.Turns.Get(ctx, turn.Tenant, turn.Ref.RunID)
	if err != nil || row.Value.Status() != contract.TurnQueued {
		return store.IgnoreMissing(err)
	}
	stop := model.Stop{Reason: contract.ReasonSuperseded, Note: "run " + turn.Ref.RunID + " interrupted this one"}
	for _, runID := range slices.Backward(session.Before(turn.Ref.RunID)) {
		if _, _, err := s.Stop(ctx, turn.Tenant, runID, stop); store.IgnoreMissing(err) != nil {
			return err
		}
	}
	return nil
}

func (s Turns) advanceSession(ctx context.Context, turn model.Turn) error {
	runID, status := turn.Ref.RunID, turn.Status()
	for {
		session, err := s.db.Sessions.Sync(ctx, turn.Tenant, turn.Ref, runID, status)
		if err != nil || session.Head() == "" {
			return err
		}
		head, err := s.db.Turns.Get(ctx, turn.Tenant, session.Head())
		if store.IgnoreMissing(err) != nil {
			return err
		}
		if err == nil && !head.Value.Status().Ended() {
			return s.enqueue(ctx, head)
		}
		// The first turn has ended or is gone, and whoever ended it died before removing it.
		runID, status = session.Head(), contract.TurnCancelled
	}
}

// enqueue queues the job of the turn that is first in its session. A queued turn gets it only once its environment is awake.
func (s Turns) enqueue(ctx context.Context, row store.TurnRow) error {
	turn := row.Value
	if turn.Status() != contract.TurnQueued {
		return s.db.Jobs.Enqueue(ctx, store.NewJob(turn.Route(), store.TurnJob, turn.Tenant, turn.Ref.RunID), turn.Lease, row.Revision)
	}
	env, err := s.db.Environments.Get(ctx, turn.Tenant, turn.Ref.EnvironmentID)
	switch {
	case store.IsMissing(err):
		// The turn was admitted just as its environment ended, and has waited until that was forgotten.
		return s.stopQueued(ctx, turn, model.Stop{Reason: contract.ReasonDestroyed})
	case err != nil:
		return err
	case env.Value.Status().Gone():
		return s.stopQueued(ctx, turn, model.StopFor(env.Value.Reason))
	case env.Value.Status().Asleep():
		return s.wakeFor(ctx, turn, env.Value)
	}
	// A job from before a stop has been dropped. The environment's count of transitions keeps this one from passing for a repeat.
	job := store.NewJob(env.Value.Route(), store.TurnJob, turn.Tenant, turn.Ref.RunID)
	job.Round = env.Value.History.Current().Number
	return s.db.Jobs.Enqueue(ctx, job, turn.Lease, row.Revision)
}

func (s Turns) stopQueued(ctx context.Context, turn model.Turn, stop model.Stop) error {
	_, _, err := s.Stop(ctx, turn.Tenant, turn.Ref.RunID, stop)
	return err
}

// wakeFor wakes the environment of a queued turn. If that cannot be done, the turn fails without having run.
func (s Turns) wakeFor(ctx context.Context, turn model.Turn, env model.Environment) error {
	var failure *contract.Error
	_, err := Gate(s).write(ctx, env, func(ctx context.Context, current *model.Environment) error {
		// The check is part of the write, or a wake that has failed since the caller's read would be followed by another.
		if failure = model.WakeOf(current).Failure(turn.AdmittedIn); failure != nil {
			return failure
		}
		return Gate(s).admit(ctx, current)
	})
	if failure == nil {
		if contract.CodeOf(err) != contract.ResourceExhausted || errors.Is(err, jsio.ErrFull) {
			return err
		}
		failure = contract.Public(err)
	}
	return s.stopQueued(ctx, turn, model.Stop{Reason: contract.ReasonStartFailed, Note: "the environment did not wake: " + failure.Message})
}

// Settle returns a turn's outcome, or nil if it has none yet. The terminal event of the log decides the outcome.
// If the record does not show it yet, Settle ends the record.
func (s Turns) Settle(ctx context.Context, row store.TurnRow) (store.TurnRow, *contract.Result, error) {
	result, err := s.outcome(ctx, row.Value)
	if err != nil || result == nil || row.Value.Status().Ended() {
		return row, result, err
	}
	// The outcome is counted and indexed before the record ends, because no step comes back for that afterwards.
	if err := Usage(s).count(ctx, row.Value, *result); err != nil {
		return row, nil, err
	}
	for _, entry := range outcomeEntries(row.Value, *result) {
		if err := s.db.Index.Add(ctx, entry); err != nil {
			return row, nil, err
		}
	}
	var endedHere bool
	row, err = s.db.Turns.Update(ctx, row.Value.Tenant, row.Value.Ref.RunID, func(turn *model.Turn) error {
		endedHere = !turn.Status().Ended()
		return turn.End(*result, store.Now())
	})
	if err == nil && endedHere && row.Value.LogBudget > 0 {
		err = s.chargeLog(ctx, row.Value)
	}
	return row, result, err
}

// outcomeEntries returns the entries that a turn gets as it ends: one if usage.list shows it, and one if it has failed.
func outcomeEntries(turn model.Turn, result contract.Result) (entries []store.IndexKey) {
	if result.Usage != nil || result.ModelCalls > 0 || turn.BillingOwner != "" {
		entries = append(entries, store.UsageEntry(turn))
	}
	if result.Status == contract.TurnFailed {
		entries = append(entries, store.FailureEntry(turn))
	}
	return entries
}

// outcome reads the result in a turn's log. For a turn that was stopped while queued it writes that result first.
func (s Turns) outcome(ctx context.Context, turn model.Turn) (*contract.Result, error) {
	switch {
	case turn.LogExpired:
		return turn.Result, nil
	case turn.Status().Ended():
		return s.db.Log.FinalResult(ctx, LogOf(turn))
	case turn.Status() != contract.TurnQueued:
		return s.db.Log.Result(ctx, LogOf(turn))
	case turn.Stop != nil:
		return s.db.Log.Abort(ctx, LogOf(turn), turn.Stop.Cancelled())
	default:
		return nil, nil
	}
}

// chargeLog counts a log against its tenant's limit. Only the process that ended the record calls it.
// So a crash at that moment leaves the log uncharged, and no log is ever charged twice.
func (s Turns) chargeLog(ctx context.Context, turn model.Turn) error {
	size, err := s.db.Log.Size(ctx, LogOf(turn))
	if err != nil {
		return err
	}
	size += sizeOf(turn.Input)
	var lasts bool
	_, err = s.db.Environments.Update(ctx, turn.Tenant, turn.Ref.EnvironmentID, func(env *model.Environment) error {
		if lasts = env.Keeping != nil && !env.Status().Ended(); !lasts {
			return kv.ErrUnchanged
		}
		env.LogBytes += size
		return nil
	})
	if lasts || store.IgnoreMissing(err) != nil {
		return err
	}
	return s.db.StoredBytes.Charge(ctx, turn.Tenant, size, turn.ChargeFor.Duration())
}

// Forget deletes the record of a turn that has ended, and its interactions.
func (s Turns) Forget(ctx context.Context, turn model.Turn) error {
	for _, entry := range append(outcomeEntries(turn, *turn.Result), store.TurnEntry(turn)) {
		if err := s.db.Index.Remove(ctx, entry); err != nil {
			return err
		}
	}
	if turn.Terms != nil {
		if err := s.db.Tallies().Delete(ctx, *turn.Terms); err != nil {
			return err
		}
	}
	if turn.MayAsk {
		if err := s.db.Interactions.DeleteAll(ctx, turn.Ref); err != nil {
			return err
		}
	}
	_, err := s.db.Turns.Update(ctx, turn.Tenant, turn.Ref.RunID, func(*model.Turn) error { return kv.ErrDelete })
	return err
}
