package clibridge

import (
	"cmp"
	"encoding/json"
	"math"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// progress is stored as a turn's offset. It has the bridge's cursor, and what the result needs from the chunks before that.
type progress struct {
	Attempt int            `json:"attempt,omitzero"`
	LastID  string         `json:"id"`
	Usage   contract.Usage `json:"usage,omitzero"`
	// Estimated says that the bridge has guessed some counts from the length of the text. The result then has no usage.
	Estimated bool   `json:"estimated,omitzero"`
	Error     string `json:"error,omitzero"`
	// TimedOut says that the error is one of the bridge's own limits on time, such as that of 6 hours on any run.
	TimedOut bool `json:"timedOut,omitzero"`
}

type chunk struct {
	Choices []struct {
		Delta struct {
			Content   string     `json:"content"`
			Reasoning string     `json:"reasoning"`
			ToolCalls []toolCall `json:"tool_calls"`
		} `json:"delta"`
	} `json:"choices"`
	Usage struct {
		Input  int64   `json:"prompt_tokens"`
		Output int64   `json:"completion_tokens"`
		Total  int64   `json:"total_tokens"`
		Cost   float64 `json:"cost"`
		// CostScope is "total" if the cost is that of the whole run so far.
		CostScope string `json:"cost_scope"`
		Estimated bool   `json:"estimated"`
	} `json:"usage"`
	Error json.RawMessage `json:"error"`
}

type toolCall struct {
	ID       string `json:"id"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// read updates the progress with a frame's data, and returns the frame's events.
func (at *progress) read(turn providers.Turn, data []byte) (events []contract.Event) {
	var c chunk
	if len(data) == 0 {
		return nil
	}
	if jsonx.Unmarshal(data, &c) != nil {
		warning := contract.Warning{Code: contract.WarningAgentOutput, Message: "a malformed chunk from the bridge was left out"}
		return []contract.Event{contract.WarningEvent(warning)}
	}
	if len(c.Error) > 0 {
		at.Error = rest.Explain(data, nil)
		failure, _ := jsonx.Parse(c.Error)
		at.TimedOut = failure.Get("type").Text == "run_lifetime_exceeded" || failure.Get("type").Text == "timeout"
	}
	at.Estimated = at.Estimated || c.Usage.Estimated
	if c.Usage.CostScope == "total" {
		at.Usage.Cost = 0
	}
	at.Usage.InputTokens += c.Usage.Input
	at.Usage.OutputTokens += c.Usage.Output
	at.Usage.TotalTokens += c.Usage.Total
	at.Usage.Cost = min(at.Usage.Cost+max(c.Usage.Cost, 0), math.MaxFloat64) // JSON has no infinity.
	for _, choice := range c.Choices {
		events = append(events, contract.DeltaEvents(rest.Part(turn, "reasoning", "reasoning"), choice.Delta.Reasoning)...)
		events = append(events, contract.DeltaEvents(rest.Part(turn, "text", "text"), choice.Delta.Content)...)
		for _, call := range choice.Delta.ToolCalls {
			events = append(events, call.event(turn))
		}
	}
	return events
}

// event shows a call as running. The bridge does not say how it ends.
func (call toolCall) event(turn providers.Turn) contract.Event {
	input, err := jsonx.Parse([]byte(cmp.Or(call.Function.Arguments, "{}")))
	if err != nil || input.Kind != jsonx.Object || call.ID == "" {
		return contract.RawEvent(turn.Backend, jsonx.MustMarshal(call))
	}
	return contract.ToolEvent(contract.ToolPart{
		ID: call.ID, SessionID: turn.Ref.SessionID, MessageID: turn.Ref.RunID, Type: "tool",
		Tool: call.Function.Name, CallID: call.ID,
		State: contract.ToolState{Status: contract.ToolRunning, Input: input.JSON()},
	})
}
