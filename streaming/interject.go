package streaming

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
)

// Interject stores one event for a writer that has been closed, and leaves the provider's offset as it is.
// It fails if another append comes between, and with ErrFenced or ErrEnded if it comes too late.
func (l *Log) Interject(ctx context.Context, run Run, config WriterConfig, event contract.Event) error {
	log := l.of(run)
	tail, err := log.tail(ctx)
	switch {
	case err != nil:
		return err
	case tail.done:
		return ErrEnded
	case tail.epoch != config.Epoch:
		return ErrFenced
	}
	next := tail.successor(config.Epoch)
	next.add(run, event)
	_, err = log.stream.Append(ctx, next.encode(log, config.TraceParent), tail.sequence)
	return err
}
