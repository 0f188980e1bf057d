package cli

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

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
