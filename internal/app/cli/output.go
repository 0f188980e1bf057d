package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// stdio is the user's side of a command: the standard streams, the progress line and Ctrl-C.
type stdio struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	progress       *progress
	// json is the flag --json.
	json bool

	// interrupted is closed by Ctrl-C. The user is then shown interruptAdvice, if there is any.
	interrupted     <-chan struct{}
	interruptAdvice string
}

// print writes a result: value under --json, and otherwise text.
func (ui *stdio) print(value any, text string) error {
	ui.progress.stop()
	if ui.json {
		text = string(jsonx.MustMarshal(value)) + "\n"
	}
	_, err := io.WriteString(ui.output(), text)
	return err
}

// note tells the user something that is not the result.
func (ui *stdio) note(format string, args ...any) {
	ui.progress.stop()
	if !ui.json {
		fmt.Fprintf(ui.stderr, format+"\n", args...)
	}
}

// printError writes an error to standard error: as JSON under --json, and otherwise as a line in which it follows the preface.
func (ui *stdio) printError(preface string, err error) {
	if !ui.json {
		ui.note("agentmesh: %s%s", preface, explain(err))
		return
	}
	refusal, ok := errors.AsType[*contract.Error](err)
	if !ok {
		refusal = &contract.Error{Code: contract.FailedPrecondition, Message: err.Error()}
	}
	fmt.Fprintf(ui.stderr, "%s\n", jsonx.MustMarshal(contract.ErrorBody{Error: refusal}))
}

// table aligns rows of cells.
func table(rows ...[]string) string {
	var text strings.Builder
	aligned := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(aligned, strings.Join(row, "\t"))
	}
	aligned.Flush()
	return text.String()
}

// cell makes untrusted text fit on one line, and escapes its control characters.
func cell(text string) string {
	const width = 60
	text = escaped(text)
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return text
}

// escaped returns untrusted text as it is, or in quotes if it has control characters.
func escaped(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// timestamp returns a dash for a time that is absent.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime)
}

// printable replaces the control characters in untrusted text, apart from line endings and tabs.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

func lines(items []string) string { return strings.Join(append(slices.Clip(items), ""), "\n") }

// printFailure ends a command whose request was answered without an error, but did not have the effect that it asked
// for.
func (ui *stdio) printFailure(reply any, why string) error {
	ui.note("agentmesh: %s", printable(why))
	return ui.printAndExit(reply, "", exitFailure)
}

// printAndExit is print for a command that then ends with a status.
func (ui *stdio) printAndExit(value any, text string, status exitStatus) error {
	if err := ui.print(value, text); err != nil {
		return err
	}
	return status
}
