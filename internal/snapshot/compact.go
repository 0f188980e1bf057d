package snapshot

import (
	"cmp"
	"context"
	"slices"
)

// A pack can be deleted only as a whole. So a Take copies what it still needs out of packs that are mostly dead, or that are
// many and small. Those packs then go with the last older snapshot that uses them.
const (
	// minDeadBytes is how much must be dead before it is worth moving anything.
	minDeadBytes = 1 << 20
	// minMoveBytes is how much any Take may move. A larger change may move its own size, so moving keeps up with dying.
	minMoveBytes = 8 << 20
	// A manifest may use maxSmallPacks packs of which it needs less than smallPackBytes.
	maxSmallPacks, smallPackBytes = 128, 256 << 10
)

// worthEmptying returns the packs that the next manifest should not use, with the bytes that this one uses in each.
// It leaves large packs of other timelines alone, since those would keep them anyway.
func (m *manifest) worthEmptying(origin string, changedBytes int64) usage {
	live := usage{}
	for i := range m.leaves {
		m.leaves[i].addUsage(live)
	}
	var sparse, small []string
	var dead int64
	for pack, used := range live {
		if used < m.packs[pack]/2 && originOf(pack) == origin {
			sparse, dead = append(sparse, pack), dead+m.packs[pack]-used
		}
		if used < smallPackBytes {
			small = append(small, pack)
		}
	}
	var candidates []string
	if dead > max(minDeadBytes, live.total()/4) {
		candidates = sparse
	}
	if len(small) > maxSmallPacks {
		candidates = append(candidates, small...)
	}
	slices.SortFunc(candidates, func(a, b string) int { return cmp.Or(cmp.Compare(live[a], live[b]), cmp.Compare(a, b)) })
	chosen, allowance := usage{}, max(minMoveBytes, changedBytes)
	for _, pack := range slices.Compact(candidates) {
		if allowance -= live[pack]; allowance < 0 {
			break
		}
		chosen[pack] = live[pack]
	}
	return chosen
}

func (w *writer) avoidsAny(used usage) bool {
	for pack := range used {
		if w.avoid[pack] > 0 {
			return true
		}
	}
	return false
}

// avoids reports whether a leaf uses a pack that is to be emptied.
func (w *writer) avoids(l *leaf) bool {
	return len(w.avoid) > 0 && (w.avoid[l.entries.Pack] > 0 || w.avoid[l.stamps.Pack] > 0 || w.avoidsAny(l.contents))
}

// move copies the chunks of some files out of the packs that are to be emptied.
func (b *build) move(ctx context.Context, files []*entry) error {
	if len(b.avoid) == 0 {
		return nil
	}
	files = slices.DeleteFunc(slices.Clone(files), func(e *entry) bool {
		used := usage{}
		e.content.addUsage(used)
		return !b.avoidsAny(used)
	})
	// The chunks of all the files are copied first, since they are likely to lie together.
	moved, all := map[sum]ref{}, walker{vault: b.vault, onList: b.offer}
	for _, each := range files {
		all.files = append(all.files, each.content)
	}
	if err := all.eachBatch(ctx, func(parts []part) error { return b.copyChunks(ctx, parts, moved) }); err != nil {
		return err
	}
	for _, each := range files {
		relisted, err := b.relist(ctx, each.content, moved)
		if err != nil {
			return err
		}
		each.content = relisted
	}
	return nil
}

func (b *build) copyChunks(ctx context.Context, parts []part, moved map[sum]ref) error {
	var refs []ref
	for _, each := range parts {
		if b.avoid[each.Pack] > 0 {
			refs = append(refs, each.ref)
		}
	}
	chunks, err := b.vault.fetch(ctx, refs)
	if err != nil {
		return err
	}
	for i, chunk := range chunks {
		if moved[refs[i].Sum], err = b.main.put(chunk); err != nil {
			return err
		}
	}
	return nil
}

// relist returns a content that has the moved chunks in their new places.
func (b *build) relist(ctx context.Context, old *content, moved map[sum]ref) (*content, error) {
	lists, w := lister{lane: b.main}, walker{vault: b.vault, files: []*content{old}}
	err := w.eachBatch(ctx, func(parts []part) error {
		for _, each := range parts {
			if b.avoid[each.Pack] > 0 {
				each.ref = moved[each.Sum]
			}
			lists.add(0, each)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	relisted, err := lists.finish()
	relisted.sum, relisted.database = old.sum, old.database
	return relisted, err
}
