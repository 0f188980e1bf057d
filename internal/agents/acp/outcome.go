package acp

import (
	"cmp"
	"encoding/json"
	"fmt"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/providers"
)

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
	c.answered = true
	switch reason := response.StopReason; {
	case reason != sdk.StopReasonEndTurn && reason != sdk.StopReasonCancelled:
		c.log.warn(contract.WarningStoppedEarly, "the agent stopped with the reason %.64q", reason)
		c.fail("the agent stopped before it had finished, with the reason %.64q", reason)
	case c.log.at.Denial != denial{}: // Codex then cancels its turn, and other agents end theirs as usual.
		c.result = c.requests.denied()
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
	case exit.Breach.Reason != "":
		c.fail("%s", exit.Breach.Message)
		c.result.Reason = exit.Breach.Reason
	case exit.OutputLost:
		c.fail("the agent was stopped because the sandbox could not keep its output; check its host's disk")
		c.result.Reason = contract.ReasonInterrupted
	case exit.TimedOut || (exit.Killed && c.overdue() && !c.turn.IsStopping()):
		c.fail("the agent was killed after the turn's timeoutMs of %d", c.turn.Input.Timeout)
		c.result.Reason = contract.ReasonTimeout
	case exit.Killed:
		c.result = &contract.Result{Status: contract.TurnCancelled}
	default:
		c.fail("the agent exited with status %d: %s", exit.Code, cmp.Or(stderr.Text(c.turn.KnownSecrets...), "it gave no reason"))
		c.result.ExitCode = &exit.Code
	}
}
