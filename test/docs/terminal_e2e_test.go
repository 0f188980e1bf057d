//go:build e2e

package docs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// terminal is a running script, with all the processes that Ctrl-C would reach.
type terminal struct {
	t      *testing.T
	script string
	// shown is the output as the page shows it.
	shown  string
	shell  *exec.Cmd
	screen string
	ended  chan struct{}
}

// progressLine matches what the CLI prints only when it has to wait. The pages do not show such lines.
var progressLine = regexp.MustCompile(
	`(?m)^(creating the|waiting for|retrying:|installing|destroying|stopping|waking|restoring|comparing|taking the|looking for) .*\n`)

// output returns what the script has printed so far, without lines of progress.
func (term *terminal) output() string {
	text, err := os.ReadFile(term.screen)
	testkit.Must(term.t, err)
	return strings.TrimSpace(progressLine.ReplaceAllString(string(text), ""))
}

func (term *terminal) hasEnded() bool {
	select {
	case <-term.ended:
		return true
	default:
		return false
	}
}

// shows reports whether the whole output so far fits a pattern, in which "…" stands for any text.
func (term *terminal) shows(pattern string) bool {
	return regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), "…", ".*") + "$").MatchString(term.output())
}

// await waits until the output fits a pattern.
func (term *terminal) await(pattern string) *terminal {
	term.t.Helper()
	testkit.Eventually(term.t, fmt.Sprintf("%q prints %q", term.script, pattern), func() bool {
		if term.hasEnded() && !term.shows(pattern) {
			term.t.Fatalf("%q ended, and its output is not:\n%s", term.script, pattern)
		}
		return term.shows(pattern)
	})
	return term
}

// awaitShown waits until a script that keeps running has printed what the page shows.
func (term *terminal) awaitShown() *terminal {
	term.t.Helper()
	return term.await(term.shown)
}

// finish waits for the end, checks the exit status and that the output is as the page shows, and returns the output.
func (term *terminal) finish(status int) string {
	term.t.Helper()
	testkit.Eventually(term.t, fmt.Sprintf("%q ends", term.script), term.hasEnded)
	if got := term.shell.ProcessState.ExitCode(); got != status {
		term.t.Fatalf("%q exited with %d, not %d", term.script, got, status)
	}
	return term.awaitShown().output()
}

// stop sends a signal to the terminal's processes, and waits until the shell has ended.
func (term *terminal) stop(signal syscall.Signal) {
	term.t.Helper()
	if err := syscall.Kill(-term.shell.Process.Pid, signal); !errors.Is(err, syscall.ESRCH) {
		testkit.Must(term.t, err)
	}
	testkit.Eventually(term.t, fmt.Sprintf("%q ends", term.script), term.hasEnded)
}
