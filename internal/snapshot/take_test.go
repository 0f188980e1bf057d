package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

func TestASmallChangeCostsLittle(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	for i := range filesPerRead + 100 { // This is enough to be read in parallel.
		box.write(fmt.Sprint("workspace/crowded/file", i), fmt.Sprint(i))
	}
	huge := noise(1, 6<<20)
	box.write("workspace/huge", huge)
	first := w.take(w.process().Of(tenant, "env"), box)
	testkit.Equal(t, "added bytes", first.AddedBytes, w.blobs.size())
	testkit.Must(t, w.process().Of(tenant, "env").Check(w.ctx))
	before := box.describe()

	// Each step has a new process, as when another worker gets the job.
	step := func(what string, wantRead, maxAdded int64, change func()) {
		t.Helper()
		change()
		read, stored := box.filesRead.Load(), w.blobs.size()
		snapshot := w.take(w.process().Of(tenant, "env"), box)
		testkit.Equal(t, "files read after "+what, box.filesRead.Load()-read, wantRead)
		testkit.Equal(t, "added bytes after "+what, snapshot.AddedBytes, w.blobs.size()-stored)
		mustBeAtMost(t, "added bytes after "+what, snapshot.AddedBytes, maxAdded)
	}
	step("an edit in a huge folder", 1, 20<<10, func() { box.write("workspace/crowded/file1200", "new") })
	step("a delete there", 0, 30<<10, func() { testkit.Must(t, os.Remove(box.path("workspace/crowded/file7"))) })
	step("an insertion in a huge file", 1, 64<<10, func() { box.write("workspace/huge", huge[:3<<20]+"new"+huge[3<<20:]) })
	step("a rename", 1, 30<<10, func() { testkit.Must(t, os.Rename(box.path("workspace/huge"), box.path("home/moved"))) })
	step("a copy", 1, 30<<10, func() { box.write("workspace/copy", huge[:3<<20]+"new"+huge[3<<20:]) })

	writes := 0
	quiet := w.watched(func(write func() error) error {
		writes++
		return write()
	})
	w.take(quiet.Of(tenant, "env"), box)
	_, err := quiet.Of(tenant, "env").Collect(w.ctx)
	testkit.Must(t, err)
	testkit.Equal(t, "writes when nothing has changed", writes, 0)

	testkit.Must(t, quiet.Of(tenant, "env").Restore(w.ctx, box.files(), first.ID, nil))
	testkit.Equal(t, "files sent by a restore", box.filesWritten.Load(), 3)
	testkit.Equal(t, "files", box.describe(), before)
}

func TestHolesAndUnreadableFiles(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	box.write("workspace/locked/file", "inside")
	box.write("workspace/sparse", "begin")
	testkit.Must(t, errors.Join(os.Truncate(box.path("workspace/sparse"), 20<<20), syscall.Mkfifo(box.path("home/pipe"), 0o600),
		os.Chmod(box.path("workspace/locked/file"), 0), os.Chmod(box.path("workspace/locked"), 0)))
	timeline := w.process().Of(tenant, "env")
	snapshot := w.take(timeline, box)
	mustBeAtMost(t, "added bytes", snapshot.AddedBytes, 2000)

	other := w.restored(timeline, snapshot.ID)
	sparse, err := os.Stat(other.path("workspace/sparse"))
	testkit.Must(t, err)
	testkit.Equal(t, "size", sparse.Size(), 20<<20)
	mustBeAtMost(t, "bytes on disk", sparse.Sys().(*syscall.Stat_t).Blocks*512, 1<<20)
	for _, name := range []string{"workspace/locked", "workspace/locked/file"} {
		info, err := os.Stat(other.path(name))
		testkit.Must(t, errors.Join(err, os.Chmod(other.path(name), 0o700)))
		testkit.Equal(t, "the permissions of "+name, info.Mode().Perm(), 0)
	}
}

func TestChangesThatSizesAndTimesHide(t *testing.T) {
	t.Parallel()
	mustHave := func(w *world, timeline Timeline, box *sandbox) {
		w.t.Helper()
		want := box.describe()
		testkit.Equal(w.t, "files", w.restored(timeline, w.take(timeline, box).ID).describe(), want)
	}
	t.Run("swapped folders", func(t *testing.T) {
		t.Parallel()
		w, box := newWorld(t), newSandbox(t)
		box.restate = func(file *providers.File) { file.ChangeTime = time.Unix(1, 1) } // As if all were unpacked in one tick.
		for _, name := range []string{"a", "b"} {
			box.write("workspace/"+name+"/index.js", name)
			testkit.Must(t, os.Chtimes(box.path("workspace/"+name+"/index.js"), time.Time{}, time.Unix(499162500, 0)))
		}
		timeline := w.process().Of(tenant, "env")
		w.take(timeline, box)
		a, b, c := box.path("workspace/a"), box.path("workspace/b"), box.path("workspace/c")
		testkit.Must(t, errors.Join(os.Rename(a, c), os.Rename(b, a), os.Rename(c, b)))
		mustHave(w, timeline, box)
	})
	for _, tick := range []time.Duration{10 * time.Millisecond, time.Second} {
		t.Run(fmt.Sprint("a rewrite right after the read, on a clock that is far ahead and ticks every ", tick), func(t *testing.T) {
			t.Parallel()
			w, box := newWorld(t), newSandbox(t)
			var changed time.Time
			write := func(content string) {
				box.write("workspace/file", content)
				testkit.Must(t, os.Chtimes(box.path("workspace/file"), time.Time{}, time.Unix(1, 0)))
				changed = time.Now().Truncate(tick).AddDate(10, 0, 0).Add(tick % time.Second / 2)
			}
			box.restate = func(file *providers.File) { file.ChangeTime = changed }
			timeline := w.process().Of(tenant, "env")
			time.Sleep(time.Until(time.Now().Truncate(tick).Add(tick))) // Time is the subject: begin with a whole tick ahead.
			write("old")
			_, err := timeline.Take(w.ctx, box.files(), Taking{Confirm: func(context.Context) error {
				write("new")
				return nil
			}})
			testkit.Must(t, err)
			mustHave(w, timeline, box)
		})
	}
}

func TestFilesThatChangeDuringATake(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	for _, name := range []string{"shrinks", "grows", "vanishes", "becomes a folder", "secret", "secrets"} {
		box.write("workspace/"+name, "before")
	}
	box.beforeRead = func(bool) {
		box.write("workspace/shrinks", "b")
		box.write("workspace/grows", "before and after")
		testkit.Must(t, errors.Join(os.Remove(box.path("workspace/vanishes")), os.Remove(box.path("workspace/becomes a folder"))))
		box.write("workspace/becomes a folder/file", "")
	}
	timeline := w.process().Of(tenant, "env")
	snapshot, err := timeline.Take(w.ctx, box.files(), Taking{Exclude: []string{"workspace/secret"}})
	testkit.Must(t, err)
	files, err := w.read(timeline, snapshot.ID)
	testkit.Must(t, err)
	testkit.Equal(t, "files", files, map[string]string{"shrinks": "b", "grows": "before and after", "secrets": "before"})

	box.beforeRead = nil
	testkit.Equal(t, "files afterwards", w.restored(timeline, w.take(timeline, box).ID).describe(), box.describe())
}

func TestADatabaseIsReadWithItsJournalsAtOneMoment(t *testing.T) {
	t.Parallel()
	w, box, header := newWorld(t), newSandbox(t), string(sqliteHeader)
	timeline := w.process().Of(tenant, "env")
	// step changes files before the scan, and writes others only when they are read at one moment.
	step := func(what string, before func(), meanwhile map[string]string) {
		t.Helper()
		before()
		box.beforeRead = func(atOnce bool) {
			for name, content := range meanwhile {
				if atOnce {
					box.write("workspace/"+name, content)
				}
			}
		}
		files, err := w.read(timeline, w.take(timeline, box).ID)
		testkit.Must(t, err)
		testkit.Equal(t, what, files, meanwhile)
	}
	step("a new database whose journal the scan did not show", func() { box.write("workspace/state", header+"1") },
		map[string]string{"state": header + "2", "state-journal": "2"})
	step("after the journal has gone", func() { testkit.Must(t, os.Remove(box.path("workspace/state-journal"))) },
		map[string]string{"state": header + "3", "state-wal": "3", "state-shm": "3"})
	box.beforeRead = nil
	w.take(timeline, box)
	step("after a change of the log alone", func() { box.write("workspace/state-wal", "") },
		map[string]string{"state": header + "4", "state-wal": "4", "state-shm": "4"})
}

// listing is a Volume that has only a scan.
type listing struct {
	providers.Volume
	files iter.Seq2[providers.File, error]
}

func (l listing) ScanFiles(context.Context, providers.Instance) iter.Seq2[providers.File, error] {
	return l.files
}

func TestScansThatAreRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	timeline := w.process().Of(tenant, "env")
	take := func(files iter.Seq2[providers.File, error]) error {
		_, err := timeline.Take(w.ctx, Files{Volume: listing{files: files}}, Taking{})
		return err
	}
	for _, path := range []string{"", "/home", "tmp/x", "workspace/../x", "workspace//x", "workspace/x/", "home/a\x00b", "workspaces"} {
		err := take(func(yield func(providers.File, error) bool) { yield(providers.File{Path: path}, nil) })
		testkit.Refused(t, err, contract.ProviderFailed)
	}
	mustBe(t, take(func(yield func(providers.File, error) bool) { yield(providers.File{}, io.ErrNoProgress) }), io.ErrNoProgress)

	testkit.Refused(t, take(func(yield func(providers.File, error) bool) {
		_ = yield(providers.File{Path: "home/a", Size: 1}, nil) && yield(providers.File{Path: "home/b", Size: math.MaxInt64}, nil)
	}), contract.TooLarge)

	endless := providers.File{Path: "workspace/link", Mode: os.ModeSymlink, Target: strings.Repeat("x", 99*bytesPerEntry)}
	yielded := 0
	testkit.Refused(t, take(func(yield func(providers.File, error) bool) {
		for yield(endless, nil) {
			yielded++
		}
	}), contract.TooLarge)
	testkit.Equal(t, "entries before the refusal", yielded, MaxEntries/100)
}

func TestAFailedTakeLeavesNothingAndLosesNothing(t *testing.T) {
	t.Parallel()
	w, box := newWorld(t), newSandbox(t)
	timeline := w.process().Of(tenant, "env")
	box.write("workspace/file", "first")
	first, stored := w.take(timeline, box), w.blobs.names()
	box.write("workspace/file", noise(1, 100_000))
	fails := func(taking Taking, want error) {
		t.Helper()
		_, err := timeline.Take(w.ctx, box.files(), taking)
		mustBe(t, err, want)
		list, err := timeline.List(w.ctx)
		testkit.Must(t, err)
		testkit.Equal(t, "snapshots", list, []contract.Snapshot{first})
		testkit.Equal(t, "blobs", w.blobs.names(), stored)
	}
	fails(Taking{Budget: 50_000}, ErrFull)
	fails(Taking{Confirm: func(context.Context) error { return io.ErrNoProgress }}, io.ErrNoProgress)
	w.blobs.refusal = ErrFull
	fails(Taking{}, ErrFull)

	other := w.restored(timeline, first.ID) // A wake must not need room.
	data, err := os.ReadFile(other.path("workspace/file"))
	testkit.Must(t, err)
	testkit.Equal(t, "the restored file", string(data), "first")
	w.blobs.refusal = nil
	testkit.Equal(t, "files", w.restored(timeline, w.take(timeline, box).ID).describe(), box.describe())
}

func TestDamageIsDetectedAndRepaired(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(pack []byte) []byte{
		"a flipped bit in a file":  func(pack []byte) []byte { pack[len(pack)/2] ^= 1; return pack },
		"a flipped bit in a root":  func(pack []byte) []byte { pack[len(pack)-1] ^= 1; return pack },
		"a pack that is cut short": func(pack []byte) []byte { return pack[:len(pack)/2] },
		"a missing pack":           func([]byte) []byte { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, box, other := newWorld(t), newSandbox(t), newSandbox(t)
			box.write("workspace/a", "a")
			box.write("workspace/big", noise(1, 300_000))
			timeline := w.process().Of(tenant, "env")
			snapshot := w.take(timeline, box)
			pack := w.blobs.names()[0]
			w.blobs.data[pack] = damage(w.blobs.data[pack])
			mustBe(t, timeline.Check(w.ctx), ErrDamaged)

			other.write("workspace/mine", "untouched")
			before := other.describe()
			mustBe(t, w.process().Of(tenant, "env").Restore(w.ctx, other.files(), snapshot.ID, nil), ErrDamaged)
			testkit.Equal(t, "files after a failed restore", other.describe(), before)

			taking := Taking{Verify: true}
			if strings.Contains(name, "pack") {
				taking.Cause = contract.CauseRecovered
			}
			repaired, err := timeline.Take(w.ctx, box.files(), taking)
			testkit.Must(t, errors.Join(err, timeline.Check(w.ctx)))
			testkit.Equal(t, "the snapshot", repaired, snapshot)
			testkit.Equal(t, "files", w.restored(w.process().Of(tenant, "env"), snapshot.ID).describe(), box.describe())
		})
	}
}
