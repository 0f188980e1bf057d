package worker

import (
	"context"
	"errors"
	"sync"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// execution is a turn as its sandbox has it: the command or the agent that a backend starts, streams, cancels and releases.
// It holds no state, so any worker can make one for any turn that has started.
type execution struct {
	sandboxes *sandboxes
	// backend is nil if this worker lacks the turn's backend.
	backend     agents.Backend
	backendName string
	turn        agents.Turn
	// announceStop tells the backend that the turn must stop, so that it can wind down. It is safe to repeat.
	announceStop func()
}

func newExecution(w *worker, turn model.Turn) *execution {
	stopping := make(chan struct{})
	return &execution{
		sandboxes: w.sandboxes, backend: w.backends[turn.Backend], backendName: turn.Backend,
		announceStop: sync.OnceFunc(func() { close(stopping) }),
		turn: agents.Turn{
			Ref: turn.Ref, SandboxID: turn.SandboxID, Input: turn.Input, Secrets: turn.Secrets, Stopping: stopping,
			Generation: turn.Generation, Gateway: routeAtProvider(w, turn.SandboxID, turn.Ref.RunID, turn.Terms),
			StartedAt: turn.StartedAt(), FirstWorker: turn.Lease.Epoch == 1,
			Asker: newAsker(w, turn), Warm: turnWarm{w, turn}, Attachments: turnAttachments{w.db.Attachments(), turn.Ref.EnvironmentID},
		},
	}
}

func (e *execution) call(ctx context.Context, name string, step func(context.Context, agents.Turn) error) error {
	return e.sandboxes.call(ctx, name, providerTimeout, func(ctx context.Context) error { return step(ctx, e.turn) })
}

// start is safe to repeat, because the sandbox starts each run id at most once.
func (e *execution) start(ctx context.Context) error { return e.call(ctx, "start", e.backend.Start) }

// cancel stops the turn, or keeps it from ever starting.
func (e *execution) cancel(ctx context.Context) error { return e.call(ctx, "cancel", e.backend.Cancel) }

// tryCancel cancels within a short time, and reports whether the turn is known to run no longer.
func (e *execution) tryCancel(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	err := e.cancel(ctx)
	return err == nil || errors.Is(err, providers.ErrNotFound)
}

// release frees what the sandbox keeps for a turn whose log has ended, and reports whether it has. A failure is only logged.
func (e *execution) release(ctx context.Context) bool {
	if e.backend == nil {
		return false
	}
	err := e.sendRelease(ctx)
	if err != nil && !errors.Is(err, providers.ErrNotFound) && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("the turn's spool stays until its sandbox ends")
	}
	return err == nil
}

// stopAndRelease returns nil once the sandbox has answered both calls. A refusal counts, because it would only be repeated.
func (e *execution) stopAndRelease(ctx context.Context) error {
	if e.backend == nil {
		return errors.New("this worker has no backend " + e.backendName)
	}
	if err := ignoreRefusal(e.cancel(ctx)); err != nil {
		return err
	}
	return ignoreRefusal(e.sendRelease(ctx))
}

// sendRelease names no generation, because what the turn has left may outlast its instance.
func (e *execution) sendRelease(ctx context.Context) error {
	return e.call(ctx, "release", func(ctx context.Context, turn agents.Turn) error {
		turn.Generation = 0
		err := e.backend.Release(ctx, turn)
		if journals, has := journalsOf(e.sandboxes); has {
			err = errors.Join(err, journals.DeleteJournal(ctx, turn.SandboxID, turn.Ref.RunID))
		}
		return err
	})
}

// sandboxAnswers reports whether the turn's sandbox answers a probe within a short time.
func (e *execution) sandboxAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return e.sandboxes.ping(ctx, e.turn.SandboxID) == nil
}

// keepAlive keeps a provider from taking the sandbox of a silent turn for idle, until stop is called.
func (e *execution) keepAlive(ctx context.Context) (stop func()) {
	period := e.sandboxes.descriptor.IdleLimit.Duration() / 4
	if period == 0 {
		return func() {}
	}
	return wait.Go(ctx, func(ctx context.Context) {
		for ctx.Err() == nil {
			err := e.sandboxes.call(ctx, "keepalive", 2*period, func(ctx context.Context) error {
				return e.sandboxes.provider.(providers.Idler).KeepAlive(ctx, e.turn.SandboxID)
			})
			if wait.Sleep(ctx, period) == nil && err != nil {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("could not keep the sandbox alive")
			}
		}
	})
}
