package streaming

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/jsio"
	"github.com/agentmesh/agentmesh/internal/jsonx"
)

// The headers of a stored message.
const (
	headerFormat = "Agentmesh-Format"
	headerEpoch  = "Agentmesh-Epoch"
	headerLast   = "Agentmesh-Last"
	headerBytes  = "Agentmesh-Bytes"
	headerOffset = "Agentmesh-Offset"
	headerDone   = "Agentmesh-Done"

	formatVersion = "1"
)

// message is one stored append: some events, and the writer's state after them.
// Readers share a decoded message and must not change it.
type message struct {
	sequence uint64
	epoch    uint64
	events   []json.RawMessage
	// last is the number of the log's last event so far, also when events is empty.
	last uint64
	// size and total count the bytes of this message's events and of the whole log's.
	size, total int64
	// offset is where in the provider's output the next writer goes on.
	offset string
	done   bool
}

type messageData struct {
	Events []json.RawMessage `json:"events"`
}

// before is the number of the event that precedes this message's events.
func (m *message) before() uint64 { return m.last - uint64(len(m.events)) }

// holds reports whether event n is in the message.
func (m *message) holds(n uint64) bool { return m.before() < n && n <= m.last }

// successor returns an empty message that continues from m.
func (m *message) successor(epoch uint64) *message {
	return &message{epoch: epoch, last: m.last, total: m.total, offset: m.offset}
}

func (m *message) add(run Run, event contract.Event) {
	m.last++
	event.ID = contract.EventID(run.tag(), m.last)
	encoded := jsonx.MustMarshal(event)
	m.events = append(m.events, encoded)
	m.size += int64(len(encoded))
	m.total += int64(len(encoded))
}

func (m *message) result() (*contract.Result, error) {
	if !m.done || len(m.events) == 0 {
		return nil, nil
	}
	var event contract.Event
	if err := jsonx.Unmarshal(m.events[len(m.events)-1], &event); err != nil {
		return nil, err
	}
	result, ok := event.Result()
	if !ok {
		return nil, fmt.Errorf("the log ends in event %s, which is not a result", event.ID)
	}
	return &result, nil
}

func (m *message) encode(log turnLog, traceParent string) *nats.Msg {
	envelope := events.New(events.TypeTurnEvents, jsonx.MustMarshal(messageData{m.events}))
	envelope.Subject, envelope.TraceParent = log.run.ID, traceParent
	msg := nats.NewMsg(log.subject)
	msg.Data = envelope.Encode()
	msg.Header.Set("Content-Type", events.StructuredContentType)
	msg.Header.Set(headerFormat, formatVersion)
	msg.Header.Set(headerEpoch, strconv.FormatUint(m.epoch, 10))
	msg.Header.Set(headerLast, strconv.FormatUint(m.last, 10))
	msg.Header.Set(headerBytes, strconv.FormatInt(m.total, 10))
	if m.offset != "" {
		msg.Header.Set(headerOffset, strconv.QuoteToASCII(m.offset))
	}
	if m.done {
		msg.Header.Set(headerDone, "true")
	}
	return msg
}

func decodeMessage(stored jsio.Message) (*message, error) {
	if format := stored.Header.Get(headerFormat); format != formatVersion {
		return nil, fmt.Errorf("message %d on %s has the format %q, which this release cannot read", stored.Sequence, stored.Subject, format)
	}
	m := &message{sequence: stored.Sequence, size: int64(len(stored.Data)), done: stored.Header.Get(headerDone) != ""}
	var envelope struct {
		Data messageData `json:"data"`
	}
	var epochErr, lastErr, totalErr, offsetErr error
	m.epoch, epochErr = strconv.ParseUint(stored.Header.Get(headerEpoch), 10, 64)
	m.last, lastErr = strconv.ParseUint(stored.Header.Get(headerLast), 10, 64)
	m.total, totalErr = strconv.ParseInt(stored.Header.Get(headerBytes), 10, 64)
	if offset := stored.Header.Get(headerOffset); offset != "" {
		m.offset, offsetErr = strconv.Unquote(offset)
	}
	if err := errors.Join(epochErr, lastErr, totalErr, offsetErr, jsonx.Unmarshal(stored.Data, &envelope)); err != nil {
		return nil, fmt.Errorf("message %d on %s is malformed: %w", stored.Sequence, stored.Subject, err)
	}
	if m.events = envelope.Data.Events; m.last < uint64(len(m.events)) {
		return nil, fmt.Errorf("message %d on %s is malformed: it holds %d events and ends at event %d", stored.Sequence, stored.Subject, len(m.events), m.last)
	}
	return m, nil
}
