package cli

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// grantWords are the ways in which a user can name a grant.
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

// approver deals with one turn's requests for permission, one at a time.
type approver struct {
	ui    *stdio
	mesh  *client.Client
	runID string
	// allowAll allows each request without asking, and prompts asks the user. With neither, a request is only shown.
	allowAll, prompts bool

	// queue holds the open requests. The first has been shown.
	queue []contract.InteractionRequest
	lines chan string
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
	switch {
	case p.allowAll:
		_, err = p.send(ctx, request, contract.GrantAllowOnce)
	case p.prompts:
		p.queue = append(p.queue, request)
		if len(p.queue) == 1 {
			p.prompt()
		}
	default:
		p.ui.note("%s\n  Answer: agentmesh respond %s %s allow|session|deny",
			describeRequest(request), p.runID, shellword.Quote(request.ID))
	}
	return err
}

func indexOfRequest(requests []contract.InteractionRequest, id string) int {
	return slices.IndexFunc(requests, func(r contract.InteractionRequest) bool { return r.ID == id })
}

func (p *approver) prompt() {
	fmt.Fprintf(p.ui.stderr, "%s\n  [y]es, yes for this [s]ession, or [N]o: ", describeRequest(p.queue[0]))
}

func (p *approver) next() {
	p.queue = p.queue[1:]
	if len(p.queue) > 0 {
		p.prompt()
	}
}

// answers returns the user's lines while a prompt waits for one, and otherwise nil.
func (p *approver) answers() <-chan string {
	if len(p.queue) == 0 {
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

// answer responds to the first open request with a line from answers. If more is false, standard input has ended, and
// the request is denied.
func (p *approver) answer(ctx context.Context, line string, more bool) error {
	grant, understood := grantWords[strings.ToLower(strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")))]
	if !more {
		p.ui.note("no (standard input has ended; --yes allows everything)")
	} else if p.ui.keyboard() == nil {
		p.ui.note("%s", cell(line))
	}
	if !understood {
		fmt.Fprint(p.ui.stderr, "  y, s or n: ")
		return nil
	}
	reply, err := p.send(ctx, p.queue[0], grant)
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

func (p *approver) send(ctx context.Context, request contract.InteractionRequest, grant string) (contract.RespondReply, error) {
	reply, err := p.mesh.Respond(ctx, contract.NewRespondRequest(rand.Text(), request, contract.NewGrant(request.ID, grant)))
	if err == nil && !reply.Taken() {
		p.ui.note("agentmesh: the answer was not taken: %s", cmp.Or(reply.Message, string(reply.Status)))
	}
	return reply, err
}

// describeRequest shows what a user would be allowing.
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

func (c turnCommands) respondCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "respond RUN [REQUEST allow|session|deny]",
		Short: "Answer an agent's request for permission, or list those that wait",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 1 || (len(args) == 3 && args[2] != "" && grantWords[args[2]] != "") {
				return nil
			}
			return errors.New("it takes a run alone, or a run, a request and one of allow, session and deny")
		},
		RunE: c.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if len(args) == 1 {
				return c.listRequests(ctx, mesh, args[0])
			}
			c.ui.mayTakeEffect("respond " + shellword.Quote(args[0]))
			grant := contract.NewGrant(args[1], grantWords[args[2]])
			reply, err := mesh.Respond(ctx, contract.RespondRequest{RunID: args[0], Response: grant})
			if err != nil {
				return err
			}
			text := strings.TrimSuffix(string(reply.Status)+": "+reply.Message, ": ") + "\n"
			if !reply.Taken() {
				return c.ui.printAndExit(reply, text, exitFailure)
			}
			return c.ui.print(reply, text)
		}),
	}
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
		if err := c.ui.print(request, cell(request.ID)+"  "+describeRequest(request)+"\n"); err != nil {
			return err
		}
	}
	return nil
}
