package wait

import (
	"maps"
	"slices"
	"sync"
)

// Pools is a pool for each key, so that one key's crowd shuts out no other. The keys must be few.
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
		if p.pools[key] = NewPool(p.size); p.closed {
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
