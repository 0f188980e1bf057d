package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// execGrace is how long past a command's timeout its result may take to arrive.
const execGrace = 10 * time.Second

var errExecUnknown = contract.Errorf(contract.OutcomeUnknown,
	"the command may have run, in part or whole, but its result was lost; check its effects before running it again")

// execs answers env.exec.
type execs struct{ *worker }

// exec runs a command. If the request has an operation id, it claims that id first, and so runs the command at most once.
func (e execs) exec(ctx context.Context, env model.Environment, request contract.ExecRequest) (contract.ExecReply, error) {
	mine := model.Operation{
		Identity: store.KeyIdentity(e.db.Keyring, request.Identity()),
		Worker:   e.id, Deadline: time.Now().Add(request.TimeLimit() + execGrace),
	}
	if env.Keeping != nil {
		// The sandbox may have stopped by itself, and only a command that was never sent can be sent after a wake.
		if err := e.noticeLoss(ctx, env, workercall.Asleep(env.ID)); err != nil {
			return contract.ExecReply{}, err
		}
	}
	if request.OperationID == "" {
		return outcomeOf(e.run(ctx, env, request, mine))
	}
	// The outcome is kept for as long as the instance can run.
	keptFor := max(time.Until(env.Instance.ProviderDeadline()), time.Minute)
	id := store.ExecID(env.Tenant, env.ID, request.OperationID, keptFor).LastingWith(env)
	holder, first, err := e.db.Operations.Claim(ctx, id, mine, nil)
	if err != nil {
		return contract.ExecReply{}, err
	}
	if differing := holder.Identity.Differing(mine.Identity); len(differing) > 0 {
		return contract.ExecReply{}, contract.Conflict("operationId", differing).WithField("operationId").WithEnvironment(env.ID)
	}
	if !first {
		return e.awaitOutcome(ctx, id, holder.Deadline)
	}
	// If the write below is lost, a retry gets outcome_unknown. This caller still gets the outcome.
	done := e.run(ctx, env, request, holder)
	if refused := done.Error != nil && done.Error.Code != contract.OutcomeUnknown; refused {
		_ = e.db.Operations.Release(ctx, id, done)
	} else {
		_ = e.db.Operations.Complete(ctx, id, done)
	}
	return outcomeOf(done)
}

// run runs the command, and returns the operation with its outcome.
func (e execs) run(ctx context.Context, env model.Environment, request contract.ExecRequest, operation model.Operation) model.Operation {
	running, cancel := context.WithDeadline(ctx, operation.Deadline)
	defer cancel()
	command := providers.Command{
		Script: request.Command, Cwd: cmp.Or(request.Cwd, agents.WorkingDir(env.Input)), Env: request.Env,
		Timeout: contract.ToMillis(request.TimeLimit()), Generation: env.Instance.Generation,
	}
	var reply contract.ExecReply
	err := e.sandboxes.call(running, "exec", request.TimeLimit()+execGrace, func(ctx context.Context) (err error) {
		reply, err = e.sandboxes.provider.(providers.Executor).Exec(ctx, env.Instance.SandboxID, command)
		return err
	})
	if err != nil {
		operation.Error = e.explain(ctx, env, err, errExecUnknown)
		return operation
	}
	if !e.outlasted(ctx, env) {
		operation.Error = errExecUnknown
		return operation
	}
	operation.Reply = new(reply.Fit())
	return operation
}

// awaitOutcome waits for the outcome of the call that holds the operation id, for as long as that outcome can still come.
func (e execs) awaitOutcome(ctx context.Context, id store.OperationID, deadline time.Time) (contract.ExecReply, error) {
	var presenceErr error
	operation, err := e.db.Operations.Await(ctx, id, func(operation model.Operation) bool {
		if operation.Reply != nil || operation.Error != nil || time.Now().After(deadline) {
			return true
		}
		var alive bool
		alive, presenceErr = e.db.Workers.Alive(ctx, operation.Worker)
		return !alive
	})
	if errors.Is(err, kv.ErrNotFound) {
		return contract.ExecReply{}, contract.Errorf(contract.Unavailable,
			"a concurrent exec under this operationId was refused and did not run; send it again")
	}
	if err := errors.Join(err, presenceErr); err != nil {
		return contract.ExecReply{}, err
	}
	return outcomeOf(operation)
}

func outcomeOf(operation model.Operation) (contract.ExecReply, error) {
	switch {
	case operation.Reply != nil:
		return *operation.Reply, nil
	case operation.Error != nil:
		return contract.ExecReply{}, operation.Error
	default:
		return contract.ExecReply{}, errExecUnknown
	}
}
