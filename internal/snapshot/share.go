package snapshot

import (
	"context"
	"errors"
	"slices"

	"github.com/agentmesh/agentmesh/kv"
)

// hold keeps packs from being collected by the timeline that wrote them, which is their origin. Each has a key of its own,
// so any number of timelines can share a pack. It counts only while its holder's record has the [loan].
type hold struct {
	Holder string   `json:"holder"`
	Loan   loan     `json:"loan"`
	Packs  []string `json:"packs"`
}

func (l loan) key() string { return "hold." + l.Origin + "." + l.Attempt }

// Share adds a snapshot of another timeline of the tenant to this one, under the same id and without copying data. It is safe to
// repeat, and lasts whatever becomes of the source. If the timeline has no latest snapshot, the next Take builds on this one.
//
// If it is listed, it becomes the latest if there is none. If it is not, only Restore takes its id, and the next commit drops it.
// That is for a template, whose home holds the sessions of another environment.
func (t Timeline) Share(ctx context.Context, from Timeline, id string, listed bool) error {
	if from.tenant != t.tenant {
		return errNoSnapshot()
	}
	return untilNotOvertaken(ctx, func() error {
		r, err := t.read(ctx)
		if err != nil {
			return err
		}
		if found := r.find(id); found != nil && (!found.Hidden || !listed) {
			return nil
		}
		snapshot, err := from.get(ctx, id)
		if err != nil {
			return err
		}
		snapshot.Hidden = !listed
		return t.share(ctx, from, snapshot)
	})
}

// share writes its holds first, and then sees that the source still has the snapshot. So at every moment one of the two
// keeps the packs.
func (t Timeline) share(ctx context.Context, from Timeline, snapshot kept) error {
	top, err := t.vault().root(ctx, snapshot.State.Root)
	if errors.Is(err, ErrDamaged) {
		err = errors.Join(from.stillHas(ctx, snapshot), err)
	}
	if err != nil {
		return err
	}
	attemptID, holds, err := t.hold(ctx, top.packs)
	if err == nil {
		err = from.stillHas(ctx, snapshot)
	}
	if err == nil {
		err = t.change(ctx, func(r *record) error { return r.receive(attemptID, snapshot, top.packs.total()) })
	}
	if errors.Is(err, ErrFenced) {
		for _, each := range holds {
			_ = t.release(ctx, each.Loan) // If this fails, a sweep of the origin sees that the hold does not count.
		}
	}
	if err != nil {
		t.abandon(ctx, attemptID, err)
	}
	return err
}

// hold begins an attempt, and writes a hold for each origin of the packs.
func (t Timeline) hold(ctx context.Context, packs usage) (attemptID string, holds []hold, _ error) {
	byOrigin := map[string][]string{}
	for pack := range packs {
		byOrigin[originOf(pack)] = append(byOrigin[originOf(pack)], pack)
	}
	err := t.change(ctx, func(r *record) error {
		// Each run has a new id. An earlier one may have been stored and given up, and its loans may be on their way out.
		attemptID, holds = newAttemptID(), nil
		r.begin(attempt{ID: attemptID})
		for origin, held := range byOrigin {
			l := loan{Origin: origin, Attempt: attemptID}
			r.Loans, holds = append(r.Loans, l), append(holds, hold{Holder: t.name, Loan: l, Packs: held})
		}
		return nil
	})
	for _, each := range holds {
		if err == nil {
			err = t.store.holds.Put(ctx, each.Loan.key(), each)
		}
	}
	return attemptID, holds, err
}

// stillHas returns errOvertaken if a snapshot has been pruned, or has been given another manifest.
func (t Timeline) stillHas(ctx context.Context, snapshot kept) error {
	r, err := t.read(ctx)
	if err != nil {
		return err
	}
	if found := r.find(snapshot.About.ID); found == nil || found.State != snapshot.State {
		return errOvertaken
	}
	return nil
}

// receive commits a Share.
func (r *record) receive(attemptID string, snapshot kept, size int64) error {
	if err := r.finish(attemptID); err != nil {
		return err
	}
	if len(r.roots()) > 0 {
		r.Dropped++ // Some of the packs may be counted already, so Collect must count again.
	}
	r.Bytes += size
	if found := r.find(snapshot.About.ID); found != nil {
		found.Hidden = found.Hidden && snapshot.Hidden
		snapshot = *found
	} else if err := r.add(snapshot); err != nil {
		return err
	}
	if r.Latest != "" {
		return nil
	}
	if !snapshot.Hidden {
		r.Latest = snapshot.About.ID
	}
	r.rebase(base{State: snapshot.State})
	return nil
}

// release ends a hold, and deletes the packs that only it has kept.
func (t Timeline) release(ctx context.Context, l loan) error {
	if err := t.store.bucket.Delete(ctx, l.key()); err != nil {
		return err
	}
	_, err := t.named(l.Origin).sweep(ctx)
	return err
}

// withoutHeld returns those of this timeline's packs that no hold keeps.
//
// The keys come in the order of their writes, and the scan ends only when the leader has no more. So it cannot miss both
// a hold that was released meanwhile and the one that was copied from it.
func (t Timeline) withoutHeld(ctx context.Context, packs []string) ([]string, error) {
	if len(packs) == 0 {
		return nil, nil
	}
	for row, err := range t.store.holds.Browse(ctx, "hold."+t.name+".*") {
		if err != nil {
			return nil, err
		}
		held := make(map[string]bool, len(row.Value.Packs))
		for _, pack := range row.Value.Packs {
			held[pack] = true
		}
		isHeld := func(pack string) bool { return held[pack] }
		if !slices.ContainsFunc(packs, isHeld) {
			continue
		}
		counts, err := t.counts(ctx, row.Value)
		if err != nil {
			return nil, err
		}
		if counts {
			packs = slices.DeleteFunc(packs, isHeld)
		}
		if len(packs) == 0 {
			break
		}
	}
	return packs, nil
}

// counts reports whether a hold is in force. A scan may show one that has just been released, and a Share that was
// given up may have written one that nobody will release.
func (t Timeline) counts(ctx context.Context, h hold) (bool, error) {
	_, err := t.store.holds.Get(ctx, h.Loan.key())
	if errors.Is(err, kv.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	holder, err := t.named(h.Holder).read(ctx)
	if err != nil {
		return false, err
	}
	if slices.Contains(holder.Loans, h.Loan) {
		return true, nil
	}
	return false, t.store.bucket.Delete(ctx, h.Loan.key())
}
