// Package streaming is the turn log: a fenced writer that coalesces events
// into JetStream messages, and readers that resume at any event.
//
// A turn has one subject. Its writer numbers events from 1 without gaps, and stores each message by compare-and-swap on
// the one before it. Cursors are made from those numbers. The stream's sequence serves only to fence out an earlier
// writer.
package streaming

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
)

// Run names one turn's log. Both members must be valid subject tokens.
type Run struct {
	Tenant string
	ID     string
}

// tag is the part of an event id that names this log: the end of the run id, which is random.
func (r Run) tag() string {
	const tagLength = 12
	return r.ID[max(0, len(r.ID)-tagLength):]
}

// MaxShards bounds Config.Shards: one byte of a hash picks the shard.
const MaxShards = 256

// Config describes the streams behind a Log.
type Config struct {
	// Shards is the number of streams, at least 1. Reading one turn skips
	// over the others in its stream, so more shards make shorter scans. Every
	// process must use the same number, for as long as the data lives.
	Shards   int
	Replicas int
	// Space, if set, makes writers wait while the store is full.
	Space Space
}

// Space knows whether the store has room.
type Space interface {
	// Check returns an error while the store is full.
	Check() error
	// Await returns once the store has room, or with ctx's error.
	Await(ctx context.Context) error
}

// Log holds the logs of all turns.
type Log struct {
	conn   *nats.Conn
	shards []jsio.Stream
	space  Space

	mu    sync.Mutex
	feeds map[Run]*feed
	// feedCount is len(feeds), for use without the lock.
	feedCount atomic.Int64
}

// Open opens the log's streams, creating them if need be.
func Open(ctx context.Context, js jetstream.JetStream, config Config) (*Log, error) {
	if config.Shards < 1 || config.Shards > MaxShards {
		return nil, fmt.Errorf("the number of log shards must be from 1 to %d, not %d", MaxShards, config.Shards)
	}
	log := &Log{conn: js.Conn(), space: config.Space, feeds: map[Run]*feed{}}
	for shard := range config.Shards {
		subjects := subjectOf(shard, Run{"*", "*"})
		live := events.TurnSubject("{{wildcard(1)}}", "{{wildcard(2)}}")
		stream, err := jsio.Ensure(ctx, js, jetstream.StreamConfig{
			Name:        fmt.Sprintf("AGENTMESH_LOG_%d", shard),
			Description: "Turn logs. They are purged by the reconciler: MaxAge would eat the start of a long turn.",
			Subjects:    []string{subjects},
			Replicas:    config.Replicas,
			Discard:     jetstream.DiscardNew,
			AllowDirect: true,
			RePublish:   &jetstream.RePublish{Source: subjects, Destination: live},
		})
		if err != nil {
			return nil, err
		}
		log.shards = append(log.shards, stream)
	}
	return log, nil
}

func subjectOf(shard int, run Run) string {
	return fmt.Sprintf("agentmesh.log.%d.%s.%s", shard, run.Tenant, run.ID)
}

// turnLog is the stored side of one turn.
type turnLog struct {
	run     Run
	stream  jsio.Stream
	subject string
}

func (l *Log) of(run Run) turnLog {
	shard := int(sha256.Sum256([]byte(run.ID))[0]) % len(l.shards)
	return turnLog{run, l.shards[shard], subjectOf(shard, run)}
}

// tail returns the leader's last message. For an empty log it returns one that
// ends before the first event and has the sequence 0.
func (t turnLog) tail(ctx context.Context) (*message, error) {
	stored, err := t.stream.Last(ctx, t.subject)
	if errors.Is(err, jsio.ErrNoMessage) {
		return &message{}, nil
	}
	if err != nil {
		return nil, err
	}
	return decodeMessage(stored)
}

// finalTail is tail for a log that has probably ended. Nothing follows a terminal event, so any replica that has one
// can answer. That is cheaper than asking the leader, whose reply encodes the result's text in base64.
func (t turnLog) finalTail(ctx context.Context) (*message, error) {
	stored, err := t.stream.LastSince(ctx, t.subject, 1)
	if err != nil || stored.Header.Get(headerDone) == "" {
		return t.tail(ctx)
	}
	return decodeMessage(stored)
}

// FinalResult is a faster Result for a turn that is known to have ended.
func (l *Log) FinalResult(ctx context.Context, run Run) (*contract.Result, error) {
	return resultOf(l.of(run).finalTail(ctx))
}

func resultOf(tail *message, err error) (*contract.Result, error) {
	if err != nil {
		return nil, err
	}
	return tail.result()
}

// Result returns the outcome in a log's terminal event, or nil if it has none yet.
func (l *Log) Result(ctx context.Context, run Run) (*contract.Result, error) {
	return resultOf(l.of(run).tail(ctx))
}

// Abort ends the log of a turn that has no writer, and returns the turn's outcome. If the log has already ended, that
// is the earlier outcome. Any number of callers may race.
func (l *Log) Abort(ctx context.Context, run Run, result contract.Result) (*contract.Result, error) {
	log := l.of(run)
	for {
		tail, err := log.tail(ctx)
		if err != nil {
			return nil, err
		}
		if tail.done {
			return tail.result()
		}
		last := tail.successor(tail.epoch)
		last.add(run, contract.ResultEvent(result))
		last.done = true
		_, err = log.stream.Append(ctx, last.encode(log, ""), tail.sequence)
		if errors.Is(err, jsio.ErrConflict) {
			continue
		}
		if err != nil {
			return nil, err
		}
		return last.result()
	}
}

// Purge removes a turn's log.
func (l *Log) Purge(ctx context.Context, run Run) error {
	log := l.of(run)
	return log.stream.Purge(ctx, log.subject)
}

// Size returns the bytes of a log's events.
func (l *Log) Size(ctx context.Context, run Run) (int64, error) {
	tail, err := l.of(run).tail(ctx)
	if err != nil {
		return 0, err
	}
	return tail.total, nil
}
