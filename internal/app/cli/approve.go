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
	"y": contract.GrantAllowOnce, "yes": contract.GrantAllowOnce, "allow": contract.GrantAllowOnce, contract.GrantAllowOnce: contract.GrantAllowOnce,
	"s": contract.GrantAllowSession, "session": contract.GrantAllowSession, contract.GrantAllowSession: contract.GrantAllowSession,
	"n": contract.GrantDeny, "no": contract.GrantDeny, "": contract.GrantDeny, contract.GrantDeny: contract.GrantDeny,
}

// approver deals with one turn's requests for permission, one at a time.
type approver struct {
	*app
	mesh  *client.Client
	runID string
	// With neither of these, a request is only shown.
	allowAll, prompts bool

	// queue holds the open requests. The first has been shown.
	queue []contract.InteractionRequest
	lines chan string
}

// notice looks at an event of the turn.
func (p *approver) notice(ctx context.Context, event contract.Event) error {
	if end, ok := event.InteractionEnd(); ok {
		at := slices.IndexFunc(p.queue, func(r contract.InteractionRequest) bool { return r.ID == end.ID })
		if at > 0 {
			p.queue = slices.Delete(p.queue, at, at+1)
		} else if at == 0 {
			p.note("(%s)", cmp.Or(end.Reason, "answered elsewhere"))
			p.next()
		}
	}
	request, ok := event.Interaction()
	if !ok {
		return nil
	}
	// A log that is read late has requests that were settled long ago.
	turn, err := p.mesh.Turn(ctx, p.runID)
	switch {
	case err != nil || !slices.ContainsFunc(turn.PendingInteractions, func(r contract.InteractionRequest) bool { return r.ID == request.ID }):
	case p.allowAll:
		_, err = p.send(ctx, request, contract.GrantAllowOnce)
	case !p.prompts:
		p.note("%s\n  Answer: agentmesh respond %s %s allow|session|deny", describeRequest(request), p.runID, shellword.Quote(request.ID))
	default:
		if p.queue = append(p.queue, request); len(p.queue) == 1 {
			p.prompt()
		}
	}
	return err
}

func (p *approver) prompt() {
	fmt.Fprintf(p.stderr, "%s\n  [y]es, yes for this [s]ession, or [N]o: ", describeRequest(p.queue[0]))
}

func (p *approver) next() {
	if p.queue = p.queue[1:]; len(p.queue) > 0 {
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
			for lines := bufio.NewScanner(p.stdin); lines.Scan(); {
				p.lines <- lines.Text()
			}
		}()
	}
	return p.lines
}

// answer deals with a line from answers, or with their end.
func (p *approver) answer(ctx context.Context, line string, more bool) error {
	grant, understood := grantWords[strings.ToLower(strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")))]
	if !more {
		p.note("no (standard input has ended; --yes allows everything)")
	} else if p.keyboard() == nil {
		p.note("%s", cell(line))
	}
	if !understood {
		fmt.Fprint(p.stderr, "  y, s or n: ")
		return nil
	}
	reply, err := p.send(ctx, p.queue[0], grant)
	if err == nil && reply.Status == contract.RespondInvalid && more {
		p.prompt()
	} else if err == nil {
		p.next()
	}
	return err
}

func (p *approver) send(ctx context.Context, request contract.InteractionRequest, grant string) (contract.RespondReply, error) {
	reply, err := p.mesh.Respond(ctx, contract.NewRespondRequest(rand.Text(), request, contract.NewGrant(request.ID, grant)))
	if err == nil && !reply.Taken() {
		p.note("agentmesh: the answer was not taken: %s", cmp.Or(reply.Message, string(reply.Status)))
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

func (a *app) respondCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "respond RUN [REQUEST allow|session|deny]",
		Short: "Answer an agent's request for permission, or list those that wait",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 1 || (len(args) == 3 && args[2] != "" && grantWords[args[2]] != "") {
				return nil
			}
			return errors.New("it takes a run alone, or a run, a request and one of allow, session and deny")
		},
		RunE: a.withClient(func(ctx context.Context, mesh *client.Client, args []string) error {
			if len(args) == 1 {
				return a.listRequests(ctx, mesh, args[0])
			}
			a.mayTakeEffect("respond " + shellword.Quote(args[0]))
			reply, err := mesh.Respond(ctx, contract.RespondRequest{RunID: args[0], Response: contract.NewGrant(args[1], grantWords[args[2]])})
			if err != nil {
				return err
			}
			if err := a.print(reply, strings.TrimSuffix(string(reply.Status)+": "+reply.Message, ": ")+"\n"); err != nil || reply.Taken() {
				return err
			}
			return exitStatus(exitFailure)
		}),
	}
}

func (a *app) listRequests(ctx context.Context, mesh *client.Client, runID string) error {
	turn, err := mesh.Turn(ctx, runID)
	if err != nil {
		return err
	}
	if len(turn.PendingInteractions) == 0 {
		a.note("no request waits; the turn is %s", turn.Status)
	}
	for _, request := range turn.PendingInteractions {
		if err := a.print(request, cell(request.ID)+"  "+describeRequest(request)+"\n"); err != nil {
			return err
		}
	}
	return nil
}
