// Package lifecycle stores the events that say what became of environments,
// turns and commands, and reads them back after a cursor.
//
// An event's id is "<topic>.<serial>". The topic is the id of an environment
// or a run, or "cmd_" and the hash of a command's id; each has its own subject.
// So an id seen on any transport, the live subjects too, leads back to its
// place in the stream and serves as a cursor.
package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/kv"
)

// DefaultRetention is how long lifecycle events are kept by default.
const DefaultRetention = 24 * time.Hour

const (
	subjectPrefix = "agentmesh.event."
	idHeader      = "Agentmesh-Event-Id"
)

// Log holds every tenant's lifecycle events.
type Log struct {
	conn      *nats.Conn
	stream    jsio.Stream
	retention atomic.Int64
}

// Open opens the log's stream, creating it if need be.
func Open(ctx context.Context, js jetstream.JetStream, replicas int) (*Log, error) {
	stream, err := jsio.Ensure(ctx, js, jetstream.StreamConfig{
		Name:        "AGENTMESH_EVENTS",
		Description: "Lifecycle events",
		Subjects:    []string{subjectPrefix + ">"},
		Replicas:    replicas,
		MaxAge:      DefaultRetention,
		Duplicates:  10 * time.Minute,
		AllowDirect: true,
		RePublish:   &jetstream.RePublish{Source: subjectPrefix + "*.*.>", Destination: events.LifecycleSubject("{{wildcard(1)}}", ">")},
	})
	return &Log{conn: js.Conn(), stream: stream}, err
}

// Retain sets how long events are kept.
func (l *Log) Retain(ctx context.Context, retention time.Duration) error {
	l.retention.Store(int64(retention))
	return l.stream.Configure(ctx, func(config *jetstream.StreamConfig) bool {
		if config.MaxAge == retention {
			return false
		}
		config.MaxAge, config.Duplicates = retention, min(retention, config.Duplicates)
		return true
	})
}

// Keeps reports whether an event of that time would still be kept.
func (l *Log) Keeps(at time.Time) bool {
	return time.Since(at) <= cmp.Or(time.Duration(l.retention.Load()), DefaultRetention)
}

// subjectOf ends in the tokens that the live subject keeps.
func subjectOf(tenant, topic string) string {
	live := "reply"
	if strings.HasPrefix(topic, "env_") {
		live = "env." + topic
	} else if strings.HasPrefix(topic, "run_") {
		live = "turn." + topic
	}
	return subjectPrefix + tenant + "." + topic + "." + live
}

func commandTopic(commandID string) string { return "cmd_" + kv.Hash(commandID) }

func message(tenant, topic string, serial uint64, event events.Envelope) *nats.Msg {
	event.ID = topic + "." + strconv.FormatUint(serial, 10)
	msg := nats.NewMsg(subjectOf(tenant, topic))
	msg.Data = event.Encode()
	msg.Header.Set("Content-Type", events.StructuredContentType)
	msg.Header.Set(idHeader, event.ID)
	return msg
}

// PublishReply stores the reply to a command that nobody waited for. A second
// reply to the command received at the same instant, as after a redelivery, is dropped.
func (l *Log) PublishReply(ctx context.Context, tenant string, received time.Time, reply events.Envelope) error {
	msg := message(tenant, commandTopic(reply.CommandID), uint64(received.UnixNano()), reply)
	msg.Header.Set(jetstream.MsgIDHeader, tenant+"."+msg.Header.Get(idHeader))
	return l.stream.Publish(ctx, msg)
}

// Topic appends the status events of one environment or turn, each once and in
// order, however many processes try to at the same time.
type Topic struct {
	log              *Log
	tenant, id       string
	serial, sequence uint64
}

// Topic reads how far the events of an environment or a turn have got.
func (l *Log) Topic(ctx context.Context, tenant, id string) (*Topic, error) {
	topic := &Topic{log: l, tenant: tenant, id: id}
	return topic, topic.refresh(ctx)
}

func (t *Topic) refresh(ctx context.Context) error {
	last, err := t.log.stream.Last(ctx, subjectOf(t.tenant, t.id))
	if errors.Is(err, jsio.ErrNoMessage) {
		t.sequence = 0
		return nil
	}
	if err != nil {
		return err
	}
	t.sequence = last.Sequence
	if t.serial, err = strconv.ParseUint(strings.TrimPrefix(last.Header.Get(idHeader), t.id+"."), 10, 64); err != nil {
		return fmt.Errorf("lifecycle event %d has a malformed id: %w", last.Sequence, err)
	}
	return nil
}

// Published returns the serial number of the last event, or 0.
func (t *Topic) Published() uint64 { return t.serial }

// Publish stores an event, unless one with its serial number or a later is stored.
func (t *Topic) Publish(ctx context.Context, serial uint64, event events.Envelope) error {
	event.Subject = t.id
	for t.serial < serial {
		sequence, err := t.log.stream.Append(ctx, message(t.tenant, t.id, serial, event), t.sequence)
		if err == nil {
			t.serial, t.sequence = serial, sequence
		} else if errors.Is(err, jsio.ErrConflict) {
			err = t.refresh(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
