package acp

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestCommandsEndAsTheyDid(t *testing.T) {
	text := func(status, text string) string {
		return fmt.Sprintf(`"status":%q,"content":[{"type":"content","content":{"type":"text","text":%s}}]`,
			status, jsonx.MustMarshal(text))
	}
	long := strings.Repeat("x", 2*maxTextBytes)
	const exited = "error 7 the command exited with status 7: "
	for _, c := range []struct{ agent, members, want string }{
		{"opencode", text("completed", "out") + `,"rawOutput":{"metadata":{"exit":0}}`, "completed 0 out"},
		{"opencode", text("completed", "out") + `,"rawOutput":{"metadata":{"exit":7}}`, exited + "out"},
		{"opencode", text("completed", "out") + `,"rawOutput":{"metadata":{"exit":null}}`, "error - the command was stopped: out"},
		{"claude-code", text("failed", "```\nExit code 7\nout\n```"), exited + "```\nout\n```"},
		{"claude-code", text("completed", "Exit code 7"), "completed - Exit code 7"},
		{"codex", `"status":"failed","_meta":{"terminal_output_delta":{"data":"out"},"terminal_exit":{"exit_code":7}}`, exited + "out"},
		{
			"codex",
			`"status":"completed","_meta":{"terminal_output_delta":{"data":"out"},"terminal_exit":{"exit_code":0}}`,
			"completed 0 out",
		},
		{"codex", `"status":"failed","_meta":{"terminal_exit":{"exit_code":null}}`, "error - the tool failed"},
		{"gemini", text("completed", "Output: out\nProcess Group PGID: 9"), "completed - out"},
		{"gemini", text("completed", "Output: (empty)\nExit Code: 7\nProcess Group PGID: 9"), strings.TrimSuffix(exited, ": ")},
		{"gemini", text("completed", "Output: out\nSignal: 9\nProcess Group PGID: 9"), "error - the command was stopped: out"},
		{"gemini", text("completed", "Command was cancelled by user"), "error - the command was stopped: Command was cancelled by user"},
		{
			"gemini", text("completed", "Output: "+long+"\nExit Code: 7\nProcess Group PGID: 9"),
			exited + long[:maxTextBytes] + "… [16000 more bytes]",
		},
		{"mine", text("completed", "out") + `,"rawOutput":{"exitCode":7}`, exited + "out"},
	} {
		update := `{"sessionUpdate":"tool_call","toolCallId":"1","kind":"execute",` + c.members + `}`
		events := newTranslator(preset.Named(c.agent), contract.ControlRef{}, nil).translate([]byte(update))
		tool, _ := events[0].Tool()
		code, said := "-", tool.State.Error
		if tool.State.ExitCode != nil {
			code = fmt.Sprint(*tool.State.ExitCode)
		}
		if tool.State.Output != nil {
			said += *tool.State.Output
		}
		testkit.Equal(t, fmt.Sprintf("%s %.100s", c.agent, c.members), fmt.Sprint(tool.State.Status, " ", code, " ", said), c.want)
	}
}
