package rest

import "sync"

// Cache keeps a small entry for each sandbox or turn, such as what it takes to reach it. It forgets everything when it is full.
type Cache[T any] struct {
	mu      sync.Mutex
	entries map[string]T
}

// Get returns a sandbox's entry.
func (c *Cache[T]) Get(sandboxID string) (_ T, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, known := c.entries[sandboxID]
	return entry, known
}

// Forget removes a sandbox's entry.
func (c *Cache[T]) Forget(sandboxID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, sandboxID)
}

// Put sets a sandbox's entry.
func (c *Cache[T]) Put(sandboxID string, entry T) {
	const maxEntries = 10_000
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil || len(c.entries) >= maxEntries {
		c.entries = map[string]T{}
	}
	c.entries[sandboxID] = entry
}
