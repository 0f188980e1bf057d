package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// shownCommand finds a command line up to where its quotes, the shell's syntax or another program's arguments begin.
var shownCommand = regexp.MustCompile("(?m)(?:^ *|`|\\$\\(|\\| )(?:bin/)?agentmesh ([a-z]+(?: (?:--?\\w|[\\w$./:@=,])[\\w$./:@=,-]*)*)")

var shellCode = regexp.MustCompile("(?s)```sh.*?```|`[^`\n]+`")

// unknownWords returns the commands and flags in a page's code that the program does not have.
func unknownWords(page string) (unknown []string) {
	for _, match := range shownCommand.FindAllStringSubmatch(strings.Join(shellCode.FindAllString(page, -1), "\n"), -1) {
		command, rest, err := rootCommand(new(stdio)).Find(strings.Fields(match[1]))
		if err != nil || (command.HasSubCommands() && command.ValidateArgs(rest) != nil) {
			unknown = append(unknown, match[1])
			continue
		}
		for _, word := range rest {
			flag, _, _ := strings.Cut(word, "=")
			if name, isLong := strings.CutPrefix(flag, "--"); isLong && name != "help" && command.Flag(name) == nil {
				unknown = append(unknown, command.Name()+" "+flag)
			}
		}
	}
	return unknown
}

func TestTheManualShowsOnlyRealCommands(t *testing.T) {
	const mistakes = "`agentmesh port open app`\n```sh\nagentmesh exec app 'true'\nurl=$(agentmesh port expose app 80 --json --open)\n```"
	testkit.Equal(t, "planted mistakes", unknownWords(mistakes), []string{"port open app", "exec app", "expose --open"})

	for _, pattern := range []string{"README.md", "docs/*.md", "docs/*/*.md"} {
		paths, err := filepath.Glob("../../../" + pattern)
		testkit.Must(t, err)
		testkit.Equal(t, "there are pages at "+pattern, len(paths) > 0, true)
		for _, path := range paths {
			page, err := os.ReadFile(path)
			testkit.Must(t, err)
			if unknown := unknownWords(string(page)); unknown != nil {
				t.Errorf("%s: %q", path, unknown)
			}
		}
	}
}
