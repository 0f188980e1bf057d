// Package lifecycle stores the events that say what became of environments,
// turns and commands, and what agents have asked, and reads them back after a cursor.
//
// An event's id is "<topic>.<serial>". The topic is the id of an environment or a run, or "cmd_"
// and the hash of a command's id, or "ask_" and the hash of a request's. Each has its own subject.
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

// address is where the events of one topic are stored.
type address struct {
	tenant, topic string
	// live is the end of the subject, which the live subject keeps.
	live string
}

func (a address) subject() string { return subjectPrefix + a.tenant + "." + a.topic + "." + a.live }

// addressOf returns the address of a topic. A request's topic does not say which turn asked, so its address has a wildcard.
func addressOf(tenant, topic string) address {
	switch kind, _, _ := strings.Cut(topic, "_"); kind {
	case "env":
		return address{tenant, topic, "env." + topic}
	case "run":
		return address{tenant, topic, "turn." + topic}
	case "ask":
		return address{tenant, topic, "interaction.*"}
	default:
		return address{tenant, topic, "reply"}
	}
}

func commandAddress(tenant, commandID string) address {
	return addressOf(tenant, "cmd_"+kv.Hash(commandID))
}

func (a address) message(serial uint64, event events.Envelope) *nats.Msg {
	event.ID = a.topic + "." + strconv.FormatUint(serial, 10)
	msg := nats.NewMsg(a.subject())
	msg.Data = event.Encode()
	msg.Header.Set("Content-Type", events.StructuredContentType)
	msg.Header.Set(idHeader, event.ID)
	return msg
}

// PublishReply stores the reply to a command that nobody waited for. A second
// reply to the command received at the same instant, as after a redelivery, is dropped.
func (l *Log) PublishReply(ctx context.Context, tenant string, received time.Time, reply events.Envelope) error {
	msg := commandAddress(tenant, reply.CommandID).message(uint64(received.UnixNano()), reply)
	msg.Header.Set(jetstream.MsgIDHeader, tenant+"."+msg.Header.Get(idHeader))
	return l.stream.Publish(ctx, msg)
}

// Topic appends the events of one environment, turn or request, each once and in
// order, however many processes try to at the same time.
type Topic struct {
	log     *Log
	address address
	// about is the id of the environment or the run, which is the events' CloudEvent subject.
	about            string
	serial, sequence uint64
}

// Topic reads how far the events of an environment or a turn have got.
func (l *Log) Topic(ctx context.Context, tenant, id string) (*Topic, error) {
	topic := &Topic{log: l, address: addressOf(tenant, id), about: id}
	return topic, topic.refresh(ctx)
}

// RequestTopic reads whether an agent's request has its one event.
func (l *Log) RequestTopic(ctx context.Context, tenant, runID, requestID string) (*Topic, error) {
	topic := &Topic{log: l, address: address{tenant, "ask_" + kv.Hash(runID, requestID), "interaction." + runID}, about: runID}
	return topic, topic.refresh(ctx)
}

func (t *Topic) refresh(ctx context.Context) error {
	last, err := t.log.stream.Last(ctx, t.address.subject())
	if errors.Is(err, jsio.ErrNoMessage) {
		t.sequence = 0
		return nil
	}
	if err != nil {
		return err
	}
	t.sequence = last.Sequence
	if t.serial, err = strconv.ParseUint(strings.TrimPrefix(last.Header.Get(idHeader), t.address.topic+"."), 10, 64); err != nil {
		return fmt.Errorf("lifecycle event %d has a malformed id: %w", last.Sequence, err)
	}
	return nil
}

// Published returns the serial number of the last event, or 0.
func (t *Topic) Published() uint64 { return t.serial }

// Publish stores an event, unless one with its serial number or a later is stored.
func (t *Topic) Publish(ctx context.Context, serial uint64, event events.Envelope) error {
	event.Subject = t.about
	for t.serial < serial {
		sequence, err := t.log.stream.Append(ctx, t.address.message(serial, event), t.sequence)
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
