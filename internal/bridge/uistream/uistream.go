// Package uistream translates a turn's log into the UI message stream of the Vercel AI SDK.
//
// A turn is one assistant message, whose id is the run id. The same log always
// gives the same chunks, so a stream can be made again by any bridge, and cut after any event.
package uistream

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Chunk is one item of the stream. Its type says which members it has.
type Chunk struct {
	Type      string    `json:"type"`
	ID        string    `json:"id,omitzero"`
	Delta     string    `json:"delta,omitzero"`
	MessageID string    `json:"messageId,omitzero"`
	Metadata  *Metadata `json:"messageMetadata,omitzero"`
	// Data is that of a data part. A later chunk with the same type and id replaces it.
	Data         json.RawMessage `json:"data,omitzero"`
	ErrorText    string          `json:"errorText,omitzero"`
	FinishReason string          `json:"finishReason,omitzero"`

	ToolCallID string          `json:"toolCallId,omitzero"`
	ToolName   string          `json:"toolName,omitzero"`
	Title      string          `json:"title,omitzero"`
	Input      json.RawMessage `json:"input,omitzero"`
	Output     json.RawMessage `json:"output,omitzero"`
	// Dynamic says that the page has no type for the tool, and ProviderExecuted that it is not the page's to run.
	Dynamic          bool `json:"dynamic,omitzero"`
	ProviderExecuted bool `json:"providerExecuted,omitzero"`

	ApprovalID string `json:"approvalId,omitzero"`
	Approved   *bool  `json:"approved,omitzero"`
	Reason     string `json:"reason,omitzero"`
	// Descriptor is the whole request for an approval.
	Descriptor *contract.InteractionRequest `json:"approvalDescriptor,omitzero"`
}

// Metadata is that of the message. RunID and Undone come at its start, and the rest at its end.
type Metadata struct {
	RunID string `json:"runId"`
	// Undone says that a restore has taken the turn back, so that it is no longer part of its chat.
	Undone bool `json:"undone,omitzero"`

	Status   contract.TurnStatus `json:"status,omitzero"`
	Reason   contract.Reason     `json:"reason,omitzero"`
	Error    string              `json:"error,omitzero"`
	ExitCode *int                `json:"exitCode,omitzero"`
	Usage    *contract.Usage     `json:"usage,omitzero"`
}

// Translator turns a log's events into chunks. It must be given every event, in order.
type Translator struct {
	runID string
	// open is the text or reasoning part that deltas extend. opened counts such parts, and is the open one's id.
	open   contract.MessagePart
	opened int
	// sentText says that some text has been sent. If none has by the end, the result's text is.
	sentText bool
	tools    tools
	forms    forms
}

// New returns a translator, and the chunk that comes before all events.
func New(about Metadata) (*Translator, Chunk) {
	start := Chunk{Type: "start", MessageID: about.RunID, Metadata: &about}
	return &Translator{runID: about.RunID, tools: newTools(about.RunID), forms: forms{runID: about.RunID}}, start
}

// Translate returns an event's chunks, which may be none.
func (t *Translator) Translate(event contract.Event) []Chunk {
	var chunks []Chunk
	switch event.Type {
	case contract.EventStatus:
		// This says nothing new, but useChat counts as ready from the end of the answer before this one until it gets a chunk.
		return []Chunk{{Type: "message-metadata", Metadata: &Metadata{RunID: t.runID}}}
	case contract.EventPlanUpdated:
		chunks = []Chunk{{Type: "data-plan", ID: "plan", Data: event.Data}}
	case contract.EventPortOpened:
		// A port opens at any moment, so this leaves the open part open: it would otherwise be cut in the middle of a sentence.
		if port, ok := event.PortOpened(); ok {
			return []Chunk{{Type: "data-port", ID: fmt.Sprint("port-", port), Data: event.Data}}
		}
	case contract.EventPartUpdated:
		var data struct {
			Part  json.RawMessage `json:"part"`
			Delta string          `json:"delta"`
		}
		var part contract.MessagePart
		if jsonx.Unmarshal(event.Data, &data) != nil || jsonx.Unmarshal(data.Part, &part) != nil {
			return nil
		}
		if part.Type == contract.PartText || part.Type == contract.PartReasoning {
			return t.extend(part, data.Delta)
		}
		if part.Type == contract.PartTool {
			chunks = t.tools.update(data.Part)
		}
	case contract.EventStderr:
		chunks = []Chunk{{Type: "data-stderr", Data: jsonx.MustMarshal(event.Stderr())}}
	case contract.EventWarning:
		chunks = []Chunk{{Type: "data-warning", Data: event.Data}}
	case contract.EventInteraction:
		chunks = append(t.tools.ask(event), t.forms.ask(event)...)
	case contract.EventInteractionResolved, contract.EventInteractionCancel:
		end, _ := event.InteractionEnd()
		chunks = append(t.tools.answer(end), t.forms.end(end)...)
	case contract.EventResult:
		result, _ := event.Result()
		return t.finish(result)
	}
	if len(chunks) == 0 {
		return nil
	}
	return append(t.close(), chunks...)
}

func (t *Translator) extend(part contract.MessagePart, delta string) (chunks []Chunk) {
	if delta == "" {
		return nil
	}
	if part.ID != t.open.ID || part.Type != t.open.Type {
		chunks = t.close()
		t.open, t.opened = part, t.opened+1
		chunks = append(chunks, t.partChunk("-start"))
	}
	t.sentText = t.sentText || part.Type == contract.PartText
	chunk := t.partChunk("-delta")
	chunk.Delta = delta
	return append(chunks, chunk)
}

// partChunk returns the chunk for one step of the open part, such as "text-start".
func (t *Translator) partChunk(step string) Chunk {
	return Chunk{Type: t.open.Type + step, ID: fmt.Sprint(t.opened)}
}

func (t *Translator) close() []Chunk {
	if t.open.Type == "" {
		return nil
	}
	end := t.partChunk("-end")
	t.open = contract.MessagePart{}
	return []Chunk{end}
}

func (t *Translator) finish(result contract.Result) (chunks []Chunk) {
	if !t.sentText {
		chunks = t.extend(contract.MessagePart{Type: contract.PartText}, result.Text)
	}
	chunks = slices.Concat(chunks, t.close(), t.tools.abandon(), t.forms.abandon())
	// The metadata comes first, since a client stops at an error.
	metadata := &Metadata{
		RunID: t.runID, Status: result.Status, Reason: result.Reason, Error: result.Error, ExitCode: result.ExitCode, Usage: result.Usage,
	}
	chunks = append(chunks, Chunk{Type: "message-metadata", Metadata: metadata})
	switch result.Status {
	case contract.TurnCompleted:
		return append(chunks, Chunk{Type: "finish", FinishReason: "stop"})
	case contract.TurnCancelled:
		return append(chunks, Chunk{Type: "finish", FinishReason: "other"})
	default:
		failure := Chunk{Type: "error", ErrorText: cmp.Or(result.Error, "the turn failed")}
		return append(chunks, failure, Chunk{Type: "finish", FinishReason: "error"})
	}
}
