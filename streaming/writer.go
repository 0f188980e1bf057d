package streaming

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// flushInterval is the least time between two messages that are not full.
	flushInterval = 10 * time.Millisecond
	// fullMessageBytes is the size past which events wait for the next message.
	fullMessageBytes = 256 << 10
	// eventOverhead is more than an event's id and punctuation add to its type and data.
	eventOverhead = 64
	// fullStoreAllowance is how much a writer still stores while the store is full. It lets a command's error about the
	// disk, and its result, reach the reader. Anything more waits for room.
	fullStoreAllowance = 32 << 10
	// messageOverhead is about what a message's envelope and headers add to its events.
	messageOverhead = 512
)

var (
	// ErrFenced means that a later writer has taken over the log.
	ErrFenced = errors.New("a later writer has taken over the log")
	// ErrEnded means that the log has its terminal event.
	ErrEnded = errors.New("the log has ended")
	// ErrFull means that the log has reached its size limit. It can still be finished.
	ErrFull = errors.New("the log has reached its size limit")
)

// WriterConfig configures a Writer.
type WriterConfig struct {
	// Epoch is that of the writer's lease. A higher one fences a lower.
	Epoch uint64
	// MaxBytes bounds the log, not counting its terminal event. 0 means no bound.
	MaxBytes int64
	// TraceParent is put on every message.
	TraceParent string
}

// Writer appends to one turn's log. Each append needs the previous sequence number, so only one message is in flight;
// events that arrive meanwhile form the next one. Append and Finish must not be called concurrently.
type Writer struct {
	log    turnLog
	config WriterConfig
	space  Space
	// spentWhileFull is the flusher's count against fullStoreAllowance.
	spentWhileFull int64
	stop           func()
	// alive ends when the flusher does. Its cause is ErrEnded once the terminal event is stored.
	alive context.Context

	// added tells the flusher that pending has events, and urgent that it should not wait out flushInterval. room tells a
	// blocked caller that pending has been taken.
	added, urgent, room chan struct{}

	mu      sync.Mutex
	pending *message
	// stored is the offset of the last message that is durable.
	stored string
}

// NewWriter takes over a turn's log, with the given first events if the log has
// none. From its return on, no writer of a lower epoch can append. It fails
// with ErrFenced or ErrEnded if it comes too late.
//
// A purged log looks like a new one, so the caller must have just seen that
// the turn is live. The writer stops when ctx ends, and must be closed.
func (l *Log) NewWriter(ctx context.Context, run Run, config WriterConfig, first ...contract.Event) (*Writer, error) {
	w := &Writer{
		log: l.of(run), config: config, space: l.space,
		added: make(chan struct{}, 1), urgent: make(chan struct{}, 1), room: make(chan struct{}, 1),
	}
	for {
		tail, err := w.log.tail(ctx)
		switch {
		case err != nil:
			return nil, err
		case tail.done:
			return nil, ErrEnded
		case tail.epoch > config.Epoch:
			return nil, ErrFenced
		}
		marker := tail.successor(config.Epoch)
		if tail.last == 0 {
			for _, event := range first {
				marker.add(run, event)
			}
		}
		sequence, err := w.log.stream.Append(ctx, marker.encode(w.log, config.TraceParent), tail.sequence)
		if errors.Is(err, jsio.ErrConflict) {
			continue
		}
		if err != nil {
			return nil, err
		}
		w.stored, w.pending = tail.offset, marker.successor(config.Epoch)
		alive, halt := context.WithCancelCause(context.WithoutCancel(ctx))
		w.alive, w.stop = alive, wait.Go(ctx, func(ctx context.Context) { halt(w.flush(ctx, sequence)) })
		return w, nil
	}
}

// Offset returns the provider offset up to which the log is durable, or "". At first it is the one that earlier writers had reached.
func (w *Writer) Offset() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stored
}

// Context ends when the writer has stopped, with the reason as its cause.
func (w *Writer) Context() context.Context { return w.alive }

// Append queues events, to be stored in one message along with the provider
// offset that follows them. It blocks while a full message is waiting.
func (w *Writer) Append(ctx context.Context, offset string, events ...contract.Event) error {
	return w.queue(ctx, offset, events, false)
}

// Finish appends the terminal event, and returns once everything is stored.
func (w *Writer) Finish(ctx context.Context, result contract.Result) error {
	if err := w.queue(ctx, "", []contract.Event{contract.ResultEvent(result)}, true); err != nil {
		return err
	}
	if err := w.await(ctx, nil); !errors.Is(err, ErrEnded) {
		return err
	}
	return nil
}

// Close stops the writer. Events that are not yet stored are dropped; the next
// writer reads them again from the provider.
func (w *Writer) Close() { w.stop() }

func (w *Writer) queue(ctx context.Context, offset string, events []contract.Event, terminal bool) error {
	var size int64
	for _, event := range events {
		size += int64(len(event.Type) + len(event.Data) + eventOverhead)
	}
	if size > contract.MaxPayloadBytes {
		return fmt.Errorf("%d bytes of events do not fit in one message", size)
	}
	for {
		if err := context.Cause(w.alive); err != nil {
			return err
		}
		if queued, err := w.tryQueue(offset, events, size, terminal); queued || err != nil {
			return err
		}
		wait.Signal(w.urgent)
		if err := w.await(ctx, w.room); err != nil {
			return err
		}
	}
}

// tryQueue adds events to the pending message, unless that is full.
func (w *Writer) tryQueue(offset string, events []contract.Event, size int64, terminal bool) (queued bool, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.pending.done:
		return false, ErrEnded
	case !terminal && w.config.MaxBytes > 0 && w.pending.total+size > w.config.MaxBytes:
		return false, ErrFull
	case w.pending.size > 0 && w.pending.size+size > fullMessageBytes:
		return false, nil
	}
	for _, event := range events {
		w.pending.add(w.log.run, event)
	}
	w.pending.offset, w.pending.done = offset, terminal
	wait.Signal(w.added)
	if terminal {
		wait.Signal(w.urgent)
	}
	return true, nil
}

// await returns nil when signal fires, or an error if the writer stops or ctx ends first.
func (w *Writer) await(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-w.alive.Done():
		return context.Cause(w.alive)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// flush stores pending events until it cannot, and returns why.
func (w *Writer) flush(ctx context.Context, sequence uint64) error {
	for {
		select {
		case <-w.added:
		case <-ctx.Done():
			return ctx.Err()
		}
		next := w.takePending()
		if len(next.events) == 0 {
			continue
		}
		if err := w.awaitSpace(ctx, next); err != nil {
			return err
		}
		started := time.Now()
		var err error
		if sequence, err = w.store(ctx, next, sequence); err != nil {
			return err
		}
		if next.done {
			return ErrEnded
		}
		w.mu.Lock()
		w.stored = next.offset
		w.mu.Unlock()
		if err := wait.For(ctx, w.urgent, flushInterval-time.Since(started)); err != nil {
			return err
		}
	}
}

// awaitSpace returns once m may be stored.
func (w *Writer) awaitSpace(ctx context.Context, m *message) error {
	if w.space == nil || w.space.Check() == nil {
		w.spentWhileFull = 0
		return nil
	}
	w.spentWhileFull += m.size + messageOverhead
	if w.spentWhileFull <= fullStoreAllowance {
		return nil
	}
	return w.space.Await(ctx)
}

func (w *Writer) takePending() *message {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.pending
	w.pending = taken.successor(w.config.Epoch)
	w.pending.done = taken.done
	wait.Signal(w.room)
	return taken
}

// store appends m after the given sequence, and returns m's own.
func (w *Writer) store(ctx context.Context, m *message, after uint64) (uint64, error) {
	sequence, err := w.log.stream.Append(ctx, m.encode(w.log, w.config.TraceParent), after)
	if !errors.Is(err, jsio.ErrConflict) {
		return sequence, err
	}
	tail, err := w.log.tail(ctx)
	if err != nil {
		return 0, err
	}
	if tail.epoch == m.epoch && tail.last == m.last && tail.done == m.done {
		return tail.sequence, nil // It was stored; only the acknowledgement was lost.
	}
	return 0, ErrFenced
}
