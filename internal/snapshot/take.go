package snapshot

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/contract"
)

// Taking says how to take a snapshot.
type Taking struct {
	Cause contract.SnapshotCause
	RunID string
	// RestoredFrom goes with the cause restore.
	RestoredFrom string
	// Exclude lists paths that are left out, with all below them.
	Exclude []string
	// Confirm, if set, is called after all files have been read and before the commit, also if nothing has changed.
	// Its error is returned as it is.
	Confirm func(context.Context) error
	// Keep names a snapshot that this commit must not prune.
	Keep string
	// Budget, if set, bounds the bytes added.
	Budget int64
	// Verify makes sure that every chunk of the result can be read back. If one cannot, the sandbox's files are stored afresh.
	// It is for a sandbox that is about to be deleted.
	Verify bool
}

// Take returns a durable snapshot whose scan began after the call did, and which is the latest when it is committed.
// If nothing has changed, it returns the latest. It makes the timeline if there is none, and raises the fence to its generation.
//
// Takes may run at once, in any processes. A commit needs its base still to be the timeline's, and Take starts again otherwise.
//
// With the cause recovered it ignores the fence, and returns any snapshot that has the same files. A new one never becomes
// the latest, and is never pruned.
func (t Timeline) Take(ctx context.Context, files Files, taking Taking) (contract.Snapshot, error) {
	done, err := t.store.turns.await(ctx, turnKey{t.name, files.Instance})
	if err != nil {
		return contract.Snapshot{}, err
	}
	defer done()
	seat, err := t.store.room.enter(ctx, t.tenant)
	if err != nil {
		return contract.Snapshot{}, err
	}
	defer seat.leave()

	k := &take{timeline: t, files: files, Taking: taking, seat: seat}
	var result kept
	err = untilNotOvertaken(ctx, func() (err error) {
		result, err = k.run(ctx)
		if !errors.Is(err, ErrDamaged) || k.afresh {
			return err
		}
		// A chunk is also missing if the base was replaced and collected meanwhile.
		now, readErr := t.read(ctx)
		if readErr != nil {
			return readErr
		}
		if k.afresh = slices.Contains(now.roots(), k.reading); k.afresh {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("storing all files afresh, because the last snapshot cannot be read")
		}
		return errOvertaken
	})
	if err != nil {
		return contract.Snapshot{}, err
	}
	return result.About, nil
}

// take is one call of Take.
type take struct {
	Taking
	timeline Timeline
	files    Files
	seat     *seat
	// afresh says that nothing that is stored may be relied on.
	afresh bool
	// reading is the manifest to blame for a damaged chunk.
	reading ref
}

func (k *take) recovers() bool { return k.Cause == contract.CauseRecovered }

func (k *take) run(ctx context.Context) (kept, error) {
	result, err := k.snapshot(ctx)
	if err != nil || !k.Verify {
		return result, err
	}
	k.reading = result.State.Root
	return result, newChecker(k.timeline.vault(), k.seat).check(ctx, result.State.Root)
}

func (k *take) snapshot(ctx context.Context) (kept, error) {
	// The record is read before the scan. So a commit proves that no snapshot was committed since, which could be newer.
	seen, err := k.timeline.read(ctx)
	if err == nil {
		err = k.admit(seen, seen)
	}
	if err != nil {
		return kept{}, err
	}
	found, err := scanFiles(ctx, k.files, k.Exclude, k.seat)
	if err != nil {
		return kept{}, err
	}
	runs := cutRuns(found.entries)
	if !k.afresh && seen.Base.Look == digestAll(runs, func(r run) sum { return r.look }) {
		return k.unchanged(ctx, seen)
	}
	a := attempt{ID: newAttemptID()}
	if !k.afresh {
		a.Uses = seen.Base.State.Root
	}
	if k.recovers() {
		a.Recovers = k.files.Instance.SandboxID
	}
	k.reading = a.Uses
	if err := k.timeline.begin(ctx, a, func(r *record) error { return k.admit(r, seen) }); err != nil {
		return kept{}, err
	}
	var result kept
	next, err := k.store(ctx, a, found, runs)
	if err == nil {
		err = k.timeline.store.requireAgreed(ctx)
	}
	if err == nil {
		result, err = k.commit(ctx, seen, a.ID, next)
	}
	if err != nil {
		k.timeline.abandon(ctx, a.ID, err)
	}
	return result, err
}

// admit checks that the take may still commit, given the record as it was before the scan. It raises the fence.
func (k *take) admit(r, seen *record) error {
	if k.recovers() {
		return r.admit(r.Fence)
	}
	if err := r.admit(k.files.Instance.Generation); err != nil {
		return err
	}
	if r.Version != seen.Version || r.Base != seen.Base {
		return errOvertaken
	}
	if r != seen {
		r.raiseFence(k.files.Instance.Generation)
	}
	return nil
}

// unchanged ends a take that has found the files of the base. That needs no write, unless a Restore or a wake came before it.
func (k *take) unchanged(ctx context.Context, seen *record) (kept, error) {
	latest := seen.find(seen.Latest)
	if latest == nil || latest.State != seen.Base.State || (!k.recovers() && seen.Fence < k.files.Instance.Generation) {
		return k.commit(ctx, seen, "", seen.Base)
	}
	return *latest, k.confirm(ctx)
}

func (k *take) confirm(ctx context.Context) error {
	if k.Confirm == nil {
		return nil
	}
	return k.Confirm(ctx)
}

// commit makes a manifest a snapshot. It is that of an attempt or, for the attempt "", the base.
func (k *take) commit(ctx context.Context, seen *record, attemptID string, next base) (result kept, _ error) {
	if err := k.confirm(ctx); err != nil {
		return kept{}, err
	}
	fresh := kept{State: next.State, About: contract.Snapshot{
		ID: "snap_" + randomText(24), CreatedAt: time.Now().UTC().Truncate(time.Millisecond),
		Cause: k.Cause, RunID: k.RunID, RestoredFrom: k.RestoredFrom, AddedBytes: next.Unreported,
	}}
	err := k.timeline.change(ctx, func(r *record) (err error) {
		if err := k.admit(r, seen); err != nil {
			return err
		}
		if attemptID == "" && r.Base != seen.Base {
			return errOvertaken
		}
		if attemptID != "" {
			if err := r.finish(attemptID); err != nil {
				return err
			}
			r.Bytes += next.Unreported
		}
		if k.recovers() {
			result, err = k.addRecovered(r, fresh)
			return err
		}
		result, err = k.addLatest(r, fresh, next.Look)
		return err
	})
	return result, err
}

func (k *take) addLatest(r *record, fresh kept, look sum) (kept, error) {
	if latest := r.find(r.Latest); latest != nil && latest.State.Files == fresh.State.Files {
		r.replace(latest, fresh.State) // The files are the same, but the stamps are newer or a damaged chunk is whole again.
		fresh = *latest
	} else {
		if fresh.State.Root != r.Base.State.Root {
			fresh.About.AddedBytes += r.Base.Unreported
		}
		if err := r.add(fresh); err != nil {
			return kept{}, err
		}
		r.Latest = fresh.About.ID
	}
	r.rebase(base{State: fresh.State, Look: look})
	r.prune(k.Keep)
	return fresh, nil
}

func (k *take) addRecovered(r *record, fresh kept) (kept, error) {
	r.giveUp(func(a attempt) bool { return a.Recovers == k.files.Instance.SandboxID })
	same := slices.IndexFunc(r.Snapshots, func(s kept) bool { return !s.Hidden && s.State.Files == fresh.State.Files })
	if same < 0 {
		return fresh, r.add(fresh)
	}
	r.Dropped++ // Either the new manifest or the old one is now unused.
	if k.afresh {
		damaged := r.Snapshots[same].State
		r.replace(&r.Snapshots[same], fresh.State)
		if r.Base.State == damaged {
			r.rebase(base{State: fresh.State})
		}
	}
	return r.Snapshots[same], nil
}
