package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// printTurn prints the events after a cursor while it answers the turn's requests, and returns the turn's exit status.
func (c turnCommands) printTurn(ctx context.Context, asks *approver, cursor string) error {
	type next struct {
		event contract.Event
		err   error
	}
	// Events go on while a prompt waits, since somebody else may answer it.
	events := make(chan next)
	stopReading := wait.Go(ctx, func(ctx context.Context) {
		defer close(events)
		for event, err := range asks.mesh.Events(ctx, asks.runID, cursor) {
			select {
			case events <- next{event, err}:
			case <-ctx.Done():
				return
			}
		}
	})
	defer stopReading()

	lastSeen := cursor
	fail := func(err error) error {
		if ctx.Err() != nil || contract.CodeOf(err) == contract.Unavailable {
			c.noteDetached(asks.runID, lastSeen)
		}
		return err
	}
	printer := transcript{ui: c.ui, announced: map[string]bool{}, prompting: asks.prompting}
	printer.environment = sync.OnceValue(func() string {
		turn, _ := asks.mesh.Turn(ctx, asks.runID) // A hint is no reason to fail.
		return cmp.Or(turn.ControlRef.EnvironmentID, "ENV")
	})
	for {
		select {
		case line, more := <-asks.answers():
			if err := asks.answer(ctx, line, more); err != nil {
				return fail(err)
			}
		case n, more := <-events:
			if n.err != nil {
				return fail(n.err)
			}
			if err := ctx.Err(); err != nil {
				return fail(err)
			}
			if !more {
				return c.exitAsStored(ctx, asks)
			}
			lastSeen = n.event.ID
			if err := printer.printEvent(n.event); err != nil {
				return fail(err)
			}
			if result, ended := n.event.Result(); ended {
				return c.exitWith(result)
			}
			if err := asks.notice(ctx, n.event); err != nil {
				return fail(err)
			}
		}
	}
}

// exitAsStored returns the exit status from the turn's record. It is needed when the cursor was already at the terminal
// event, so that no event came.
func (c turnCommands) exitAsStored(ctx context.Context, asks *approver) error {
	turn, err := asks.mesh.Turn(ctx, asks.runID)
	if err != nil || turn.Result == nil {
		return err
	}
	return c.exitWith(*turn.Result)
}

// transcript prints a turn's text on standard output, and what else happens on standard error.
type transcript struct {
	ui *stdio
	// midLine says that the text so far does not end in a line ending.
	midLine bool
	// announced holds the tool calls whose start was printed.
	announced map[string]bool
	// prompting reports whether a prompt waits for a line.
	prompting func() bool
	// environment returns what stands for the turn's environment in a command.
	environment func() string
	// plan is the agent's list of things to do, as it was last printed.
	plan []contract.PlanEntry
}

func (t *transcript) printEvent(event contract.Event) error {
	text := event.Text()
	if err := t.ui.print(event, text); err != nil || t.ui.json {
		return err
	}
	if text != "" {
		t.midLine = !strings.HasSuffix(text, "\n")
	}
	fmt.Fprint(t.ui.stderr, event.Stderr())
	if tool, ok := event.Tool(); ok {
		t.printTool(tool)
	}
	if plan, ok := event.Plan(); ok {
		t.printPlan(plan)
	}
	if port, ok := event.PortOpened(); ok {
		t.aside(fmt.Sprintf("port %d is listening; for a URL: agentmesh port expose %s %[1]d", port, t.environment()))
	}
	if warning, ok := event.Warning(); ok {
		t.aside("warning: " + printable(warning.Message))
	}
	if event.Type == contract.EventInteraction {
		t.aside("")
	}
	if usage := event.Usage; usage != nil && event.Type == contract.EventResult {
		input := usage.InputTokens + usage.CacheReadInputTokens + usage.CacheCreationInputTokens
		spent := fmt.Sprintf("tokens: %d in, %d out", input, usage.OutputTokens)
		if usage.Cost > 0 {
			spent += fmt.Sprintf("; $%.4f", usage.Cost)
		}
		t.aside(spent)
	}
	return nil
}

func (t *transcript) printTool(tool contract.ToolPart) {
	switch state := tool.State; {
	case state.Status == contract.ToolError:
		t.aside("✗ " + cell(tool.Tool) + ": " + cell(state.Error))
	case state.Status == contract.ToolRunning && t.prompting():
		// This is most likely the call that asks. It is announced at its end, so as not to break into the prompt.
	case state.Status != contract.ToolPending && !t.announced[tool.ID]:
		t.announced[tool.ID] = true
		t.aside("• " + cell(tool.Tool) + " " + cell(gist(state.Input)))
	}
}

var planMarks = map[contract.PlanStatus]string{contract.PlanCompleted: "x", contract.PlanInProgress: ">"}

func (t *transcript) printPlan(plan []contract.PlanEntry) {
	if len(plan) > 0 && !slices.Equal(plan, t.plan) {
		text := "Plan:"
		for _, entry := range plan {
			text += fmt.Sprintf("\n  [%s] %s", cmp.Or(planMarks[entry.Status], " "), oneLine(entry.Content))
		}
		t.aside(text)
	}
	t.plan = plan
}

// aside prints a line on standard error, after ending any unfinished line of the turn's text. An empty line only ends
// that one.
func (t *transcript) aside(line string) {
	if t.midLine {
		line, t.midLine = "\n"+line, false
	}
	if line != "" {
		fmt.Fprintln(t.ui.stderr, strings.TrimSuffix(line, "\n"))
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

func (c turnCommands) noteDetached(runID, cursor string) {
	resume := runID
	if cursor != "" {
		resume += " --after " + cursor
	}
	c.ui.note("\nThe turn goes on.\n  Resume: agentmesh tail %s\n  Stop:   agentmesh cancel %s", resume, runID)
}

func (c turnCommands) exitWith(result contract.Result) error {
	switch {
	case result.Status == contract.TurnCompleted:
		return nil
	case result.Status == contract.TurnCancelled:
		c.ui.note("agentmesh: the turn was cancelled (%s)", escaped(cmp.Or(result.Error, string(result.Reason))))
		return exitStatus(exitInterrupted)
	case result.Reason == contract.ReasonExit && result.ExitCode != nil:
		return exitStatus(*result.ExitCode)
	}
	c.ui.note("agentmesh: the turn failed (%s): %s", result.Reason, printable(result.Error))
	if result.Reason == contract.ReasonTimeout {
		return exitStatus(exitTimeout)
	}
	return exitStatus(exitFailure)
}
