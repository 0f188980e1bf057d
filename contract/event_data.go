package contract

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// EventType pairs a type of event with the Go type of its data.
type EventType struct {
	Name string
	Data reflect.Type
}

// eventTypes is the table from which [Event.Decode], the API documents and the types of the other clients follow.
var eventTypes = []EventType{
	{EventStatus, reflect.TypeFor[StatusUpdate]()},
	{EventPartUpdated, reflect.TypeFor[PartUpdate]()},
	{EventStderr, reflect.TypeFor[StderrDelta]()},
	{EventWarning, reflect.TypeFor[Warning]()},
	{EventInteraction, reflect.TypeFor[InteractionStart]()},
	{EventInteractionResolved, reflect.TypeFor[InteractionEnd]()},
	{EventInteractionCancel, reflect.TypeFor[InteractionEnd]()},
	{EventPlanUpdated, reflect.TypeFor[PlanUpdate]()},
	{EventSessionUpdated, reflect.TypeFor[SessionUpdate]()},
	{EventPortOpened, reflect.TypeFor[PortOpened]()},
	{EventUsage, reflect.TypeFor[ModelCall]()},
	{EventRaw, reflect.TypeFor[BackendEvent]()},
	{EventResult, reflect.TypeFor[Result]()},
}

// EventTypes returns the types of the events in a turn's log. A backend or a later release may send others.
func EventTypes() []EventType { return slices.Clone(eventTypes) }

// DecodeEventData returns an event's data as a value of the Go type that the table has for its type.
// The data of a type that is not in the table is returned as it is.
func DecodeEventData(table []EventType, eventType string, data json.RawMessage) (any, error) {
	row := slices.IndexFunc(table, func(known EventType) bool { return known.Name == eventType })
	if row < 0 {
		return data, nil
	}
	decoded := reflect.New(table[row].Data)
	if err := jsonx.Unmarshal(data, decoded.Interface()); err != nil {
		return nil, fmt.Errorf("the data of a %s event is malformed: %w", eventType, err)
	}
	return decoded.Elem().Interface(), nil
}

// Decode returns the event's data, for a type switch. It is a [StatusUpdate], [PartUpdate], [StderrDelta], [Warning],
// [InteractionStart], [InteractionEnd], [PlanUpdate], [SessionUpdate], [PortOpened], [ModelCall], [BackendEvent] or [Result].
// For a type of event that this release does not know, it is the [json.RawMessage].
func (e Event) Decode() (any, error) {
	if result, ok := e.Result(); ok {
		return result, nil // With the event's usage.
	}
	return DecodeEventData(eventTypes, e.Type, e.Data)
}

// StatusUpdate is the data of a status event, which opens the log of a turn that has left the queue.
type StatusUpdate struct {
	// Status is "started" in the first event.
	Status string `json:"status"`
}

// PartUpdate is the data of a message.part.updated event: more text or reasoning, or a tool call's new state.
type PartUpdate struct {
	Part UpdatedPart `json:"part"`
	// Delta is what the event adds to a part of text or of reasoning.
	Delta string `json:"delta,omitzero"`
}

// UpdatedPart is a part of an agent's message, in one of its forms. A backend may also send parts of other types.
type UpdatedPart struct {
	Message *MessagePart `is:"variant"`
	Tool    *ToolPart    `is:"variant"`
	// Other holds a part of a type that this release does not know.
	Other json.RawMessage
}

// MarshalJSON writes whichever form is set.
func (p UpdatedPart) MarshalJSON() ([]byte, error) {
	switch {
	case p.Message != nil:
		return jsonx.Marshal(p.Message)
	case p.Tool != nil:
		return jsonx.Marshal(p.Tool)
	default:
		return jsonx.Marshal(p.Other)
	}
}

// UnmarshalJSON reads the form that the part's type names.
func (p *UpdatedPart) UnmarshalJSON(data []byte) error {
	var part struct {
		Type string `json:"type"`
	}
	if err := jsonx.Unmarshal(data, &part); err != nil {
		return err
	}
	*p = UpdatedPart{}
	switch part.Type {
	case PartText, PartReasoning:
		return jsonx.Unmarshal(data, &p.Message)
	case PartTool:
		return jsonx.Unmarshal(data, &p.Tool)
	default:
		p.Other = slices.Clone(data)
		return nil
	}
}

// StderrDelta is the data of a stderr event: more of a command's standard error.
type StderrDelta struct {
	Delta string `json:"delta"`
}

// InteractionStart is the data of an interaction event: a request that the agent waits on.
type InteractionStart struct {
	Request InteractionRequest `json:"request"`
	// PartID names the tool call that the request is about.
	PartID string `json:"partId,omitzero"`
}

// PlanUpdate is the data of a plan.updated event: the agent's whole list of things to do.
type PlanUpdate struct {
	Entries []PlanEntry `json:"entries"`
}

// SessionUpdate is the data of a session.updated event: the title that the agent chose for its session.
type SessionUpdate struct {
	SessionID string `json:"sessionId"`
	Title     string `json:"title"`
}

// BackendEvent is the data of a raw event: something of a backend's own, which has no canonical form.
type BackendEvent struct {
	Backend string          `json:"backend"`
	Event   json.RawMessage `json:"event"`
}
