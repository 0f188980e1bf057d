package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// ifInterrupted sets what the user is told after Ctrl-C from here on: what goes on without the command, and how to find it.
func (ui *stdio) ifInterrupted(format string, args ...any) {
	ui.interruptAdvice = fmt.Sprintf(format, args...)
}

// mayTakeEffect is ifInterrupted for a short request. It takes the command that shows the outcome.
func (ui *stdio) mayTakeEffect(check string) {
	ui.ifInterrupted("The request may still take effect.\n  Check: agentmesh %s", check)
}

func (ui *stdio) reportInterrupt() {
	switch {
	case ui.interruptAdvice == "":
	case ui.json:
		refusal := contract.Errorf(contract.OutcomeUnknown, "interrupted. %s", ui.interruptAdvice)
		fmt.Fprintf(ui.stderr, "%s\n", jsonx.MustMarshal(contract.ErrorBody{Error: refusal}))
	default:
		ui.note("\nagentmesh: interrupted. %s", ui.interruptAdvice)
	}
}

// interruptibly runs a call that no context can cancel, such as a read of standard input.
// If the call has not returned within grace of an interrupt, it is left to end with the program.
func interruptibly[T any](interrupted <-chan struct{}, grace time.Duration, call func() (T, error)) (T, error) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = call()
	}()
	select {
	case <-done:
		return value, err
	case <-interrupted:
	}
	select {
	case <-done:
		return value, err
	case <-time.After(grace):
		return *new(T), context.Canceled
	}
}

// interruptible returns a reader that one Ctrl-C ends, also while it waits for a terminal or a pipe.
func (ui *stdio) interruptible(source io.Reader) io.Reader {
	return &interruptibleReader{source: source, interrupted: ui.interrupted}
}

type interruptibleReader struct {
	source      io.Reader
	interrupted <-chan struct{}
	// buffer is what the source fills, since a read that was given up may still write to it.
	buffer [32 << 10]byte
}

func (r *interruptibleReader) Read(into []byte) (int, error) {
	if r.cancelled() {
		return 0, context.Canceled
	}
	buffer := r.buffer[:min(len(into), len(r.buffer))]
	n, err := interruptibly(r.interrupted, 0, func() (int, error) { return r.source.Read(buffer) })
	if r.cancelled() { // Ctrl-C also ends the program that fills a pipe, so an EOF after it does not mean that the input is whole.
		return 0, context.Canceled
	}
	return copy(into, r.buffer[:n]), err
}

func (r *interruptibleReader) cancelled() bool {
	select {
	case <-r.interrupted:
		return true
	default:
		return false
	}
}

// output returns standard output as a writer that Ctrl-C ends if its reader has stalled.
func (ui *stdio) output() io.Writer { return interruptibleWriter{ui.stdout, ui.interrupted} }

type interruptibleWriter struct {
	target      io.Writer
	interrupted <-chan struct{}
}

func (w interruptibleWriter) Write(data []byte) (int, error) {
	// After Ctrl-C a write may still take this long, so that a command can print its final output.
	const grace = time.Second
	if len(data) == 0 {
		return 0, nil
	}
	data = bytes.Clone(data)
	return interruptibly(w.interrupted, grace, func() (int, error) { return w.target.Write(data) })
}
