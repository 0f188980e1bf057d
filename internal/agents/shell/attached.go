package shell

import (
	"context"
	"errors"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// Attached is the backend for a provider that can only run a command to its
// end. The output comes all at once, and a turn is lost with its worker.
type Attached struct {
	Executor providers.Executor
}

// Start implements [agents.Backend]. It does nothing, since Stream runs the command.
func (Attached) Start(context.Context, agents.Turn) error { return nil }

// Cancel implements [agents.Backend]. It does nothing, since Stream stops waiting when the turn is told to stop.
func (Attached) Cancel(context.Context, agents.Turn) error { return nil }

// Release implements [agents.Backend].
func (Attached) Release(context.Context, agents.Turn) error { return nil }

// Stream implements [agents.Backend].
func (b Attached) Stream(ctx context.Context, turn agents.Turn, _ string, emit agents.Emit) (contract.Result, error) {
	warn := func(code, message string) error {
		return emit("", contract.WarningEvent(contract.Warning{Code: code, Message: message}))
	}
	if !turn.FirstWorker {
		return contract.Result{}, providers.ErrNoProcess
	}
	if turn.IsStopping() {
		return contract.Result{Status: contract.TurnCancelled}, nil
	}
	errStopped := errors.New("the turn was stopped")
	running, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	stopWatching := wait.Go(running, func(ctx context.Context) {
		select {
		case <-turn.Stopping:
			abandon(errStopped)
		case <-ctx.Done():
		}
	})
	defer stopWatching()

	reply, err := b.exec(running, turn)
	switch {
	case err != nil && errors.Is(context.Cause(running), errStopped):
		err := warn(contract.WarningNotKilled, "this provider cannot kill a command, so it may run on until its environment ends")
		return contract.Result{Status: contract.TurnCancelled}, err
	case contract.CodeOf(err) != "":
		message := contract.Public(err).Message
		return contract.Result{Status: contract.TurnFailed, Reason: contract.ReasonStartFailed, Error: message}, nil
	case err != nil:
		return contract.Result{}, err
	}
	events := contract.DeltaEvents(textPart(turn), reply.Stdout)
	for stderr := reply.Stderr; stderr != ""; {
		piece := contract.Prefix(stderr, 16<<10)
		events = append(events, contract.StderrEvent(piece))
		stderr = stderr[len(piece):]
	}
	for _, event := range events {
		if err := emit("", event); err != nil {
			return contract.Result{}, err
		}
	}
	if reply.Truncated {
		err = warn(contract.WarningAgentOutput, "this provider keeps only the beginning of long output; write it to a file")
	}
	return outcome(providers.Exit{Code: reply.ExitCode, TimedOut: reply.TimedOut}, turn), err
}

// exec runs the turn's command. It retries a throttled call itself, since no later worker may run the command.
func (b Attached) exec(ctx context.Context, turn agents.Turn) (contract.ExecReply, error) {
	script, err := Script(turn.Input)
	if err != nil {
		return contract.ExecReply{}, err
	}
	command := providers.Command{Script: script, Timeout: turn.Input.Timeout, Generation: turn.Generation}
	for {
		reply, err := b.Executor.Exec(ctx, turn.SandboxID, command)
		throttled, ok := errors.AsType[*providers.Throttled](err)
		if !ok {
			return reply, err
		}
		if wait.Sleep(ctx, max(throttled.After, time.Second)) != nil {
			return reply, err
		}
	}
}
