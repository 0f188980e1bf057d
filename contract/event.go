package contract

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The types of the events in a turn's log. Clients ignore types that they do not know.
const (
	// EventStatus opens the log of a turn that has left the queue.
	EventStatus = "status"
	// EventPartUpdated carries text or reasoning in its delta, or else a [ToolPart].
	// The shell backend's text is standard output.
	EventPartUpdated = "message.part.updated"
	// EventStderr carries a command's standard error in its delta.
	EventStderr = "stderr"
	// EventWarning reports something that did not end the turn. Its data is a [Warning].
	EventWarning = "warning"
	// EventResult is the only terminal event. Its data is a [Result].
	EventResult = "result"
)

// Event is one entry of a turn's log. [Event.Decode] gives its data a type.
type Event struct {
	// ID is the cursor from which to resume after this event. See [EventID].
	ID    string          `json:"id,omitzero"`
	Type  string          `json:"type"`
	Data  json.RawMessage `json:"data"`
	Usage *Usage          `json:"usage,omitzero"`
}

// Warning is the data of a warning event.
type Warning struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// HTTPStatus and RetryAfter belong to a model_error.
	HTTPStatus int    `json:"httpStatus,omitzero"`
	RetryAfter Millis `json:"retryAfterMs,omitzero"`
}

// The codes of warnings.
const (
	// WarningEgressDenied is for a connection that the egress policy refused.
	WarningEgressDenied = "egress_denied"
	// WarningPermissionDenied is for a tool that was denied without asking anybody.
	WarningPermissionDenied = "permission_denied"
	// WarningInteractionDeclined is for a question or a plan that was declined without asking anybody.
	WarningInteractionDeclined = "interaction_declined"
	// WarningSessionReset says that the agent began without its session's earlier turns.
	WarningSessionReset = "session_reset"
	// WarningAgentOutput is for something that the agent sent and that was left out of the log.
	WarningAgentOutput = "agent_output"
	// WarningNotKilled says that the command of a turn that was cancelled or timed out may still be running.
	WarningNotKilled = "not_killed"
	// WarningAgentNotice is a warning or an error that the agent has for its user.
	WarningAgentNotice = "agent_notice"
	// WarningDiskFull says that a command is paused until the disk that keeps its output has space,
	// or that another of the sandbox's processes was killed for filling the disk.
	WarningDiskFull = "disk_full"
	// WarningOutOfMemory says that another of the sandbox's processes was killed at the limit on memory or on processes.
	WarningOutOfMemory = "out_of_memory"
	// WarningSandboxUnreachable says that the turn's sandbox does not answer, so that its output is delayed.
	WarningSandboxUnreachable = "sandbox_unreachable"
	// WarningStoppedEarly says that the agent stopped at one of its own limits, or refused.
	WarningStoppedEarly = "stopped_early"
	// WarningWorkspaceRestored says that the sandbox was lost, and that the turn began with the files of the latest snapshot.
	WarningWorkspaceRestored = "workspace_restored"
	// WarningSnapshotDelayed says that the turn has ended before its files were saved. The mesh goes on trying.
	WarningSnapshotDelayed = "snapshot_delayed"
)

// Result is a turn's outcome.
type Result struct {
	Status  TurnStatus `json:"status"`
	Success bool       `json:"success"`
	// Text is the turn's text, or its beginning if Truncated. The log has all of it.
	Text      string `json:"text"`
	Truncated bool   `json:"truncated,omitzero"`
	Error     string `json:"error,omitzero"`
	Reason    Reason `json:"reason,omitzero"`
	ExitCode  *int   `json:"exitCode,omitzero"`
	// SnapshotID names a durable snapshot that has all that the turn wrote.
	SnapshotID string `json:"snapshotId,omitzero"`
	// ModelCalls counts the turn's calls of its model, if they went through the gateway.
	ModelCalls int64 `json:"modelCalls,omitzero"`
	// UsageIncomplete says that a reply was cut or could not be read, so that the turn spent more than Usage shows.
	UsageIncomplete bool `json:"usageIncomplete,omitzero"`
	// Usage is the turn's total. In the terminal event it is a member of the event itself, not of its data.
	Usage *Usage `json:"usage,omitzero"`
}

// WithText returns r with as much of text as fits in room bytes of JSON, and marks it as truncated if that is not all.
func (r Result) WithText(text string, room int) Result {
	r.Text, _ = Clip(text, room)
	r.Truncated = r.Truncated || len(r.Text) < len(text)
	return r
}

// MessagePart identifies the piece of an agent's message that a delta extends.
type MessagePart struct {
	ID        string `json:"id"`
	SessionID string `json:"sessionID"`
	MessageID string `json:"messageID"`
	Type      string `json:"type" is:"oneof=text|reasoning"`
	// Text stays empty in the log, so that storage grows linearly: clients add up the deltas.
	Text string `json:"text"`
}

// deltaData is what a [PartUpdate] of text and a [StderrDelta] have in common. Most events have it, so it is read in one pass.
type deltaData struct {
	Part  *MessagePart `json:"part,omitzero"`
	Delta string       `json:"delta"`
}

// StartedEvent is the first event of a turn that a worker has taken.
func StartedEvent() Event {
	return Event{Type: EventStatus, Data: jsonx.MustMarshal(StatusUpdate{"started"})}
}

// DeltaEvent appends text to a part.
func DeltaEvent(part MessagePart, delta string) Event { return part.Deltas()(delta) }

// Deltas returns a function that does what [DeltaEvent] does for this part, but encodes the part only once.
func (p MessagePart) Deltas() func(delta string) Event {
	const closing = `""}`
	empty := jsonx.MustMarshal(deltaData{Part: &p})
	opening := empty[:len(empty)-len(closing)]
	return func(delta string) Event {
		data := append(make([]byte, 0, len(empty)+len(delta)+len(delta)/8), opening...) // With room for some escapes.
		return Event{Type: EventPartUpdated, Data: append(jsonx.AppendString(data, delta), '}')}
	}
}

// DeltaEvents returns the events that append valid UTF-8 text of any length to a part. Each piece is within the limit
// on the length of a JSON string.
func DeltaEvents(part MessagePart, text string) (events []Event) {
	const maxDeltaBytes = 16000
	for text != "" {
		piece := Prefix(text, maxDeltaBytes)
		events, text = append(events, DeltaEvent(part, piece)), text[len(piece):]
	}
	return events
}

// StderrEvent carries a piece of standard error.
func StderrEvent(delta string) Event {
	return Event{Type: EventStderr, Data: jsonx.MustMarshal(StderrDelta{delta})}
}

// WarningEvent carries a warning.
func WarningEvent(warning Warning) Event {
	return Event{Type: EventWarning, Data: jsonx.MustMarshal(warning)}
}

// ResultEvent ends a log. It derives Success from the status.
func ResultEvent(result Result) Event {
	usage := result.Usage
	result.Success, result.Usage = result.Status == TurnCompleted, nil
	return Event{Type: EventResult, Data: jsonx.MustMarshal(result), Usage: usage}
}

// dataOf decodes an event's data, if the event has one of the given types.
func dataOf[T any](e Event, types ...string) (data T, ok bool) {
	if !slices.Contains(types, e.Type) || jsonx.Unmarshal(e.Data, &data) != nil {
		return *new(T), false
	}
	return data, true
}

// Text returns what the event adds to the turn's text, if anything.
func (e Event) Text() string { return e.partDelta(PartText) }

func (e Event) partDelta(partType string) string {
	if data, _ := dataOf[deltaData](e, EventPartUpdated); data.Part != nil && data.Part.Type == partType {
		return data.Delta
	}
	return ""
}

// Delta returns the text, reasoning or standard error that the event carries, if it does. Standard error has no part.
func (e Event) Delta() (part MessagePart, delta string, ok bool) {
	data, ok := dataOf[deltaData](e, EventPartUpdated, EventStderr)
	switch {
	case ok && e.Type == EventStderr:
		return MessagePart{}, data.Delta, true
	case data.Part != nil && (data.Part.Type == PartText || data.Part.Type == PartReasoning) && data.Part.Text == "":
		return *data.Part, data.Delta, true
	default:
		return MessagePart{}, "", false
	}
}

// Stderr returns what the event adds to standard error, if anything.
func (e Event) Stderr() string {
	data, _ := dataOf[deltaData](e, EventStderr)
	return data.Delta
}

// Warning returns the warning that the event carries, if it does.
func (e Event) Warning() (Warning, bool) { return dataOf[Warning](e, EventWarning) }

// Result returns the turn's outcome if the event is the terminal one.
func (e Event) Result() (Result, bool) {
	result, ok := dataOf[Result](e, EventResult)
	if ok {
		result.Usage = e.Usage
	}
	return result, ok
}

// EventID returns the id of the nth event, counting from 1, of the log that tag names.
func EventID(tag string, n uint64) string { return tag + ":" + strconv.FormatUint(n, 10) }

// ParseEventID undoes [EventID]. It accepts no other spelling of the number.
func ParseEventID(id string) (tag string, n uint64, ok bool) {
	tag, number, _ := strings.Cut(id, ":")
	n, err := strconv.ParseUint(number, 10, 63)
	return tag, n, err == nil && n > 0 && tag != "" && EventID(tag, n) == id
}

// TurnEventsRequest is the data of turn.events.
type TurnEventsRequest struct {
	RunID string `json:"runId" is:"required,id"`
	// LastEventID is the event after which the page starts. Without it the page starts at the first event.
	LastEventID string `json:"lastEventId,omitzero"`
	Limit       int    `json:"limit,omitzero" is:"min=1"`
	// Wait delays the reply by up to this long, while there is no event to return.
	Wait Millis `json:"waitMs,omitzero" is:"min=0"`
}

// FollowRequest is the data of turn.follow.
type FollowRequest struct {
	RunID       string `json:"runId" is:"required,id"`
	LastEventID string `json:"lastEventId,omitzero"`
}

// EventPage answers turn.events and turn.follow. Each item is an encoded
// [Event], passed on as it was stored.
type EventPage struct {
	Events []json.RawMessage `json:"events"`
	// Done says that the terminal event is in this page or before it.
	Done bool `json:"done"`
	// Again marks the last page of a turn.follow that is not done: ask again.
	Again bool `json:"again,omitzero"`
}

// ListEventsRequest is the data of event.list.
type ListEventsRequest struct {
	// LastEventID is the id of the lifecycle event after which the page starts.
	LastEventID string `json:"lastEventId,omitzero"`
	// MaxAge, without a LastEventID, leaves out the events that are older.
	MaxAge Millis `json:"maxAgeMs,omitzero" is:"min=1"`
	// CommandID selects the replies to the command with this id.
	CommandID string `json:"commandId,omitzero"`
	Limit     int    `json:"limit,omitzero" is:"min=1"`
	Wait      Millis `json:"waitMs,omitzero" is:"min=0"`
}

// ListEventsReply is a page of lifecycle events, each a structured CloudEvent.
type ListEventsReply struct {
	Events []json.RawMessage `json:"events"`
	// LastEventID is the cursor for the next call. It is empty until there has been an event.
	LastEventID string `json:"lastEventId"`
}
