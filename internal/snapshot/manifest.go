package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"
)

// manifest is the root and the shelves of a snapshot. It reads the entries when they are asked for.
type manifest struct {
	vault vault
	root
	leaves []leaf
	// loaded has the entries, with their stamps, of the leaves that load has read.
	loaded [][]entry
}

// manifest reads a manifest. A zero ref gives an empty one.
func (v vault) manifest(ctx context.Context, at ref) (_ *manifest, err error) {
	m := &manifest{vault: v}
	if at.isZero() {
		return m, nil
	}
	if m.root, err = v.root(ctx, at); err != nil {
		return nil, err
	}
	err = v.eachNode(ctx, m.shelves, func(_ int, node []byte) error {
		leaves, err := decodeShelf(node)
		m.leaves = append(m.leaves, leaves...)
		return err
	})
	m.loaded = make([][]entry, len(m.leaves))
	return m, err
}

// leafOf returns the index of the leaf where a key is or would be, or -1 if it would come before the first.
func (m *manifest) leafOf(k key) int {
	return sort.Search(len(m.leaves), func(i int) bool { return m.leaves[i].first > k }) - 1
}

// load reads the leaves that a function accepts, unless they have been read.
func (m *manifest) load(ctx context.Context, wanted func(i int) bool) error {
	var indexes []int
	var refs []ref
	for i := range m.leaves {
		if m.loaded[i] == nil && wanted(i) {
			indexes, refs = append(indexes, i), append(refs, m.leaves[i].entries, m.leaves[i].stamps)
		}
	}
	var entries []entry
	return m.vault.eachNode(ctx, refs, func(i int, node []byte) (err error) {
		if i%2 == 0 {
			entries, err = decodeEntries(node)
			return err
		}
		m.loaded[indexes[i/2]] = entries
		return decodeStamps(node, entries)
	})
}

func everyLeaf(int) bool { return true }

// find returns the entry with a key, or nil. It reads the leaf if need be.
func (m *manifest) find(ctx context.Context, k key) (*entry, error) {
	at := m.leafOf(k)
	if at < 0 {
		return nil, nil
	}
	if m.loaded[at] == nil {
		if err := m.load(ctx, func(i int) bool { return i == at }); err != nil {
			return nil, err
		}
	}
	return find(m.loaded[at], k), nil
}

// loadedEntries yields the entries that have been read, in order.
func (m *manifest) loadedEntries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, entries := range m.loaded {
			for i := range entries {
				if !yield(&entries[i]) {
					return
				}
			}
		}
	}
}

// byLook returns the index of each leaf by its look.
func (m *manifest) byLook() map[sum]int {
	indexes := make(map[sum]int, len(m.leaves))
	for i := range m.leaves {
		indexes[m.leaves[i].look] = i
	}
	return indexes
}

// A leaf or a shelf begins at a key whose hash says so, within these bounds. So an insertion moves no boundary that is far away,
// and equal files give equal leaves, whatever their history. The numbers are part of the stored format.
const (
	minLeaf, usualLeaf, maxLeaf    = 16, 64, 256
	minShelf, usualShelf, maxShelf = 8, 24, 96
)

// run is the entries of a leaf that is yet to be stored.
type run struct {
	entries []entry
	look    sum
}

// cutRuns cuts sorted entries into the runs of leaves.
func cutRuns(entries []entry) (runs []run) {
	var scratch []byte
	for len(entries) > 0 {
		count, weight := 0, int64(0)
		for count < len(entries) && weight < maxLeaf {
			if count >= minLeaf && xxhash.Sum64String(string(entries[count].key))%usualLeaf == 0 {
				break
			}
			weight += 1 + min(entries[count].size/wholeBytes, maxInlineParts)
			count++
		}
		scratch = appendLook(scratch[:0], entries[:count])
		runs = append(runs, run{entries: entries[:count], look: digest(scratch)})
		entries = entries[count:]
	}
	return runs
}

func cutShelves(leaves []leaf) (shelves [][]leaf) {
	for len(leaves) > 0 {
		count := min(minShelf, len(leaves))
		for count < min(maxShelf, len(leaves)) && xxhash.Sum64String(string(leaves[count].first))/usualLeaf%usualShelf != 0 {
			count++
		}
		shelves, leaves = append(shelves, leaves[:count]), leaves[count:]
	}
	return shelves
}

func digest(data []byte) sum {
	whole := sha256.Sum256(data)
	return sum(whole[:])
}

func appendMetadata(to []byte, e *entry) []byte {
	to = append(binary.AppendUvarint(to, uint64(len(e.key))), e.key...)
	to = append(binary.AppendUvarint(to, uint64(len(e.link))), e.link...)
	to = binary.LittleEndian.AppendUint32(to, uint32(e.mode))
	to = binary.LittleEndian.AppendUint32(to, e.nanos)
	return binary.LittleEndian.AppendUint64(to, uint64(e.seconds))
}

func appendLook(to []byte, entries []entry) []byte {
	for i := range entries {
		to = binary.LittleEndian.AppendUint64(appendMetadata(to, &entries[i]), entries[i].stamp)
	}
	return to
}

func filesOf(entries []entry) sum {
	var data []byte
	for i := range entries {
		data = appendMetadata(data, &entries[i])
		if entries[i].isFile() {
			data = append(data, entries[i].content.sum[:]...)
		}
	}
	return digest(data)
}

// digestAll combines a sum of each item.
func digestAll[T any](items []T, of func(T) sum) sum {
	h := sha256.New()
	for _, item := range items {
		s := of(item)
		h.Write(s[:])
	}
	return sumOf(h)
}

// isReliable reports whether the run's look says all about its files.
func (r run) isReliable() bool {
	return !slices.ContainsFunc(r.entries, func(e entry) bool { return e.isFile() && e.stamp == 0 })
}
