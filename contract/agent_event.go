package contract

import (
	"encoding/json"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The types of the events that only agents cause.
const (
	// EventInteraction carries a request that the agent waits on.
	EventInteraction = "interaction"
	// EventInteractionResolved says that a request was answered.
	EventInteractionResolved = "interaction.resolved"
	// EventInteractionCancel says that a request can no longer be answered.
	EventInteractionCancel = "interaction.cancel"
	// EventPlanUpdated gives the agent's whole list of things to do, and replaces the earlier one.
	EventPlanUpdated = "plan.updated"
	// EventSessionUpdated gives the title that the agent chose for its session.
	EventSessionUpdated = "session.updated"
	// EventRaw wraps something of a backend's own, which has no canonical form.
	EventRaw = "raw"
)

// The types of a [MessagePart] and of a [ToolPart].
const (
	PartText      = "text"
	PartReasoning = "reasoning"
	PartTool      = "tool"
)

// ToolPart is one call of a tool. Each event carries the whole part, and replaces the earlier one with the same id.
type ToolPart struct {
	ID        string    `json:"id"`
	SessionID string    `json:"sessionID"`
	MessageID string    `json:"messageID"`
	Type      string    `json:"type" is:"oneof=tool"`
	Tool      string    `json:"tool"`
	CallID    string    `json:"callID,omitzero"`
	State     ToolState `json:"state"`
}

// ToolStatus is a stage of a tool call.
type ToolStatus string

// The values of ToolStatus.
const (
	ToolPending   ToolStatus = "pending"
	ToolRunning   ToolStatus = "running"
	ToolCompleted ToolStatus = "completed"
	ToolError     ToolStatus = "error"
)

// Ended reports whether the call has its outcome.
func (s ToolStatus) Ended() bool { return s != ToolPending && s != ToolRunning }

// ToolState is how far a tool call has got.
type ToolState struct {
	Status ToolStatus `json:"status"`
	// Input is an object.
	Input json.RawMessage `json:"input"`
	Title string          `json:"title,omitzero"`
	// Output is set when the call has completed, and Error when it has failed.
	Output *string `json:"output,omitzero"`
	Error  string  `json:"error,omitzero"`
	// ExitCode is a command's exit status, if the agent gave it. A status other than 0 makes the call an error.
	ExitCode *int `json:"exitCode,omitzero"`
}

// InteractionEnd is the data of the events that close a request.
type InteractionEnd struct {
	ID string `json:"id"`
	// Response is the accepted answer.
	Response *InteractionResponse `json:"response,omitzero"`
	// Reason says why there is no response: "expired" or "withdrawn".
	Reason string `json:"reason,omitzero"`
}

// The reasons of an [InteractionEnd].
const (
	InteractionExpired   = "expired"
	InteractionWithdrawn = "withdrawn"
)

// PlanEntry is one item of an agent's list of things to do.
type PlanEntry struct {
	Content string `json:"content"`
	// Priority is high, medium or low.
	Priority string     `json:"priority"`
	Status   PlanStatus `json:"status"`
}

// PlanStatus says how far the agent has got with a [PlanEntry].
type PlanStatus string

// The values of PlanStatus.
const (
	PlanPending    PlanStatus = "pending"
	PlanInProgress PlanStatus = "in_progress"
	PlanCompleted  PlanStatus = "completed"
)

// toolData is the [PartUpdate] of a tool call, in a form that is read in one pass.
type toolData struct {
	Part ToolPart `json:"part"`
}

// ToolEvent gives a tool call's new state.
func ToolEvent(part ToolPart) Event {
	part.Type = PartTool
	return Event{Type: EventPartUpdated, Data: jsonx.MustMarshal(toolData{part})}
}

// InteractionEvent opens a request.
// The partID is that of the tool call which it is about, or "".
func InteractionEvent(request InteractionRequest, partID string) Event {
	return Event{Type: EventInteraction, Data: jsonx.MustMarshal(InteractionStart{request, partID})}
}

// InteractionEndEvent closes a request.
func InteractionEndEvent(end InteractionEnd) Event {
	if end.Response != nil {
		return Event{Type: EventInteractionResolved, Data: jsonx.MustMarshal(end)}
	}
	return Event{Type: EventInteractionCancel, Data: jsonx.MustMarshal(end)}
}

// PlanEvent gives the agent's list of things to do.
func PlanEvent(entries []PlanEntry) Event {
	return Event{Type: EventPlanUpdated, Data: jsonx.MustMarshal(PlanUpdate{entries})}
}

// SessionUpdatedEvent gives a session's title.
func SessionUpdatedEvent(sessionID, title string) Event {
	return Event{Type: EventSessionUpdated, Data: jsonx.MustMarshal(SessionUpdate{sessionID, title})}
}

// RawEvent wraps a backend's own JSON.
func RawEvent(backend string, event json.RawMessage) Event {
	return Event{Type: EventRaw, Data: jsonx.MustMarshal(BackendEvent{backend, event})}
}

// Reasoning returns what the event adds to the agent's reasoning, if anything.
func (e Event) Reasoning() string { return e.partDelta(PartReasoning) }

// Tool returns the tool call that the event updates, if it does.
func (e Event) Tool() (ToolPart, bool) {
	data, ok := dataOf[toolData](e, EventPartUpdated)
	return data.Part, ok && data.Part.Type == PartTool
}

// Plan returns the agent's list of things to do, if the event replaces it.
func (e Event) Plan() ([]PlanEntry, bool) {
	data, ok := dataOf[PlanUpdate](e, EventPlanUpdated)
	return data.Entries, ok
}

// Interaction returns the request that the event opens, if it does.
func (e Event) Interaction() (InteractionRequest, bool) {
	data, ok := dataOf[InteractionStart](e, EventInteraction)
	return data.Request, ok
}

// InteractionEnd returns how the event closes a request, if it does.
func (e Event) InteractionEnd() (InteractionEnd, bool) {
	return dataOf[InteractionEnd](e, EventInteractionResolved, EventInteractionCancel)
}
