package snapshot

import "sync"

// cacheBytes bounds a process's cache.
const cacheBytes = 16 << 20

// cache has the nodes of manifests that were used lately. A sum names the same bytes for good, so nothing in it is ever stale.
// When the newer half is full, it replaces the older one. A nil cache holds nothing.
type cache struct {
	mu           sync.Mutex
	newer, older map[sum][]byte
	newerBytes   int
}

func (c *cache) get(name sum) []byte {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	node, isNewer := c.newer[name]
	if !isNewer {
		node = c.older[name]
	}
	c.mu.Unlock()
	if !isNewer && node != nil {
		c.put(name, node)
	}
	return node
}

func (c *cache) put(name sum, node []byte) {
	const overhead = 64
	size := cap(node) + overhead
	if c == nil || size > cacheBytes/8 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.newer == nil || c.newerBytes+size > cacheBytes/2 {
		c.newer, c.older, c.newerBytes = map[sum][]byte{}, c.newer, 0
	}
	c.newer[name] = node
	c.newerBytes += size
}
