package jsio

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Share bounds the calls that one party, such as a tenant, has in flight. The server answers in order of arrival, so
// without a bound, thousands of calls from one party would make everybody's calls time out.
type Share struct{ calls *semaphore.Weighted }

// NewShare returns a share that allows the given number of calls at once.
func NewShare(calls int64) *Share { return &Share{semaphore.NewWeighted(calls)} }

type shareKey struct{}

// Limit returns a context whose calls wait for room in the share.
func (s *Share) Limit(ctx context.Context) context.Context {
	return context.WithValue(ctx, shareKey{}, s)
}

// enterShare returns once a call may be made, and at once if ctx has no share.
func enterShare(ctx context.Context) (leave func(), _ error) {
	share, limited := ctx.Value(shareKey{}).(*Share)
	if !limited {
		return func() {}, nil
	}
	if err := share.calls.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { share.calls.Release(1) }, nil
}
