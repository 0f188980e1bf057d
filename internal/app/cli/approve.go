package cli

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// approver deals with one turn's requests, one at a time.
type approver struct {
	ui    *stdio
	mesh  *client.Client
	runID string
	// allowAll allows each tool and approves each plan without asking, and prompts asks the user about the other requests.
	// With neither, a request is only shown.
	allowAll, prompts bool

	// queue holds the open requests. The first has been shown, and interview has its answer so far.
	queue     []contract.InteractionRequest
	interview *interview
	lines     chan string
}

// notice handles an event of the turn, if it opens or ends a request.
func (p *approver) notice(ctx context.Context, event contract.Event) error {
	if end, ok := event.InteractionEnd(); ok {
		at := indexOfRequest(p.queue, end.ID)
		if at > 0 {
			p.queue = slices.Delete(p.queue, at, at+1)
		} else if at == 0 {
			p.ui.note("(%s)", cmp.Or(end.Reason, "answered elsewhere"))
			p.next()
		}
	}
	request, ok := event.Interaction()
	if !ok {
		return nil
	}
	turn, err := p.mesh.Turn(ctx, p.runID)
	if err != nil {
		return err
	}
	if indexOfRequest(turn.PendingInteractions, request.ID) < 0 {
		return nil // The log is being read late, and the request has already been settled.
	}
	approval := contract.InteractionResponse{ID: request.ID, Outcome: contract.OutcomeAccepted}
	switch {
	case p.allowAll && request.Kind == contract.InteractionPermission:
		_, err = p.send(ctx, request, contract.NewGrant(request.ID, contract.GrantAllowOnce))
	case p.allowAll && request.Kind == contract.InteractionPlan && request.CheckResponse(approval) == nil:
		p.ui.note("%s\n  approved by --yes", describeRequest(request))
		_, err = p.send(ctx, request, approval)
	case p.prompts:
		p.queue = append(p.queue, request)
		if len(p.queue) == 1 {
			p.prompt()
		}
	default:
		p.ui.note("%s", describeWithUsage(p.runID, request))
	}
	return err
}

func indexOfRequest(requests []contract.InteractionRequest, id string) int {
	return slices.IndexFunc(requests, func(r contract.InteractionRequest) bool { return r.ID == id })
}

// prompt shows the first open request, and asks for the beginning of its answer.
func (p *approver) prompt() {
	p.interview = newInterview(p.queue[0])
	fmt.Fprintf(p.ui.stderr, "%s\n%s", describeRequest(p.queue[0]), p.interview.prompt())
}

// prompting reports whether a prompt waits for a line.
func (p *approver) prompting() bool { return len(p.queue) > 0 }

func (p *approver) next() {
	p.queue = p.queue[1:]
	if len(p.queue) > 0 {
		p.prompt()
	}
}

// answers returns the user's lines while a prompt waits for one, and otherwise nil.
func (p *approver) answers() <-chan string {
	if !p.prompting() {
		return nil
	}
	if p.lines == nil {
		p.lines = make(chan string)
		go func() { // A read of standard input cannot be cancelled, so this ends with the program.
			defer close(p.lines)
			lines := bufio.NewScanner(p.ui.stdin)
			for lines.Scan() {
				p.lines <- lines.Text()
			}
		}()
	}
	return p.lines
}

// answer takes a line from answers for the first open request, and responds once the answer is whole. If more is
// false, standard input has ended, and the request is declined.
func (p *approver) answer(ctx context.Context, line string, more bool) error {
	response := new(refusalOf(p.queue[0]))
	switch {
	case more:
		if p.ui.keyboard() == nil {
			p.ui.note("%s", cell(line))
		}
		var again string
		if response, again = p.interview.hear(strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))); response == nil {
			fmt.Fprint(p.ui.stderr, again)
			return nil
		}
	case p.queue[0].Kind == contract.InteractionQuestion:
		p.ui.note("declined (standard input has ended)")
	default:
		p.ui.note("no (standard input has ended; --yes allows everything)")
	}
	reply, err := p.send(ctx, p.queue[0], *response)
	if err != nil {
		return err
	}
	if reply.Status == contract.RespondInvalid && more {
		p.prompt()
	} else {
		p.next()
	}
	return nil
}

func (p *approver) send(
	ctx context.Context, request contract.InteractionRequest, response contract.InteractionResponse,
) (contract.RespondReply, error) {
	reply, err := p.mesh.Respond(ctx, contract.NewRespondRequest(rand.Text(), request, response))
	if err == nil && !reply.Taken() {
		p.ui.note("agentmesh: the answer was not taken: %s", printable(cmp.Or(reply.Message, string(reply.Status))))
	}
	return reply, err
}

// describeRequest shows what a user would be allowing or answering.
func describeRequest(request contract.InteractionRequest) string {
	lines := []string{request.Title}
	if request.Body != "" {
		lines = append(lines, strings.TrimSpace(request.Body))
	} else if subject := request.Subject; subject != nil {
		lines = append(lines, cmp.Or(subject.Command, subject.Path, subject.URI, string(subject.Input)))
	}
	// An agent chooses the title and the body, so the command itself is never left out.
	if subject := request.Subject; subject != nil && !strings.Contains(strings.Join(lines, "\n"), gist(subject.Input)) {
		lines = append(lines, gist(subject.Input))
	}
	return strings.ReplaceAll(printable(strings.Join(lines, "\n")), "\n", "\n  │ ")
}
