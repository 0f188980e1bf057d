package contract

import (
	"slices"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// AnswerSpec is the form that an accepted answer fills in.
type AnswerSpec struct {
	Fields []AnswerField `json:"fields"`
}

// maxAnswerBytes bounds an answer's data, which is stored, logged and passed to the agent.
const maxAnswerBytes = 64 << 10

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
	case len(response.Data) > maxAnswerBytes:
		return violate("response.data", "is larger than the limit of %d KiB", maxAnswerBytes>>10)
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
