// Package jsio reads and writes JetStream streams in the ways that stay correct
// on a cluster. nats.go's own calls let any replica answer a read, and report
// a write in flight as a lost compare-and-swap.
package jsio

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// attemptTimeout is how long one request may go unanswered before it is resent.
	attemptTimeout = 2 * time.Second
	// callTimeout bounds a call with all its attempts. It outlasts an election.
	callTimeout = 15 * time.Second
	// setupTimeout bounds the creation of a stream or consumer on a cluster that is still forming.
	setupTimeout = 60 * time.Second
)

// JetStream error codes for which nats.go has no constant of their own.
const (
	codeAccountFull    jetstream.ErrorCode = 10002
	codeServerFull     jetstream.ErrorCode = 10023
	codeDisabled       jetstream.ErrorCode = 10076
	codeNoPeers        jetstream.ErrorCode = 10005
	codeNotAvailable   jetstream.ErrorCode = 10008
	codeWrongSequence  jetstream.ErrorCode = 10071
	codeStoreFailed    jetstream.ErrorCode = 10077
	codeStreamOffline  jetstream.ErrorCode = 10118
	codeIDInFlight     jetstream.ErrorCode = 10158
	codeWriteInFlight  jetstream.ErrorCode = 10164
	codeTooManyPending jetstream.ErrorCode = 10167
)

var (
	// ErrNoMessage means that the stream's leader has no such message.
	ErrNoMessage = errors.New("no such message")
	// ErrConflict means that the subject's last sequence was not the expected one.
	ErrConflict = errors.New("another write came first")
)

// Message is a stored message.
type Message struct {
	Subject  string
	Sequence uint64
	Header   nats.Header
	Data     []byte
	// Expires is when the server should remove a message that has a TTL, by the server's clock.
	Expires time.Time
}

// Stream is a handle on a stream. Its calls retry until they have an answer;
// if JetStream gives none in time, they fail with contract.Unavailable.
type Stream struct {
	js   jetstream.JetStream
	name string
}

// Bind returns a handle on a stream that exists.
func Bind(js jetstream.JetStream, name string) Stream { return Stream{js, name} }

// Ensure creates a stream unless one of its name exists. An existing stream
// keeps its configuration, so that an operator's changes survive restarts.
func Ensure(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) (Stream, error) {
	err := Setup(ctx, func(ctx context.Context) error {
		_, err := js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			_, err = js.CreateStream(ctx, config)
		}
		if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return nil // The node that was asked first had not heard of it.
		}
		return err
	})
	if err != nil {
		return Stream{}, fmt.Errorf("create stream %s: %w", config.Name, err)
	}
	return Bind(js, config.Name), nil
}

// Setup retries an idempotent administrative call while the cluster is not ready for it.
func Setup(ctx context.Context, call func(context.Context) error) error {
	return retry(ctx, setupTimeout, 2*attemptTimeout, call)
}

// onKnownStream wraps a call on a stream that is known to exist, so that "stream not found" is retried. A node that has
// yet to hear of a new stream gives that answer.
func onKnownStream(call func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		err := call(ctx)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return fmt.Errorf("%w (%w)", jetstream.ErrNoStreamResponse, err)
		}
		return err
	}
}

// Name returns the stream's name.
func (s Stream) Name() string { return s.name }

// Publish stores msg. It may store it twice, unless msg has a message id.
func (s Stream) Publish(ctx context.Context, msg *nats.Msg) error {
	_, err := s.publish(ctx, msg)
	return err
}

// Append stores msg if the last message on its subject has the sequence last,
// where 0 means that there is none, and returns the new sequence. A resend
// after a lost acknowledgement conflicts with itself, so on ErrConflict the
// caller must read the subject to learn whose write came first.
func (s Stream) Append(ctx context.Context, msg *nats.Msg, last uint64) (uint64, error) {
	sequence, err := s.publish(ctx, msg, jetstream.WithExpectLastSequencePerSubject(last))
	if codeOf(err) == codeWrongSequence {
		return 0, ErrConflict
	}
	return sequence, err
}

func (s Stream) publish(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (sequence uint64, err error) {
	err = retry(ctx, callTimeout, attemptTimeout, func(ctx context.Context) error {
		ack, err := s.js.PublishMsg(ctx, msg, opts...)
		if err == nil {
			sequence = ack.Sequence
		}
		return err
	})
	if errors.Is(err, ErrFull) {
		ReportFull(s.js.Conn())
	}
	return sequence, err
}

// Purge removes every message on a subject.
func (s Stream) Purge(ctx context.Context, subject string) error {
	return s.purge(ctx, jetstream.WithPurgeSubject(subject))
}

func (s Stream) purge(ctx context.Context, options ...jetstream.StreamPurgeOpt) error {
	return retry(ctx, callTimeout, callTimeout/2, func(ctx context.Context) error {
		stream, err := s.js.Stream(ctx, s.name)
		if err != nil {
			return err
		}
		return stream.Purge(ctx, options...)
	})
}

// retry repeats call while it fails transiently. Each attempt may take each, and all of them together total.
func retry(ctx context.Context, total, each time.Duration, call func(context.Context) error) error {
	leave, err := enterShare(ctx)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, total)
	defer cancel()
	backoff := wait.Backoff{Min: time.Millisecond, Max: 250 * time.Millisecond}
	for {
		attempt, cancelAttempt := context.WithTimeout(ctx, each)
		err := call(attempt)
		cancelAttempt()
		if outOfRoom(err) {
			return fmt.Errorf("%w (%w)", ErrFull, err) // Room does not come back within a call.
		}
		if cannotWrite(err) {
			return unavailable(err)
		}
		if !transient(err) {
			return err
		}
		if backoff.Wait(ctx) != nil {
			return unavailable(err)
		}
	}
}

func unavailable(cause error) error {
	const message = "JetStream is unreachable, without a quorum or unable to write; send the request again"
	return fmt.Errorf("%w (%w)", contract.Errorf(contract.Unavailable, message), cause)
}

// cannotWrite reports a stream that is at a limit of its own or has failed, or a server that has switched JetStream off
// after a failure.
func cannotWrite(err error) bool {
	return codeOf(err) == codeStoreFailed || codeOf(err) == codeDisabled
}

func transient(err error) bool {
	switch codeOf(err) {
	case codeNoPeers, codeNotAvailable, codeStreamOffline, codeIDInFlight, codeWriteInFlight, codeTooManyPending:
		return true
	default:
		return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout) ||
			errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse) || linkLost(err)
	}
}

// linkLost reports a broken connection, which nats.go will replace. That includes a raw socket error: the call that
// fills the library's write buffer also writes it out, and gets any error from doing so.
func linkLost(err error) bool {
	_, ofSocket := errors.AsType[net.Error](err)
	return ofSocket || errors.Is(err, nats.ErrReconnectBufExceeded) || errors.Is(err, nats.ErrDisconnected)
}

func codeOf(err error) jetstream.ErrorCode {
	if apiErr, ok := errors.AsType[*jetstream.APIError](err); ok {
		return apiErr.ErrorCode
	}
	return 0
}

// Remove deletes the messages on a subject up to and including a sequence.
func (s Stream) Remove(ctx context.Context, subject string, sequence uint64) error {
	return s.purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(sequence+1))
}

// Delete deletes one message, and fails if that is gone. A queue needs this in place of a purge, which can make the server
// forget other messages that the queue's consumer holds, so that they are never delivered again.
func (s Stream) Delete(ctx context.Context, sequence uint64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stream, err := s.js.Stream(ctx, s.name)
	if err != nil {
		return err
	}
	return stream.DeleteMsg(ctx, sequence)
}

// Configure updates the stream's configuration, if change reports that it has changed something.
func (s Stream) Configure(ctx context.Context, change func(*jetstream.StreamConfig) bool) error {
	return Setup(ctx, onKnownStream(func(ctx context.Context) error {
		stream, err := s.js.Stream(ctx, s.name)
		if err != nil {
			return err
		}
		config := stream.CachedInfo().Config
		if !change(&config) {
			return nil
		}
		_, err = s.js.UpdateStream(ctx, config)
		return err
	}))
}

// Info asks the leader for the stream's state. Its TimeStamp is the time by the leader's clock.
func (s Stream) Info(ctx context.Context, options ...jetstream.StreamInfoOpt) (info *jetstream.StreamInfo, _ error) {
	err := retry(ctx, callTimeout, callTimeout/2, onKnownStream(func(ctx context.Context) error {
		stream, err := s.js.Stream(ctx, s.name)
		if err != nil {
			return err
		}
		info = stream.CachedInfo()
		if len(options) > 0 {
			info, err = stream.Info(ctx, options...)
		}
		return err
	}))
	return info, err
}

// RemoveAllButLast deletes every message on a subject but its last.
func (s Stream) RemoveAllButLast(ctx context.Context, subject string) error {
	last, err := s.Last(ctx, subject)
	if errors.Is(err, ErrNoMessage) {
		return nil
	}
	if err != nil {
		return err
	}
	return s.Remove(ctx, subject, last.Sequence-1)
}
