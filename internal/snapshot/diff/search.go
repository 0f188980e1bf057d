package diff

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/agentmesh/agentmesh/internal/snapshot"
)

// maxPathBytes is the longest path that git could apply a patch to. It also bounds the depth of the search.
const maxPathBytes = 4096

// node is an entry of one snapshot. The zero value stands for an entry that the snapshot does not have.
type node struct {
	snapshot.Entry
	side    *side
	ignored bool
}

func (n node) exists() bool { return n.side != nil }

func (n node) visible() bool { return n.exists() && !n.ignored }

// gitMode returns the mode that git records for a file or a link.
func (n node) gitMode() string {
	switch {
	case n.isLink():
		return "120000"
	case n.Mode&0o100 != 0:
		return "100755"
	default:
		return "100644"
	}
}

func (n node) isLink() bool { return n.Mode&fs.ModeSymlink != 0 }

// pair is what the two snapshots have at one path: either folders, or files and links.
type pair struct{ before, after node }

func (p pair) isFolder() bool { return p.before.Mode.IsDir() || p.after.Mode.IsDir() }

func (p pair) equal() bool {
	switch {
	case !p.before.exists() || !p.after.exists():
		return false
	case p.isFolder():
		return p.before.Sum == p.after.Sum
	case p.before.gitMode() != p.after.gitMode():
		return false
	case p.before.isLink():
		return p.before.Target == p.after.Target
	default:
		return p.before.Sum == p.after.Sum
	}
}

// search finds the files that differ, in the order of their paths. It opens no folder that is equal or ignored.
type search struct {
	root      pair
	changes   []change
	listBytes int
	truncated bool
	// firstOnly ends the search at the first change.
	firstOnly bool
}

// errListFull ends a search.
var errListFull = errors.New("the list of files is full")

func newSearch(from, to Tree) *search {
	root := pair{node{Entry: from.Workspace(), side: newSide(from)}, node{Entry: to.Workspace(), side: newSide(to)}}
	return &search{root: root, listBytes: len(`{"files":[],"truncated":true}`)}
}

func (s *search) run(ctx context.Context) error {
	if s.root.equal() {
		return nil
	}
	err := s.compareFolders(ctx, "", s.root)
	if errors.Is(err, errListFull) || errors.Is(err, ErrTooMuch) {
		s.truncated = true
		return nil
	}
	return err
}

// compareFolders compares the folders at a path, which is empty or ends in a slash.
func (s *search) compareFolders(ctx context.Context, path string, folders pair) error {
	entries, err := unequalEntries(ctx, path, folders)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := s.compare(ctx, path+name, entries[name])
		if errors.Is(err, ErrTooMuch) {
			s.truncated = true
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *search) compare(ctx context.Context, path string, p pair) error {
	if len(path) > maxPathBytes {
		return ErrTooMuch
	}
	if err := p.before.applyRules(path); err != nil {
		return err
	}
	if err := p.after.applyRules(path); err != nil {
		return err
	}
	if !p.before.visible() && !p.after.visible() {
		return nil
	}
	if p.isFolder() {
		return s.compareFolders(ctx, path, p)
	}
	found := change{path: path, before: p.before, after: p.after}
	size := found.listedBytes()
	if s.listBytes+size > listRoom {
		return errListFull
	}
	s.changes, s.listBytes = append(s.changes, found), s.listBytes+size
	if s.firstOnly {
		return errListFull
	}
	return nil
}

// unequalEntries returns the entries in which two folders differ, by name. A folder's name gets a slash,
// so that it sorts as the paths below it do, and so that a file which became a folder makes two pairs.
func unequalEntries(ctx context.Context, path string, folders pair) (map[string]pair, error) {
	before, err := folders.before.open(ctx, path)
	if err != nil {
		return nil, err
	}
	after, err := folders.after.open(ctx, path)
	if err != nil {
		return nil, err
	}
	pairs := map[string]pair{}
	for _, entry := range before {
		pairs[sortingName(entry)] = pair{before: folders.before.child(entry)}
	}
	for _, entry := range after {
		name := sortingName(entry)
		pairs[name] = pair{before: pairs[name].before, after: folders.after.child(entry)}
	}
	maps.DeleteFunc(pairs, func(name string, p pair) bool { return name == ".git" || name == ".git/" || p.equal() })
	return pairs, nil
}

func sortingName(entry snapshot.Entry) string {
	if entry.Mode.IsDir() {
		return entry.Name + "/"
	}
	return entry.Name
}

func (n node) child(entry snapshot.Entry) node {
	return node{Entry: entry, side: n.side, ignored: n.ignored}
}

// open returns a folder's entries, and takes in its .gitignore. Like git, it reads none that is a link, or in an ignored folder.
func (n node) open(ctx context.Context, path string) ([]snapshot.Entry, error) {
	if !n.exists() {
		return nil, nil
	}
	entries, err := n.side.tree.List(ctx, n.Entry)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(entries, func(entry snapshot.Entry) bool { return entry.Name == ".gitignore" && entry.Mode.IsRegular() })
	if i < 0 || n.ignored {
		return entries, nil
	}
	return entries, n.side.addRules(ctx, path, entries[i])
}

// applyRules finds out whether the node's own snapshot ignores it.
func (n *node) applyRules(path string) (err error) {
	if n.visible() {
		n.ignored, err = n.side.ignores(path)
	}
	return err
}
