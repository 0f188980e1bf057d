package snapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

// errOvertaken means that the timeline has changed under a writer, which must start again.
var errOvertaken = errors.New("another writer came first")

// abandonTimeout bounds the clean-up after a failure. What it does not get to is left to a later Collect.
const abandonTimeout = 5 * time.Second

func randomText(length int) string { return strings.ToLower(rand.Text()[:length]) }

func newAttemptID() string { return randomText(16) }

// untilNotOvertaken repeats a write for as long as other writers come first.
func untilNotOvertaken(ctx context.Context, write func() error) error {
	backoff := wait.Backoff{Min: time.Millisecond, Max: time.Second}
	for {
		if err := write(); !errors.Is(err, errOvertaken) {
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// begin lists an attempt, if the record passes a check and still has the manifest that the attempt builds on.
func (t Timeline) begin(ctx context.Context, a attempt, check func(*record) error) error {
	return t.change(ctx, func(r *record) error {
		if err := check(r); err != nil {
			return err
		}
		if !a.Uses.isZero() && !slices.Contains(r.roots(), a.Uses) {
			return errOvertaken
		}
		r.begin(a)
		return nil
	})
}

// abandon cleans up after an attempt that has failed. The attempt may have committed all the same, if only the
// acknowledgement was lost. So this does not delete its packs, but gives it up and collects what is then unused.
func (t Timeline) abandon(ctx context.Context, id string, cause error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
	defer cancel()
	_, err := t.store.records.Update(ctx, t.key(), func(r *record) error {
		if r.Deleted {
			return ErrFenced
		}
		// In a full store, what crashed writers have left must go, since no commit will come to give them up.
		r.giveUp(func(a attempt) bool { return a.ID == id || errors.Is(cause, ErrFull) })
		r.Dropped++ // If it was given up earlier, it may have written packs since they were collected.
		return nil
	})
	switch {
	case err == nil:
		_, err = t.Collect(ctx)
	case errors.Is(err, ErrFenced) || errors.Is(err, kv.ErrNotFound):
		_, err = t.sweep(ctx)
	}
	if err != nil {
		zerolog.Ctx(ctx).Debug().Err(err).Msg("left the packs of a failed snapshot for a later collection")
	}
}
