package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// printTurn prints the events after a cursor, and returns the turn's exit status.
func (a *app) printTurn(ctx context.Context, asks *approver, cursor string) error {
	type next struct {
		event contract.Event
		err   error
	}
	// Events go on while a prompt waits, since somebody else may answer it.
	events := make(chan next)
	defer wait.Go(ctx, func(ctx context.Context) {
		defer close(events)
		for event, err := range asks.mesh.Events(ctx, asks.runID, cursor) {
			select {
			case events <- next{event, err}:
			case <-ctx.Done():
				return
			}
		}
	})()

	printer := transcript{app: a, announced: map[string]bool{}}
	for seen := cursor; ; {
		var err error
		select {
		case line, more := <-asks.answers():
			err = asks.answer(ctx, line, more)
		case n, more := <-events:
			if !more && ctx.Err() == nil {
				return a.exitAsStored(ctx, asks)
			}
			if err = n.err; err != nil {
				break
			}
			if err = ctx.Err(); err != nil {
				break
			}
			if seen, err = n.event.ID, printer.print(n.event); err != nil {
				break
			}
			if result, ended := n.event.Result(); ended {
				return a.exitWith(result)
			}
			err = asks.notice(ctx, n.event)
		}
		if err != nil {
			if ctx.Err() != nil || contract.CodeOf(err) == contract.Unavailable {
				a.noteDetached(asks.runID, seen)
			}
			return err
		}
	}
}

// exitAsStored is for a cursor that was the terminal event's.
func (a *app) exitAsStored(ctx context.Context, asks *approver) error {
	turn, err := asks.mesh.Turn(ctx, asks.runID)
	if err != nil || turn.Result == nil {
		return err
	}
	return a.exitWith(*turn.Result)
}

// transcript prints a turn's text on standard output, and what else happens on standard error.
type transcript struct {
	*app
	// midLine says that the text so far does not end in a line ending.
	midLine bool
	// announced holds the tool calls whose start was printed.
	announced map[string]bool
}

func (t *transcript) print(event contract.Event) error {
	text := event.Text()
	if err := t.app.print(event, text); err != nil || t.json {
		return err
	}
	if text != "" {
		t.midLine = !strings.HasSuffix(text, "\n")
	}
	fmt.Fprint(t.stderr, event.Stderr())
	if tool, ok := event.Tool(); ok {
		t.printTool(tool)
	}
	if warning, ok := event.Warning(); ok {
		t.aside("warning: " + printable(warning.Message))
	}
	if event.Type == contract.EventInteraction {
		t.aside("")
	}
	if usage := event.Usage; usage != nil && event.Type == contract.EventResult {
		t.aside(fmt.Sprintf("tokens: %d in, %d out", usage.InputTokens+usage.CacheReadInputTokens+usage.CacheCreationInputTokens, usage.OutputTokens))
	}
	return nil
}

func (t *transcript) printTool(tool contract.ToolPart) {
	switch state := tool.State; {
	case state.Status == contract.ToolError:
		t.aside("✗ " + cell(tool.Tool) + ": " + cell(state.Error))
	case state.Status != contract.ToolPending && !t.announced[tool.ID]:
		t.announced[tool.ID] = true
		t.aside("• " + cell(tool.Tool) + " " + cell(gist(state.Input)))
	}
}

// aside prints a line, if there is one, that is not the turn's text.
func (t *transcript) aside(line string) {
	if t.midLine {
		line, t.midLine = "\n"+line, false
	}
	if line != "" {
		fmt.Fprintln(t.stderr, strings.TrimSuffix(line, "\n"))
	}
}

// gist returns the member of a tool's input that says most about it, or else all of it.
func gist(input json.RawMessage) string {
	members, _ := jsonx.Parse(input)
	for _, name := range []string{"command", "filePath", "filepath", "file_path", "path", "pattern", "url"} {
		if member := members.Get(name); member.Kind == jsonx.String {
			return member.Text
		}
	}
	return strings.TrimSuffix(string(input), "{}")
}

func (a *app) noteDetached(runID, cursor string) {
	resume := runID
	if cursor != "" {
		resume += " --after " + cursor
	}
	a.note("\nThe turn goes on.\n  Resume: agentmesh tail %s\n  Stop:   agentmesh cancel %s", resume, runID)
}

func (a *app) exitWith(result contract.Result) error {
	switch {
	case result.Status == contract.TurnCompleted:
		return nil
	case result.Status == contract.TurnCancelled:
		a.note("agentmesh: the turn was cancelled (%s)", cell(cmp.Or(result.Error, string(result.Reason))))
		return exitStatus(exitInterrupted)
	case result.Reason == contract.ReasonExit && result.ExitCode != nil:
		return exitStatus(*result.ExitCode)
	}
	a.note("agentmesh: the turn failed (%s): %s", result.Reason, printable(result.Error))
	if result.Reason == contract.ReasonTimeout {
		return exitStatus(exitTimeout)
	}
	return exitStatus(exitFailure)
}
