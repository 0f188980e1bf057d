package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/kv"
)

// attemptError is the failure of one attempt at a turn.
type attemptError struct {
	error
	// progressed says that the attempt got somewhere first, and so ends the run of failures before it.
	progressed bool
	// reported says that it has put a warning in the turn's log.
	reported bool
}

func (e attemptError) Unwrap() error { return e.error }

// letGo frees a lease that this worker holds, and notes the failure unless it was the mesh's own.
func (w *Worker) letGo(lease *kv.Lease, trouble *state.Trouble, cause error) error {
	mine := lease.Holder == w.id
	counts := !errors.Is(cause, jsio.ErrLater) && contract.CodeOf(cause) != contract.Unavailable
	// A job can fail before it has the lease, as for a backend that this worker lacks.
	if !mine && (!counts || lease.Holder != "") {
		return kv.ErrUnchanged
	}
	lease.Release()
	attempt, _ := errors.AsType[attemptError](cause)
	if attempt.progressed {
		*trouble = state.Trouble{}
	}
	if counts {
		trouble.Note()
		trouble.Reported = trouble.Reported || attempt.reported
	}
	return nil
}

// failEnvironment gives up a sandbox that cannot be deleted, once the provider should have ended it by itself.
func (w *Worker) failEnvironment(ctx context.Context, tenant, id string, cause error) error {
	var abandoned bool
	_, err := w.store.Environments(tenant).Update(ctx, id, func(env *state.Environment) error {
		if err := w.letGo(&env.Lease, &env.Trouble, cause); err != nil {
			return err
		}
		ends := cmp.Or(env.Attempt.HeldUntil, env.Attempt.ProviderDeadline())
		if abandoned = env.Status() == contract.EnvironmentDestroying && env.Trouble.Hopeless(w.config.GiveUpAfter) && time.Now().After(ends); abandoned {
			return env.Abandon(env.Reason, "deleting it kept failing")
		}
		return nil
	})
	if abandoned && err == nil {
		telemetry.Abandoned.WithLabelValues(string(contract.ReasonAbandoned)).Inc()
		zerolog.Ctx(ctx).Error().Err(cause).Msg("gave up deleting a sandbox")
	}
	return err
}

// failTurn ends a turn whose job keeps failing, so that its session goes on.
func (w *Worker) failTurn(ctx context.Context, tenant, id string, cause error) error {
	row, err := w.store.Turns(tenant).Update(ctx, id, func(turn *state.Turn) error {
		if turn.Status().Ended() {
			return kv.ErrUnchanged
		}
		return w.letGo(&turn.Lease, &turn.Trouble, cause)
	})
	if turn := row.Value; err != nil || turn.Status().Ended() || turn.Lease.Holder != "" || !turn.Trouble.Hopeless(w.config.GiveUpAfter) {
		return err
	}
	zerolog.Ctx(ctx).Error().Err(cause).Str("environment", row.Value.Ref.EnvironmentID).Msg("gave up a turn")
	if job := w.newTurnJob(row.Value); job.backend != nil && !job.tryCancel(ctx) {
		if err := w.store.LeaveUnstopped(ctx, row.Value); err != nil {
			return err
		}
	}
	message := fmt.Sprintf("the turn's job kept failing for %v; it may have run in part or whole, and the worker's log has the cause", w.config.GiveUpAfter)
	return w.store.AbandonTurn(ctx, row, contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonAbandoned, Error: message})
}
