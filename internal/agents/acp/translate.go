package acp

import (
	"encoding/json"
	"fmt"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	// maxTextBytes keeps each string of an event within the contract's limit.
	maxTextBytes = 16000
	// maxJSONBytes bounds a tool's input and a raw event.
	maxJSONBytes  = 64 << 10
	maxTitleBytes = 512
)

// translator turns one turn's ACP updates into canonical events. The same updates always give the same events.
type translator struct {
	agent preset.Agent
	ref   contract.ControlRef
	// masker masks a text before it is cut. The worker masks the deltas, and the finished events once more.
	masker *redact.Masker
	// parts counts the message's parts.
	parts int
	// text is the part that a delta may extend, and textOf is the agent's id for the message that it belongs to.
	text   contract.MessagePart
	textOf sdk.MessageId
	tools  map[sdk.ToolCallId]*toolCall
}

func newTranslator(agent preset.Agent, ref contract.ControlRef, masker *redact.Masker) *translator {
	return &translator{agent: agent, ref: ref, masker: masker, tools: map[sdk.ToolCallId]*toolCall{}}
}

// translate returns the events for one update. It drops those that are unknown, or of no use to a client of the mesh.
func (t *translator) translate(encoded json.RawMessage) []contract.Event {
	var update sdk.SessionUpdate
	switch {
	case json.Unmarshal(encoded, &update) != nil:
	case update.AgentMessageChunk != nil:
		return t.delta(contract.PartText, update.AgentMessageChunk.MessageId, update.AgentMessageChunk.Content, encoded)
	case update.AgentThoughtChunk != nil:
		return t.delta(contract.PartReasoning, update.AgentThoughtChunk.MessageId, update.AgentThoughtChunk.Content, encoded)
	case update.ToolCall != nil || update.ToolCallUpdate != nil:
		// A call and its updates have the same members.
		if patch := new(sdk.ToolCallUpdate); json.Unmarshal(encoded, patch) == nil {
			return t.updateTool(*patch)
		}
	case update.SessionInfoUpdate != nil:
		if title, given := update.SessionInfoUpdate.Title.Value(); given {
			return []contract.Event{contract.SessionUpdatedEvent(t.ref.SessionID, t.clip(title, maxTitleBytes))}
		}
	case update.Notice != nil:
		return append(t.raw(encoded), t.warningOf(*update.Notice)...)
	case update.Plan != nil:
		return append(t.raw(encoded), t.planEvent(update.Plan.Entries))
	case update.UsageUpdate != nil:
		return t.raw(encoded)
	}
	return nil
}

func (t *translator) raw(update json.RawMessage) []contract.Event {
	return []contract.Event{contract.RawEvent(t.agent.Name, t.boundedObject(update))}
}

// warningOf turns a notice of a warning or an error into a warning event.
// The user would otherwise miss it, since agents leave out of their text what they send as a notice.
func (t *translator) warningOf(notice sdk.SessionUpdateNotice) []contract.Event {
	if notice.Severity != sdk.NoticeSeverityWarning && notice.Severity != sdk.NoticeSeverityError {
		return nil
	}
	message := notice.Title
	if notice.Description != nil && *notice.Description != "" {
		message += ": " + *notice.Description
	}
	warning := contract.Warning{Code: contract.WarningAgentNotice, Message: t.clip(message, maxTextBytes)}
	return []contract.Event{contract.WarningEvent(warning)}
}

func (t *translator) nextPartID() string {
	t.parts++
	t.text = contract.MessagePart{}
	return fmt.Sprint(t.ref.RunID, "-", t.parts)
}

// delta returns the events for a chunk of text. It begins a new part if the type or the agent's message has changed.
func (t *translator) delta(partType string, message *sdk.MessageId, content sdk.ContentBlock, raw json.RawMessage) []contract.Event {
	if content.Text == nil || (t.agent.ModeNotice != nil && t.agent.ModeNotice.MatchString(content.Text.Text)) {
		return t.raw(raw)
	}
	if message == nil {
		message = &t.textOf
	}
	if content.Text.Text != "" && (t.text.Type != partType || *message != t.textOf) {
		id := t.nextPartID()
		t.text = contract.MessagePart{ID: id, SessionID: t.ref.SessionID, MessageID: t.ref.RunID, Type: partType}
		t.textOf = *message
	}
	return contract.DeltaEvents(t.text, content.Text.Text)
}

func (t *translator) clip(text string, limit int) string { return clip(t.masker.Text(text), limit) }

// clip shortens text, and says that it did.
func clip(text string, limit int) string { return clipAndCount(text, limit, 0) }

// clipAndCount is clip for a text that has already lost some bytes at its end.
func clipAndCount(text string, limit, lost int) string {
	if kept := contract.Prefix(text, limit); len(kept) < len(text)+lost {
		return fmt.Sprintf("%s… [%d more bytes]", kept, len(text)+lost-len(kept))
	}
	return strings.Clone(text)
}

// boundedObject makes an object of an agent's JSON, with its long strings visibly cut.
func (t *translator) boundedObject(encoded json.RawMessage) json.RawMessage {
	value, err := jsonx.Parse(encoded)
	if err != nil { // It has duplicate members, or is too deep.
		value = jsonx.NewString(contract.Text(encoded))
	}
	if value.Kind == jsonx.Null {
		value = jsonx.NewObject()
	} else if value.Kind != jsonx.Object {
		value = jsonx.NewObject().With("value", value)
	}
	value = t.masker.JSON(value)
	if bounded := clipStrings(value).JSON(); len(bounded) <= maxJSONBytes {
		return bounded
	}
	return jsonx.NewObject().With("truncated", jsonx.NewString(clip(string(value.JSON()), maxTextBytes/2))).JSON()
}

func clipStrings(value jsonx.Value) jsonx.Value {
	clipped := jsonx.Value{Kind: value.Kind, Text: value.Text}
	if value.Kind == jsonx.String {
		clipped.Text = clip(value.Text, maxTextBytes)
	}
	for _, element := range value.Items {
		clipped.Items = append(clipped.Items, clipStrings(element))
	}
	for _, m := range value.Members {
		clipped.Members = append(clipped.Members, jsonx.Member{Name: m.Name, Value: clipStrings(m.Value)})
	}
	return clipped
}
