package streaming

import (
	"context"

	"github.com/agentmesh/agentmesh/contract"
)

// Interject appends one event under the epoch of a writer that has been closed, and leaves the provider's offset as it
// is. It returns ErrFenced if the log has another epoch and ErrEnded if it has ended. It also fails if another append
// races with it.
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
