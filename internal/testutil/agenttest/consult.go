package agenttest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	sdk "github.com/coder/acp-go-sdk"
)

// QuestionForm is the schema of the verb question. It has a field of each type, of which only name is required.
// The SDK sends the fields in the order of their names.
const QuestionForm = `{"type":"object","required":["name"],"properties":{
	"colour":{"type":"string","title":"Colour","oneOf":[
		{"const":"red","title":"Red","description":"Like a brick"},{"const":"green","title":"Green"}]},
	"count":{"type":"integer","title":"Count","minimum":1,"maximum":9},
	"extras":{"type":"array","title":"Extras","maxItems":2,"items":{"type":"string","enum":["docs","tests","types"]}},
	"name":{"type":"string","title":"Name","minLength":2,"maxLength":20},
	"sure":{"type":"boolean","title":"Sure?"}}}`

// feedbackMeta is the member of _meta in which the mesh sends the feedback on a plan.
const feedbackMeta = "agentmesh/feedback"

// errCancelTurn has the agent skip the rest of its prompt, and report cancelled, as Claude Code does when its plan is rejected.
var errCancelTurn = errors.New("cancel the turn")

// consult obeys the verbs for questions and plans.
func (a *agent) consult(ctx context.Context, verb, argument string) error {
	argument = os.ExpandEnv(argument)
	quoted, err := json.Marshal(argument)
	if err != nil {
		return err
	}
	question := fmt.Sprintf(`{"mode":"form","message":%s,"requestedSchema":%s}`, quoted, QuestionForm)
	plan := strings.ReplaceAll(argument, `\n`, "\n")
	switch verb {
	case "question":
		return a.elicit(ctx, question)
	case "elicit":
		return a.elicit(ctx, argument)
	case "hasty":
		return a.askHastily(ctx, question)
	case "plan":
		return a.offerPlan(ctx, plan)
	case "plan1":
		return a.offerPlainPlan(ctx, plan)
	default:
		return a.update(ctx, sdk.UpdatePlan(todoEntries(argument)...))
	}
}

func (a *agent) elicit(ctx context.Context, members string) error {
	var request sdk.CreateElicitationRequest
	if err := json.Unmarshal(fmt.Appendf(nil, `{"sessionId":%q,%s`, a.session, members[1:]), &request); err != nil {
		return err
	}
	response, err := a.conn.CreateElicitation(ctx, request)
	switch {
	case err != nil:
		return err
	case response.Accept != nil:
		content, err := json.Marshal(response.Accept.Content)
		return errors.Join(err, a.say(ctx, "[accept "+string(content)+"]"))
	case response.Decline != nil:
		return a.say(ctx, "[decline]")
	default:
		return a.say(ctx, "[cancel]")
	}
}

func (a *agent) askHastily(ctx context.Context, question string) error {
	asking, takeBack := context.WithCancel(ctx)
	defer takeBack()
	asked := make(chan error, 1)
	go func() { asked <- a.elicit(asking, question) }()
	for {
		select {
		case err := <-asked:
			if asking.Err() != nil {
				return nil
			}
			return err
		case <-time.After(10 * time.Millisecond):
			if _, err := os.Stat(filepath.Join(os.Getenv("HOME"), "hasty")); err == nil {
				takeBack()
			}
		}
	}
}

func (a *agent) offerPlan(ctx context.Context, plan string) error {
	choice, feedback, err := a.requestApproval(ctx, plan, `{"`+feedbackMeta+`":true}`,
		sdk.PermissionOption{OptionId: "auto", Name: "Yes, and allow edits", Kind: sdk.PermissionOptionKindAllowAlways},
		sdk.PermissionOption{OptionId: "manual", Name: "Yes, and ask before edits", Kind: sdk.PermissionOptionKindAllowOnce})
	if err != nil || choice == "" {
		return err
	}
	if feedback != "" {
		choice += ": " + feedback
	}
	return a.say(ctx, "["+choice+"]")
}

func (a *agent) offerPlainPlan(ctx context.Context, plan string) error {
	choice, _, err := a.requestApproval(ctx, plan, `{}`,
		sdk.PermissionOption{OptionId: "approved", Name: "Yes", Kind: sdk.PermissionOptionKindAllowOnce})
	if err != nil {
		return err
	}
	if choice != "approved" {
		return errCancelTurn
	}
	return a.say(ctx, "[approved]")
}

// requestApproval returns the id of the option that the client chose, or "" if it cancelled the request.
func (a *agent) requestApproval(ctx context.Context, plan, meta string, ways ...sdk.PermissionOption) (choice, feedback string, _ error) {
	id := sdk.ToolCallId(rand.Text())
	request := sdk.RequestPermissionRequest{
		SessionId: a.session,
		ToolCall:  sdk.ToolCallUpdate{ToolCallId: id},
		Options:   append(ways, sdk.PermissionOption{OptionId: "rejected", Name: "No", Kind: sdk.PermissionOptionKindRejectOnce}),
	}
	started := sdk.StartToolCall(id, "Ready to code?", sdk.WithStartKind(sdk.ToolKindSwitchMode),
		sdk.WithStartContent([]sdk.ToolCallContent{sdk.ToolContent(sdk.TextBlock(plan))}))
	if err := errors.Join(json.Unmarshal([]byte(meta), &request.Meta), a.update(ctx, started)); err != nil {
		return "", "", err
	}
	response, err := a.conn.RequestPermission(ctx, request)
	if err != nil || response.Outcome.Selected == nil {
		return "", "", err
	}
	_ = json.Unmarshal(response.Meta[feedbackMeta], &feedback) // Most replies have none.
	ended := sdk.UpdateToolCall(id, sdk.WithUpdateStatus(sdk.ToolCallStatusCompleted))
	return string(response.Outcome.Selected.OptionId), feedback, a.update(ctx, ended)
}

func todoEntries(list string) (entries []sdk.PlanEntry) {
	for text := range strings.SplitSeq(list, ", ") {
		entry := sdk.PlanEntry{
			Content: strings.TrimLeft(text, "+>"), Priority: sdk.PlanEntryPriorityMedium, Status: sdk.PlanEntryStatusPending,
		}
		if strings.HasPrefix(text, "+") {
			entry.Status = sdk.PlanEntryStatusCompleted
		} else if strings.HasPrefix(text, ">") {
			entry.Status = sdk.PlanEntryStatusInProgress
		}
		entries = append(entries, entry)
	}
	return entries
}
