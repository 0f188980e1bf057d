package preview

import (
	"context"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// memo keeps answers for a while, so that a crowd of requests asks each question once. The zero value is ready.
type memo[Key comparable, Value any] struct {
	asking  wait.Locks[Key]
	answers sync.Map
}

// get returns the answer that is kept under a key, or else asks for it. An error is not kept.
func (m *memo[Key, Value]) get(ctx context.Context, key Key, keepFor time.Duration, ask func() (Value, error)) (value Value, _ error) {
	unlock, err := m.asking.Lock(ctx, key)
	if err != nil {
		return value, err
	}
	defer unlock()
	if kept, ok := m.answers.Load(key); ok {
		return *kept.(*Value), nil
	}
	if value, err = ask(); err != nil {
		return value, err
	}
	kept := new(value)
	m.answers.Store(key, kept)
	time.AfterFunc(keepFor, func() { m.answers.CompareAndDelete(key, kept) })
	return value, nil
}

func (m *memo[Key, Value]) forget(key Key) { m.answers.Delete(key) }
