package tangle

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

// reader translates one replay of a run, from its start.
type reader struct {
	turn providers.Turn
	// texts holds each part so far, since a frame may give the whole part in place of a delta.
	texts map[string]*strings.Builder
	// The offset is the last id, and the number of frames since then that gave events.
	lastID     string
	unnumbered int
}

func newReader(turn providers.Turn) *reader {
	return &reader{turn: turn, texts: map[string]*strings.Builder{}}
}

func (r *reader) read(frame rest.Frame) (output providers.TurnOutput) {
	data, _ := jsonx.Parse(frame.Data)
	switch frame.Event {
	case "execution.started", "done":
	case "result":
		output.Result = r.result(data)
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
	return []contract.Event{contract.RawEvent(r.turn.Backend, jsonx.MustMarshal(contract.Event{Type: frame.Event, Data: data.JSON()}))}
}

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
	switch status := data.Get("status").Text; {
	case status == "cancelled":
		result.Status = contract.TurnCancelled
	case status == "failed" || status == "error" || string(data.Get("success").JSON()) == "false" || data.Get("error").Text != "":
		result = rest.AgentFailure(rest.Explain(data.JSON(), rest.Secrets(r.turn)))
	}
	result.Text = cmp.Or(data.Get("finalText").Text, data.Get("response").Text, data.Get("text").Text)
	if usage := data.Get("usage"); usage.Kind == jsonx.Object && jsonx.Unmarshal(usage.JSON(), &result.Usage) != nil {
		result.Usage = nil
	}
	return result
}
