package streaming

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The headers of a stored message.
const (
	headerFormat = "Agentmesh-Format"
	headerEpoch  = "Agentmesh-Epoch"
	headerLast   = "Agentmesh-Last"
	headerBytes  = "Agentmesh-Bytes"
	headerOffset = "Agentmesh-Offset"
	headerTitle  = "Agentmesh-Title-Event"
	headerDone   = "Agentmesh-Done"

	formatVersion = "1"
)

// message is one stored append: some events, and the writer's state after them.
// Readers share a decoded message and must not change it.
type message struct {
	sequence uint64
	// previous is the sequence of the log's previous message, or 0 if that is not known.
	previous uint64
	epoch    uint64
	events   []json.RawMessage
	// last is the number of the log's last event so far, also when events is empty.
	last uint64
	// size and total count the bytes of this message's events and of the whole log's.
	size, total int64
	// offset is the position in the provider's output from which the next writer continues.
	offset string
	done   bool
	// titleAt is the number of the log's last session.updated event so far, or 0.
	titleAt uint64
	// titleUntracked says that titleAt is not known, because the first release began the log.
	titleUntracked bool
	// seenAt is when a feed got it.
	seenAt time.Time
}

// before is the number of the event that precedes this message's events.
func (m *message) before() uint64 { return m.last - uint64(len(m.events)) }

// holds reports whether event n is in the message.
func (m *message) holds(n uint64) bool { return m.before() < n && n <= m.last }

// successor returns an empty message that continues from m.
func (m *message) successor(epoch uint64) *message {
	return &message{epoch: epoch, last: m.last, total: m.total, offset: m.offset, titleAt: m.titleAt, titleUntracked: m.titleUntracked}
}

func (m *message) add(run Run, event contract.Event) {
	m.last++
	if event.Type == contract.EventSessionUpdated {
		m.titleAt, m.titleUntracked = m.last, false
	}
	encoded := encodeEvent(contract.EventID(run.tag(), m.last), event)
	m.events = append(m.events, encoded)
	m.size += int64(len(encoded))
	m.total += int64(len(encoded))
}

// encodeEvent writes what jsonx.Marshal would. It avoids reflection, because every event passes through it.
func encodeEvent(id string, event contract.Event) []byte {
	encoded := make([]byte, 0, len(event.Type)+len(event.Data)+eventOverhead)
	encoded = jsonx.AppendString(append(encoded, `{"id":`...), id)
	encoded = jsonx.AppendString(append(encoded, `,"type":`...), event.Type)
	encoded = jsonx.AppendValue(append(encoded, `,"data":`...), event.Data)
	if event.Usage != nil {
		encoded = append(append(encoded, `,"usage":`...), jsonx.MustMarshal(event.Usage)...)
	}
	return append(encoded, '}')
}

// eventMark comes before each event of a message, and after the last. To JSON it is white space, and no encoded event
// contains it, so a reader can split a message without parsing it.
const eventMark = "\t"

func (m *message) appendData(to []byte) []byte {
	const punctuation = 32
	to = append(slices.Grow(to, int(m.size)+2*len(m.events)+punctuation), `{"events":[`...)
	for i, event := range m.events {
		if i > 0 {
			to = append(to, ',')
		}
		to = append(append(to, eventMark...), event...)
	}
	return append(to, eventMark+`]}`...)
}

// splitEvents returns the events of a stored message. It parses a message that has no marks, because released
// data has such messages: the format-1 fixture holds some.
func splitEvents(stored []byte) ([]json.RawMessage, error) {
	pieces := bytes.Split(stored, []byte(eventMark))
	if len(pieces) == 1 {
		var envelope struct {
			Data struct {
				Events []json.RawMessage `json:"events"`
			} `json:"data"`
		}
		err := jsonx.Unmarshal(stored, &envelope)
		return envelope.Data.Events, err
	}
	events := make([]json.RawMessage, len(pieces)-2)
	for i := range events {
		events[i] = slices.Clip(bytes.TrimSuffix(pieces[i+1], []byte(",")))
	}
	return events, nil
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
	envelope := events.New(events.TypeTurnEvents, nil)
	envelope.Subject, envelope.TraceParent = log.run.ID, traceParent
	msg := nats.NewMsg(log.subject)
	unclosed := bytes.TrimSuffix(envelope.Encode(), []byte("}"))
	msg.Data = append(m.appendData(append(unclosed, `,"data":`...)), '}')
	msg.Header.Set("Content-Type", events.StructuredContentType)
	msg.Header.Set(headerFormat, formatVersion)
	msg.Header.Set(headerEpoch, strconv.FormatUint(m.epoch, 10))
	msg.Header.Set(headerLast, strconv.FormatUint(m.last, 10))
	msg.Header.Set(headerBytes, strconv.FormatInt(m.total, 10))
	if m.offset != "" {
		msg.Header.Set(headerOffset, strconv.QuoteToASCII(m.offset))
	}
	if !m.titleUntracked {
		msg.Header.Set(headerTitle, strconv.FormatUint(m.titleAt, 10))
	}
	if m.done {
		msg.Header.Set(headerDone, "true")
	}
	return msg
}

func decodeMessage(stored jsio.Message) (*message, error) {
	if format := stored.Header.Get(headerFormat); format != formatVersion {
		return nil, fmt.Errorf("message %d on %s has the format %q, which this release cannot read",
			stored.Sequence, stored.Subject, format)
	}
	m := &message{sequence: stored.Sequence, size: int64(len(stored.Data)), done: stored.Header.Get(headerDone) != ""}
	m.previous, _ = strconv.ParseUint(stored.Header.Get(jetstream.ExpectedLastSubjSeqHeader), 10, 64)
	titleAt, titleErr := strconv.ParseUint(stored.Header.Get(headerTitle), 10, 64)
	m.titleAt, m.titleUntracked = titleAt, titleErr != nil
	var epochErr, lastErr, totalErr, offsetErr, eventsErr error
	m.events, eventsErr = splitEvents(stored.Data)
	m.epoch, epochErr = strconv.ParseUint(stored.Header.Get(headerEpoch), 10, 64)
	m.last, lastErr = strconv.ParseUint(stored.Header.Get(headerLast), 10, 64)
	m.total, totalErr = strconv.ParseInt(stored.Header.Get(headerBytes), 10, 64)
	if offset := stored.Header.Get(headerOffset); offset != "" {
		m.offset, offsetErr = strconv.Unquote(offset)
	}
	if err := errors.Join(epochErr, lastErr, totalErr, offsetErr, eventsErr); err != nil {
		return nil, fmt.Errorf("message %d on %s is malformed: %w", stored.Sequence, stored.Subject, err)
	}
	if m.last < uint64(len(m.events)) {
		return nil, fmt.Errorf("message %d on %s is malformed: it holds %d events and ends at event %d",
			stored.Sequence, stored.Subject, len(m.events), m.last)
	}
	return m, nil
}
