package preview

import "sync"

// counts bounds what is open under each key. A key costs memory only while something is.
type counts[Key comparable] struct {
	limit int
	mu    sync.Mutex
	open  map[Key]int
}

func newCounts[Key comparable](limit int) *counts[Key] {
	return &counts[Key]{limit: limit, open: map[Key]int{}}
}

// enter reports whether there was room. If so, the caller must leave later.
func (c *counts[Key]) enter(key Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open[key] == c.limit {
		return false
	}
	c.open[key]++
	return true
}

func (c *counts[Key]) leave(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open[key]--; c.open[key] == 0 {
		delete(c.open, key)
	}
}
