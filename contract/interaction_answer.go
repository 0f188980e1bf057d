package contract

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// AnswerSpec is the form that an accepted answer fills in.
type AnswerSpec struct {
	Fields []AnswerField `json:"fields"`
}

// AnswerField is one value in an answer. Its type is text, number, boolean, select or secret.
type AnswerField struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Label       string          `json:"label"`
	Required    bool            `json:"required,omitzero"`
	Multiline   bool            `json:"multiline,omitzero"`
	Placeholder string          `json:"placeholder,omitzero"`
	MaxLength   int             `json:"maxLength,omitzero"`
	Min         *float64        `json:"min,omitzero"`
	Max         *float64        `json:"max,omitzero"`
	Options     []AnswerOption  `json:"options,omitzero"`
	Multi       bool            `json:"multi,omitzero"`
	AllowCustom bool            `json:"allowCustom,omitzero"`
	Default     json.RawMessage `json:"default,omitzero"`
}

// AnswerOption is one choice of a select field.
type AnswerOption struct {
	Value       string `json:"value"`
	Label       string `json:"label"`
	Description string `json:"description,omitzero"`
}

// CheckResponse says why a response does not answer the request, without quoting it.
func (r InteractionRequest) CheckResponse(response InteractionResponse) error {
	data, _ := jsonx.Parse(response.Data) // Absent data leaves a value with no members.
	switch {
	case response.ID != r.ID:
		return violate("response.id", "must be the interaction's id")
	case r.AllowedOutcomes != nil && !slices.Contains(r.AllowedOutcomes, response.Outcome):
		return violate("response.outcome", "must be one of %v", r.AllowedOutcomes)
	case response.Outcome != OutcomeAccepted && len(data.Members) > 0:
		return violate("response.data", "must be empty unless the outcome is accepted")
	case response.Outcome != OutcomeAccepted:
		return nil
	}
	for _, m := range data.Members {
		if !slices.ContainsFunc(r.AnswerSpec.Fields, func(f AnswerField) bool { return f.Name == m.Name }) {
			return violate("response.data", "has the member %.64q, which is not in the request's answerSpec", m.Name)
		}
	}
	for _, field := range r.AnswerSpec.Fields {
		if rule := field.brokenBy(data.Get(field.Name)); rule != "" {
			return violate("response.data."+field.Name, "%s", rule)
		}
	}
	if r.Kind == InteractionPermission {
		return r.checkGrant(data.Get(GrantField))
	}
	return nil
}

var grantScopes = map[string]string{GrantAllowOnce: "interaction", GrantAllowSession: "session", GrantAllowAlways: "persistent"}

func (r InteractionRequest) checkGrant(answer jsonx.Value) error {
	const field = "response.data." + GrantField
	if len(answer.Items) != 1 {
		return violate(field, "must hold exactly one grant")
	}
	scopes := r.ResponseScopes
	if scopes == nil {
		scopes = []string{"interaction"}
	}
	if grant := answer.Items[0].Text; grant != GrantDeny && !slices.Contains(scopes, grantScopes[grant]) {
		return violate(field, "reaches further than the request's responseScopes allow")
	}
	return nil
}

// brokenBy returns the rule that an answer breaks, or "".
func (f AnswerField) brokenBy(answer jsonx.Value) string {
	blank := !answer.Present() || (answer.Kind == jsonx.String && answer.Text == "") ||
		(f.Type == "select" && answer.Kind == jsonx.Array && len(answer.Items) == 0)
	switch {
	case blank && f.Required:
		return "is required"
	case blank:
		return ""
	case f.Type == "select":
		return f.selectionBrokenBy(answer)
	case f.Type == "number":
		n, err := strconv.ParseFloat(answer.Text, 64)
		if answer.Kind != jsonx.Number || err != nil || (f.Min != nil && n < *f.Min) || (f.Max != nil && n > *f.Max) {
			return "must be a number within the field's bounds"
		}
	case f.Type == "boolean":
		if answer.Kind != jsonx.Bool {
			return "must be a boolean"
		}
	case f.Type == "secret" && answer.Kind == jsonx.Object:
		var handle struct {
			Kind     string `json:"kind" is:"required,oneof=secret_handle"`
			HandleID string `json:"handleId" is:"required,id"`
			OneUse   bool   `json:"oneUse" is:"required"`
		}
		if _, err := jsonx.Decode(answer, &handle); err != nil || !handle.OneUse {
			return "must be a string or a one-use secret handle"
		}
	case answer.Kind != jsonx.String:
		return "must be a string"
	case f.MaxLength > 0 && jsonx.Length(answer.Text) > f.MaxLength:
		return "is longer than the limit of " + strconv.Itoa(f.MaxLength) + " characters"
	}
	return ""
}

func (f AnswerField) selectionBrokenBy(answer jsonx.Value) string {
	values := make([]string, len(f.Options))
	for i, option := range f.Options {
		values[i] = option.Value
	}
	if answer.Kind != jsonx.Array {
		return "must be an array, even for one choice"
	}
	if len(answer.Items) > 1 && !f.Multi {
		return "must hold one choice at most"
	}
	for _, item := range answer.Items {
		writtenIn := f.AllowCustom && strings.TrimSpace(item.Text) != ""
		if item.Kind != jsonx.String || (!writtenIn && !slices.Contains(values, item.Text)) {
			return "must choose among: " + strings.Join(values, ", ")
		}
	}
	return ""
}
