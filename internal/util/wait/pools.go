package wait

import (
	"maps"
	"slices"
	"sync"
)

// Pools has a pool for each key, so that many tasks under one key cannot shut out another key's. Pools are never
// removed, so the keys must be few.
type Pools[Key comparable] struct {
	size   int
	mu     sync.Mutex
	pools  map[Key]*Pool
	closed bool
}

// NewPools returns pools of one size.
func NewPools[Key comparable](size int) *Pools[Key] {
	return &Pools[Key]{size: size, pools: map[Key]*Pool{}}
}

// Of returns a key's pool.
func (p *Pools[Key]) Of(key Key) *Pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pools[key] == nil {
		p.pools[key] = NewPool(p.size)
		if p.closed {
			p.pools[key].Close()
		}
	}
	return p.pools[key]
}

// Close closes every pool, and waits for their tasks.
func (p *Pools[Key]) Close() {
	p.mu.Lock()
	pools := slices.Collect(maps.Values(p.pools))
	p.closed = true
	p.mu.Unlock()
	for _, pool := range pools {
		pool.Close()
	}
}
