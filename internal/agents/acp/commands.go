package acp

import (
	"fmt"
	"strconv"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// maxTerminalBytes exceeds maxTextBytes, so that a secret is masked before the text is cut.
const maxTerminalBytes = 2 * maxTextBytes

// terminal is the output of a command that an agent streams beside its call, as Codex does.
type terminal struct {
	output string
	// dropped counts the bytes after output.
	dropped int
}

func (t *terminal) add(meta jsonx.Value) {
	text := meta.Get("terminal_output_delta").Get("data").Text
	kept := ""
	if t.dropped == 0 {
		kept = contract.Prefix(text, maxTerminalBytes-len(t.output))
	}
	t.output += kept
	t.dropped += len(text) - len(kept)
}

// endCommand decides the status of a call that ran a command, given the whole text of its report. ACP has no member
// for an exit code, and most agents report a command as completed as soon as it has ended, even if it failed.
func (t *translator) endCommand(call *toolCall, report string, patch sdk.ToolCallUpdate, meta jsonx.Value) {
	end := preset.CommandEnd{Output: report}
	if t.agent.CommandEnd != nil {
		end = t.agent.CommandEnd(report, call.status == contract.ToolError)
	}
	rawOutput, _ := patch.RawOutput.Value()
	output, _ := jsonx.Parse(rawOutput)
	for _, code := range []jsonx.Value{
		meta.Get("terminal_exit").Get("exit_code"), // Codex.
		output.Get("metadata").Get("exit"),         // opencode.
		output.Get("exit_code"), output.Get("exitCode"),
	} {
		if number, err := strconv.Atoi(code.Text); err == nil {
			end.ExitCode = &number
		}
		// A completed call whose code is null was stopped. A failed one with a null code may never have run.
		if code.Kind == jsonx.Null && call.status == contract.ToolCompleted {
			end.Aborted = true
		}
	}

	if end.Output != report {
		call.preview = t.clip(end.Output, maxTextBytes)
	}
	if call.preview == "" {
		call.preview = clipAndCount(t.masker.Text(call.terminal.output), maxTextBytes, call.terminal.dropped)
	}
	call.exitCode = end.ExitCode
	switch {
	case end.ExitCode != nil && *end.ExitCode != 0:
		call.fail(fmt.Sprint("the command exited with status ", *end.ExitCode))
	case end.Aborted:
		call.fail("the command was stopped")
	}
}

// fail makes a call an error, whose text is the reason and then its output.
func (c *toolCall) fail(reason string) {
	c.status = contract.ToolError
	if c.preview != "" {
		reason += ": " + c.preview
	}
	c.preview = reason
}
