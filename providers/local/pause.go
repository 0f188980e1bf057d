package local

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// pauseConcurrency is how many supervisors are asked to pause at once.
const pauseConcurrency = 64

// Pause stops the processes of every sandbox in the data directory, so that they cannot take space that is being freed
// for something else. They go on when resume is called, ctx ends, limit passes or this process dies, unless another
// pause still holds them. A process that was stopped already stays so.
//
// It needs no disk space, and returns within limit. It skips a sandbox whose supervisor is dead, is slow to answer
// or cannot pause, and exact sandboxes, whose files are in memory. Outside Linux it stops nothing.
func (p *Provider) Pause(ctx context.Context, limit time.Duration) (resume func()) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	awake, _ := p.sandboxes.dir.Awake()
	var pausing errgroup.Group
	pausing.SetLimit(pauseConcurrency)
	for _, sandbox := range awake {
		pausing.Go(func() error {
			if hold, err := sandbox.Client().Pause(ctx, limit); err == nil {
				context.AfterFunc(ctx, func() { hold.Close() })
			}
			return nil
		})
	}
	_ = pausing.Wait() // None of them fails.
	return cancel
}
