package streaming

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// catchUpBatch is how many stored messages a reader asks for at once.
const catchUpBatch = 256

// Expired is the error for reading a log that retention has removed.
func Expired(runID string) error {
	const message = "the turn's log is past its retention; turn.get still has its status"
	return contract.Errorf(contract.CursorExpired, message).WithRun(runID)
}

func invalidCursor(run Run) error {
	const message = "lastEventId is not the id of an event in this turn's log; " +
		"pass an id as it was received, or none to read from the start"
	return contract.Errorf(contract.CursorInvalid, message).WithField("lastEventId").WithRun(run.ID)
}

// Reader delivers a turn's events in order, each once, stored and then live.
// It reads only when asked, so a slow caller costs no memory and delays nobody.
// It is not safe for concurrent use.
type Reader struct {
	owner *Log
	log   turnLog
	feed  *feed
	// cursor is the number of the last event delivered.
	cursor uint64
	// from is a stream sequence at or before the message that holds the next
	// event; 0 until that has been looked for.
	from    uint64
	backlog []*message
}

// NewReader reads the events after lastEventID, or all of them if it is empty.
// An id that is not of this log is contract.CursorInvalid. The reader must be closed.
func (l *Log) NewReader(ctx context.Context, run Run, lastEventID string) (*Reader, error) {
	return l.newReader(ctx, run, lastEventID, turnLog.tail)
}

// Replay is a faster NewReader for a turn that is known to have ended.
func (l *Log) Replay(ctx context.Context, run Run, lastEventID string) (*Reader, error) {
	return l.newReader(ctx, run, lastEventID, turnLog.finalTail)
}

// tailReader is turnLog.tail or turnLog.finalTail.
type tailReader func(turnLog, context.Context) (*message, error)

func (l *Log) newReader(ctx context.Context, run Run, lastEventID string, tailOf tailReader) (*Reader, error) {
	r := &Reader{owner: l, log: l.of(run), from: 1}
	if lastEventID != "" {
		tag, n, ok := contract.ParseEventID(lastEventID)
		if !ok || tag != run.tag() {
			return nil, invalidCursor(run)
		}
		r.cursor, r.from = n, 0
	}
	// Subscribe before reading the tail, so that nothing falls between the two.
	var err error
	if r.feed, err = l.join(run); err != nil {
		return nil, err
	}
	tail, err := tailOf(r.log, ctx)
	if err == nil && r.cursor > tail.last {
		err = invalidCursor(run)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	r.feed.add(tail)
	return r, nil
}

// Close releases the reader.
func (r *Reader) Close() { r.owner.leave(r.log.run, r.feed) }

// Done reports whether the terminal event has been delivered.
func (r *Reader) Done() bool {
	latest := r.feed.view(0).latest
	return latest.done && latest.last == r.cursor
}

// Await returns once Next would return without waiting. It reads no events.
func (r *Reader) Await(ctx context.Context) error {
	for {
		view := r.feed.view(r.cursor + 1)
		if r.cursor != view.latest.last || view.latest.done {
			return nil
		}
		if err := r.awaitChange(ctx, view, time.Until(view.checkAt)); err != nil {
			return err
		}
	}
}

func (r *Reader) awaitChange(ctx context.Context, view feedView, timeout time.Duration) error {
	if err := wait.For(ctx, view.changed, min(timeout, time.Until(view.checkAt))); err != nil {
		return err
	}
	return r.feed.checkTail(ctx, r.log)
}

// Shed frees the messages that the reader has read ahead. Call it when the reader will be idle for a while.
func (r *Reader) Shed() { r.backlog = nil }

// IDs returns the ids of the events in the page that Next last returned.
func (r *Reader) IDs(page contract.EventPage) []string {
	ids := make([]string, len(page.Events))
	for i := range ids {
		ids[i] = contract.EventID(r.log.run.tag(), r.cursor-uint64(len(ids)-1-i))
	}
	return ids
}

// Next returns up to limit events, which fit in one reply. While there are none
// it waits for up to timeout, and then returns an empty page.
func (r *Reader) Next(ctx context.Context, limit int, timeout time.Duration) (contract.EventPage, error) {
	var page contract.EventPage
	deadline := time.Now().Add(timeout)
	room := contract.MaxPayloadBytes
	for {
		view := r.feed.view(r.cursor + 1)
		if r.cursor == view.latest.last {
			page.Done = view.latest.done
			if page.Done || len(page.Events) > 0 || !time.Now().Before(deadline) {
				return page, nil
			}
			if err := r.awaitChange(ctx, view, time.Until(deadline)); err != nil {
				return page, err
			}
			continue
		}

		holder, err := r.holderOfNext(ctx, view)
		if err != nil && len(page.Events) > 0 {
			return page, nil // The cursor has passed these events; the next call meets the error again.
		}
		if err != nil {
			return page, err
		}
		r.from = holder.sequence
		for _, event := range holder.events[r.cursor-holder.before():] {
			room -= len(event) + len(",")
			if len(page.Events) == limit || (room < 0 && len(page.Events) > 0) {
				return page, nil
			}
			page.Events = append(page.Events, event)
			r.cursor++
		}
		r.from++
	}
}

// holderOfNext returns the message with the event after the cursor, which is known to be stored.
func (r *Reader) holderOfNext(ctx context.Context, view feedView) (*message, error) {
	if view.holder != nil {
		r.backlog = nil
		return view.holder, nil
	}
	if r.from == 0 {
		return r.search(ctx, view.latest)
	}
	for {
		for len(r.backlog) > 0 {
			m := r.backlog[0]
			if m.holds(r.cursor + 1) {
				return m, nil
			}
			if m.last > r.cursor {
				return nil, Expired(r.log.run.ID)
			}
			r.from, r.backlog = m.sequence+1, r.backlog[1:]
		}
		var err error
		if r.backlog, err = r.fetch(ctx, r.from, catchUpBatch); err != nil {
			return nil, err
		}
	}
}

// search bisects the stream for the message with the event after the cursor,
// so that resuming late in a long turn does not read its beginning.
func (r *Reader) search(ctx context.Context, after *message) (*message, error) {
	// Most readers have missed little, so first step back from the end, through each message's predecessor.
	const stepsBack = 3
	for step := 0; step < stepsBack && after.previous != 0; step++ {
		found, err := r.fetch(ctx, after.previous, 1)
		if err != nil {
			return nil, err
		}
		after = found[0]
		if after.holds(r.cursor + 1) {
			return after, nil
		}
	}
	low, high := uint64(1), after.sequence
	probe := low
	for low <= high {
		found, err := r.fetch(ctx, probe, 1)
		if err != nil {
			return nil, err
		}
		switch m := found[0]; {
		case m.holds(r.cursor + 1):
			return m, nil
		case m.last <= r.cursor:
			low = m.sequence + 1
		default:
			high = probe - 1
		}
		probe = low + (high-low)/2
	}
	return nil, Expired(r.log.run.ID)
}

// fetch returns the messages at or after a sequence. The caller knows that one was stored there, so if there is none
// the log has expired.
func (r *Reader) fetch(ctx context.Context, from uint64, limit int) ([]*message, error) {
	batch, err := r.log.stream.Batch(ctx, r.log.subject, from, limit)
	if err != nil {
		return nil, err
	}
	if len(batch) == 0 {
		return nil, Expired(r.log.run.ID)
	}
	messages := make([]*message, len(batch))
	for i, stored := range batch {
		if messages[i], err = decodeMessage(stored); err != nil {
			return nil, err
		}
	}
	return messages, nil
}
