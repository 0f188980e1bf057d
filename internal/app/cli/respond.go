package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// The words that answer a request of any kind. A field's value follows them, or stands alone, as NAME=VALUE.
var (
	acceptWords  = []string{"accept", "approve"}
	declineWords = []string{"decline", "reject"}
)

func (c turnCommands) respondCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "respond RUN [REQUEST ANSWER...]",
		Short: "Answer an agent's request for permission, question or plan, or list those that wait",
		Long: `Answer an agent's request, or list those that wait, each with the answers that it takes.

  A request for permission   allow, session or deny
  A question                 NAME=VALUE for each field, or decline
  A plan                     approve, approve mode=MODE, feedback=TEXT, or decline

A field that is left out gets its default. An answer that does not fit leaves the request open.`,
		Example: "  agentmesh respond RUN\n" +
			"  agentmesh respond RUN ask-12 allow\n" +
			"  agentmesh respond RUN ask-15 name=Ada extras=docs,tests\n" +
			"  agentmesh respond RUN ask-21 'feedback=Keep the old API'",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 1 || (len(args) > 2 && isAnswer(args[2:])) {
				return nil
			}
			return errors.New("it takes a run alone, or a run, a request and an answer, such as allow, approve, decline or NAME=VALUE")
		},
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if len(args) == 1 {
				return c.listRequests(ctx, mesh, args[0])
			}
			response, err := responseFor(ctx, mesh, args[0], args[1], args[2:])
			if err != nil {
				return err
			}
			c.ui.mayTakeEffect("respond " + shellword.Quote(args[0]))
			reply, err := mesh.Respond(ctx, contract.RespondRequest{RunID: args[0], Response: response})
			if err != nil {
				return err
			}
			text := printable(strings.TrimSuffix(string(reply.Status)+": "+reply.Message, ": ")) + "\n"
			if !reply.Taken() {
				return c.ui.printAndExit(reply, text, exitFailure)
			}
			return c.ui.print(reply, text)
		}),
	}
}

func isAnswer(words []string) bool {
	first := words[0]
	if len(words) == 1 && first != "" && (grantWords[first] != "" || slices.Contains(declineWords, first)) {
		return true
	}
	return !slices.ContainsFunc(assignments(words), func(word string) bool { return !strings.Contains(word, "=") })
}

// assignments returns the words of an answer that accepts, without any word that only says so.
func assignments(words []string) []string {
	if slices.Contains(acceptWords, words[0]) {
		return words[1:]
	}
	return words
}

// responseFor returns the answer that some words give to a request.
func responseFor(ctx context.Context, mesh *client.Client, runID, id string, words []string) (contract.InteractionResponse, error) {
	grant := grantWords[words[0]]
	request, err := findRequest(ctx, mesh, runID, id)
	if grant != "" && contract.CodeOf(err) == contract.NotFound {
		return contract.NewGrant(id, grant), nil // The status of the mesh's reply says what is missing.
	}
	if err != nil {
		return contract.InteractionResponse{}, err
	}
	switch {
	case grant == contract.GrantDeny || slices.Contains(declineWords, words[0]):
		return refusalOf(request), nil
	case request.Kind == contract.InteractionPermission && grant != "":
		return contract.NewGrant(id, grant), nil
	case request.Kind == contract.InteractionPermission && len(assignments(words)) == 0:
		return contract.NewGrant(id, contract.GrantAllowOnce), nil
	case request.Kind == contract.InteractionQuestion && len(request.AnswerSpec.Fields) > 0 && !strings.Contains(words[len(words)-1], "="):
		return contract.InteractionResponse{}, contract.Errorf(contract.InvalidArgument,
			"a question takes NAME=VALUE for its fields, or decline; see: agentmesh respond %s", runID)
	case grant == contract.GrantAllowOnce:
		return fillIn(request, nil)
	default:
		return fillIn(request, assignments(words))
	}
}

// findRequest also looks in the turn's log, for a request that has ended, so that an answer can be repeated.
func findRequest(ctx context.Context, mesh *client.Client, runID, id string) (contract.InteractionRequest, error) {
	turn, err := mesh.Turn(ctx, runID)
	if err != nil {
		return contract.InteractionRequest{}, err
	}
	if at := indexOfRequest(turn.PendingInteractions, id); at >= 0 {
		return turn.PendingInteractions[at], nil
	}
	// The log of a turn that is still running has no end.
	searching, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	for event, err := range mesh.Events(searching, runID, "") {
		if err != nil {
			break
		}
		if request, ok := event.Interaction(); ok && request.ID == id {
			return request, nil
		}
	}
	if err := ctx.Err(); err != nil {
		return contract.InteractionRequest{}, err
	}
	return contract.InteractionRequest{}, contract.Errorf(contract.NotFound,
		"the turn has no open request with that id; see: agentmesh respond %s", runID)
}

// fillIn accepts a request with the values of words such as NAME=VALUE.
func fillIn(request contract.InteractionRequest, words []string) (contract.InteractionResponse, error) {
	refuse := func(format string, args ...any) (contract.InteractionResponse, error) {
		return contract.InteractionResponse{}, contract.Errorf(contract.InvalidArgument,
			format+"; see: agentmesh respond %s", append(args, request.Binding.RunID)...)
	}
	texts := map[string]string{}
	for _, word := range words {
		at := slices.IndexFunc(request.AnswerSpec.Fields, func(f contract.AnswerField) bool { return strings.HasPrefix(word, f.Name+"=") })
		if at < 0 {
			name, _, _ := strings.Cut(word, "=")
			return refuse("the request has no field %.64q", name)
		}
		name := request.AnswerSpec.Fields[at].Name
		if _, given := texts[name]; given {
			return refuse("the field %q is given twice", name)
		}
		texts[name] = word[len(name)+1:]
	}
	feedback, given := texts[contract.PlanFeedbackField]
	if request.Kind == contract.InteractionPlan && given && strings.TrimSpace(feedback) == "" {
		return refuse("the feedback is empty; give some, or approve the plan")
	}
	data := jsonx.NewObject()
	for _, field := range request.AnswerSpec.Fields {
		value, err := parseField(field, texts[field.Name])
		if err != nil {
			return refuse("for the field %q, %s", field.Name, oneLine(err.Error()))
		}
		data = data.With(field.Name, value)
	}
	return contract.InteractionResponse{ID: request.ID, Outcome: contract.OutcomeAccepted, Data: data.JSON()}, nil
}

func (c turnCommands) listRequests(ctx context.Context, mesh *client.Client, runID string) error {
	turn, err := mesh.Turn(ctx, runID)
	if err != nil {
		return err
	}
	if len(turn.PendingInteractions) == 0 {
		c.ui.note("no request waits; the turn is %s", turn.Status)
	}
	for _, request := range turn.PendingInteractions {
		text := describeWithUsage(runID, request)
		if request.Kind == contract.InteractionPermission {
			text = describeRequest(request)
		}
		if err := c.ui.print(request, cell(request.ID)+"  "+text+"\n"); err != nil {
			return err
		}
	}
	return nil
}

// describeWithUsage shows a request, and the command that answers it.
func describeWithUsage(runID string, request contract.InteractionRequest) string {
	text, fields := describeRequest(request), request.AnswerSpec.Fields
	answers := "NAME=VALUE...|decline"
	switch {
	case request.Kind == contract.InteractionPermission:
		answers, fields = "allow|session|deny", nil
	case request.Kind == contract.InteractionPlan && len(fields) == 0:
		answers = "approve|decline"
	case request.Kind == contract.InteractionPlan:
		answers = "approve|" + answers
	case len(fields) == 0:
		answers = "accept|decline"
	}
	for _, field := range fields {
		text += "\n" + describeField(field, oneLine(field.Name)+"= ")
	}
	return text + "\n  Answer: agentmesh respond " + runID + " " + shellword.Quote(request.ID) + " " + answers
}
