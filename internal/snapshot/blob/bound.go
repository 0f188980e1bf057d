package blob

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// DefaultMaxBytes bounds the blobs in JetStream by default, unless half of the servers' store is less.
	DefaultMaxBytes = 10 << 30
	// alwaysFits is how much may be stored without asking what the servers' store can hold.
	alwaysFits = 16 << 20

	// A writer asks for the stream's size again after this time, or after writing this much.
	measureAfter, measureAfterBytes = time.Second, 32 << 20
)

// bound keeps a stream within a size. Each other process that writes can pass it by up to measureAfterBytes.
//
// The stream's own limit is not used. A server sets that whole amount aside at once, and so would refuse it on a small disk.
type bound struct {
	measure     func(context.Context) (int64, error)
	hasCapacity func(ctx context.Context, bytes int64) (bool, error)
	limit       int64

	lock *semaphore.Weighted
	// allowed is the part of the limit that is known to leave room for records and logs.
	allowed int64
	// measured is the stream's size at measuredAt, and written is what this process has added since.
	measured, written int64
	measuredAt        time.Time
}

// reserve counts size against the bound. It refuses only on a fresh measurement, because blobs may have been deleted.
func (b *bound) reserve(ctx context.Context, size int64) error {
	if err := b.lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.lock.Release(1)
	if time.Since(b.measuredAt) > measureAfter || b.written > measureAfterBytes || b.measured+b.written+size > b.allowed {
		measured, err := b.measure(ctx)
		if err != nil {
			return err
		}
		b.measured, b.written, b.measuredAt = measured, 0, time.Now()
		if err := b.allow(ctx, measured+size); err != nil {
			return err
		}
	}
	b.written += size
	return nil
}

// allow returns ErrFull unless the stream may grow to a size.
func (b *bound) allow(ctx context.Context, size int64) error {
	const remedy = "delete environments or checkpoints, or have the operator"
	if size <= b.allowed {
		return nil
	}
	if size > b.limit {
		return fmt.Errorf("%w: they may take %d bytes; %s raise --blob-max-bytes", ErrFull, b.limit, remedy)
	}
	for _, wanted := range []int64{b.limit, min(size+size/4, b.limit), size} {
		has, err := b.hasCapacity(ctx, 2*wanted)
		if err != nil {
			return err
		}
		if has {
			b.allowed = wanted
			return nil
		}
	}
	return fmt.Errorf("%w: they may take half of the NATS servers' store; %s enlarge that, or set --blob-max-bytes", ErrFull, remedy)
}
