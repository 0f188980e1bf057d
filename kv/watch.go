package kv

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// A waiter also polls, in case an announcement is lost. The interval is at least minPoll, and is pollShare for each
	// watched key, which keeps all of a process's polls to 500 a second.
	minPoll   = time.Second
	pollShare = 2 * time.Millisecond
)

// watcher is notified of the changes to one key. A notification can be lost.
type watcher struct {
	changed chan struct{}
	// announced is the revision of the last change.
	announced atomic.Uint64
}

func (b *Bucket) watch(key string) (w *watcher, stop func()) {
	w = &watcher{changed: make(chan struct{}, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.watchers[key] == nil {
		b.watchers[key] = map[*watcher]struct{}{}
	}
	b.watchers[key][w] = struct{}{}
	return w, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watchers[key], w)
		if len(b.watchers[key]) == 0 {
			delete(b.watchers, key)
		}
	}
}

func (b *Bucket) notify(key string, revision uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for w := range b.watchers[key] {
		w.announced.Store(revision)
		wait.Signal(w.changed)
	}
}

// awaitChange returns the next announced revision after seen, or 0 when it is time to poll the leader instead.
func (b *Bucket) awaitChange(ctx context.Context, w *watcher, seen uint64) (uint64, error) {
	b.mu.Lock()
	pollAt := time.Now().Add(max(minPoll, time.Duration(len(b.watchers))*pollShare))
	b.mu.Unlock()
	for time.Now().Before(pollAt) {
		if err := wait.For(ctx, w.changed, time.Until(pollAt)); err != nil {
			return 0, err
		}
		if revision := w.announced.Load(); revision > seen {
			return revision, nil
		}
	}
	return 0, nil
}
