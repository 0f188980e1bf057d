package snapshot

import (
	"encoding/binary"
	"io/fs"
)

// A manifest lists the entries of a snapshot, in three levels. The root names shelves, a shelf describes leaves, and a leaf has
// a run of entries. A change to one entry therefore stores one node of each level, however large its folder is.
// The stamps of a leaf are a node of their own, so that two sandboxes with the same files share their leaves.

// root is the top of a manifest.
type root struct {
	shelves []ref
	// packs has the whole size of every pack that the manifest uses, directly or not.
	packs   usage
	entries int
}

func (r root) encode() []byte {
	e := newEncoder()
	e.uint(uint64(r.entries))
	e.usage(r.packs)
	e.uint(uint64(len(r.shelves)))
	for _, shelf := range r.shelves {
		e.ref(shelf)
	}
	return e.bytes
}

// decodeRoot is told where the root is, which is always at the end of a pack. The root cannot state the size of that pack.
func decodeRoot(node []byte, at ref) (root, error) {
	d := newDecoder(node)
	r := root{entries: int(d.uint()), packs: d.usage()}
	r.packs[at.Pack] = at.end()
	r.shelves = make([]ref, d.count())
	for i := range r.shelves {
		r.shelves[i] = d.ref()
	}
	return r, d.finish()
}

// leaf describes a run of entries.
type leaf struct {
	first           key
	entries, stamps ref
	// files is a hash of the entries with their contents, and look is one of the entries with their stamps.
	files, look sum
	// contents is what the contents of the files use.
	contents usage
}

func (l *leaf) nodes() [2]ref { return [2]ref{l.entries, l.stamps} }

func (l *leaf) addUsage(to usage) {
	to.add(l.entries)
	to.add(l.stamps)
	to.merge(l.contents)
}

func encodeShelf(leaves []leaf) []byte {
	e := newEncoder()
	e.uint(uint64(len(leaves)))
	for _, each := range leaves {
		e.key(each.first)
		e.ref(each.entries)
		e.ref(each.stamps)
		e.sum(each.files)
		e.sum(each.look)
		e.usage(each.contents)
	}
	return e.bytes
}

func decodeShelf(node []byte) ([]leaf, error) {
	d := newDecoder(node)
	leaves := make([]leaf, d.count())
	for i := range leaves {
		leaves[i] = leaf{first: d.key(), entries: d.ref(), stamps: d.ref(), files: d.sum(), look: d.sum(), contents: d.usage()}
	}
	return leaves, d.finish()
}

func encodeEntries(entries []entry) []byte {
	e := newEncoder()
	e.uint(uint64(len(entries)))
	for _, each := range entries {
		e.key(each.key)
		e.uint(uint64(each.mode))
		e.int(each.seconds)
		e.uint(uint64(each.nanos))
		e.text(each.link)
		if each.isFile() {
			encodeContent(e, each.content)
		}
	}
	return e.bytes
}

func decodeEntries(node []byte) ([]entry, error) {
	d := newDecoder(node)
	entries := make([]entry, d.count())
	for i := range entries {
		each := entry{key: d.key(), mode: fs.FileMode(d.uint()), seconds: d.int(), nanos: uint32(d.uint()), link: d.text()}
		if each.isFile() {
			each.content = decodeContent(d)
			each.size = sizeOf(each.content.parts)
		}
		entries[i] = each
	}
	return entries, d.finish()
}

// isOneChunk reports whether the content's sum is that of its only part.
func (c *content) isOneChunk() bool { return c.depth == 0 && len(c.parts) == 1 && !c.parts[0].isZero() }

func encodeContent(e *encoder, c *content) {
	flags := uint64(c.depth) << 1
	if c.database {
		flags |= 1
	}
	e.uint(flags)
	encodeParts(e, c.parts)
	if !c.isOneChunk() {
		e.sum(c.sum)
	}
	if c.depth > 0 {
		e.usage(c.listed)
	}
}

func decodeContent(d *decoder) *content {
	flags := d.uint()
	c := &content{depth: uint8(flags >> 1), database: flags&1 != 0, parts: decodeParts(d)}
	if c.isOneChunk() {
		c.sum = c.parts[0].Sum
	} else {
		c.sum = d.sum()
	}
	if c.depth > 0 {
		c.listed = d.usage()
	}
	return c
}

func encodeParts(e *encoder, parts []part) {
	e.uint(uint64(len(parts)))
	for _, each := range parts {
		e.ref(each.ref)
		e.uint(uint64(each.size))
	}
}

func decodeParts(d *decoder) []part {
	parts := make([]part, d.count())
	for i := range parts {
		parts[i] = part{ref: d.ref(), size: int64(d.uint())}
	}
	return parts
}

func sizeOf(parts []part) (size int64) {
	for _, each := range parts {
		size += each.size
	}
	return size
}

func encodeStamps(entries []entry) []byte {
	e := newEncoder()
	for _, each := range entries {
		if each.isFile() {
			e.bytes = binary.LittleEndian.AppendUint64(e.bytes, each.stamp)
		}
	}
	return e.bytes
}

// decodeStamps sets the stamps of a leaf's entries.
func decodeStamps(node []byte, entries []entry) error {
	d := newDecoder(node)
	for i := range entries {
		if entries[i].isFile() {
			entries[i].stamp = binary.LittleEndian.Uint64(d.take(8))
		}
	}
	return d.finish()
}
