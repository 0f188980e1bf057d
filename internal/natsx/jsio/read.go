package jsio

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// maxBatchBytes ends a batch, and so bounds what one reader holds in memory.
const maxBatchBytes = 512 << 10

type getRequest struct {
	Sequence  uint64    `json:"seq,omitzero"`
	LastFor   string    `json:"last_by_subj,omitzero"`
	NextFor   string    `json:"next_by_subj,omitzero"`
	Batch     int       `json:"batch,omitzero"`
	MaxBytes  int       `json:"max_bytes,omitzero"`
	StartTime time.Time `json:"start_time,omitzero"`
}

// Last asks the leader for the last message that matches filter.
func (s Stream) Last(ctx context.Context, filter string) (Message, error) {
	return s.askLeader(ctx, getRequest{LastFor: filter})
}

// LastSince is a cheaper Last for a subject that is known to have reached a sequence. Any replica that has got that far
// answers in place of the leader, and may miss what came later.
func (s Stream) LastSince(ctx context.Context, subject string, known uint64) (Message, error) {
	if message, ok := s.askReplicaForOne(ctx, s.name+"."+subject, nil); ok && message.Sequence >= known {
		return message, nil
	}
	return s.Last(ctx, subject)
}

// Only returns the message of a subject that is written once, from any replica that has it. It suits large messages:
// it waits longer than LastSince before it asks the leader to send the message as well.
func (s Stream) Only(ctx context.Context, subject string) (Message, error) {
	leave, err := enterShare(ctx)
	if err != nil {
		return Message{}, err
	}
	message, ok := s.directGet(ctx, s.name+"."+subject, nil, attemptTimeout)
	leave()
	if ok {
		return message, nil
	}
	return s.Last(ctx, subject)
}

// askReplicaForOne makes a direct get. It gives no reason for a failure, because only the leader can say that there is
// no message.
func (s Stream) askReplicaForOne(ctx context.Context, target string, request []byte) (_ Message, ok bool) {
	return s.directGet(ctx, target, request, replicaTimeout)
}

func (s Stream) directGet(ctx context.Context, target string, request []byte, timeout time.Duration) (_ Message, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := s.js.Conn().RequestWithContext(ctx, "$JS.API.DIRECT.GET."+target, request)
	if err != nil {
		return Message{}, false
	}
	return directMessage(reply)
}

// directMessage returns the message in a reply to a direct get, if the reply is not a status.
func directMessage(reply *nats.Msg) (_ Message, ok bool) {
	sequence, err := strconv.ParseUint(reply.Header.Get(jetstream.SequenceHeader), 10, 64)
	message := Message{
		Subject: reply.Header.Get(jetstream.SubjectHeader), Sequence: sequence, Header: reply.Header, Data: reply.Data,
	}
	message.Expires = expiry(reply.Header, reply.Header.Get(jetstream.TimeStampHeaer))
	return message, err == nil
}

// expiry returns the end of a message's TTL, or the zero time if it has none.
func expiry(header nats.Header, storedAt string) time.Time {
	text := header.Get(jetstream.MsgTTLHeader)
	if text == "" {
		return time.Time{}
	}
	ttl, ttlErr := time.ParseDuration(text)
	stored, storedErr := time.Parse(time.RFC3339Nano, storedAt)
	if ttlErr != nil || storedErr != nil {
		return time.Time{}
	}
	return stored.Add(ttl)
}

// replicaTimeout is short, because the leader can be asked in place of a replica that is frozen.
const replicaTimeout = 250 * time.Millisecond

// Next asks the leader for the first message that matches filter at or after a sequence.
func (s Stream) Next(ctx context.Context, filter string, from uint64) (Message, error) {
	return s.askLeader(ctx, getRequest{NextFor: filter, Sequence: from})
}

func (s Stream) askLeader(ctx context.Context, request getRequest) (Message, error) {
	var reply struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Subject  string `json:"subject"`
			Sequence uint64 `json:"seq"`
			Header   []byte `json:"hdrs"`
			Data     []byte `json:"data"`
			Time     string `json:"time"`
		} `json:"message"`
	}
	err := retry(ctx, callTimeout, attemptTimeout, func(ctx context.Context) error {
		response, err := s.js.Conn().RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+s.name, jsonx.MustMarshal(request))
		if err != nil {
			return err
		}
		reply.Error = nil
		if err := jsonx.Unmarshal(response.Data, &reply); err != nil {
			return err
		}
		if reply.Error != nil {
			return reply.Error
		}
		return nil
	})
	if codeOf(err) == jetstream.JSErrCodeMessageNotFound {
		return Message{}, ErrNoMessage
	}
	message := Message{Subject: reply.Message.Subject, Sequence: reply.Message.Sequence, Data: reply.Message.Data}
	if err == nil && len(reply.Message.Header) > 0 {
		message.Header, err = nats.DecodeHeadersMsg(reply.Message.Header)
		message.Expires = expiry(message.Header, reply.Message.Time)
	}
	return message, err
}

// Batch returns up to limit consecutive messages that match filter, at or
// after a sequence. It may return fewer than there are, but returns none only
// if the leader has none: a replica that lags can shorten a batch, never end a
// read early.
func (s Stream) Batch(ctx context.Context, filter string, from uint64, limit int) ([]Message, error) {
	batch := s.askReplica(ctx, getRequest{NextFor: filter, Sequence: from, Batch: limit, MaxBytes: maxBatchBytes})
	if len(batch) > 0 {
		return batch, nil
	}
	message, err := s.Next(ctx, filter, from)
	if errors.Is(err, ErrNoMessage) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return []Message{message}, nil
}

// askReplica returns as much of a batched direct get as arrives intact.
func (s Stream) askReplica(ctx context.Context, request getRequest) (batch []Message) {
	conn := s.js.Conn()
	replies := make(chan *nats.Msg, request.Batch+1) // The batch and its end marker.
	inbox, err := conn.ChanSubscribe(conn.NewInbox(), replies)
	if err != nil {
		return nil
	}
	defer inbox.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	if conn.PublishRequest("$JS.API.DIRECT.GET."+s.name, inbox.Subject, jsonx.MustMarshal(request)) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	var previous uint64
	for {
		select {
		case <-ctx.Done():
			return batch
		case reply := <-replies:
			message, ok := directMessage(reply)
			// Each reply names the one before it, which exposes one lost on the way.
			if !ok || reply.Header.Get(jetstream.LastSequenceHeader) != strconv.FormatUint(previous, 10) {
				return batch
			}
			previous = message.Sequence
			batch = append(batch, message)
		}
	}
}

// Scan yields every message that matches filter, at or after a sequence. It stops after an error.
func (s Stream) Scan(ctx context.Context, filter string, from uint64) iter.Seq2[Message, error] {
	const batchSize = 256
	return func(yield func(Message, error) bool) {
		from := from // Each iteration over the result starts from the beginning.
		for {
			batch, err := s.Batch(ctx, filter, from, batchSize)
			if err != nil {
				yield(Message{}, err)
				return
			}
			if len(batch) == 0 {
				return
			}
			for _, message := range batch {
				if !yield(message, nil) {
					return
				}
				from = message.Sequence + 1
			}
		}
	}
}

// Browse is Scan for a caller that is likely to stop within a page. It reads the first messages singly,
// because for a batch the server counts every match that remains, and holds up the stream's writes meanwhile.
func (s Stream) Browse(ctx context.Context, filter string, from uint64) iter.Seq2[Message, error] {
	const singly = 128
	return func(yield func(Message, error) bool) {
		from := from
		for range singly {
			message, answered := s.askReplicaForOne(ctx, s.name, jsonx.MustMarshal(getRequest{NextFor: filter, Sequence: from}))
			if !answered {
				var err error
				message, err = s.Next(ctx, filter, from)
				if errors.Is(err, ErrNoMessage) {
					return
				}
				if err != nil {
					yield(message, err)
					return
				}
			}
			if !yield(message, nil) {
				return
			}
			from = message.Sequence + 1
			if !answered {
				break // A replica lags or is frozen. Batches need fewer requests, and so wait for it less often.
			}
		}
		s.Scan(ctx, filter, from)(yield)
	}
}
