// Package shell is the backend that runs a turn's prompt with "sh -c".
// Standard output is the turn's text; standard error has its own event type.
package shell

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/providers"
)

// Backend is an [agents.Backend] on a provider's processes. A turn's process is named by its run id.
type Backend struct {
	Runner providers.ProcessRunner
}

// Script returns the command that a turn stands for: its text parts, a line each, or else its prompt.
func Script(turn contract.TurnInput) (string, error) {
	script, field := turn.Prompt, "turn.prompt"
	if len(turn.Parts) > 0 {
		lines := make([]string, len(turn.Parts))
		for i, part := range turn.Parts {
			lines[i] = part.Text
		}
		script, field = strings.Join(lines, "\n"), "turn.parts"
	}
	if script == "" || strings.Contains(script, "\x00") {
		return "", contract.Errorf(contract.InvalidArgument, "%s must be a shell command, without NUL", field).WithField(field)
	}
	return script, nil
}

// Start implements [agents.Backend].
func (b Backend) Start(ctx context.Context, turn agents.Turn) error {
	script, err := Script(turn.Input)
	if err != nil {
		return err
	}
	return b.Runner.StartProcess(ctx, turn.SandboxID, turn.Ref.RunID, providers.Command{
		Script: script, Cwd: agents.WorkingDir(turn.Environment), Timeout: turn.Input.Timeout, Generation: turn.Generation,
	})
}

// Cancel implements [agents.Backend].
func (b Backend) Cancel(ctx context.Context, turn agents.Turn) error {
	return b.Runner.KillProcess(ctx, turn.SandboxID, turn.Ref.RunID)
}

// Release implements [agents.Backend].
func (b Backend) Release(ctx context.Context, turn agents.Turn) error {
	return b.Runner.ReleaseProcess(ctx, turn.SandboxID, turn.Ref.RunID)
}

// Stream implements [agents.Backend].
func (b Backend) Stream(ctx context.Context, turn agents.Turn, offset string, emit agents.Emit) (contract.Result, error) {
	at, err := parsePosition(offset)
	if err != nil {
		return contract.Result{}, err
	}
	textEvent := textPart(turn).Deltas()
	emitText := func(stdout, stderr string) error {
		var events []contract.Event
		if stdout != "" {
			events = append(events, textEvent(stdout))
		}
		if stderr != "" {
			events = append(events, contract.StderrEvent(stderr))
		}
		if events == nil {
			return nil
		}
		return emit(at.String(), events...)
	}

	for output, err := range b.Runner.ProcessOutput(ctx, turn.SandboxID, turn.Ref.RunID, at.provider) {
		switch {
		case err != nil:
			return contract.Result{}, err
		case output.Exit != nil:
			// The position stays before the exit, since a worker that takes over must read it again.
			return outcome(*output.Exit, turn), emitText(at.stdout.flush(), at.stderr.flush())
		case output.Warning != nil:
			at.provider = output.Offset
			err = emit(at.String(), contract.WarningEvent(*output.Warning))
		case output.Stderr:
			at.provider = output.Offset
			err = emitText("", at.stderr.decode(output.Data))
		default:
			at.provider = output.Offset
			err = emitText(at.stdout.decode(output.Data), "")
		}
		if err != nil {
			return contract.Result{}, err
		}
	}
	return contract.Result{}, io.ErrUnexpectedEOF
}

func textPart(turn agents.Turn) contract.MessagePart {
	return contract.MessagePart{
		ID: turn.Ref.RunID + "-text", SessionID: turn.Ref.SessionID, MessageID: turn.Ref.RunID, Type: contract.PartText,
	}
}

func outcome(exit providers.Exit, turn agents.Turn) contract.Result {
	failed := func(reason contract.Reason, format string, args ...any) contract.Result {
		message := fmt.Sprintf(format, args...)
		return contract.Result{Status: contract.TurnFailed, Reason: reason, Error: message, ExitCode: &exit.Code}
	}
	switch {
	case exit.Breach.Reason != "":
		return failed(exit.Breach.Reason, "%s", exit.Breach.Message)
	case exit.OutputLost:
		return failed(contract.ReasonInterrupted,
			"the command was stopped because the sandbox could not keep its output; check its host's disk")
	case exit.TimedOut:
		return failed(contract.ReasonTimeout, "the command was killed after its timeoutMs of %d", turn.Input.Timeout)
	case exit.Killed:
		return contract.Result{Status: contract.TurnCancelled}
	case exit.Code != 0:
		return failed(contract.ReasonExit, "the command exited with status %d", exit.Code)
	default:
		return contract.Result{Status: contract.TurnCompleted, ExitCode: &exit.Code}
	}
}
