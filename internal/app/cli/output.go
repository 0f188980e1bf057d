package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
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
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		text = strconv.Quote(text)
	}
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return text
}

func timestamp(t time.Time) string { return t.Local().Format(time.DateTime) }

// printable replaces the control characters in untrusted text, apart from line endings and tabs.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

// progress says what the command is waiting for, once that takes long enough
// to notice: as a spinner on a terminal, and as one line elsewhere.
type progress struct {
	out io.Writer

	mu    sync.Mutex
	label string
	end   func()
}

const (
	progressDelay = 400 * time.Millisecond
	spinnerPeriod = 100 * time.Millisecond
)

func (p *progress) onTerminal() bool { return program.IsTerminal(p.out) }

func (p *progress) show(label string) { p.showWith(label, func() string { return "" }) }

// showWith puts a changing text before the label, on a terminal.
func (p *progress) showWith(label string, prefix func() string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if label == p.label {
		return
	}
	if p.end != nil {
		p.end()
	}
	p.label, p.end = label, wait.Go(context.Background(), func(ctx context.Context) { p.draw(ctx, label, prefix) })
}

func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.end != nil {
		p.end()
	}
	p.label, p.end = "", nil
}

func (p *progress) draw(ctx context.Context, label string, prefix func() string) {
	start := time.Now()
	if wait.Sleep(ctx, progressDelay) != nil {
		return
	}
	if !p.onTerminal() {
		fmt.Fprintln(p.out, label)
		return
	}
	const clearLine, noWrap, wrap = "\r\x1b[K", "\x1b[?7l", "\x1b[?7h"
	defer fmt.Fprint(p.out, clearLine)
	frames := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	for i := 0; ctx.Err() == nil; i++ {
		fmt.Fprintf(p.out, "%s%s%c %3.0fs %s%s",
			clearLine, noWrap, frames[i%len(frames)], time.Since(start).Seconds(), prefix()+label, wrap)
		_ = wait.Sleep(ctx, spinnerPeriod)
	}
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
