package acp

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// toolCall is what is known of one call of a tool.
type toolCall struct {
	number            int
	partID, callID    string
	name, kind, title string
	status            contract.ToolStatus
	input             json.RawMessage
	// preview is the text of its content so far.
	preview string
	// plan is what a call of the kind switch_mode offers for approval.
	plan     string
	terminal terminal
	exitCode *int
	// shown is the hash of its last event.
	shown [sha256.Size]byte
}

var toolStatuses = map[sdk.ToolCallStatus]contract.ToolStatus{
	sdk.ToolCallStatusPending: contract.ToolPending, sdk.ToolCallStatusInProgress: contract.ToolRunning,
	sdk.ToolCallStatusCompleted: contract.ToolCompleted, sdk.ToolCallStatusFailed: contract.ToolError,
}

// identifier matches a title that is a tool's name, which is how agents gave one before ACP had a member for it.
var identifier = regexp.MustCompile(`^[\w.:/-]{1,128}$`)

// tool returns a call, with a patch applied unless the call has ended.
func (t *translator) tool(patch sdk.ToolCallUpdate) *toolCall {
	title, _ := patch.Title.Value()
	call := t.tools[patch.ToolCallId]
	if call == nil {
		name, _ := patch.Name.Value()
		kind, _ := patch.Kind.Value()
		if name == "" && (identifier.MatchString(title) || kind == "" || kind == sdk.ToolKindOther) {
			name = title
		}
		call = &toolCall{
			partID: t.nextPartID(),
			callID: t.clip(string(patch.ToolCallId), maxTitleBytes),
			kind:   t.clip(string(kind), maxTitleBytes),
			name:   t.clip(cmp.Or(name, string(kind), "tool"), maxTitleBytes/4),
			status: contract.ToolPending,
			input:  json.RawMessage("{}"),
		}
		call.number = t.parts
		t.tools[patch.ToolCallId] = call
	}
	if call.status.Ended() {
		return call
	}
	call.title = cmp.Or(t.clip(title, maxTitleBytes), call.title)
	if input, given := patch.RawInput.Value(); given {
		call.input = t.boundedObject(input)
	}
	if content, given := patch.Content.Value(); given {
		call.preview = clip(t.contentText(content), maxTextBytes)
	}
	if call.kind == string(sdk.ToolKindSwitchMode) {
		call.plan = cmp.Or(t.planIn(patch), call.plan)
	}
	return call
}

func (t *translator) updateTool(patch sdk.ToolCallUpdate) []contract.Event {
	call := t.tool(patch)
	if call.status.Ended() {
		return nil
	}
	status, _ := patch.Status.Value()
	call.status = cmp.Or(toolStatuses[status], call.status)
	meta, _ := jsonx.Parse(encode(patch.Meta))
	call.terminal.add(meta)
	if !call.status.Ended() {
		return t.show(call)
	}
	report := call.preview
	if content, given := patch.Content.Value(); given {
		report = t.contentText(content)
	}
	if output, given := patch.RawOutput.Value(); given && report == "" {
		report = contract.Text(output)
		_ = json.Unmarshal(output, &report) // Anything but a string stays JSON.
		call.preview = t.clip(report, maxTextBytes)
	}
	if call.kind == string(sdk.ToolKindExecute) {
		t.endCommand(call, report, patch, meta)
	}
	todos := t.todosOf(call) // This reads the input, which show drops.
	return append(t.show(call), todos...)
}

// awaitPermission returns the call that a request is about, as the request describes it.
func (t *translator) awaitPermission(patch sdk.ToolCallUpdate) (*toolCall, []contract.Event) {
	_, known := t.tools[patch.ToolCallId]
	if !known {
		call := t.tool(patch)
		return call, t.show(call)
	}
	// The request may describe the call in other terms, which must not replace its input in the log.
	call := t.tools[patch.ToolCallId]
	described := newTranslator(t.agent, t.ref, t.masker).tool(patch)
	if _, given := patch.RawInput.Value(); !given || string(described.input) == "{}" {
		described.input = call.input
	}
	described.partID, described.name = call.partID, call.name
	described.kind = cmp.Or(described.kind, call.kind)
	described.title = cmp.Or(described.title, call.title)
	return described, nil
}

// show returns the call's event, unless that would say nothing new.
func (t *translator) show(call *toolCall) []contract.Event {
	state := contract.ToolState{Status: call.status, Input: call.input, ExitCode: call.exitCode}
	switch call.status {
	case contract.ToolRunning:
		state.Title = call.title
	case contract.ToolCompleted:
		state.Title, state.Output = call.title, new(call.preview)
	case contract.ToolError:
		state.Error = cmp.Or(call.preview, "the tool failed")
	}
	event := contract.ToolEvent(contract.ToolPart{
		ID: call.partID, SessionID: t.ref.SessionID, MessageID: t.ref.RunID, Tool: call.name, CallID: call.callID, State: state,
	})
	if call.status.Ended() {
		// Drop the call's content, so that the worker's memory does not grow with a long turn's output.
		call.input, call.preview, call.plan, call.terminal = json.RawMessage("{}"), "", "", terminal{}
	}
	hash := sha256.Sum256(event.Data)
	if hash == call.shown {
		return nil
	}
	call.shown = hash
	return []contract.Event{event}
}

// abandonTools ends the calls that the agent left open.
func (t *translator) abandonTools() (events []contract.Event) {
	for _, call := range slices.SortedFunc(maps.Values(t.tools), func(a, b *toolCall) int { return a.number - b.number }) {
		if !call.status.Ended() {
			call.status, call.preview = contract.ToolError, "the turn ended before the tool did"
			events = append(events, t.show(call)...)
		}
	}
	return events
}

// contentText returns the masked text of a call's content.
func (t *translator) contentText(content []sdk.ToolCallContent) string {
	var texts []string
	for _, piece := range content {
		if piece.Content != nil && piece.Content.Content.Text != nil {
			texts = append(texts, t.masker.Text(piece.Content.Content.Text.Text))
		}
		if diff := piece.Diff; diff != nil {
			before, after := t.masker.Text(valueOrZero(diff.OldText)), t.masker.Text(diff.NewText)
			texts = append(texts, t.masker.Text(diff.Path)+"\n"+markLines("-", before)+markLines("+", after))
		}
	}
	return strings.Join(texts, "\n")
}

func markLines(mark, text string) string {
	var marked strings.Builder
	for line := range strings.Lines(contract.Prefix(text, maxTextBytes)) {
		marked.WriteString(mark + strings.TrimSuffix(line, "\n") + "\n")
	}
	return marked.String()
}
