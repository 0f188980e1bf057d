package snapshot

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

var errCrashed = errors.New("crashed")

// story is a life with every kind of write in it. Each step can be repeated, as a worker that takes over would.
func story(w *world, name string) (steps []func(*Store) error, owners []string) {
	box, fork := newSandbox(w.t), newSandbox(w.t)
	owners = []string{name + "env", name + "checkpoint", name + "fork"}
	of := func(s *Store, owner int) Timeline { return s.Of(tenant, owners[owner]) }
	var first, forked contract.Snapshot
	box.write("workspace/shared", "shared")
	return []func(*Store) error{
		func(s *Store) (err error) {
			first, err = of(s, 0).Take(w.ctx, box.files(), Taking{})
			return err
		},
		func(s *Store) error { return of(s, 1).Share(w.ctx, of(s, 0), first.ID, true) },
		func(s *Store) error { return of(s, 0).Delete(w.ctx) },
		func(s *Store) error { return of(s, 2).Share(w.ctx, of(s, 1), first.ID, false) },
		func(s *Store) error { return of(s, 2).Restore(w.ctx, fork.files(), first.ID, nil) },
		func(s *Store) error { return of(s, 1).Delete(w.ctx) },
		func(s *Store) (err error) {
			fork.write("workspace/own", "own")
			forked, err = of(s, 2).Take(w.ctx, fork.files(), Taking{})
			return err
		},
		func(s *Store) error {
			_, err := of(s, 2).Collect(w.ctx)
			files, readErr := w.read(of(s, 2), forked.ID)
			testkit.Must(w.t, readErr)
			testkit.Equal(w.t, "files", files, map[string]string{"shared": "shared", "own": "own"})
			return err
		},
		func(s *Store) error { return of(s, 2).Delete(w.ctx) },
	}, owners
}

func TestAFaultAtEveryWrite(t *testing.T) {
	t.Parallel()
	// After a crash the process writes nothing more. After a lost reply the write has happened, and the process goes on.
	for _, fault := range []string{"crash", "lost reply"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			var remaining atomic.Int64
			successor, faulty := w.process(), w.watched(func(write func() error) error {
				switch left := remaining.Add(-1); {
				case left < 0 && fault == "crash":
					return errCrashed
				case left == -1:
					return errors.Join(write(), errCrashed)
				default:
					return write()
				}
			})
			successor.cache, faulty.cache = nil, nil
			for at := int64(0); ; at++ {
				remaining.Store(at)
				steps, owners := story(w, fmt.Sprint(at))
				store := faulty
				for _, step := range steps {
					err := step(store)
					if store == faulty && remaining.Load() < 0 {
						store = successor
						for _, owner := range owners {
							_, err := store.Of(tenant, owner).Collect(w.ctx)
							testkit.Must(t, errors.Join(err, store.Of(tenant, owner).Check(w.ctx)))
						}
						err = step(store)
					}
					testkit.Must(t, err)
				}
				testkit.Equal(t, fmt.Sprint("blobs after a fault at write ", at), w.blobs.names(), nil)
				if store == faulty {
					testkit.Equal(t, "whether the story has many writes", at > 25, true)
					break
				}
			}
			w.mustBeEmptyAfterDeleting()
		})
	}
}

// race has several processes work on a few timelines at once, with random pauses around their writes.
type race struct {
	*world
	box *sandbox

	mu sync.Mutex
	// counter is the number in the sandbox's file.
	counter int
}

func (r *race) write() (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counter++
	next := r.box.path("next")
	return r.counter, errors.Join(
		os.WriteFile(next, []byte(strconv.Itoa(r.counter)), 0o600), os.Rename(next, r.box.path("workspace/counter")))
}

func (r *race) counterIn(timeline Timeline, id string) (int, error) {
	files, err := r.read(timeline, id)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(files["counter"])
}

// act does one random thing, and returns an error that the race cannot explain.
func (r *race) act(store *Store, random *rand.Rand) error {
	env := store.Of(tenant, "env")
	other, another := store.Of(tenant, fmt.Sprint(random.IntN(6))), store.Of(tenant, fmt.Sprint(random.IntN(6)))
	var err error
	switch choice := random.IntN(16); {
	case choice < 4:
		return r.takeAndCheck(env)
	case choice < 9:
		from := []Timeline{env, another}[random.IntN(2)]
		var list []contract.Snapshot
		if list, err = from.List(r.ctx); len(list) > 0 {
			err = other.Share(r.ctx, from, list[random.IntN(len(list))].ID, choice > 5)
		}
	case choice < 11:
		_, err = other.Take(r.ctx, r.box.files(), Taking{Cause: []contract.SnapshotCause{"", contract.CauseRecovered}[random.IntN(2)]})
	case choice < 15:
		_, err = []Timeline{env, other}[random.IntN(2)].Collect(r.ctx)
		err = errors.Join(err, other.Check(r.ctx))
	case random.IntN(3) == 0:
		err = other.Delete(r.ctx)
	}
	if errors.Is(err, ErrFenced) || contract.CodeOf(err) == contract.NotFound {
		return nil
	}
	return err
}

func (r *race) takeAndCheck(env Timeline) error {
	written, err := r.write()
	if err != nil {
		return err
	}
	snapshot, err := env.Take(r.ctx, r.box.files(), Taking{})
	if err != nil {
		return err
	}
	if got, err := r.counterIn(env, snapshot.ID); err != nil || got < written {
		return errors.Join(err, fmt.Errorf("a snapshot that began after write %d has write %d", written, got))
	}
	return nil
}

func TestRaces(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r := &race{world: newWorld(t), box: newSandbox(t)}
			r.box.write("workspace/constant", "in the first pack, which all come to share")
			var group errgroup.Group
			for process := range uint64(4) {
				store := r.watched(func(write func() error) error {
					time.Sleep(rand.N(2 * time.Millisecond)) // This only varies the order of the writes.
					defer runtime.Gosched()
					return write()
				})
				store.cache = nil
				group.Go(func() (err error) {
					random := rand.New(rand.NewPCG(seed, process))
					for i := 0; i < 30 && err == nil; i++ {
						err = r.act(store, random)
					}
					return err
				})
			}
			testkit.Must(t, group.Wait())

			store, previous := r.process(), 0
			for _, id := range r.ids(store.Of(tenant, "env")) {
				counter, err := r.counterIn(store.Of(tenant, "env"), id)
				testkit.Must(t, err)
				testkit.Equal(t, "whether a later snapshot has later files", counter >= previous, true)
				previous = counter
			}
			owners := []string{"env", "0", "1", "2", "3", "4", "5"}
			for i, gone := range owners {
				for _, owner := range owners[i:] {
					testkit.Must(t, store.Of(tenant, owner).Check(r.ctx))
				}
				testkit.Must(t, store.Of(tenant, gone).Delete(r.ctx))
			}
			r.mustBeEmptyAfterDeleting()
		})
	}
}

// TestAnythingBetweenTwoWrites runs a whole operation of another process before each write of a Share or a Take.
func TestAnythingBetweenTwoWrites(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	var remaining int
	var intrude func()
	other, slow := w.process(), w.watched(func(write func() error) error {
		if remaining--; remaining == -1 {
			intrude()
		}
		return write()
	})
	other.cache, slow.cache = nil, nil
	box.write("workspace/constant", "constant")
	for round := range 2 * 4 * 3 {
		isShare, intrusion := round%2 == 0, round/2%4
		from, to := fmt.Sprint("from", round), fmt.Sprint("to", round)
		id := w.take(other.Of(tenant, from), box).ID
		if !isShare {
			testkit.Must(t, other.Of(tenant, to).Share(w.ctx, other.Of(tenant, from), id, false))
		}
		box.write("workspace/file", fmt.Sprint(round))
		remaining, intrude = round/8, func() {
			switch intrusion {
			case 0:
				testkit.Must(t, other.Of(tenant, from).Delete(w.ctx))
			case 1:
				testkit.Must(t, other.Of(tenant, to).Delete(w.ctx))
			case 2:
				w.take(other.Of(tenant, to), box)
			}
			_, err := other.Of(tenant, to).collect(w.ctx)
			testkit.Must(t, err)
		}
		var err error
		if isShare {
			err = slow.Of(tenant, to).Share(w.ctx, slow.Of(tenant, from), id, true)
		} else {
			var snapshot contract.Snapshot
			snapshot, err = slow.Of(tenant, to).Take(w.ctx, box.files(), Taking{})
			id = snapshot.ID
		}
		testkit.Equal(t, "whether the other process came between", remaining < 0, true)
		testkit.Must(t, other.Of(tenant, from).Delete(w.ctx))
		switch {
		case intrusion == 1:
			mustBe(t, err, ErrFenced)
		case err != nil && isShare && intrusion == 0:
			testkit.Refused(t, err, contract.NotFound)
		default:
			_, getErr := other.Of(tenant, to).Get(w.ctx, id)
			testkit.Must(t, errors.Join(err, getErr, other.Of(tenant, to).Check(w.ctx)))
		}
		if err == nil {
			testkit.Must(t, other.Of(tenant, to).Delete(w.ctx))
		}
		testkit.Equal(t, fmt.Sprint("blobs after round ", round), w.blobs.names(), nil)
	}
	w.mustBeEmptyAfterDeleting()
}

func TestAnOlderScanNeverBecomesTheLatest(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	other := w.process().Of(tenant, "env")
	w.take(other, box)
	box.write("workspace/older", "1")
	var newer contract.Snapshot
	slow := w.watched(func(write func() error) error {
		if newer.ID == "" {
			box.write("workspace/newer", "2")
			newer = w.take(other, box)
		}
		return write()
	})
	got := w.take(slow.Of(tenant, "env"), box)
	testkit.Equal(t, "the snapshot", got, newer)
}

func TestARecoveryKeepsTheChunksThatItBuildsOn(t *testing.T) {
	t.Parallel()
	w, old := newWorld(t), newSandbox(t)
	source, timeline := w.process().Of(tenant, "source"), w.process().Of(tenant, "env")
	old.write("workspace/file", "only the base has this")
	testkit.Must(t, errors.Join(timeline.Share(w.ctx, source, w.take(source, old).ID, false), source.Delete(w.ctx)))
	old.write("workspace/unsaved", "")
	_, err := timeline.Take(w.ctx, old.files(), Taking{Cause: contract.CauseRecovered, Confirm: func(ctx context.Context) error {
		w.take(timeline, newSandbox(t))
		_, err := timeline.Collect(ctx)
		return err
	}})
	testkit.Must(t, errors.Join(err, timeline.Check(w.ctx)))
}
