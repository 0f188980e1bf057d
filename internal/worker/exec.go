package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/state"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// execGrace is how long past a command's timeout its result may take to arrive.
const execGrace = 10 * time.Second

var errExecUnknown = contract.Errorf(contract.OutcomeUnknown, "the command may have run, in part or whole, but its result was lost; check its effects before running it again")

// exec runs a command. With an operation id it does so at most once, by claiming that id first.
func (w *Worker) exec(ctx context.Context, env state.Environment, request contract.ExecRequest) (contract.ExecReply, error) {
	executor := w.provider.(providers.Executor)
	mine := state.Exec{
		Identity: w.store.KeyIdentity(request.Identity()),
		Worker:   w.id, Call: rand.Text(), Deadline: time.Now().Add(request.TimeLimit() + execGrace),
	}
	if request.OperationID == "" {
		return outcomeOf(w.runExec(ctx, executor, env, request, mine))
	}

	// An exec on an environment that has ended is refused, so the claim need not outlive it.
	claims := w.store.Execs.Expiring(max(time.Until(env.Attempt.ProviderDeadline()), time.Minute))
	key := state.ExecKey(env.Tenant, env.ID, request.OperationID)
	claim, err := claims.Upsert(ctx, key, func(claim *state.Exec, exists bool) error {
		if exists {
			return kv.ErrUnchanged
		}
		*claim = mine
		return nil
	})
	if err != nil {
		return contract.ExecReply{}, err
	}
	if differing := claim.Value.Identity.Differing(mine.Identity); len(differing) > 0 {
		return contract.ExecReply{}, contract.Conflict("operationId", differing).WithField("operationId").WithEnvironment(env.ID)
	}
	if claim.Value.Call != mine.Call {
		return w.awaitExec(ctx, key, claim.Value.Deadline)
	}
	done := w.runExec(ctx, executor, env, request, mine)
	// If this write is lost, retries get outcome_unknown; this caller still gets the outcome.
	_, _ = claims.Update(ctx, key, func(claim *state.Exec) error {
		if claim.Call != mine.Call {
			return kv.ErrUnchanged
		}
		if *claim = done; done.Error != nil && done.Error.Code != contract.OutcomeUnknown {
			return kv.ErrDelete // A refused request claims nothing.
		}
		return nil
	})
	return outcomeOf(done)
}

// runExec returns the claim with its outcome filled in.
func (w *Worker) runExec(ctx context.Context, executor providers.Executor, env state.Environment, request contract.ExecRequest, claim state.Exec) state.Exec {
	running, cancel := context.WithDeadline(ctx, claim.Deadline)
	defer cancel()
	command := providers.Command{Script: request.Command, Cwd: cmp.Or(request.Cwd, agents.WorkingDir(env.Input)), Env: request.Env, Timeout: contract.ToMillis(request.TimeLimit())}
	var reply contract.ExecReply
	err := w.calls.do(running, "exec", request.TimeLimit()+execGrace, func(ctx context.Context) (err error) {
		reply, err = executor.Exec(ctx, env.Attempt.SandboxID, command)
		return err
	})
	if err != nil {
		claim.Error = w.explain(ctx, env, err, errExecUnknown)
	} else {
		claim.Reply = new(reply.Fit())
	}
	return claim
}

// awaitExec waits for the result of another call, for as long as that can still come.
func (w *Worker) awaitExec(ctx context.Context, key string, deadline time.Time) (contract.ExecReply, error) {
	var presenceErr error
	claim, err := w.store.Execs.Await(ctx, key, func(claim state.Exec) bool {
		if claim.Reply != nil || claim.Error != nil || time.Now().After(deadline) {
			return true
		}
		var alive bool
		alive, presenceErr = w.store.WorkerAlive(ctx, claim.Worker)
		return !alive
	})
	if errors.Is(err, kv.ErrNotFound) {
		return contract.ExecReply{}, contract.Errorf(contract.Unavailable, "a concurrent exec under this operationId was refused and did not run; send it again")
	}
	if err := errors.Join(err, presenceErr); err != nil {
		return contract.ExecReply{}, err
	}
	return outcomeOf(claim.Value)
}

func outcomeOf(claim state.Exec) (contract.ExecReply, error) {
	switch {
	case claim.Reply != nil:
		return *claim.Reply, nil
	case claim.Error != nil:
		return contract.ExecReply{}, claim.Error
	default:
		return contract.ExecReply{}, errExecUnknown
	}
}
