package tangle

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// reader translates one replay of a run, from its start.
type reader struct {
	turn providers.Turn
	// texts holds each part so far, since a frame may give the whole part in place of a delta.
	texts map[string]*strings.Builder
	// An offset consists of lastID, and of unnumbered, which counts the frames since that id that gave events.
	lastID     string
	unnumbered int
	// usage is what the frames "result" and "done" have reported so far.
	usage *contract.Usage
}

func newReader(turn providers.Turn) *reader {
	return &reader{turn: turn, texts: map[string]*strings.Builder{}}
}

func (r *reader) read(frame rest.Frame) (output providers.TurnOutput) {
	data, _ := jsonx.Parse(frame.Data)
	switch frame.Event {
	case "execution.started":
	case "done":
		r.usage = cmp.Or(usageIn(data), r.usage)
	case "result":
		output.Result, r.usage = r.result(data), usageIn(data)
	case "error":
		output.Result = rest.AgentFailure(rest.Explain(frame.Data, rest.Secrets(r.turn)))
	case contract.EventPartUpdated:
		output.Events = r.part(frame, data)
	case contract.EventWarning, "model-processing", "tool-heartbeat", "tool-slow", "child-task":
		if frame.ID != "" {
			output.Events = []contract.Event{{Type: frame.Event, Data: frame.Data}}
		}
	default:
		if frame.ID != "" && data.Present() { // One without an id is about the connection, and would not be replayed.
			output.Events = r.raw(frame, data)
		}
	}
	if frame.ID != "" {
		r.lastID, r.unnumbered = contract.Prefix(frame.ID, 1024), 0
	} else if len(output.Events) > 0 {
		r.unnumbered++
	}
	output.Offset = fmt.Sprint(r.unnumbered, "+", r.lastID)
	return output
}

func (r *reader) raw(frame rest.Frame, data jsonx.Value) []contract.Event {
	original := contract.Event{Type: frame.Event, Data: data.JSON()}
	return []contract.Event{contract.RawEvent(r.turn.Backend, jsonx.MustMarshal(original))}
}

// part turns an update of a text or reasoning part into deltas. Updates of other parts pass through as they are.
func (r *reader) part(frame rest.Frame, data jsonx.Value) []contract.Event {
	part := data.Get("part")
	kind := part.Get("type").Text
	if kind != "text" && kind != "reasoning" {
		return []contract.Event{{Type: frame.Event, Data: frame.Data}}
	}
	id := cmp.Or(part.Get("id").Text, kind)
	if r.texts[id] == nil {
		r.texts[id] = &strings.Builder{}
	}
	delta, extends := data.Get("delta").Text, true
	if delta == "" {
		delta, extends = strings.CutPrefix(part.Get("text").Text, r.texts[id].String())
	}
	if !extends {
		return r.raw(frame, data)
	}
	r.texts[id].WriteString(delta)
	return contract.DeltaEvents(rest.Part(r.turn, kind, id), delta)
}

func (r *reader) result(data jsonx.Value) *contract.Result {
	result := &contract.Result{Status: contract.TurnCompleted}
	status := data.Get("status").Text
	switch {
	case status == "cancelled":
		result.Status = contract.TurnCancelled
	case status == "failed" || status == "error" || string(data.Get("success").JSON()) == "false" || data.Get("error").Text != "":
		result = rest.AgentFailure(rest.Explain(data.JSON(), rest.Secrets(r.turn)))
	}
	result.Text = cmp.Or(data.Get("finalText").Text, data.Get("response").Text, data.Get("text").Text)
	return result
}

// usageIn returns the usage in a run's last frames, or nil if they have no counts. Agents differ in what they call each.
func usageIn(data jsonx.Value) *contract.Usage {
	counts := data.Get("tokenUsage")
	if !counts.Present() {
		counts = data.Get("usage")
	}
	count := func(names ...string) int64 { return number[int64](counts, names...) }
	usage := contract.Usage{
		InputTokens:              count("inputTokens", "input_tokens", "promptTokens", "prompt_tokens", "input"),
		OutputTokens:             count("outputTokens", "output_tokens", "completionTokens", "completion_tokens", "output"),
		TotalTokens:              count("totalTokens", "total_tokens"),
		CacheReadInputTokens:     count("cacheReadInputTokens", "cache_read_input_tokens", "cacheReadTokens"),
		CacheCreationInputTokens: count("cacheCreationInputTokens", "cache_creation_input_tokens", "cacheWriteTokens"),
		ReasoningTokens:          count("reasoningTokens", "reasoning_tokens"),
	}
	if usage == (contract.Usage{}) {
		return nil
	}
	usage.Cost = cmp.Or(
		number[float64](data, "totalCostUsd", "costUsd"),
		number[float64](counts, "cost", "costUsd", "totalCostUsd"),
	)
	return &usage
}

// number returns the first of the named members that is a positive number, or 0.
func number[T int64 | float64](object jsonx.Value, names ...string) T {
	for _, name := range names {
		var value T
		if jsonx.Unmarshal(object.Get(name).JSON(), &value) == nil && value > 0 {
			return value
		}
	}
	return 0
}
