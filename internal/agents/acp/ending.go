package acp

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/install"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
)

// exitTimeout is how long an agent may take to save its session and exit.
const exitTimeout = 3 * time.Second

// fail ends the turn as failed, unless it already has a result.
func (c *conversation) fail(format string, args ...any) {
	reason := contract.ReasonStartFailed
	if c.agent.prompted() {
		reason = contract.ReasonAgentFailed
	}
	if c.result == nil {
		c.result = &contract.Result{Status: contract.TurnFailed, Reason: reason, Error: fmt.Sprintf(format, args...)}
	}
}

// concludeByReply sets the turn's result from the agent's reply to the prompt.
func (c *conversation) concludeByReply(result json.RawMessage) {
	var response sdk.PromptResponse
	if json.Unmarshal(result, &response) != nil {
		c.fail("the agent's reply to the prompt is malformed")
		return
	}
	switch reason := response.StopReason; {
	case reason != sdk.StopReasonEndTurn && reason != sdk.StopReasonCancelled:
		c.log.warn(contract.WarningStoppedEarly, "the agent stopped with the reason %.64q", reason)
		c.fail("the agent stopped before it had finished, with the reason %.64q", reason)
	case c.log.at.Denial != denial{}: // Codex then cancels its turn, and other agents end theirs as usual.
		c.result = c.permissions.denied()
	case reason == sdk.StopReasonCancelled:
		c.fail("the agent cancelled the turn by itself")
	default:
		c.result = &contract.Result{Status: contract.TurnCompleted}
	}
	if response.Usage != nil {
		c.result.Usage = new(usageOf(*response.Usage))
	}
}

// usageOf returns a reply's usage with cached tokens counted apart, however the agent counts them.
func usageOf(reported sdk.Usage) contract.Usage {
	usage := contract.Usage{
		InputTokens:              reported.InputTokens,
		OutputTokens:             reported.OutputTokens,
		TotalTokens:              reported.TotalTokens,
		ReasoningTokens:          valueOrZero(reported.ThoughtTokens),
		CacheReadInputTokens:     valueOrZero(reported.CachedReadTokens),
		CacheCreationInputTokens: valueOrZero(reported.CachedWriteTokens),
	}
	// If the total leaves no room for the cached tokens, the agent has counted them as input too.
	rest := usage.TotalTokens - usage.InputTokens - usage.OutputTokens
	if usage.TotalTokens > 0 && rest < usage.CacheReadInputTokens {
		usage.InputTokens -= usage.CacheReadInputTokens
	}
	return usage.Since(contract.Usage{})
}

func valueOrZero[T any](pointer *T) (value T) {
	if pointer == nil {
		return value
	}
	return *pointer
}

// concludeByExit sets the turn's result for an agent that ended before it answered the prompt.
func (c *conversation) concludeByExit(exit providers.Exit, stderr redact.Tail) {
	switch {
	case exit.OutputLost:
		c.fail("the agent was stopped because the sandbox could not keep its output; check its host's disk")
		c.result.Reason = contract.ReasonInterrupted
	case exit.TimedOut:
		c.fail("the agent was killed after the turn's timeoutMs of %d", c.turn.Input.Timeout)
		c.result.Reason = contract.ReasonTimeout
	case exit.Killed:
		c.result = &contract.Result{Status: contract.TurnCancelled}
	default:
		c.fail("the agent exited with status %d: %s", exit.Code, cmp.Or(stderr.Text(c.turn.KnownSecrets...), "it gave no reason"))
		c.result.ExitCode = &exit.Code
	}
}

// finish closes all that the turn left open. Its credentials are gone before its terminal event is written.
func (c *conversation) finish(ctx context.Context) (contract.Result, error) {
	// Agents answer a cancel in many ways: as cancelled, with an error, or as if the turn were complete.
	reason := c.result.Reason
	byAgent := reason == "" || reason == contract.ReasonAgentFailed || reason == contract.ReasonPermissionDenied
	if byAgent && c.turn.IsStopping() {
		c.result = &contract.Result{Status: contract.TurnCancelled, Usage: c.result.Usage}
	}
	if err := c.permissions.withdrawAll(ctx); err != nil {
		return contract.Result{}, err
	}
	c.log.beginItem()
	c.log.add(c.updates.abandonTools()...)
	if err := c.log.endItem(); err != nil {
		return contract.Result{}, err
	}
	if err := c.endProcess(ctx); err != nil {
		return contract.Result{}, err
	}
	var remember string
	if c.memory.Session != "" {
		if err := c.measureUsage(ctx); err != nil {
			return contract.Result{}, err
		}
		c.memory.Grants = slices.Concat(c.memory.Grants, c.log.at.Grants)
		remember = c.backend.rememberScript(c.turn, c.memory)
	}
	return *c.result, c.backend.cleanUp(ctx, c.turn, remember)
}

// endProcess lets the agent exit by itself, and otherwise kills it.
func (c *conversation) endProcess(ctx context.Context) error {
	if c.exited {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.backend.Sandboxes.CloseInput(ctx, c.turn.SandboxID, c.turn.Ref.RunID); err != nil {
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
func (c *conversation) measureUsage(ctx context.Context) error {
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
