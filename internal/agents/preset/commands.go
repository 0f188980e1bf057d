package preset

import (
	"regexp"
	"strconv"
	"strings"
)

// CommandEnd is how a command that an agent ran has ended.
type CommandEnd struct {
	// Output is the agent's report, without the lines that give the exit code or the signal.
	Output string
	// ExitCode is nil if the agent gave none.
	ExitCode *int
	// Aborted says that the command did not exit by itself.
	Aborted bool
}

var claudeExit = regexp.MustCompile("^(```\\w*\n)?Exit code (\\d+)\n?")

// claudeCommandEnd reads the line that Claude Code puts first in the report of a failed call.
func claudeCommandEnd(report string, failed bool) CommandEnd {
	match := claudeExit.FindStringSubmatch(report)
	if !failed || match == nil {
		return CommandEnd{Output: report}
	}
	return CommandEnd{Output: match[1] + report[len(match[0]):], ExitCode: parseExitCode(match[2])}
}

// geminiTrailer matches the lines that Gemini CLI adds to a command's output.
var geminiTrailer = regexp.MustCompile(
	`(?:\nExit Code: (\d+))?(\nSignal: \w+)?(?:\nBackground PIDs: [\d, ]+)?\nProcess Group PGID: \d+$`)

// geminiCommandEnd reads the report that Gemini CLI sends under --debug. That agent marks every command as completed.
func geminiCommandEnd(report string, _ bool) CommandEnd {
	output, exited := strings.CutPrefix(report, "Output: ")
	trailer := geminiTrailer.FindStringSubmatch(output)
	if !exited || trailer == nil {
		aborted := strings.HasPrefix(report, "Command was cancelled") ||
			strings.HasPrefix(report, "Command was automatically cancelled")
		return CommandEnd{Output: report, Aborted: aborted}
	}
	end := CommandEnd{
		Output:   strings.TrimSuffix(output, trailer[0]),
		ExitCode: parseExitCode(trailer[1]),
		Aborted:  trailer[2] != "",
	}
	if end.Output == "(empty)" {
		end.Output = ""
	}
	return end
}

func parseExitCode(digits string) *int {
	code, err := strconv.Atoi(digits)
	if err != nil {
		return nil
	}
	return &code
}
