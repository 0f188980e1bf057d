package snapshot

import (
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/providers"
)

// key is a path in the form by which entries are sorted. Each folder's name is followed by a NUL, and one more NUL comes
// before the last name. So the entries of a folder lie together, and are followed by everything else below that folder.
type key string

func keyOf(path string) key {
	nameAt := strings.LastIndexByte(path, '/') + 1
	var k strings.Builder
	k.Grow(len(path) + 1)
	for folder := range strings.SplitSeq(path[:nameAt], "/") {
		k.WriteString(folder) // The last one is empty.
		k.WriteByte(0)
	}
	k.WriteString(path[nameAt:])
	return key(k.String())
}

// split returns the prefix that the key shares with the other entries of its folder, and its name.
func (k key) split() (prefix key, name string) {
	nameAt := strings.LastIndexByte(string(k), 0) + 1
	return k[:nameAt], string(k[nameAt:])
}

func (k key) path() string {
	prefix, name := k.split()
	return strings.ReplaceAll(string(prefix[:len(prefix)-1]), "\x00", "/") + name
}

// isTop reports whether the key is that of the workspace or the home.
func (k key) isTop() bool { return k[0] == 0 }

// parent returns the key of the folder that holds an entry, which must not be at the top.
func (k key) parent() key {
	prefix, _ := k.split()
	above, name := prefix[:len(prefix)-2].split()
	return above + "\x00" + key(name)
}

// below returns the prefix of the keys of everything below a folder. That of its own entries has one more NUL.
func (k key) below() key {
	prefix, name := k.split()
	return prefix[:len(prefix)-1] + key(name) + "\x00"
}

func (k key) hasPrefix(prefix key) bool { return strings.HasPrefix(string(k), string(prefix)) }

// entry is a file, a folder or a symbolic link, in a scan or in a manifest.
type entry struct {
	key  key
	mode fs.FileMode
	// The time of modification has two parts, because one number of nanoseconds cannot hold every time that a file can have.
	nanos   uint32
	seconds int64
	size    int64
	// link is the target of a symbolic link. For a regular file with several names, it is the key of the first.
	link string
	// stamp changes whenever a regular file may have. It is 0 if it cannot be relied on, and for the other types.
	stamp uint64
	// content is that of a regular file. In a scan it is nil until it is known.
	content *content
}

func (e *entry) isFile() bool { return e.mode.IsRegular() }

func (e *entry) sameMetadata(other *entry) bool {
	return e.mode == other.mode && e.seconds == other.seconds && e.nanos == other.nanos
}

func (e *entry) file() providers.File {
	file := providers.File{Path: e.key.path(), Mode: e.mode, Size: e.size, ModTime: time.Unix(e.seconds, int64(e.nanos))}
	if !e.isFile() {
		file.Target = e.link
	}
	return file
}

func byKey(a, b entry) int { return strings.Compare(string(a.key), string(b.key)) }

// find returns the entry with a key among sorted ones, or nil.
func find(entries []entry, k key) *entry {
	if i, found := slices.BinarySearchFunc(entries, entry{key: k}, byKey); found {
		return &entries[i]
	}
	return nil
}

// content says where the bytes of a regular file are.
type content struct {
	// sum depends on the bytes alone.
	sum sum
	// parts are the file's chunks if depth is 0. Otherwise each is a list of the parts of the next lower depth.
	parts []part
	depth uint8
	// database says that the file begins as an SQLite database does.
	database bool
	// listed is what the lists use, with the chunks in them. It is nil if depth is 0.
	listed usage
}

// part is a stretch of a file.
type part struct {
	ref
	size int64
}

var noContent = &content{}

func (c *content) addUsage(to usage) {
	if c.depth > 0 {
		to.merge(c.listed)
		return
	}
	for _, each := range c.parts {
		to.add(each.ref)
	}
}
