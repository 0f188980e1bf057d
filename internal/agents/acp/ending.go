package acp

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/install"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/kv"
)

// ending is the last part of a conversation, after the turn has its result.
type ending struct{ *conversation }

// finish closes all that the turn left open. Its credentials are gone before its terminal event is written.
func (c ending) finish(ctx context.Context) (contract.Result, error) {
	// Agents answer a cancel in many ways: as cancelled, with an error, or as if the turn were complete.
	reason := c.result.Reason
	byAgent := reason == "" || reason == contract.ReasonAgentFailed || reason == contract.ReasonPermissionDenied
	if byAgent && c.turn.IsStopping() {
		c.result = &contract.Result{Status: contract.TurnCancelled, Usage: c.result.Usage}
	}
	if err := c.requests.withdrawAll(ctx); err != nil {
		return contract.Result{}, err
	}
	c.log.beginItem()
	abandoned := c.updates.abandonTools()
	c.log.add(abandoned...)
	if err := c.log.endItem(); err != nil {
		return contract.Result{}, err
	}
	if err := c.backend.releaseWatchdog(ctx, c.turn); err != nil {
		return contract.Result{}, err
	}
	c.memory.Grants = slices.Concat(c.memory.Grants, c.log.at.Grants)
	leave := c.leaveEnded
	if c.canBeKept(len(abandoned) > 0) {
		leave = c.leaveWarm
	}
	if err := leave(ctx); err != nil {
		return contract.Result{}, err
	}
	return *c.result, nil
}

func (c ending) leaveWarm(ctx context.Context) error {
	if err := c.cleanUp(ctx, ""); err != nil {
		return err
	}
	return c.keep(ctx)
}

func (c ending) leaveEnded(ctx context.Context) error {
	listed, err := retire(ctx, c.turn)
	if err != nil {
		return err
	}
	if c.process.Settings != "" && !listed.IsEnding(c.process) {
		return kv.ErrLeaseLost // A successor has ended the turn, and the process may be another's by now.
	}
	if err := c.endProcess(ctx); err != nil {
		return err
	}
	return c.cleanUp(ctx, cleanUp(processDir(c.process.Name)))
}

// cleanUp takes the turn's route away, saves the session's memory, and then runs a last script.
func (c ending) cleanUp(ctx context.Context, script string) error {
	if err := c.backend.closeRoute(ctx, c.turn); err != nil {
		return err
	}
	if c.fit && c.memory.Session != "" {
		if err := c.measureUsage(ctx); err != nil {
			return err
		}
		script = c.rememberScript() + "true >" + savedMark(c.process.Name, c.turn) + "\n" + script
	}
	_, err := c.backend.exec(ctx, c.turn, script)
	return err
}

// endProcess lets the agent exit by itself, and otherwise kills it.
func (c ending) endProcess(ctx context.Context) error {
	if c.exited {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.backend.Sandboxes.CloseInput(ctx, c.turn.SandboxID, c.process.Name); err != nil {
		return err
	}
	timeout := time.After(exitTimeout)
	for {
		select {
		case next := <-c.items:
			if next.exit != nil || next.err != nil {
				return next.err
			}
		case <-timeout:
			return c.backend.Cancel(ctx, c.turn)
		}
	}
}

// measureUsage asks an agent that keeps a total for its session what this turn added.
func (c ending) measureUsage(ctx context.Context) error {
	if c.backend.Agent.SessionUsage == "" {
		return nil
	}
	script := `PATH="$PATH":` + install.ScriptBin + "\nset -- " + shellword.Quote(c.memory.Session) + "\n" +
		c.backend.Agent.SessionUsage
	reply, err := c.backend.exec(ctx, c.turn, script)
	// The usage in such an agent's reply is not the turn's total, so it is dropped even if the script fails.
	c.result.Usage = nil
	if total := new(contract.Usage); reply.ExitCode == 0 && json.Unmarshal([]byte(reply.Stdout), total) == nil {
		c.result.Usage = new(total.Since(c.memory.Usage))
		c.memory.Usage = *total
	}
	return err
}

// canBeKept reports whether the process has finished with this turn so cleanly that it can serve another.
// A call that it has left open might still send updates, which would then be taken for the next turn's.
func (c ending) canBeKept(leftToolsOpen bool) bool {
	_, keeps := c.turn.Warm.Keeper()
	return keeps && c.process.Settings != "" && !c.process.Ending && c.plan.key.outlastsRoute() &&
		c.answered && !leftToolsOpen && !c.overdue() &&
		c.bytes < maxKeptOutput && len(c.handover()) < maxHandoverBytes
}

func (c ending) handover() string {
	return string(encode(handover{
		Turns: c.found.Turns + 1, Bytes: c.bytes, Offset: c.offset,
		Cwd: c.cwd, Memory: c.memory, Prompts: c.capabilities.PromptCapabilities,
	}))
}

// keep offers the process to the session's next turn.
func (c ending) keep(ctx context.Context) error {
	if !c.turn.FirstWorker {
		// An earlier worker may be frozen just before it sends its cancel. Using the key up keeps that from stopping the next turn.
		if err := c.agent.write(ctx, cancelKey, nil); err != nil {
			return err
		}
	}
	keeper, _ := c.turn.Warm.Keeper()
	_, err := c.turn.Warm.Change(ctx, func(listed *model.Agents) error { return listed.Keep(c.turn.Ref.RunID, c.handover(), keeper) })
	return err
}
