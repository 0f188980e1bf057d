package acp

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
)

// maxGrants keeps a position small.
const maxGrants = 128

// toolPermission is a request for permission to use a tool.
type toolPermission struct {
	*requests
	options []sdk.PermissionOption
	tool    string
	// offersPlan says that the request would be a plan, in a turn that had enabled that kind.
	offersPlan bool
	// grantKey stands for the tool in a grant for the session.
	grantKey string
}

// permission returns the ask for a request to use a tool.
func (q *requests) permission(options []sdk.PermissionOption, tool *toolCall) *ask {
	t := toolPermission{
		requests: q, options: options, tool: tool.name, offersPlan: q.offersPlan(tool),
		grantKey: fmt.Sprintf("%.8x", sha256.Sum256([]byte(tool.kind+"\x00"+tool.name))),
	}
	return &ask{request: t.request(tool), partID: tool.partID, reply: t.reply, answerAtOnce: t.answerAtOnce}
}

// request returns the interaction that the request is shown as.
func (t toolPermission) request(tool *toolCall) contract.InteractionRequest {
	request := contract.InteractionRequest{
		Kind: contract.InteractionPermission, Title: "Allow " + tool.name + "?", Body: tool.preview,
		Subject:        &contract.InteractionSubject{Type: "tool", ToolName: tool.name, Input: tool.input},
		ResponseScopes: []string{"interaction"},
	}
	if tool.title != "" && tool.title != tool.name {
		request.Title = "Allow " + tool.name + ": " + tool.title + "?"
	}
	field := contract.AnswerField{Type: contract.FieldSelect, Name: contract.GrantField, Label: "Permission", Required: true}
	offer := func(grant, label string) {
		field.Options = append(field.Options, contract.AnswerOption{Value: grant, Label: label})
	}
	if optionOfKind(t.options, sdk.PermissionOptionKindAllowOnce) != nil {
		offer(contract.GrantAllowOnce, "Allow once")
		if len(t.memory.Grants)+len(t.log.at.Grants) < maxGrants {
			offer(contract.GrantAllowSession, "Allow "+tool.name+" for this session")
			request.ResponseScopes = append(request.ResponseScopes, "session")
		}
	}
	offer(contract.GrantDeny, "Deny")
	request.AnswerSpec.Fields = []contract.AnswerField{field}
	return request
}

// granted reports whether the tool is allowed for the whole session.
func (t toolPermission) granted() bool {
	return slices.Contains(t.memory.Grants, t.grantKey) || slices.Contains(t.log.at.Grants, t.grantKey)
}

func (t toolPermission) answerAtOnce(crowded bool) *contract.InteractionEnd {
	switch {
	case t.granted():
		return &contract.InteractionEnd{Response: new(contract.NewGrant("", contract.GrantAllowSession))}
	case !t.enabled.Permission && t.offersPlan:
		t.log.warn(contract.WarningPermissionDenied,
			"the agent's plan was denied, since the turn does not let the agent offer one; set interactions.plan")
	case !t.enabled.Permission:
		t.log.warn(contract.WarningPermissionDenied, "the tool %q was denied, since the turn does not let the agent ask; "+
			"set interactions.permission, or allow the tool in the profile", t.tool)
	case crowded:
		t.log.warn(contract.WarningPermissionDenied, "the tool %q was denied, since %d requests are open", t.tool, maxOpenAsks)
	default:
		return nil
	}
	return declined()
}

// reply never chooses the agent's "always", which may be shorter or longer than a session.
// The mesh remembers a grant for the session itself.
func (t toolPermission) reply(end contract.InteractionEnd) any {
	if end.Reason == contract.InteractionWithdrawn {
		return choosing(nil)
	}
	grant := cmp.Or(end.Response, &contract.InteractionResponse{}).Grant()
	if grant == contract.GrantDeny {
		t.log.at.Denial = denial{Tool: t.tool, NeedsTool: !t.enabled.Permission}
		return choosing(optionOfKind(t.options, sdk.PermissionOptionKindRejectOnce))
	}
	if grant == contract.GrantAllowSession && !t.granted() {
		t.log.at.Grants = append(t.log.at.Grants, t.grantKey)
	}
	return choosing(optionOfKind(t.options, sdk.PermissionOptionKindAllowOnce))
}

// optionOfKind returns the first of the agent's options that has a kind, or nil.
func optionOfKind(options []sdk.PermissionOption, kind sdk.PermissionOptionKind) *sdk.PermissionOption {
	for i := range options {
		if options[i].Kind == kind {
			return &options[i]
		}
	}
	return nil
}

// choosing returns the reply that selects an option. With none, it cancels the request.
func choosing(option *sdk.PermissionOption) sdk.RequestPermissionResponse {
	if option == nil {
		return sdk.RequestPermissionResponse{Outcome: sdk.NewRequestPermissionOutcomeCancelled()}
	}
	return sdk.RequestPermissionResponse{Outcome: sdk.NewRequestPermissionOutcomeSelected(option.OptionId)}
}
