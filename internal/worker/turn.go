package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/agents/acp"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
)

// turns is the kind of job that starts a turn or takes it over, and follows it to its end.
type turns struct{ *worker }

func newTurnRunner(w *worker) *runner[model.Turn] {
	return &runner[model.Turn]{
		worker: w, kind: turns{w}, queue: store.TurnJob, records: w.db.Turns, label: "run", giveUpAfter: w.config.GiveUpAfter,
	}
}

func (turns) state(turn *model.Turn) *model.JobState { return &turn.JobState }

func (turns) due(turn model.Turn, now time.Time) (bool, time.Duration) {
	return !turn.Status().Ended(), turn.RetryDelay(now)
}

// begin is where a turn starts. The write that takes the lease of a queued turn also binds it to its environment's
// instance, and makes it starting. So this is the write that races with a cancel.
func (k turns) begin(ctx context.Context, turn *model.Turn) error {
	if k.backends[turn.Backend] == nil {
		return fmt.Errorf("this worker has no backend %q", turn.Backend)
	}
	if turn.Status() != contract.TurnQueued {
		return nil
	}
	session, err := k.db.Sessions.Get(ctx, turn.Ref)
	if err != nil {
		return err
	}
	if turn.Stop != nil || session.Head() != turn.Ref.RunID {
		return errNothingToDo // It gets another job when it comes first.
	}
	env, err := k.checkedEnvironment(ctx, *turn)
	if store.IgnoreMissing(err) != nil {
		return err
	}
	if store.IsMissing(err) || env.Value.Status().Asleep() || !k.sandboxes.reaches(env.Value.Route()) {
		return errNothingToDo // Driving the turn cancels it, wakes its environment, or queues it for the right host.
	}
	// The turn passed the gate when it was admitted. If its environment has ended since, starting it is how it gets cancelled.
	if !env.Value.Ready() && !env.Value.Status().Gone() {
		return jsio.Later(time.Second)
	}
	if err := k.renewIfOld(ctx, env.Value); err != nil {
		return err
	}
	return turn.Start(env.Value, store.Now())
}

// checkedEnvironment returns a turn's environment, after it has been told if its sandbox has stopped by itself.
// A turn never moves to another instance, so it must not start in one that is dead.
func (k turns) checkedEnvironment(ctx context.Context, turn model.Turn) (store.EnvironmentRow, error) {
	row, err := k.db.Environments.Get(ctx, turn.Tenant, turn.Ref.EnvironmentID)
	env := row.Value
	if err != nil || env.Keeping == nil || env.Status() != contract.EnvironmentRunning || !k.sandboxes.reaches(env.Route()) {
		return row, err
	}
	if err := k.noticeLoss(ctx, env, errNothingToDo); err != nil {
		return row, err
	}
	return k.db.Environments.Get(ctx, turn.Tenant, turn.Ref.EnvironmentID) // The provider may have taken a while to answer.
}

// renewIfOld keeps a turn out of an instance that is near its end. It has the environment stop instead, and the turn then wakes it.
func (k turns) renewIfOld(ctx context.Context, env model.Environment) error {
	if env.Status() != contract.EnvironmentRunning {
		return nil
	}
	renewal := model.ScheduleOf(env).Renewal(store.Now())
	if renewal == model.RenewalNeedless {
		return nil
	}
	stopping, err := k.steps.Environments.Retire(ctx, env)
	switch {
	case err != nil:
		return err
	case stopping:
		return errNothingToDo
	case renewal == model.RenewalNeeded:
		return jsio.Later(time.Second)
	default:
		return nil
	}
}

func (k turns) work(ctx context.Context, held *leased[model.Turn]) error {
	job := &turnJob{worker: k.worker, leased: held, execution: newExecution(k.worker, held.record)}
	if err := job.runWhileServing(ctx); err != nil {
		return err
	}
	row, err := k.db.Turns.Get(ctx, held.id.Tenant, held.id.ID)
	if err != nil {
		return err
	}
	if !job.leftUnstopped && newExecution(k.worker, row.Value).release(ctx) && len(agents.AuthFilePaths(held.record.Input)) > 0 {
		k.letIn(ctx, row.Value)
	}
	// The log has its terminal event. This copies the outcome to the record, and queues the session's next turn.
	_, err = k.steps.Turns.Drive(ctx, row)
	if _, isAgent := job.execution.backend.(acp.Backend); isAgent {
		k.warm.afterTurn(held.record)
	}
	return err
}

// letIn lets snapshots have the paths at which a turn's credentials were. If this fails, the next wake does it.
func (k turns) letIn(ctx context.Context, turn model.Turn) {
	_, _ = k.db.Environments.Update(ctx, turn.Tenant, turn.Ref.EnvironmentID, func(env *model.Environment) error {
		return env.Saved.LetIn(turn.Ref.RunID)
	})
}

// passOn finishes what a predecessor may have left undone, if it died just after it ended the turn's log.
func (k turns) passOn(ctx context.Context, row store.TurnRow) error {
	if turn := row.Value; turn.Status().Ended() && !turn.StartedAt().IsZero() && newExecution(k.worker, turn).release(ctx) {
		k.letIn(ctx, turn)
	}
	_, err := k.steps.Turns.Drive(ctx, row)
	return err
}

// giveUp ends a turn whose job keeps failing, so that its session can go on.
func (k turns) giveUp(ctx context.Context, turn model.Turn, cause error) error {
	zerolog.Ctx(ctx).Error().Err(cause).Str("environment", turn.Ref.EnvironmentID).Msg("gave up a turn")
	execution := newExecution(k.worker, turn)
	if turn.Status() != contract.TurnQueued && execution.backend != nil && !execution.tryCancel(ctx) {
		if err := k.steps.Environments.LeaveUnstopped(ctx, turn); err != nil {
			return err
		}
	}
	if journal, has := journalOf(k.worker, turn); has {
		if err := journal.drain(ctx, nil); err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("the turn's usage may lack its last calls")
		}
	}
	return k.steps.Turns.Abandon(ctx, turn, contract.Result{
		Status: contract.TurnFailed, Reason: contract.ReasonAbandoned,
		Error: fmt.Sprintf("the turn's job kept failing for %v; it may have run in part or whole, and the worker's log has the cause",
			k.config.GiveUpAfter),
	})
}
