package snapshot

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

// Check reads back everything that the kept snapshots use. It returns ErrDamaged if something is missing or damaged.
func (t Timeline) Check(ctx context.Context) error {
	seat, err := t.store.room.enter(ctx, t.tenant)
	if err != nil {
		return err
	}
	defer seat.leave()
	r, err := t.read(ctx)
	if err != nil {
		return err
	}
	r.Attempts = nil
	c := newChecker(t.vault(), seat)
	for _, at := range r.roots() {
		err := c.check(ctx, at)
		if err == nil {
			continue
		}
		// A snapshot that has been pruned meanwhile need not be whole.
		if now, readErr := t.read(ctx); readErr != nil || slices.Contains(now.roots(), at) {
			return err
		}
		c = newChecker(t.vault(), seat)
	}
	return nil
}

// checker reads manifests back, past the cache. It reads a leaf and its files once, however many manifests have it.
type checker struct {
	vault vault
	seat  *seat
	seen  map[[2]ref]bool
}

func newChecker(v vault, seat *seat) checker {
	v.cache = nil
	return checker{vault: v, seat: seat, seen: map[[2]ref]bool{}}
}

func (c checker) check(ctx context.Context, at ref) error {
	m, err := c.vault.manifest(ctx, at)
	if err != nil {
		return err
	}
	if err := c.seat.needEntries(ctx, m.entries); err != nil {
		return err
	}
	if m.packs.total() > bulkBytes {
		if err := c.seat.need(ctx, bulk); err != nil {
			return err
		}
	}
	used := usage{}
	err = m.load(ctx, func(i int) bool {
		m.leaves[i].addUsage(used)
		nodes := m.leaves[i].nodes()
		isNew := !c.seen[nodes]
		c.seen[nodes] = true
		return isNew
	})
	if err != nil {
		return err
	}
	w := walker{vault: c.vault, onList: used.add}
	for each := range m.loadedEntries() {
		if each.isFile() {
			w.files = append(w.files, each.content)
		}
	}
	if err := c.readAll(ctx, &w, used); err != nil {
		return err
	}
	for pack := range used {
		if m.packs[pack] == 0 {
			return fmt.Errorf("%w: a snapshot uses the pack %s without keeping it", ErrDamaged, pack)
		}
	}
	return nil
}

func (c checker) readAll(ctx context.Context, w *walker, used usage) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(batchesAhead)
	err := w.eachBatch(ctx, func(parts []part) error {
		for _, each := range parts {
			used.add(each.ref)
		}
		// The seal proves that a chunk is as it was written, so it need not be decompressed.
		group.Go(func() error { return c.vault.eachEncoded(ctx, chunksOf(parts), func(int, []byte) error { return nil }) })
		return ctx.Err()
	})
	if failure := group.Wait(); failure != nil {
		return failure
	}
	return err
}
