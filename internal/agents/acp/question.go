package acp

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// question returns the ask for an elicitation, or nil if it is malformed.
// It does not use the SDK's types, because their map loses the order of a form's fields.
func (q *requests) question(params json.RawMessage) *ask {
	elicitation, err := jsonx.Parse(params)
	if err != nil || elicitation.Get("message").Kind != jsonx.String {
		return nil
	}
	request, form, unfit := q.updates.questionOf(elicitation)
	a := &ask{request: request, reply: form.reply}
	if call := q.updates.tools[sdk.ToolCallId(elicitation.Get("toolCallId").Text)]; call != nil {
		a.partID = call.partID
	}
	a.answerAtOnce = func(crowded bool) *contract.InteractionEnd {
		var why string
		switch {
		case !q.enabled.Question:
			why = "the turn does not let the agent ask one; set interactions.question"
		case unfit != nil:
			why = unfit.Error()
		case crowded:
			why = fmt.Sprintf("%d requests are open", maxOpenAsks)
		default:
			return nil
		}
		q.log.warn(contract.WarningInteractionDeclined, "the agent's question was declined, since %s", why)
		return declined()
	}
	return a
}

// questionOf returns the interaction that an elicitation is shown as, and its form. An error says why it cannot be shown.
func (t *translator) questionOf(elicitation jsonx.Value) (contract.InteractionRequest, form, error) {
	if mode := elicitation.Get("mode"); mode.Present() && mode.Text != "form" {
		return contract.InteractionRequest{}, nil, errors.New("it is not a form")
	}
	schema := elicitation.Get("requestedSchema")
	form, err := t.formOf(schema)
	if err != nil {
		return contract.InteractionRequest{}, nil, err
	}
	// A title is one short line. Any other message goes into the body.
	title, body := t.masker.Text(strings.TrimSpace(elicitation.Get("message").Text)), t.masker.Text(textOf(schema, "description"))
	if len(title) > maxTitleBytes || strings.Contains(title, "\n") {
		title, body = "", strings.TrimSpace(title+"\n\n"+body)
	}
	request := contract.InteractionRequest{
		Kind:       contract.InteractionQuestion,
		Title:      cmp.Or(title, t.clip(textOf(schema, "title"), maxTitleBytes), "The agent has a question"),
		Body:       clip(body, maxTextBytes),
		AnswerSpec: contract.AnswerSpec{Fields: make([]contract.AnswerField, len(form))},
	}
	for i, field := range form {
		request.AnswerSpec.Fields[i] = field.shown
	}
	if len(jsonx.MustMarshal(request)) > maxJSONBytes {
		return contract.InteractionRequest{}, nil, fmt.Errorf("it is larger than %d KiB", maxJSONBytes>>10)
	}
	return request, form, nil
}

// elicitationReply is the result of elicitation/create.
type elicitationReply struct {
	Action  string          `json:"action"`
	Content json.RawMessage `json:"content,omitzero"`
}

// reply tells the agent how its question ended. One that has expired counts as declined, so that the agent goes on.
func (f form) reply(end contract.InteractionEnd) any {
	response := cmp.Or(end.Response, declined().Response)
	switch {
	case end.Reason == contract.InteractionWithdrawn || response.Outcome == contract.OutcomeCancelled:
		return elicitationReply{Action: "cancel"}
	case response.Outcome == contract.OutcomeAccepted:
		return elicitationReply{Action: "accept", Content: f.content(response.Data)}
	default:
		return elicitationReply{Action: "decline"}
	}
}
