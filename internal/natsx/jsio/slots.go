package jsio

import (
	"context"
	"sync/atomic"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// slotCount counts the slots of a queue that are taken. Unlike a semaphore, it can go over its limit.
type slotCount struct {
	count *atomic.Int64
	freed chan struct{}
}

func newSlotCount() slotCount { return slotCount{new(atomic.Int64), make(chan struct{}, 1)} }

func (s slotCount) add(slots int) {
	s.count.Add(int64(slots))
	wait.Signal(s.freed)
}

// reserve waits until fewer than limit slots are taken, and then takes up to most of the rest. It returns how many, or 0 if ctx ends.
// Only one goroutine may call it.
func (s slotCount) reserve(ctx context.Context, limit, most int) int {
	for {
		if free := min(limit-int(s.count.Load()), most); free > 0 {
			s.count.Add(int64(free))
			return free
		}
		select {
		case <-s.freed:
		case <-ctx.Done():
			return 0
		}
	}
}
