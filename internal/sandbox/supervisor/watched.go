package supervisor

import (
	"context"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// watched is a lock whose holders can wait, with a timeout, for a change to what it guards.
type watched struct {
	sync.Mutex
	changed chan struct{}
}

// notify wakes every caller of await. The caller holds the lock.
func (w *watched) notify() {
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

// await waits until a condition holds, ctx ends or the timeout passes.
// The caller holds the lock, which is released during the wait.
func (w *watched) await(ctx context.Context, timeout time.Duration, holds func() bool) {
	ctx, cancel := context.WithTimeout(ctx, min(timeout, contract.MaxPollWait))
	defer cancel()
	for !holds() && ctx.Err() == nil {
		if w.changed == nil {
			w.changed = make(chan struct{})
		}
		changed := w.changed
		w.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		w.Lock()
	}
}
