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

// print writes a result: value under --json, and otherwise text.
func (a *app) print(value any, text string) error {
	a.progress.stop()
	if a.json {
		text = string(jsonx.MustMarshal(value)) + "\n"
	}
	_, err := io.WriteString(a.output(), text)
	return err
}

// note tells the user something that is not the result.
func (a *app) note(format string, args ...any) {
	if a.progress.stop(); !a.json {
		fmt.Fprintf(a.stderr, format+"\n", args...)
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

// cell makes someone's text fit on one line, and keeps it from driving the terminal.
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

// printable keeps someone's text, which may have several lines, from driving the terminal.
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
		fmt.Fprintf(p.out, "%s%s%c %3.0fs %s%s", clearLine, noWrap, frames[i%len(frames)], time.Since(start).Seconds(), prefix()+label, wrap)
		_ = wait.Sleep(ctx, spinnerPeriod)
	}
}

func lines(items []string) string { return strings.Join(append(slices.Clip(items), ""), "\n") }

// printFailure ends a command whose reply is no error, but says that it did not get what it asked for.
func (a *app) printFailure(reply any, why string) error {
	a.note("agentmesh: %s", printable(why))
	return a.printAndExit(reply, "", exitFailure)
}

// printAndExit is print for a command that then ends with a status.
func (a *app) printAndExit(value any, text string, status exitStatus) error {
	if err := a.print(value, text); err != nil {
		return err
	}
	return status
}
