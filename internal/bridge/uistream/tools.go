package uistream

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// call is what a client has been told of a tool call.
type call struct {
	id string
	// shown is the hash of the last chunk that announced the call.
	shown [sha256.Size]byte
	// asking is the id of the request that the call waits on.
	asking string
	// asked says that the call was put up for approval. Its input is not replaced after that.
	asked bool
}

// tools follows a message's tool calls.
type tools struct {
	runID string
	open  []*call
	ended map[string]bool
}

func newTools(runID string) tools { return tools{runID: runID, ended: map[string]bool{}} }

// approvalID joins the run's id and the request's, so that a page needs nothing else to answer the request.
func (t *tools) approvalID(requestID string) string { return t.runID + "/" + requestID }

// find returns the open call with an id, and opens one if there is none.
func (t *tools) find(id string) *call {
	if i := slices.IndexFunc(t.open, func(c *call) bool { return c.id == id }); i >= 0 {
		return t.open[i]
	}
	t.open = append(t.open, &call{id: id})
	return t.open[len(t.open)-1]
}

func (t *tools) end(c *call, chunk Chunk) Chunk {
	t.open = slices.DeleteFunc(t.open, func(other *call) bool { return other == c })
	t.ended[c.id] = true
	chunk.ToolCallID = c.id
	return chunk
}

// show announces a call, unless that would say nothing new.
func (c *call) show(name, title string, input json.RawMessage) []Chunk {
	if len(input) == 0 {
		input = json.RawMessage("{}")
	}
	chunk := Chunk{
		Type: "tool-input-available", ToolCallID: c.id, ToolName: cmp.Or(name, "tool"), Title: title, Input: input,
		Dynamic: true, ProviderExecuted: true,
	}
	hash := sha256.Sum256(jsonx.MustMarshal(chunk))
	if hash == c.shown {
		return nil
	}
	c.shown = hash
	return []Chunk{chunk}
}

// update translates a tool part. It does not decode into contract.ToolPart, because a provider's own agent may give
// output of any JSON type.
func (t *tools) update(text json.RawMessage) (chunks []Chunk) {
	var part struct {
		ID    string `json:"id"`
		Tool  string `json:"tool"`
		State struct {
			Status contract.ToolStatus `json:"status"`
			Title  string              `json:"title"`
			Input  json.RawMessage     `json:"input"`
			Output json.RawMessage     `json:"output"`
			Error  string              `json:"error"`
		} `json:"state"`
	}
	if jsonx.Unmarshal(text, &part) != nil || part.ID == "" || t.ended[part.ID] {
		return nil
	}
	c, state := t.find(part.ID), part.State
	if !c.asked {
		chunks = c.show(part.Tool, state.Title, state.Input)
	}
	switch {
	case state.Status == contract.ToolCompleted:
		if len(state.Output) == 0 {
			state.Output = json.RawMessage(`""`)
		}
		return append(chunks, t.end(c, Chunk{Type: "tool-output-available", Output: state.Output}))
	case state.Status.Ended():
		return append(chunks, t.end(c, Chunk{Type: "tool-output-error", ErrorText: cmp.Or(state.Error, "the tool failed")}))
	}
	return chunks
}

func (t *tools) ask(event contract.Event) []Chunk {
	request, ok := event.Interaction()
	data, _ := jsonx.Parse(event.Data)
	if !ok || request.Kind != contract.InteractionPermission {
		return nil
	}
	// A call can show one approval, so any further request stands as a call of its own.
	id := data.Get("partId").Text
	if id == "" || t.ended[id] || t.find(id).asked {
		id = request.ID
	}
	c, subject := t.find(id), cmp.Or(request.Subject, &contract.InteractionSubject{})
	c.asking, c.asked = request.ID, true
	asking := Chunk{
		Type: "tool-approval-request", ToolCallID: c.id, ApprovalID: t.approvalID(request.ID), Reason: request.Title,
		Descriptor: &request,
	}
	return append(c.show(subject.ToolName, "", subject.Input), asking)
}

func (t *tools) answer(end contract.InteractionEnd) []Chunk {
	i := slices.IndexFunc(t.open, func(c *call) bool { return c.asking == end.ID })
	if i < 0 || end.ID == "" {
		return nil
	}
	c, approved := t.open[i], end.Response != nil && end.Response.Grant() != contract.GrantDeny
	chunks := []Chunk{{Type: "tool-approval-response", ApprovalID: t.approvalID(end.ID), Approved: &approved, Reason: end.Reason}}
	c.asking = ""
	switch {
	case !approved:
		return append(chunks, t.end(c, Chunk{Type: "tool-output-denied"}))
	case c.id == end.ID: // The request stands as a call of its own, so no later event will end it.
		return append(chunks, t.end(c, Chunk{Type: "tool-output-available", Output: json.RawMessage(`""`)}))
	}
	return chunks
}

// abandon ends the calls that are open at the turn's end, which a page would otherwise show as running for ever.
func (t *tools) abandon() (chunks []Chunk) {
	for _, c := range slices.Clone(t.open) {
		if c.asking != "" {
			chunks = append(chunks, t.answer(contract.InteractionEnd{ID: c.asking, Reason: "withdrawn"})...)
		} else {
			const text = "the turn ended with no result for this call"
			chunks = append(chunks, t.end(c, Chunk{Type: "tool-output-error", ErrorText: text}))
		}
	}
	return chunks
}
