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

// These bound the pause for a provider that throttles without saying for how long.
const (
	shortestPause = 250 * time.Millisecond
	longestPause  = 15 * time.Second
)

// throttle holds back a kind of call for as long as the provider has asked. The zero value is ready.
type throttle struct {
	mu    sync.Mutex
	until time.Time
	// guess is the pause for a provider that names none. It doubles for as long as the provider keeps throttling.
	guess time.Duration
}

// note takes in the outcome of a call, and reports whether the call was throttled.
func (t *throttle) note(err error) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	throttled, ok := errors.AsType[*providers.Throttled](err)
	if !ok {
		t.guess = 0
		return false
	}
	if time.Now().After(t.until) { // Calls that were in flight together double the guess only once.
		t.guess = min(max(2*t.guess, shortestPause), longestPause)
	}
	if until := time.Now().Add(cmp.Or(throttled.After, t.guess)); until.After(t.until) {
		t.until = until
	}
	return true
}

// wait returns nil when calls may go on. If ctx ends first, it returns a *providers.Throttled.
func (t *throttle) wait(ctx context.Context) error {
	for {
		t.mu.Lock()
		left := time.Until(t.until)
		t.mu.Unlock()
		if left <= 0 {
			return nil
		}
		// The jitter keeps the waiting calls from all arriving at once.
		if wait.Sleep(ctx, left+rand.N(left/4+1)) != nil {
			return &providers.Throttled{After: left}
		}
	}
}
