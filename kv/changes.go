package kv

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

// anchorKey is written once, and keeps the server from losing writes that a queue has not yet acknowledged.
//
// While a consumer has yet to acknowledge a stream's first message, a rollup of one message that it holds moves its floor of
// acknowledgements past all the earlier ones, which are then never delivered again (nats-server 2.15, consumer.purge).
// A queue acknowledges the anchor before any later write, and from then on the first message is always behind it.
const anchorKey = "anchor"

// Changes is a queue of the latest write of each of some keys. Any number of processes can serve it side by side.
type Changes struct {
	queue  *jsio.Queue
	prefix string
}

// Change is one write of a key.
type Change struct {
	Key      string
	Revision uint64
	// At is when it was stored, by the server's clock.
	At time.Time
	// Repeated says that it has been handed out before.
	Repeated bool
	// Backlog is how many later writes are waiting.
	Backlog uint64
}

// Changes returns the named queue of the keys that match some wildcards.
// If a process dies with a write in hand, another gets that write after ackWait.
func (b *Bucket) Changes(ctx context.Context, name string, ackWait time.Duration, filters ...string) (*Changes, error) {
	if err := b.Insert(ctx, anchorKey, []byte("1")); err != nil {
		return nil, err
	}
	config := jetstream.ConsumerConfig{Durable: name, AckWait: ackWait, HeadersOnly: true, FilterSubjects: []string{b.prefix + anchorKey}}
	for _, filter := range filters {
		config.FilterSubjects = append(config.FilterSubjects, b.prefix+filter)
	}
	queue, err := b.stream.Queue(ctx, config)
	return &Changes{queue: queue, prefix: b.prefix}, err
}

// Serve handles up to slots writes at once, until ctx ends. After an error a write is handed out again, unless it has been replaced.
func (c *Changes) Serve(ctx context.Context, slots int, handle func(context.Context, Change) error) {
	c.queue.Serve(ctx, slots, func(ctx context.Context, msg jetstream.Msg) error {
		key := strings.TrimPrefix(msg.Subject(), c.prefix)
		if key == anchorKey {
			return nil
		}
		write, err := msg.Metadata()
		if err != nil {
			return err
		}
		return handle(ctx, Change{
			Key: key, Revision: write.Sequence.Stream, At: write.Timestamp, Repeated: write.NumDelivered > 1, Backlog: write.NumPending,
		})
	})
}
