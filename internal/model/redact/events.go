package redact

import (
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Deltas is the state of the three texts that a turn's log builds up from deltas. Like a [Stream], it must be sealed when stored.
type Deltas struct {
	Text      partStream `json:"text,omitzero"`
	Reasoning partStream `json:"reasoning,omitzero"`
	Stderr    partStream `json:"stderr,omitzero"`
}

// partStream is one of those texts. It continues from one part to the next, since a result joins their texts.
type partStream struct {
	Stream Stream `json:"stream,omitzero"`
	// Part is the part of the last delta. Standard error has none.
	Part contract.MessagePart `json:"part,omitzero"`
}

// Events masks the next events of a turn's log, and returns the state after them.
func (m *Masker) Events(state Deltas, events []contract.Event) (masked []contract.Event, _ Deltas) {
	for _, event := range events {
		part, delta, isDelta := event.Delta()
		if event.Type == contract.EventPartUpdated || event.Type == contract.EventInteraction {
			// The end of a part's text belongs before the part that follows it.
			masked = slices.Concat(masked, state.Text.releaseBefore(part), state.Reasoning.releaseBefore(part))
		}
		switch {
		case !isDelta:
			masked = append(masked, m.event(event))
		case part.Type == contract.PartText:
			masked = append(masked, state.Text.write(m, event, part, delta)...)
		case part.Type == contract.PartReasoning:
			masked = append(masked, state.Reasoning.write(m, event, part, delta)...)
		default:
			masked = append(masked, state.Stderr.write(m, event, part, delta)...)
		}
	}
	return masked, state
}

// LastEvents returns the events for all that is held back, when the turn is about to end. See [Masker.Flush].
func (m *Masker) LastEvents(d Deltas, cutShort bool) (events []contract.Event, _ Deltas) {
	for _, p := range []*partStream{&d.Reasoning, &d.Text, &d.Stderr} {
		var text string
		text, p.Stream = m.Flush(p.Stream, cutShort)
		events = append(events, p.events(text)...)
	}
	return events, d
}

func (p *partStream) write(m *Masker, event contract.Event, part contract.MessagePart, delta string) []contract.Event {
	var text string
	text, p.Stream = m.Write(p.Stream, delta)
	p.Part = part
	if text == delta {
		return []contract.Event{event}
	}
	return p.events(text)
}

// releaseBefore returns the held text of the current part if another part begins, as far as [Stream.Release] allows.
func (p *partStream) releaseBefore(next contract.MessagePart) []contract.Event {
	if next.ID == p.Part.ID {
		return nil
	}
	var text string
	text, p.Stream = p.Stream.Release()
	return p.events(text)
}

func (p *partStream) events(text string) []contract.Event {
	switch {
	case text == "":
		return nil
	case p.Part.Type == "":
		return []contract.Event{contract.StderrEvent(text)}
	default:
		return contract.DeltaEvents(p.Part, text)
	}
}

// structuralMembers lists the members of an event's data that the mesh sets and clients act on. They stay as they
// are even if a secret happens to be a word such as "completed".
var structuralMembers = map[string]bool{
	"code": true, "backend": true, "sessionId": true, "id": true, "partId": true, "response": true,
	"part.id": true, "part.sessionID": true, "part.messageID": true, "part.type": true, "part.state.status": true,
	"request.kind": true, "request.answerSpec": true, "request.responseScopes": true, "request.binding": true,
	"request.default": true,
}

func (m *Masker) event(event contract.Event) contract.Event {
	event.Data = m.encoded(event.Data, "", structuralMembers)
	return event
}

// encoded is [Masker.value] for a value that is encoded, or absent.
func (m *Masker) encoded(text []byte, prefix string, keep map[string]bool) []byte {
	if len(text) == 0 {
		return text
	}
	data, err := jsonx.Parse(text)
	if err != nil { // It is nested too deeply to parse, and can still be masked as text.
		data = jsonx.NewObject().With("value", jsonx.NewString(string(text)))
	}
	if masked, changed := m.value(data, prefix, keep); changed {
		return masked.JSON()
	}
	return text
}

// JSON masks the strings, numbers and member names of a value.
func (m *Masker) JSON(value jsonx.Value) jsonx.Value {
	masked, _ := m.value(value, "", nil)
	return masked
}

// value masks a value, except the members whose dotted path is in keep. The prefix is the value's own path, with a final dot.
func (m *Masker) value(value jsonx.Value, prefix string, keep map[string]bool) (_ jsonx.Value, changed bool) {
	if m == nil {
		return value, false
	}
	if text := m.Text(value.Text); text != value.Text {
		return jsonx.NewString(text), true
	}
	masked := jsonx.Value{Kind: value.Kind, Text: value.Text}
	for _, item := range value.Items {
		item, itemChanged := m.value(item, "", nil)
		masked.Items = append(masked.Items, item)
		changed = changed || itemChanged
	}
	for _, member := range value.Members {
		if keep[prefix+member.Name] {
			masked.Members = append(masked.Members, member)
			continue
		}
		inner, innerChanged := m.value(member.Value, prefix+member.Name+".", keep)
		if name := m.Text(member.Name); name != member.Name {
			masked = masked.With(name, inner) // With replaces, so that two masked names do not become duplicate members.
			changed = true
			continue
		}
		masked.Members = append(masked.Members, jsonx.Member{Name: member.Name, Value: inner})
		changed = changed || innerChanged
	}
	return masked, changed
}
