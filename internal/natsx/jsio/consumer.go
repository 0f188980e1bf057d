package jsio

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/app/telemetry"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// ErrLater asks for a message to be delivered again, without anything being wrong.
var ErrLater = errors.New("not yet")

// Later is ErrLater for a message that can wait longer than the usual pause.
type Later time.Duration

func (Later) Error() string { return ErrLater.Error() }

// Unwrap returns ErrLater.
func (Later) Unwrap() error { return ErrLater }

// Handler processes one message. Returning nil removes the message from the
// queue; any error has it delivered again after a pause.
type Handler func(ctx context.Context, msg jetstream.Msg) error

// Queue is a durable pull consumer that any number of processes share.
type Queue struct {
	consumer jetstream.Consumer
	stream   Stream
	name     string
	ackWait  time.Duration
	taken    slotCount
	// Healthy, if set, must be true for the queue to keep holding its messages.
	Healthy func() bool
	// Drain is how long handlers may go on once the queue is told to stop.
	Drain time.Duration
}

// Queue creates or updates a durable consumer. A message whose holder falls
// silent for config.AckWait goes to another, however often that happens.
func (s Stream) Queue(ctx context.Context, config jetstream.ConsumerConfig) (*Queue, error) {
	config.AckPolicy, config.MaxDeliver, config.MaxAckPending = jetstream.AckExplicitPolicy, -1, -1
	queue := &Queue{stream: s, name: config.Durable, ackWait: config.AckWait, taken: newSlotCount()}
	err := Setup(ctx, onKnownStream(func(ctx context.Context) (err error) {
		queue.consumer, err = s.js.CreateOrUpdateConsumer(ctx, s.name, config)
		return err
	}))
	if err != nil {
		return nil, fmt.Errorf("create consumer %s: %w", config.Durable, err)
	}
	return queue, nil
}

// Serve handles up to slots messages at once until ctx ends, then waits for
// its handlers. It asks only for as many messages as it has free slots, because
// the acknowledgement timer also runs for messages that wait in a buffer.
func (q *Queue) Serve(ctx context.Context, slots int, handle Handler) {
	work, cancel := wait.Outlive(ctx, q.Drain)
	defer cancel()
	var handlers sync.WaitGroup
	defer handlers.Wait()
	stopReporting := wait.Every(ctx, reportPeriod, q.report)
	defer stopReporting()
	backoff := wait.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for ctx.Err() == nil {
		reserved := q.taken.reserve(ctx, slots, maxPull)
		if reserved == 0 {
			return
		}
		err := q.pull(ctx, reserved, func(msg jetstream.Msg) {
			reserved--
			backoff.Reset()
			handlers.Go(func() {
				defer q.taken.add(-1)
				q.process(work, msg, handle)
			})
		})
		q.taken.add(-reserved)
		if err != nil && backoff.Wait(ctx) == nil {
			zerolog.Ctx(ctx).Debug().Err(err).Str("consumer", q.name).Msg("pull failed")
		}
	}
}

// Lend frees the slot of a handler that is only waiting. The handler gets it back at once when it calls reclaim, even if all
// slots are taken by then. The queue then takes no message until it is within its slots again.
func (q *Queue) Lend() (reclaim func()) {
	q.taken.add(-1)
	return func() { q.taken.add(1) }
}

// maxPull bounds what one process can take of a backlog before the others have had a turn.
const maxPull = 16

const reportPeriod = 15 * time.Second

func (q *Queue) report(ctx context.Context) {
	if waiting, _, err := q.Backlog(ctx); err == nil {
		telemetry.QueueWaiting.WithLabelValues(q.stream.name + "/" + q.name).Set(float64(waiting))
	}
}

// Backlog returns how many messages are yet to be delivered, and the stream sequence at which they begin.
func (q *Queue) Backlog(ctx context.Context) (waiting, from uint64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	// The queue's own handle is not safe for this while it fetches.
	consumer, err := q.stream.js.Consumer(ctx, q.stream.name, q.name)
	if err != nil {
		return 0, 0, err
	}
	return consumer.CachedInfo().NumPending, consumer.CachedInfo().Delivered.Stream + 1, nil
}

// pull passes messages to receive as they come, until it has had count of them or the pull times out.
func (q *Queue) pull(ctx context.Context, count int, receive func(jetstream.Msg)) error {
	// A cluster can lose a pull; the heartbeat notices that within two beats.
	const pullTimeout, heartbeat = 10 * time.Second, time.Second
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	batch, err := q.consumer.Fetch(count, jetstream.FetchContext(ctx), jetstream.FetchHeartbeat(heartbeat))
	if err != nil {
		return err
	}
	for msg := range batch.Messages() {
		receive(msg)
	}
	return batch.Error()
}

func (q *Queue) process(ctx context.Context, msg jetstream.Msg, handle Handler) {
	stop := wait.Every(ctx, q.ackWait/3, func(context.Context) {
		if q.Healthy == nil || q.Healthy() {
			_ = msg.InProgress()
		}
	})
	err := handle(ctx, msg)
	stop()

	// A lost acknowledgement only causes a redelivery, which handlers expect.
	switch {
	case err == nil:
		_ = msg.Ack()
	case ctx.Err() != nil:
		_ = msg.Nak()
	default:
		if !errors.Is(err, ErrLater) {
			zerolog.Ctx(ctx).Warn().Err(err).Str("subject", msg.Subject()).Msg("job failed and will be tried again")
		}
		later, _ := errors.AsType[Later](err)
		_ = msg.NakWithDelay(max(time.Duration(later), min(time.Second, q.ackWait)))
	}
}
