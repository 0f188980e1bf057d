package snapshot

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/agentmesh/agentmesh/kv"
)

// formatVersion is the first byte of every node of a manifest.
const formatVersion = 1

// encoder writes one node. A node spells out the name of a pack once, and then refers to it by number.
type encoder struct {
	bytes   []byte
	packs   map[string]uint64
	lastKey key
}

func newEncoder() *encoder {
	return &encoder{bytes: append(make([]byte, 0, 1024), formatVersion), packs: map[string]uint64{}}
}

func (e *encoder) uint(n uint64) { e.bytes = binary.AppendUvarint(e.bytes, n) }
func (e *encoder) int(n int64)   { e.bytes = binary.AppendVarint(e.bytes, n) }
func (e *encoder) sum(s sum)     { e.bytes = append(e.bytes, s[:]...) }

func (e *encoder) text(s string) {
	e.uint(uint64(len(s)))
	e.bytes = append(e.bytes, s...)
}

// key leaves out what a key shares with the one before it.
func (e *encoder) key(k key) {
	shared := 0
	for shared < len(k) && shared < len(e.lastKey) && k[shared] == e.lastKey[shared] {
		shared++
	}
	e.uint(uint64(shared))
	e.text(string(k[shared:]))
	e.lastKey = k
}

// pack writes 0 for no pack, and otherwise its number, which is followed by the name if it is new.
func (e *encoder) pack(name string) {
	if number, known := e.packs[name]; known || name == "" {
		e.uint(number)
		return
	}
	e.packs[name] = uint64(len(e.packs) + 1)
	e.uint(uint64(len(e.packs)))
	e.text(name)
}

func (e *encoder) ref(r ref) {
	e.pack(r.Pack)
	if !r.isZero() {
		e.sum(r.Sum)
		e.uint(uint64(r.Offset))
		e.uint(uint64(r.Length))
	}
}

func (e *encoder) usage(u usage) {
	e.uint(uint64(len(u)))
	for _, pack := range slices.Sorted(maps.Keys(u)) {
		e.pack(pack)
		e.int(u[pack])
	}
}

// decoder reads one node. After the first fault it returns zeros, so a caller needs to check only once, with finish.
type decoder struct {
	bytes   []byte
	packs   []string
	lastKey key
	err     error
}

func newDecoder(node []byte) *decoder {
	d := &decoder{bytes: node}
	if d.uint() > formatVersion {
		d.bytes, d.err = nil, kv.ErrNewerFormat
	}
	return d
}

func (d *decoder) fail() {
	if d.err == nil {
		d.bytes, d.err = nil, fmt.Errorf("%w: a list of files is malformed", ErrDamaged)
	}
}

func (d *decoder) finish() error {
	if len(d.bytes) > 0 {
		d.fail()
	}
	return d.err
}

func (d *decoder) uint() uint64 {
	n, length := binary.Uvarint(d.bytes)
	if length <= 0 {
		d.fail()
		return 0
	}
	d.bytes = d.bytes[length:]
	return n
}

func (d *decoder) int() int64 {
	n := d.uint()
	return int64(n>>1) ^ -int64(n&1)
}

// count reads the number of some items, each of which takes at least a byte.
func (d *decoder) count() int {
	n := d.uint()
	if n > uint64(len(d.bytes)) {
		d.fail()
		return 0
	}
	return int(n)
}

func (d *decoder) take(length int) []byte {
	if length > len(d.bytes) {
		d.fail()
		return make([]byte, length)
	}
	taken := d.bytes[:length]
	d.bytes = d.bytes[length:]
	return taken
}

func (d *decoder) sum() sum     { return sum(d.take(len(sum{}))) }
func (d *decoder) text() string { return string(d.take(d.count())) }

func (d *decoder) key() key {
	shared := d.uint()
	if shared > uint64(len(d.lastKey)) {
		d.fail()
		return ""
	}
	d.lastKey = d.lastKey[:shared] + key(d.take(d.count()))
	return d.lastKey
}

func (d *decoder) pack() string {
	number := d.uint()
	if number == uint64(len(d.packs)+1) {
		d.packs = append(d.packs, d.text())
	}
	if number > uint64(len(d.packs)) {
		d.fail()
		return ""
	}
	if number == 0 {
		return ""
	}
	return d.packs[number-1]
}

func (d *decoder) ref() ref {
	pack := d.pack()
	if pack == "" {
		return ref{}
	}
	return ref{Pack: pack, Sum: d.sum(), Offset: uint32(d.uint()), Length: uint32(d.uint())}
}

func (d *decoder) usage() usage {
	count := d.count()
	u := make(usage, count)
	for range count {
		pack := d.pack()
		u[pack] = d.int()
	}
	return u
}
