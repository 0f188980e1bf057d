package acp

import (
	"fmt"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
)

const (
	// maxOutputWarnings bounds the warnings about one agent's malformed output.
	maxOutputWarnings = 10
	// eventsAtOnce is as many events as are sure to fit in one message of the log.
	eventsAtOnce = 4
)

// recorder writes a turn's events to its log, and leaves out those that an earlier worker has stored.
type recorder struct {
	emit agents.Emit
	// at is how far the log has got.
	at position
	// read counts the items that this worker has read, and so is the number of the current one.
	read int
	// events are those of the current item.
	events         []contract.Event
	outputWarnings int
}

// replaying reports whether an earlier worker has already handled the current item.
func (r *recorder) replaying() bool { return r.read <= r.at.Items }

// beginItem moves on to the next item.
func (r *recorder) beginItem() {
	r.read++
	r.events = r.events[:0]
}

// endItem stores those of the current item's events that the log lacks. The item's other effects must have been
// carried out before: they are safe to repeat, but the next worker skips them once the position is stored.
func (r *recorder) endItem() error {
	if r.replaying() {
		return nil
	}
	unstored := r.events[min(r.at.Events, len(r.events)):]
	for len(unstored) > eventsAtOnce {
		r.at.Events += eventsAtOnce
		if err := r.store(slices.Clone(unstored[:eventsAtOnce])...); err != nil {
			return err
		}
		unstored = unstored[eventsAtOnce:]
	}
	r.at.Items, r.at.Events = r.read, 0
	if len(unstored) == 0 {
		return nil
	}
	return r.store(slices.Clone(unstored)...)
}

// store writes events to the log at once, together with the position.
func (r *recorder) store(events ...contract.Event) error { return r.emit(r.at.String(), events...) }

// add adds events to those of the current item.
func (r *recorder) add(events ...contract.Event) { r.events = append(r.events, events...) }

func (r *recorder) warn(code, format string, args ...any) {
	r.add(contract.WarningEvent(contract.Warning{Code: code, Message: fmt.Sprintf(format, args...)}))
}

// warnOfOutput warns that the agent printed something unusable, up to maxOutputWarnings times.
func (r *recorder) warnOfOutput(format string, args ...any) {
	r.outputWarnings++
	if r.outputWarnings <= maxOutputWarnings {
		r.warn(contract.WarningAgentOutput, format, args...)
	}
}
