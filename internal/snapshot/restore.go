package snapshot

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/providers"
)

// Restore makes the sandbox's two folders equal to a snapshot. It scans, and sends only the differences. Nothing may run in the
// sandbox meanwhile. It can be repeated after a crash. If it meets a damaged chunk, it changes nothing.
//
// It does not change which snapshot is the latest. The caller does a Take next, which then reads no file.
//
// If keep is not nil, the snapshot's paths that it rejects are treated as absent, with all below them, and nothing in the
// sandbox's home is removed for being absent. That is for templates.
func (t Timeline) Restore(ctx context.Context, files Files, id string, keep func(path string) bool) error {
	seat, err := t.store.room.enter(ctx, t.tenant)
	if err != nil {
		return err
	}
	defer seat.leave()
	return untilNotOvertaken(ctx, func() error {
		r, err := t.read(ctx)
		if err == nil {
			err = r.admit(files.Instance.Generation)
		}
		if err != nil {
			return err
		}
		snapshot := r.find(id)
		if snapshot == nil {
			return errNoSnapshot()
		}
		job := restore{timeline: t, files: files, seat: seat, keep: keep}
		err = job.run(ctx, snapshot.State.Root, r.Base.State.Root)
		if errors.Is(err, ErrDamaged) && errors.Is(t.stillHas(ctx, *snapshot), errOvertaken) {
			return errOvertaken
		}
		return err
	})
}

// restore is one call of Restore.
type restore struct {
	timeline Timeline
	files    Files
	seat     *seat
	keep     func(path string) bool
}

func (r restore) run(ctx context.Context, at, baseAt ref) error {
	target, err := r.timeline.vault().manifest(ctx, at)
	if err == nil {
		err = r.seat.needEntries(ctx, target.entries)
	}
	if err == nil {
		err = target.load(ctx, everyLeaf)
	}
	if err != nil {
		return err
	}
	found, err := scanFiles(ctx, r.files, nil, r.seat)
	if err != nil {
		return err
	}
	// Without the base, every file is sent. That is slower, and just as right.
	if err := r.recognize(ctx, found.entries, target, at, baseAt); err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	wanted := r.wanted(target)
	if err := r.send(ctx, target.vault, planChanges(found.entries, wanted, r.keep != nil)); err != nil {
		return err
	}
	if err := r.remember(ctx, target, at, wanted); err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("restored the files, but the next snapshot will have to read them again")
	}
	return nil
}

// recognize gives the scanned files that have not changed since the base their content.
func (r restore) recognize(ctx context.Context, scanned []entry, target *manifest, at, baseAt ref) (err error) {
	known := target
	if baseAt != at {
		if known, err = target.vault.manifest(ctx, baseAt); err != nil {
			return err
		}
		// Most leaves are those of the target, and need not be in memory twice.
		for i, each := range known.leaves {
			if j := target.leafOf(each.first); j >= 0 && target.leaves[j].nodes() == each.nodes() {
				known.loaded[i] = target.loaded[j]
			}
		}
	}
	needed := make([]bool, len(known.leaves))
	for _, each := range scanned {
		if i := known.leafOf(each.key); i >= 0 && each.isFile() {
			needed[i] = true
		}
	}
	if err := known.load(ctx, func(i int) bool { return needed[i] }); err != nil {
		return err
	}
	for old := range known.loadedEntries() {
		if now := find(scanned, old.key); now != nil && now.isFile() && now.stamp == old.stamp {
			now.content = old.content
		}
	}
	return nil
}

// wanted returns the entries that the sandbox is to have.
func (r restore) wanted(target *manifest) []*entry {
	wanted := make([]*entry, 0, target.entries)
	rejected := map[key]bool{}
	for each := range target.loadedEntries() {
		if r.keep == nil || each.key.isTop() || (!rejected[each.key.parent()] && r.keep(each.key.path())) {
			wanted = append(wanted, each)
		} else if each.mode.IsDir() {
			rejected[each.key] = true
		}
	}
	return wanted
}

// send has the Volume carry out the steps.
func (r restore) send(ctx context.Context, v vault, steps []step) error {
	if len(steps) == 0 {
		return nil
	}
	var contents []*content
	var size int64
	for _, each := range steps {
		if each.write {
			contents, size = append(contents, each.entry.content), size+each.entry.size
		}
	}
	if size > bulkBytes {
		if err := r.seat.need(ctx, bulk); err != nil {
			return err
		}
		defer r.seat.leaveClass(bulk)
	}
	data, stop := v.readAhead(ctx, contents)
	defer stop()
	err := r.files.Volume.ChangeFiles(ctx, r.files.Instance, func(yield func(providers.FileChange, error) bool) {
		for _, each := range steps {
			change, rest := each.change(), &io.LimitedReader{R: data}
			if each.write {
				rest.N, change.Content = each.entry.size, rest
			}
			if !yield(change, nil) {
				return
			}
			// This finds the start of the next file, and also a failure that the Volume took for the end of this one.
			if _, err := io.CopyN(io.Discard, rest, rest.N); err != nil {
				yield(providers.FileChange{}, err)
				return
			}
		}
	})
	if err != nil && data.err != nil {
		return data.err // The Volume may have put it in its own words.
	}
	return err
}

// remember makes the restored files the timeline's base, with the stamps that they have in this sandbox.
func (r restore) remember(ctx context.Context, target *manifest, at ref, restored []*entry) error {
	found, err := scanFiles(ctx, r.files, nil, r.seat)
	if err != nil {
		return err
	}
	for each := range target.loadedEntries() {
		each.stamp = 0
	}
	for _, each := range restored {
		// A sandbox may keep times less exactly than they were sent.
		if now := find(found.entries, each.key); now != nil && each.isFile() && now.size == each.size && now.seconds == each.seconds {
			each.stamp = now.stamp
		}
	}
	a := attempt{ID: newAttemptID(), Uses: at}
	admit := func(rec *record) error { return rec.admit(r.files.Instance.Generation) }
	if err := r.timeline.begin(ctx, a, admit); err != nil {
		return err
	}
	next, err := r.restamp(ctx, a.ID, target)
	if err == nil {
		err = r.timeline.change(ctx, func(rec *record) error {
			if err := errors.Join(admit(rec), rec.finish(a.ID)); err != nil {
				return err
			}
			rec.Bytes += next.Unreported
			rec.rebase(next)
			return nil
		})
	}
	if err != nil {
		r.timeline.abandon(ctx, a.ID, err)
	}
	return err
}

// restamp stores a manifest that has the leaves of another, and the stamps that their entries have now.
func (r restore) restamp(ctx context.Context, attemptID string, m *manifest) (_ base, err error) {
	w := newWriter(ctx, r.timeline, attemptID)
	defer w.close()
	l, leaves := w.newLane(), slices.Clone(m.leaves)
	var scratch []byte
	for i := range leaves {
		w.offer(leaves[i].stamps)
		scratch = appendLook(scratch[:0], m.loaded[i])
		leaves[i].look = digest(scratch)
		if leaves[i].stamps, err = l.putNode(encodeStamps(m.loaded[i])); err != nil {
			return base{}, err
		}
	}
	return l.finish(leaves, m.entries, m)
}
