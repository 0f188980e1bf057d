// Package wait provides the mesh's small concurrency tools: pauses, timers and goroutines that end with a context,
// bounded pools, and locks by key.
package wait

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep pauses for d, or returns ctx's error sooner.
func Sleep(ctx context.Context, d time.Duration) error {
	return For(ctx, nil, d)
}

// For pauses until signal fires or d has passed, or returns ctx's error sooner.
func For(ctx context.Context, signal <-chan struct{}, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-signal:
	case <-timer.C:
	}
	return ctx.Err()
}

// Signal fires a channel with a buffer of one, unless it is already pending.
func Signal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Backoff gives jittered pauses that double from Min to Max.
type Backoff struct {
	Min, Max time.Duration
	next     time.Duration
}

// Wait takes the next pause, or returns ctx's error sooner.
func (b *Backoff) Wait(ctx context.Context) error {
	b.next = min(max(2*b.next, b.Min), b.Max)
	return Sleep(ctx, b.next/2+rand.N(b.next/2+1))
}

// Reset makes the next pause the shortest.
func (b *Backoff) Reset() { b.next = 0 }

// Go runs task in a goroutine. The returned function cancels task's context
// and waits for it to return.
func Go(ctx context.Context, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		task(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

// Every calls tick after each period until ctx ends or stop is called.
func Every(ctx context.Context, period time.Duration, tick func(context.Context)) (stop func()) {
	return Go(ctx, func(ctx context.Context) {
		for Sleep(ctx, period) == nil {
			tick(ctx)
		}
	})
}

// Outlive returns a context that ends grace after ctx does, or when it is cancelled.
func Outlive(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = Sleep(later, grace)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}
