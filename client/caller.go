package client

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// transport sends a request once, over NATS or HTTP.
type transport interface {
	call(ctx context.Context, op string, data []byte) (json.RawMessage, error)
	// follow passes pages of a turn's events to receive; an empty page is a heartbeat. It returns when a page is the last,
	// when receive returns false, or when the stream ends and must be asked for again.
	follow(ctx context.Context, request contract.FollowRequest, receive func(contract.EventPage) bool) error
}

// caller sends requests and retries them. All of a Client's resources share one.
type caller struct {
	transport transport
	// bridge carries files, images and connections to ports, also when transport is NATS.
	bridge   httpTransport
	patience time.Duration
	onRetry  func(error)
}

// pollWait keeps each wait at the mesh short, so that a coordinator's death is soon noticed.
const pollWait = 5 * time.Second

// pollWaitUntil returns the wait of the next poll, which does not pass the deadline.
func pollWaitUntil(deadline time.Time) contract.Millis {
	return contract.ToMillis(max(0, min(pollWait, time.Until(deadline))))
}

// temporary reports whether the client should try again by itself. A failed
// create is retryable too, but a new attempt is the caller's decision.
func temporary(err error) bool {
	refusal, ok := errors.AsType[*contract.Error](err)
	if !ok || !refusal.Retryable || refusal.Code == contract.ProviderFailed || refusal.Code == contract.OutcomeUnknown {
		return false
	}
	// The client waits out a rate limit, which is short, but leaves a full quota to the caller.
	const longestPause = 2 * time.Second
	return refusal.Details.RetryAfter.Duration() <= longestPause
}

// unlessCancelled returns err or, if the context has ended and so caused it, the context's error.
func unlessCancelled(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// retrier paces the attempts at one call, and gives up once they have failed for the caller's patience.
type retrier struct {
	caller  *caller
	backoff wait.Backoff
	// deadline is zero until an attempt fails.
	deadline time.Time
}

func newRetrier(c *caller) *retrier {
	return &retrier{caller: c, backoff: wait.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}}
}

// succeeded forgets the failures so far.
func (r *retrier) succeeded() {
	r.backoff.Reset()
	r.deadline = time.Time{}
}

// failed pauses and returns nil if another attempt should be made. Otherwise it returns the error to report.
func (r *retrier) failed(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if r.deadline.IsZero() {
		r.deadline = time.Now().Add(r.caller.patience)
	}
	if !temporary(err) || time.Now().After(r.deadline) {
		return err
	}
	r.caller.onRetry(err)
	return r.backoff.Wait(ctx)
}

// persist repeats an attempt for as long as it fails temporarily.
func persist[T any](ctx context.Context, c *caller, attempt func() (T, error)) (T, error) {
	retry := newRetrier(c)
	for {
		result, err := attempt()
		if err == nil {
			return result, nil
		}
		if err := retry.failed(ctx, err); err != nil {
			return result, err
		}
	}
}

// call sends a request that is safe to repeat.
func call[Reply any](ctx context.Context, c *caller, op string, request any) (Reply, error) {
	return persist(ctx, c, func() (Reply, error) { return callOnce[Reply](ctx, c, op, request) })
}

// do is call for an operation whose reply is empty.
func (c *caller) do(ctx context.Context, op string, request any) error {
	_, err := call[contract.Empty](ctx, c, op, request)
	return err
}

func callOnce[Reply any](ctx context.Context, c *caller, name string, request any) (reply Reply, _ error) {
	op, err := events.Lookup(name)
	if err != nil {
		return reply, err
	}
	// Text that is not UTF-8 is refused, because replacing its bad bytes could make two different keys equal.
	data, err := jsonx.MarshalExactly(request)
	if err != nil {
		return reply, contract.Errorf(contract.InvalidArgument, "the request holds text that is not UTF-8, or malformed JSON")
	}
	if len(data) > contract.MaxMessageBytes {
		return reply, contract.Refusal(jsonx.Oversize("", contract.MaxMessageBytes))
	}
	attempt, cancel := context.WithTimeout(ctx, op.ReplyTimeout(data, 0))
	defer cancel()
	if data, err = c.transport.call(attempt, name, data); err != nil {
		return reply, unlessCancelled(ctx, err)
	}
	err = jsonx.Unmarshal(data, &reply)
	return reply, err
}

// paged yields the items of a list, page after page, from the cursor start.
func paged[T any](start string, fetch func(cursor string) (page []T, next string, err error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		cursor := start
		for {
			page, next, err := fetch(cursor)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range page {
				if !yield(item, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			cursor = next
		}
	}
}
