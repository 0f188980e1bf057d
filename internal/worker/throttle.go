package worker

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// The pauses for a provider that throttles without saying for how long.
const shortestPause, longestPause = 250 * time.Millisecond, 15 * time.Second

// throttle holds back a kind of call for as long as its provider has asked.
type throttle struct {
	provider string

	mu    sync.Mutex
	until time.Time
	// guess doubles for as long as the provider keeps refusing.
	guess time.Duration
}

// note takes in a call's outcome, and reports whether it was throttled.
func (t *throttle) note(err error) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	throttled, ok := errors.AsType[*providers.Throttled](err)
	if !ok {
		t.guess = 0
		return false
	}
	if time.Now().After(t.until) { // Calls that were in flight together count once.
		t.guess = min(max(2*t.guess, shortestPause), longestPause)
	}
	if until := time.Now().Add(cmp.Or(throttled.After, t.guess)); until.After(t.until) {
		t.until = until
	}
	return true
}

// wait returns when calls may go on, or else a *providers.Throttled when ctx ends.
func (t *throttle) wait(ctx context.Context) error {
	for {
		t.mu.Lock()
		left := time.Until(t.until)
		t.mu.Unlock()
		if left <= 0 {
			return nil
		}
		// The jitter keeps the waiters from all arriving at once.
		if wait.Sleep(ctx, left+rand.N(left/4+1)) != nil {
			return &providers.Throttled{After: left}
		}
	}
}

// do makes a call, with its own timeout, until it is not throttled or ctx ends.
func (t *throttle) do(ctx context.Context, name string, timeout time.Duration, call func(context.Context) error) error {
	for {
		if err := t.wait(ctx); err != nil {
			return err
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := observe(attempt, t.provider, name, call)
		if cancel(); !t.note(err) {
			return err
		}
	}
}
