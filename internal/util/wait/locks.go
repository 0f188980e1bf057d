package wait

import (
	"context"
	"sync"
)

// Locks is a lock for each key, so that the holder of one delays nobody who wants
// another. A key costs memory only while it is held or awaited. The zero value is ready.
type Locks[Key comparable] struct {
	mu    sync.Mutex
	locks map[Key]*lock
}

type lock struct {
	held chan struct{}
	// users counts the holder and those who wait.
	users int
}

// Lock returns once the caller holds a key's lock, or with ctx's error.
func (l *Locks[Key]) Lock(ctx context.Context, key Key) (unlock func(), _ error) {
	entry := l.join(key)
	select {
	case entry.held <- struct{}{}:
		return func() {
			<-entry.held
			l.leave(key)
		}, nil
	case <-ctx.Done():
		l.leave(key)
		return nil, ctx.Err()
	}
}

func (l *Locks[Key]) join(key Key) *lock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.locks == nil {
		l.locks = map[Key]*lock{}
	}
	if l.locks[key] == nil {
		l.locks[key] = &lock{held: make(chan struct{}, 1)}
	}
	l.locks[key].users++
	return l.locks[key]
}

func (l *Locks[Key]) leave(key Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.locks[key].users--
	if l.locks[key].users == 0 {
		delete(l.locks, key)
	}
}
