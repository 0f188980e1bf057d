package acp

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

const (
	// feedbackMeta is a member of _meta, since ACP's reply to a request for permission has no place for text.
	// An agent that reads it there sets it to true in its request.
	feedbackMeta = "agentmesh/feedback"
	// maxPlanBytes bounds the text of a plan that is too long for a request's body.
	maxPlanBytes = 256 << 10
	maxPlanModes = 16
)

// planReview is a request for the approval of a plan.
type planReview struct {
	*requests
	options []sdk.PermissionOption
	// ways are the options that approve the plan, and modes holds each as it is shown.
	ways  []sdk.PermissionOption
	modes []contract.AnswerOption
}

// offersPlan reports whether a request for permission to make a call may be one for the approval of a plan.
func (q *requests) offersPlan(tool *toolCall) bool {
	return tool.kind == string(sdk.ToolKindSwitchMode) || q.planFile(tool) != ""
}

func (q *requests) planFile(tool *toolCall) string {
	if q.updates.agent.PlanFile == nil || tool.kind != string(sdk.ToolKindOther) {
		return ""
	}
	return q.updates.agent.PlanFile(tool.title)
}

// review returns the ask for a request that offers a plan, and nil for any other request for permission.
func (q *requests) review(ctx context.Context, request sdk.RequestPermissionRequest, tool *toolCall) (*ask, error) {
	r := planReview{requests: q, options: request.Options}
	r.findWays()
	if !q.offersPlan(tool) || len(r.ways) == 0 {
		return nil, nil
	}
	// A request may leave out what the call's earlier updates have said.
	plan, title := cmp.Or(q.updates.planIn(request.ToolCall), q.updates.tools[request.ToolCall.ToolCallId].plan), tool.title
	if path := q.planFile(tool); path != "" {
		var err error
		if plan, err = q.readPlan(ctx, path); err != nil {
			return nil, err
		}
		title = ""
	}
	if plan == "" && q.enabled.Permission {
		return nil, nil // The agent only wants to change its mode, as when it begins to plan.
	}
	if len(plan) > maxTextBytes { // Nobody should have to approve what they cannot read.
		ref := q.updates.ref
		part := contract.MessagePart{ID: tool.partID + "-plan", SessionID: ref.SessionID, MessageID: ref.RunID, Type: contract.PartText}
		q.log.add(contract.DeltaEvents(part, plan+"\n")...)
	}
	shown := contract.InteractionRequest{
		Kind: contract.InteractionPlan, Title: cmp.Or(title, "Approve this plan?"), Body: clip(plan, maxTextBytes),
		AnswerSpec: contract.AnswerSpec{Fields: r.fields(request.Meta)},
	}
	return &ask{request: shown, partID: tool.partID, reply: r.reply, answerAtOnce: r.answerAtOnce}, nil
}

// planIn returns the masked text of the plan that an update to a call has as "plan" in its input, or else as its content.
func (t *translator) planIn(patch sdk.ToolCallUpdate) string {
	content, _ := patch.Content.Value()
	rawInput, _ := patch.RawInput.Value()
	input, _ := jsonx.Parse(rawInput)
	return clip(cmp.Or(t.masker.Text(textOf(input, "plan")), t.contentText(content)), maxPlanBytes)
}

// readPlan returns the masked text of a plan's file.
func (q *requests) readPlan(ctx context.Context, path string) (string, error) {
	unread := "The plan is in " + path
	if q.log.replaying() { // The stored request has the text, and the file may have changed since.
		return unread, nil
	}
	// It reads more than is shown, so that a secret is masked before the text is cut.
	reply, err := q.exec(ctx, fmt.Sprintf("head -c %d <%s", maxPlanBytes+maxTextBytes, shellword.Quote(path)))
	return cmp.Or(q.updates.clip(reply.Stdout, maxPlanBytes), unread), err
}

// findWays picks out the options that approve the plan.
func (r *planReview) findWays() {
	var values names
	for _, option := range r.options {
		approves := option.Kind == sdk.PermissionOptionKindAllowOnce || option.Kind == sdk.PermissionOptionKindAllowAlways
		if approves && len(r.ways) < maxPlanModes {
			value := values.show(r.updates, string(option.OptionId))
			r.ways = append(r.ways, option)
			r.modes = append(r.modes, contract.AnswerOption{Value: value, Label: cmp.Or(r.updates.clip(option.Name, maxTitleBytes), value)})
		}
	}
}

// plainWay returns the index of the way that approves this plan and allows nothing more, or -1.
func (r planReview) plainWay() int {
	return slices.IndexFunc(r.ways, func(way sdk.PermissionOption) bool { return way.Kind == sdk.PermissionOptionKindAllowOnce })
}

func (r planReview) fields(meta sdk.Meta) []contract.AnswerField {
	fields := []contract.AnswerField{}
	if plain := r.plainWay(); plain < 0 || len(r.ways) > 1 {
		// A way that allows more is taken only if somebody has chosen it.
		mode := contract.AnswerField{
			Type: contract.FieldSelect, Name: contract.PlanModeField, Label: "How to go on", Options: r.modes, Required: plain < 0,
		}
		if plain >= 0 {
			mode.Default = jsonx.MustMarshal([]string{r.modes[plain].Value})
		}
		fields = append(fields, mode)
	}
	if given, _ := jsonx.Parse(encode(meta)); isTrue(given.Get(feedbackMeta)) {
		fields = append(fields, contract.AnswerField{
			Type: contract.FieldText, Name: contract.PlanFeedbackField, Label: "Changes to ask for, instead of approving", Multiline: true,
		})
	}
	return fields
}

func (r planReview) answerAtOnce(crowded bool) *contract.InteractionEnd {
	if !crowded {
		return nil
	}
	r.log.warn(contract.WarningInteractionDeclined, "the agent's plan was declined, since %d requests are open", maxOpenAsks)
	return &contract.InteractionEnd{Reason: contract.InteractionExpired}
}

func (r planReview) reply(end contract.InteractionEnd) any {
	rejection := choosing(optionOfKind(r.options, sdk.PermissionOptionKindRejectOnce))
	switch {
	case end.Reason == contract.InteractionWithdrawn:
		return choosing(nil)
	case end.Response == nil:
		r.log.at.Denial = denial{Plan: planExpired}
		return rejection
	case !end.Response.ApprovesPlan():
		r.log.at.Denial = denial{Plan: planRejected}
		if feedback := end.Response.Feedback(); feedback != "" {
			rejection.Meta = metaOf(jsonx.MustMarshal(map[string]string{feedbackMeta: feedback}))
		}
		return rejection
	}
	if r.log.at.Denial.Plan != "" { // This plan has taken the place of one that was not approved.
		r.log.at.Denial = denial{}
	}
	way := r.plainWay()
	if data, _ := jsonx.Parse(end.Response.Data); len(data.Get(contract.PlanModeField).Items) > 0 {
		chosen := data.Get(contract.PlanModeField).Items[0].Text
		way = slices.IndexFunc(r.modes, func(mode contract.AnswerOption) bool { return mode.Value == chosen })
	}
	if way < 0 {
		return rejection
	}
	return choosing(&r.ways[way])
}
