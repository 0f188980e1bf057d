package snapshot

import (
	"context"
	"crypto/sha256"
	"io"
	"io/fs"
	"strings"

	"github.com/agentmesh/agentmesh/providers"
)

// Tree is a snapshot that is open for reading. It may be used by several goroutines, and needs no closing.
// If the snapshot is pruned and collected meanwhile, reads fail with ErrDamaged.
type Tree struct{ manifest *manifest }

// Entry is a regular file, a folder or a symbolic link in a [Tree].
type Entry struct {
	Name   string
	Mode   fs.FileMode
	Size   int64
	Target string
	// Sum is equal for two entries of a tenant only if their content is. For files and links it is also equal whenever that is.
	Sum [32]byte

	key     key
	content *content
}

// Tree opens a snapshot for reading.
func (t Timeline) Tree(ctx context.Context, id string) (*Tree, error) {
	found, err := t.get(ctx, id)
	if err != nil {
		return nil, err
	}
	m, err := t.vault().manifest(ctx, found.State.Root)
	if err != nil {
		return nil, err
	}
	return &Tree{m}, nil
}

// Workspace returns the workspace's own folder.
func (t *Tree) Workspace() Entry {
	return t.describe(&entry{key: keyOf(providers.WorkspaceFolder), mode: fs.ModeDir})
}

// List returns the entries of a folder, in the order of their names.
func (t *Tree) List(ctx context.Context, folder Entry) (list []Entry, _ error) {
	if !folder.Mode.IsDir() {
		return nil, nil
	}
	prefix := folder.key.below() + "\x00"
	var refs []ref
	for _, each := range t.leavesWith(prefix) {
		refs = append(refs, each.entries)
	}
	err := t.manifest.vault.eachNode(ctx, refs, func(_ int, node []byte) error {
		entries, err := decodeEntries(node)
		for i := range entries {
			if err == nil && entries[i].key.hasPrefix(prefix) {
				list = append(list, t.describe(&entries[i]))
			}
		}
		return err
	})
	return list, err
}

// Open returns the content of a regular file. That of any other entry is empty.
func (t *Tree) Open(ctx context.Context, file Entry) io.Reader {
	if file.content == nil {
		return strings.NewReader("")
	}
	return t.manifest.vault.read(ctx, file.content)
}

// leavesWith returns the leaves that may have keys with a prefix, which ends with a NUL.
func (t *Tree) leavesWith(prefix key) []leaf {
	m := t.manifest
	return m.leaves[max(m.leafOf(prefix), 0) : m.leafOf(prefix[:len(prefix)-1]+"\x01")+1]
}

func (t *Tree) describe(e *entry) Entry {
	_, name := e.key.split()
	described := Entry{Name: name, Mode: e.mode, Size: e.size, key: e.key, content: e.content}
	switch {
	case e.isFile():
		described.Sum = sha256.Sum256(append([]byte("file "), e.content.sum[:]...))
	case e.mode.IsDir():
		// The leaves may also have entries of other folders, so equal folders can have different sums.
		below := digestAll(t.leavesWith(e.key.below()), func(l leaf) sum { return l.files })
		described.Sum = sha256.Sum256(append([]byte("folder "+e.key), below[:]...))
	default:
		described.Target, described.Sum = e.link, sha256.Sum256([]byte("link "+e.link))
	}
	return described
}
