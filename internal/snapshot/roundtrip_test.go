package snapshot

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// mutate makes one random change. A change that the file system refuses, such as a folder moved into itself, is no change.
func (s *sandbox) mutate(random *rand.Rand, paths []string) {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	old := pick(paths...)
	folder := old
	if info, err := os.Lstat(s.path(old)); err != nil || !info.IsDir() {
		folder = path.Dir(old)
	}
	name := pick("a", "a.b", "a b", "\xff\xfe", "\x01", "é\n", "db", "db-wal", "db-journal", "-shm", fmt.Sprint(random.IntN(500)))
	from, to := s.path(old), s.path(folder+"/"+name)
	other := s.path(path.Dir(pick(paths...)+"/x") + "/" + name)
	info, err := os.Lstat(from)
	if target, _ := os.Readlink(to); err != nil || target != "" {
		return
	}
	isTop, isLink := !strings.Contains(old, "/"), info.Mode().Type() == fs.ModeSymlink
	switch choice := random.IntN(12); {
	case choice < 3:
		data := noise(random.IntN(8), random.IntN(1<<random.IntN(20)))
		_ = os.WriteFile(to, []byte(pick("", "", string(sqliteHeader), string(zeros[:]))+data), 0o644)
	case choice == 3:
		_ = os.Mkdir(to, 0o755)
	case choice == 4:
		_ = os.Symlink(pick("nowhere", "../nothing\xff"), to)
	case choice == 5 && info.Mode().IsRegular():
		_ = os.Link(from, other)
	case choice == 6 && !isTop:
		_ = os.Rename(from, other)
	case choice == 7 && !isTop:
		_ = os.RemoveAll(from)
	case choice == 8 && !isLink:
		_ = os.Chmod(from, 0o700|fs.FileMode(random.IntN(0o100))|fs.ModeSticky*fs.FileMode(random.IntN(2)))
	case choice == 9 && !isLink:
		_ = os.Chtimes(from, time.Time{}, time.Unix(random.Int64N(4e9)-1e9, random.Int64N(1e9)))
	case choice == 10 && info.Mode().IsRegular():
		_ = os.Truncate(from, random.Int64N(300_000))
	case choice == 11 && random.IntN(3) == 0:
		for i := range random.IntN(120) {
			_ = os.WriteFile(s.path(fmt.Sprint(folder, "/n", i)), fmt.Append(nil, i%7), 0o600)
		}
	}
}

func TestRandomHistoriesComeBackAsTheyWere(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w, box, random := newWorld(t), newSandbox(t), rand.New(rand.NewPCG(seed, 0))
			history, now := map[string]map[string]string{}, box.describe()
			var ids []string
			for round := range 12 {
				paths := slices.Sorted(maps.Keys(now))
				for range 25 {
					box.mutate(random, paths)
				}
				timeline := w.process().Of(tenant, "env")
				id := w.take(timeline, box).ID
				now = box.describe()
				history[id], ids = now, append(ids, id)
				testkit.Equal(t, "the snapshot of unchanged files", w.take(timeline, box).ID, id)
				if round%3 != 2 {
					continue
				}
				id = ids[random.IntN(len(ids))]
				box.mutate(random, slices.Sorted(maps.Keys(now)))
				testkit.Must(t, timeline.Restore(w.ctx, box.files(), id, nil))
				now = box.describe()
				testkit.Equal(t, "the files after a restore", now, history[id])
				read, stored := box.filesRead.Load(), w.blobs.size()
				history[w.take(w.process().Of(tenant, "env"), box).ID] = now
				testkit.Equal(t, "files read after a restore", box.filesRead.Load(), read)
				testkit.Equal(t, "bytes stored after a restore", w.blobs.size(), stored)
				_, err := timeline.Collect(w.ctx)
				testkit.Must(t, err)
			}
			timeline := w.process().Of(tenant, "env")
			testkit.Must(t, timeline.Check(w.ctx))
			for _, id := range []string{ids[random.IntN(len(ids))], ids[len(ids)-1]} {
				testkit.Equal(t, "the files in a new sandbox", w.restored(timeline, id).describe(), history[id])
			}
			w.mustBeEmptyAfterDeleting("env")
		})
	}
}
