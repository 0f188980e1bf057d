package snapshot

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/kv"
)

// deletedFor is how long a deleted timeline refuses to be made again. A Take that has begun to write is refused for good.
const deletedFor = 10 * time.Minute

// Collect deletes the data that only pruned snapshots and abandoned Takes of this timeline used. It returns the bytes that the
// timeline keeps, which include those that it shares with others. With nothing to do, it costs one read of a record.
func (t Timeline) Collect(ctx context.Context) (keptBytes int64, _ error) {
	r, err := t.read(ctx)
	if err != nil || r.Swept == r.Dropped {
		return r.Bytes, err
	}
	return t.collect(ctx)
}

// Delete removes the timeline and the data that no other uses. It is safe to repeat.
// A Take that is in flight fails and removes what it wrote. If it crashes first, the next Delete does that.
func (t Timeline) Delete(ctx context.Context) error {
	err := t.change(ctx, func(r *record) error {
		*r = record{Deleted: true, Loans: r.Loans, Dropped: r.Dropped + 1, Swept: r.Swept}
		return nil
	})
	if err != nil && !errors.Is(err, ErrFenced) {
		return err
	}
	_, err = t.collect(ctx)
	return err
}

func (t Timeline) collect(ctx context.Context) (keptBytes int64, _ error) {
	found, err := t.sweep(ctx)
	if err != nil {
		return 0, err
	}
	ended := found.endedLoans()
	for _, each := range ended {
		if err := t.release(ctx, each); err != nil {
			return 0, err
		}
	}
	seen, records := found.record, t.store.records
	if seen.Deleted {
		records = records.Expiring(deletedFor)
	}
	row, err := records.Update(ctx, t.key(), func(r *record) error {
		if r.Deleted != seen.Deleted || r.Swept >= seen.Dropped {
			return kv.ErrUnchanged
		}
		if found.used != nil && r.Swept == seen.Swept && !r.Deleted {
			r.Bytes += found.used.total() - seen.Bytes // This keeps what commits have added since.
		} else if found.used != nil && !r.Deleted {
			return kv.ErrUnchanged // Another collection has counted since, so the next one counts again.
		}
		r.Loans = slices.DeleteFunc(r.Loans, func(l loan) bool { return slices.Contains(ended, l) })
		r.Swept = seen.Dropped
		return nil
	})
	if errors.Is(err, kv.ErrNotFound) {
		return 0, nil
	}
	return row.Value.Bytes, err
}

// census is a record, and the packs that its manifests use. Those are nil if they are not known.
type census struct {
	record *record
	used   usage
}

// sweep deletes the packs in the timeline's folder that nothing uses. It does not change the record.
//
// The order makes it safe without a clock. An attempt is listed before it writes a pack, so the record, which is read after the
// folder, knows the writer of each pack in it. A later attempt can only build on a manifest in that record, or on one that is held.
func (t Timeline) sweep(ctx context.Context) (census, error) {
	if err := t.store.requireAgreed(ctx); err != nil {
		return census{}, err
	}
	packs, err := t.store.blobs.List(ctx, t.name)
	if err != nil {
		return census{}, err
	}
	r, err := t.read(ctx)
	if err != nil {
		return census{}, err
	}
	used, err := t.vault().packsOf(ctx, r.roots())
	if errors.Is(err, ErrDamaged) {
		// Either another sweep has removed a snapshot that was pruned just now, or data is lost and may yet be put back.
		zerolog.Ctx(ctx).Debug().Err(err).Msg("collected nothing, because a snapshot cannot be read")
		return census{record: r}, nil
	}
	if err != nil {
		return census{}, err
	}
	unused := slices.DeleteFunc(packs, func(pack string) bool { return used[pack] > 0 || r.hasAttempt(attemptOf(pack)) })
	if unused, err = t.withoutHeld(ctx, unused); err != nil {
		return census{}, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	for _, pack := range unused {
		group.Go(func() error { return t.store.blobs.Delete(ctx, pack) })
	}
	return census{record: r, used: used}, group.Wait()
}

// packsOf returns the packs that manifests use, with their sizes.
func (v vault) packsOf(ctx context.Context, roots []ref) (usage, error) {
	used := usage{}
	err := v.eachNode(ctx, roots, func(i int, node []byte) error {
		top, err := decodeRoot(node, roots[i])
		for pack, size := range top.packs {
			used[pack] = max(used[pack], size)
		}
		return err
	})
	return used, err
}

// endedLoans returns the loans from origins of which the timeline no longer uses any pack.
func (c census) endedLoans() (ended []loan) {
	if c.used == nil {
		return nil
	}
	origins := map[string]bool{}
	for pack := range c.used {
		origins[originOf(pack)] = true
	}
	for _, each := range c.record.Loans {
		if !origins[each.Origin] && !c.record.hasAttempt(each.Attempt) {
			ended = append(ended, each)
		}
	}
	return ended
}
