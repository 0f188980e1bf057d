package snapshot

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"time"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// build makes the manifest of a scan, from an older manifest and from what has changed.
type build struct {
	*writer
	// main is the lane of everything that is not stored in parallel. A small change so takes one pack.
	main  *lane
	files Files
	// readBytes adds up the sizes that the files had when they were opened.
	readBytes atomic.Int64
	older     *manifest
	// looks has the index of each leaf of the older manifest that may be used as it is.
	looks   map[sum]int
	entries []entry
}

// store writes the packs of an attempt, and returns once they and the sandbox's own files are durable.
func (k *take) store(ctx context.Context, a attempt, found scan, runs []run) (base, error) {
	older, err := k.timeline.vault().manifest(ctx, a.Uses)
	if err == nil {
		err = k.seat.needEntries(ctx, older.entries)
	}
	if err != nil {
		return base{}, err
	}
	w := newWriter(ctx, k.timeline, a.ID)
	defer w.close()
	w.budget = k.Budget
	b := &build{writer: w, main: w.newLane(), files: k.files, older: older, looks: older.byLook(), entries: found.entries}
	changes, err := b.compare(ctx, runs, k.Exclude)
	if err != nil {
		return base{}, err
	}
	if k.Budget == 0 || k.Budget > 2*(changes.bytes+minMoveBytes) {
		w.avoid = older.worthEmptying(w.origin, changes.bytes)
	}
	if changes.bytes+w.avoid.total() > bulkBytes {
		if err := k.seat.need(ctx, bulk); err != nil {
			return base{}, err
		}
	}
	if err := b.offerOlder(ctx, changes); err != nil {
		return base{}, err
	}
	if len(changes.files)+len(changes.databases) > 0 {
		if err := wait.Sleep(ctx, time.Until(found.settled)); err != nil {
			return base{}, err
		}
	}
	// From here on, a write gives its file a new stamp. So the next snapshot syncs whatever this one misses.
	synced := make(chan error, 1)
	defer wait.Go(ctx, func(ctx context.Context) { synced <- k.sync(ctx, changes.touched) })()
	if err := b.read(ctx, changes); err != nil {
		return base{}, err
	}
	leaves, err := b.leaves(ctx)
	if err != nil {
		return base{}, err
	}
	next, err := b.main.finish(leaves, len(b.entries), older)
	if err != nil {
		return base{}, err
	}
	return next, <-synced
}

// changes is what must be read from the sandbox.
type changes struct {
	files []*entry
	// databases are read together with their journals, and are not among the files.
	databases map[key]bool
	exclude   []string
	bytes     int64
	// touched is what must be synced in the sandbox.
	touched touched
}

// compare finds the files that may have changed. It reads only the older leaves that the scan does not repeat.
func (b *build) compare(ctx context.Context, runs []run, exclude []string) (changes, error) {
	repeated := make([]bool, len(b.older.leaves))
	runs = slices.DeleteFunc(runs, func(r run) bool {
		i, found := b.looks[r.look]
		if found {
			repeated[i] = true
		}
		return found
	})
	if err := b.older.load(ctx, func(i int) bool { return !repeated[i] }); err != nil {
		return changes{}, err
	}
	c := changes{databases: map[key]bool{}, exclude: exclude, touched: touched{}}
	for old := range b.older.loadedEntries() {
		if find(b.entries, old.key) != nil {
			continue
		}
		c.touched.addFolderOf(old)
		if database, isJournal := databaseOf(old.key); isJournal {
			c.addDatabase(b.entries, database)
		}
	}
	for _, r := range runs {
		for i := range r.entries {
			if err := b.compareEntry(ctx, &r.entries[i], &c); err != nil {
				return changes{}, err
			}
		}
	}
	c.files = slices.DeleteFunc(c.files, c.isInDatabase)
	return c, nil
}

func (b *build) compareEntry(ctx context.Context, e *entry, c *changes) error {
	old, err := b.older.find(ctx, e.key)
	if err != nil {
		return err
	}
	c.touched.addIfChanged(e, old)
	if !e.isFile() {
		return nil
	}
	if old != nil && old.stamp == e.stamp {
		e.content = old.content
		return nil
	}
	if database, isJournal := databaseOf(e.key); isJournal {
		c.addDatabase(b.entries, database)
	} else if old != nil && old.isFile() && old.content.database {
		c.addDatabase(b.entries, e.key)
	}
	if e.size == 0 {
		e.content = noContent
		return nil
	}
	c.files = append(c.files, e)
	c.bytes += e.size
	return nil
}

// offerOlder tells the writer of the older chunks that the changed files are likely to have. Those of files that have been
// changed, moved or deleted are at hand. Finding those of copies needs all leaves, which pays only for a large change.
func (b *build) offerOlder(ctx context.Context, c changes) error {
	const changePerEntry = 256
	isLarge := c.bytes > int64(b.older.entries)*changePerEntry
	if err := b.older.load(ctx, func(i int) bool { return isLarge || b.avoids(&b.older.leaves[i]) }); err != nil {
		return err
	}
	for database := range c.databases {
		for _, name := range withJournals(database) {
			if _, err := b.older.find(ctx, name); err != nil {
				return err
			}
		}
	}
	sizes := map[int64]bool{}
	for _, each := range c.files {
		sizes[each.size] = true
	}
	w := walker{vault: b.vault, onList: b.offer}
	for old := range b.older.loadedEntries() {
		if !old.isFile() {
			continue
		}
		if old.content.depth == 0 || sizes[old.size] || c.isInDatabase(old) || (c.bytes > 0 && b.isReplaced(old)) {
			w.files = append(w.files, old.content)
		}
	}
	return w.eachBatch(ctx, func(parts []part) error {
		for _, each := range parts {
			b.offer(each.ref)
		}
		return nil
	})
}

func (b *build) isReplaced(old *entry) bool {
	now := find(b.entries, old.key)
	return now == nil || now.stamp != old.stamp
}

// leaves stores the leaves that have changed, and returns all.
func (b *build) leaves(ctx context.Context) (leaves []leaf, _ error) {
	for i, each := range b.older.leaves {
		if b.older.loaded[i] != nil {
			b.offer(each.entries)
			b.offer(each.stamps)
		}
	}
	for _, r := range cutRuns(b.entries) {
		if i, found := b.looks[r.look]; found && r.isReliable() && !b.avoids(&b.older.leaves[i]) {
			leaves = append(leaves, b.older.leaves[i])
			continue
		}
		stored, err := b.storeLeaf(ctx, r)
		if err != nil {
			return nil, err
		}
		leaves = append(leaves, stored)
	}
	return leaves, nil
}

func (b *build) storeLeaf(ctx context.Context, r run) (_ leaf, err error) {
	l := leaf{first: r.entries[0].key, look: r.look, contents: usage{}}
	var files []*entry
	for i := range r.entries {
		if e := &r.entries[i]; e.isFile() {
			if err := b.inherit(ctx, e); err != nil {
				return leaf{}, err
			}
			files = append(files, e)
		}
	}
	if err := b.move(ctx, files); err != nil {
		return leaf{}, err
	}
	for _, each := range files {
		each.content.addUsage(l.contents)
	}
	l.files = filesOf(r.entries)
	if l.entries, err = b.main.putNode(encodeEntries(r.entries)); err != nil {
		return leaf{}, err
	}
	l.stamps, err = b.main.putNode(encodeStamps(r.entries))
	return l, err
}

// inherit gives a file its older content, if compare passed over it because its leaf had not changed.
func (b *build) inherit(ctx context.Context, e *entry) error {
	if e.content != nil {
		return nil
	}
	old, err := b.older.find(ctx, e.key)
	if err != nil {
		return err
	}
	if old == nil || old.stamp != e.stamp {
		return errors.New("a file was neither read nor found in the snapshot before")
	}
	e.content = old.content
	return nil
}
