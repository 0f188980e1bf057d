package cli

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// grantWords are the ways in which a user can name a grant. They also say yes or no to a plan.
var grantWords = map[string]string{
	"y":                     contract.GrantAllowOnce,
	"yes":                   contract.GrantAllowOnce,
	"allow":                 contract.GrantAllowOnce,
	contract.GrantAllowOnce: contract.GrantAllowOnce,

	"s":                        contract.GrantAllowSession,
	"session":                  contract.GrantAllowSession,
	contract.GrantAllowSession: contract.GrantAllowSession,

	"":                 contract.GrantDeny,
	"n":                contract.GrantDeny,
	"no":               contract.GrantDeny,
	contract.GrantDeny: contract.GrantDeny,
}

// declineWord, at the prompt for any field, declines the whole request.
const declineWord = "/decline"

// interview gathers the answer to one request, line by line. It does no I/O.
type interview struct {
	request contract.InteractionRequest
	// fields are those that are still to be filled in. While there are none, the user is asked for a yes or a no.
	fields []contract.AnswerField
	data   jsonx.Value
}

func newInterview(request contract.InteractionRequest) *interview {
	i := &interview{request: request, data: jsonx.NewObject()}
	if request.Kind != contract.InteractionPermission && request.Kind != contract.InteractionPlan {
		i.fields = request.AnswerSpec.Fields
	}
	return i
}

// prompt asks for the first line.
func (i *interview) prompt() string {
	switch {
	case len(i.fields) > 0:
		return "  (" + declineWord + " gives no answer)\n" + promptForField(i.fields[0])
	case i.request.Kind == contract.InteractionPermission:
		return "  [y]es, yes for this [s]ession, or [N]o: "
	case len(i.fieldsNamed(contract.PlanFeedbackField)) > 0:
		return "  [y]es, ask for [c]hanges, or [N]o: "
	default:
		return "  [y]es or [N]o: "
	}
}

func (i *interview) fieldsNamed(name string) []contract.AnswerField {
	return slices.DeleteFunc(slices.Clone(i.request.AnswerSpec.Fields), func(f contract.AnswerField) bool { return f.Name != name })
}

// hear takes a line. It returns the answer if that is now whole, and otherwise the next prompt.
func (i *interview) hear(line string) (_ *contract.InteractionResponse, prompt string) {
	if line == declineWord {
		return new(refusalOf(i.request)), ""
	}
	if len(i.fields) == 0 {
		return i.hearVerdict(strings.ToLower(line))
	}
	field := i.fields[0]
	value, err := parseField(field, line)
	if err != nil {
		return nil, "  " + printable(err.Error()) + "\n  > "
	}
	i.data, i.fields = i.data.With(field.Name, value), i.fields[1:]
	return i.goOn()
}

func (i *interview) hearVerdict(word string) (_ *contract.InteractionResponse, prompt string) {
	grant, feedback := grantWords[word], i.fieldsNamed(contract.PlanFeedbackField)
	switch {
	case i.request.Kind == contract.InteractionPermission && grant == "":
		return nil, "  y, s or n: "
	case i.request.Kind == contract.InteractionPermission:
		return new(contract.NewGrant(i.request.ID, grant)), ""
	case grant == contract.GrantDeny:
		return new(refusalOf(i.request)), ""
	case grant == contract.GrantAllowOnce:
		i.fields = i.fieldsNamed(contract.PlanModeField)
	case (word == "c" || word == "changes") && len(feedback) > 0:
		feedback[0].Required = true // A blank line would approve the plan.
		i.fields = slices.Concat(feedback, requiredFields(i.request))
	default:
		return nil, i.prompt()
	}
	return i.goOn()
}

func (i *interview) goOn() (_ *contract.InteractionResponse, prompt string) {
	if len(i.fields) > 0 {
		return nil, promptForField(i.fields[0])
	}
	return &contract.InteractionResponse{ID: i.request.ID, Outcome: contract.OutcomeAccepted, Data: json.RawMessage(i.data.JSON())}, ""
}

func requiredFields(request contract.InteractionRequest) []contract.AnswerField {
	return slices.DeleteFunc(slices.Clone(request.AnswerSpec.Fields), func(f contract.AnswerField) bool { return !f.Required })
}

// refusalOf returns the answer that says no to a request.
func refusalOf(request contract.InteractionRequest) contract.InteractionResponse {
	if request.Kind == contract.InteractionPermission {
		return contract.NewGrant(request.ID, contract.GrantDeny)
	}
	return contract.InteractionResponse{ID: request.ID, Outcome: contract.OutcomeDeclined}
}
