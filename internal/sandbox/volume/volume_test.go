package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

const spareID = 61000

var someTime = time.Unix(1_700_000_000, 123_456_789)

func newVolume(t testing.TB) Volume {
	v := Volume{Dir: t.TempDir(), Workspace: "/workspace"}
	for _, name := range topFolders {
		testkit.Must(t, os.Mkdir(v.at(name), 0o700))
	}
	t.Cleanup(func() {
		root, err := v.open()
		testkit.Must(t, err)
		defer root.close()
		for _, name := range topFolders {
			testkit.Must(t, removeAll(root, name))
		}
	})
	return v
}

func (v Volume) at(path string) string { return filepath.Join(v.Dir, path) }

func file(path string, mode fs.FileMode, content string) providers.FileChange {
	described := providers.File{Path: path, Mode: mode, Size: int64(len(content)), ModTime: someTime}
	return providers.FileChange{File: described, Content: strings.NewReader(content)}
}

func dir(path string, mode fs.FileMode) providers.FileChange {
	return providers.FileChange{File: providers.File{Path: path, Mode: fs.ModeDir | mode, ModTime: someTime}}
}

func symlink(path, target string) providers.FileChange {
	return providers.FileChange{File: providers.File{Path: path, Mode: fs.ModeSymlink | 0o777, Target: target, ModTime: someTime}}
}

func removal(path string) providers.FileChange {
	return providers.FileChange{File: providers.File{Path: path}, Remove: true}
}

func all(changes ...providers.FileChange) iter.Seq2[providers.FileChange, error] {
	return func(yield func(providers.FileChange, error) bool) {
		for _, change := range changes {
			if !yield(change, nil) {
				return
			}
		}
	}
}

func scan(t testing.TB, v Volume) map[string]providers.File {
	t.Helper()
	files := map[string]providers.File{}
	for file, err := range v.Scan(t.Context()) {
		testkit.Must(t, err)
		files[file.Path] = file
	}
	return files
}

// entry is what a restore must bring back.
type entry struct {
	Mode    fs.FileMode
	ModTime time.Time
	Content string
}

func contents(t *testing.T, v Volume) map[string]entry {
	t.Helper()
	files, entries := scan(t, v), map[string]entry{}
	for path, file := range files {
		if file.Mode.Type() == fs.ModeSymlink {
			file.Mode |= 0o777 // Systems differ in the mode that a link gets.
		}
		entries[path] = entry{file.Mode, file.ModTime, file.Target}
	}
	testkit.Must(t, v.Read(t.Context(), slices.Sorted(maps.Keys(files)), func(file providers.File, content io.Reader) error {
		text, err := io.ReadAll(content)
		entries[file.Path] = entry{file.Mode, file.ModTime, string(text)}
		return err
	}))
	return entries
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%.2000s", what, diff)
	}
}

// randomTree returns a tree in which a few names take every type and mode.
func randomTree(random *rand.Rand) map[string]entry {
	tree := map[string]entry{}
	var fill func(path string, depth int)
	fill = func(path string, depth int) {
		mode := []fs.FileMode{0o755, 0o700, 0o555, 0o400, 0o100, 0, 0o777 | fs.ModeSticky}[random.IntN(7)]
		modified := someTime.Add(time.Duration(random.IntN(2)))
		switch kind := random.IntN(5); {
		case depth == 0 || (kind < 2 && depth < 3):
			tree[path] = entry{fs.ModeDir | mode, modified, ""}
			for _, name := range []string{"a", "a b\n", "\xff\xfe"} {
				fill(path+"/"+name, depth+1)
			}
		case kind == 2:
			tree[path] = entry{fs.ModeSymlink | 0o777, modified, []string{"..", "a", "nowhere\xff"}[random.IntN(3)]}
		case kind == 3:
			tree[path] = entry{mode.Perm(), modified, []string{"", "text", strings.Repeat("\x00", 9000) + "x"}[random.IntN(3)]}
		}
	}
	for _, name := range topFolders {
		fill(name, 0)
	}
	return tree
}

// differences returns the fewest changes that lead from one tree to another.
func differences(from, to map[string]entry) (changes []providers.FileChange) {
	for _, path := range slices.Sorted(maps.Keys(from)) {
		if _, stays := to[path]; !stays {
			changes = append(changes, removal(path))
		}
	}
	for _, path := range slices.Sorted(maps.Keys(to)) {
		old, existed := from[path]
		want := to[path]
		change := file(path, want.Mode, want.Content)
		change.ModTime = want.ModTime
		switch {
		case existed && old == want:
			continue
		case want.Mode.Type() == fs.ModeSymlink:
			change.Content, change.Target = nil, want.Content
		case want.Mode.IsDir() || (existed && old.Mode.IsRegular() && old.Content == want.Content):
			change.Content = nil
		}
		changes = append(changes, change)
	}
	return changes
}

func TestAnyTreeBecomesAnyOther(t *testing.T) {
	t.Parallel()
	v, random := newVolume(t), rand.New(rand.NewPCG(1, 2))
	for round := range 12 {
		want := randomTree(random)
		testkit.Must(t, v.Change(t.Context(), all(differences(contents(t, v), want)...)))
		before := scan(t, v)
		same(t, fmt.Sprint("the files of round ", round), contents(t, v), want)
		same(t, "a scan after reading", scan(t, v), before)
	}
	left, _ := os.ReadDir(v.at(scratchDir))
	testkit.Equal(t, "rooms left", len(left), 0)
}

// Modes hinder only a user who is not root, so root runs the tests again as another.
func TestAsOrdinaryUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run as one")
	}
	self, err := os.Open(os.Args[0])
	testkit.Must(t, err)
	defer self.Close()
	cmd := exec.CommandContext(t.Context(), "/dev/fd/3", "-test.run=TestAnyTree|TestSweep|TestLinksAndPipes")
	cmd.Dir, cmd.Env, cmd.ExtraFiles = "/", []string{}, []*os.File{self}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: spareID, Gid: spareID}}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
}

func TestDeepTreesHolesHardLinksAndOwners(t *testing.T) {
	t.Parallel()
	v := newVolume(t)
	owner := os.Geteuid()
	if owner == 0 {
		owner, v.Owner = spareID, spareID
	}
	var changes []providers.FileChange
	deep := "workspace"
	for range 3 * maxOpenFolders {
		deep += "/" + strings.Repeat("d", 100)
		changes = append(changes, dir(deep, 0o755))
	}
	holes := strings.Repeat("\x00", 1<<20)
	sparse := holes + "data" + holes + "more" + holes
	twin := providers.FileChange{File: providers.File{Path: "home/twin"}, LinkTo: deep + "/sparse"}
	changes = append(changes, file(deep+"/sparse", 0o644, sparse), twin, dir("home/d", 0o755), symlink("home/link", "twin"))
	for i := range 2*scanBatch + 1 {
		changes = append(changes, file(fmt.Sprint("home/d/", i), 0o600, ""))
	}
	testkit.Must(t, v.Change(t.Context(), all(changes...)))

	files := scan(t, v)
	testkit.Equal(t, "entries", len(files), len(changes)+len(topFolders))
	testkit.Equal(t, "the twin's inode", files["home/twin"].Inode, files[deep+"/sparse"].Inode)
	testkit.Equal(t, "the twin's names", files["home/twin"].Links, 2)
	testkit.Equal(t, "the content is whole", contents(t, v)[deep+"/sparse"].Content == sparse, true)
	for _, path := range []string{"home/twin", "home/d", "home/link"} {
		var stat unix.Stat_t
		testkit.Must(t, unix.Lstat(v.at(path), &stat))
		testkit.Equal(t, "the owner of "+path, int(stat.Uid), owner)
		testkit.Equal(t, path+" is small on the disk", stat.Blocks*512 < 1<<20, true)
	}
	testkit.Must(t, v.Change(t.Context(), all(removal(changes[0].Path), removal("home/d"))))
	testkit.Equal(t, "entries after the removal", len(scan(t, v)), 4)
}

func TestRefusedChangesChangeNothing(t *testing.T) {
	t.Parallel()
	v, broken := newVolume(t), errors.New("broken")
	testkit.Must(t, v.Change(t.Context(), all(file("workspace/kept", 0o644, "old"))))
	before := scan(t, v)
	damaged, short, missing := file("home/f", 0o644, "abc"), file("home/f", 0o644, "abc"), file("home/f", 0o644, "")
	damaged.Content = io.MultiReader(damaged.Content, iotest.ErrReader(broken))
	short.Size++
	missing.Content = nil
	for i, last := range []providers.FileChange{
		damaged, short, missing, removal("home"), symlink("workspace", "home"), file("workspace/../label", 0o644, ""),
		file("label", 0o644, ""), {File: providers.File{Path: "home/l"}, LinkTo: "home/../label"},
	} {
		err := v.Change(t.Context(), all(removal("workspace/kept"), file("workspace/new", 0o644, "new"), last))
		if err == nil || errors.Is(err, broken) != (i == 0) {
			t.Errorf("the change of %q: got %v", last.Path, err)
		}
	}
	v.Admit = func(context.Context) (io.Closer, error) { return nil, broken }
	testkit.Equal(t, "a change that is not admitted", v.Change(t.Context(), all(removal("workspace/kept"))), broken)
	same(t, "the files", scan(t, v), before)
}

func TestSweepUndoesWhatACrashLeft(t *testing.T) {
	t.Parallel()
	v := newVolume(t)
	testkit.Must(t, v.Change(t.Context(), all(dir("home/d", 0), file("home/d/\xff", 0o400, "secret"))))
	note := loan{Path: []byte("home/d/\xff"), Inode: scan(t, v)["home/d/\xff"].Inode, Mode: 0, Lent: 0o400}
	crashed, err := scratchOf(v.Dir).newRoom()
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(filepath.Join(crashed.Name(), loanFile), jsonx.MustMarshal(note), 0o600))
	testkit.Equal(t, "the mode while the loan's process lives", scan(t, v)["home/d/\xff"].Mode, 0o400)
	crashed.Close()
	// A child that another test is starting holds the lock for a moment.
	testkit.Eventually(t, "the mode is put back", func() bool { return scan(t, v)["home/d/\xff"].Mode == 0 })
	_, err = os.Stat(crashed.Name())
	testkit.Equal(t, "the room is gone", errors.Is(err, fs.ErrNotExist), true)
}

func TestLinksAndPipesLeadNowhere(t *testing.T) {
	t.Parallel()
	v, outside := newVolume(t), newVolume(t)
	testkit.Must(t, outside.Change(t.Context(), all(file("home/f", 0, "outside"), file("home/only-outside", 0o644, "outside"))))
	untouched := scan(t, outside)
	testkit.Must(t, v.Change(t.Context(), all(
		dir("workspace/folder", 0o755), file("workspace/folder/f", 0, "inside"), file("workspace/file", 0, "inside"),
		symlink("workspace/to-folder", outside.at("home")), symlink("workspace/to-file", outside.at("home/f")))))
	testkit.Must(t, unix.Mkfifo(v.at("workspace/pipe"), 0o600))
	stop := wait.Go(t.Context(), func(ctx context.Context) {
		for ctx.Err() == nil {
			for _, name := range []string{"folder", "to-folder", "file", "to-file", "pipe"} {
				_ = os.Rename(v.at("workspace/"+name), v.at("workspace/x")) // A change may have taken the name.
				_ = os.Rename(v.at("workspace/x"), v.at("workspace/"+name))
			}
		}
	})
	defer stop()
	for range 200 {
		for path := range scan(t, v) {
			testkit.Equal(t, path+" is outside", strings.Contains(path, "only-outside"), false)
		}
		paths := []string{"workspace/x", "workspace/x/f", "workspace/pipe", "workspace/to-file", "workspace/to-folder/f"}
		testkit.Must(t, v.Read(t.Context(), paths, func(_ providers.File, content io.Reader) error {
			text, err := io.ReadAll(content)
			testkit.Equal(t, "what was read", string(text), "inside")
			return err
		}))
	}
	stop()
	testkit.Refused(t, v.Change(t.Context(), all(file("workspace/to-folder/new", 0o644, ""))), contract.FailedPrecondition)
	testkit.Must(t, v.Change(t.Context(), all(
		removal("workspace/to-folder/f"), dir("workspace/to-folder", 0o777), file("workspace/to-file", 0o777, "new"))))
	same(t, "the files outside", scan(t, outside), untouched)
}

func TestListFollowsOnlyLinksWithinTheWorkspace(t *testing.T) {
	t.Parallel()
	v := newVolume(t)
	testkit.Must(t, v.Change(t.Context(), all(
		dir("workspace/a", 0o755), dir("workspace/a/b", 0o755), file("workspace/a/b/f", 0o644, "x"), symlink("workspace/a/up", "../a"),
		symlink("workspace/absolute", "/workspace/a"), symlink("workspace/out", "../home"), symlink("workspace/loop", "loop"))))
	for _, path := range []string{"a/b", "a/b/", "/workspace/a/b", "absolute/up/b", "a/../a/b"} {
		files, err := v.List(path)
		testkit.Must(t, err)
		same(t, path, files, []providers.File{scan(t, v)["workspace/a/b/f"]})
	}
	files, err := v.List("")
	testkit.Must(t, err)
	testkit.Equal(t, "entries at the top", len(files), 4)
	for _, path := range []string{"..", "/workspace2", "out", "loop", "a/b/f"} {
		_, err := v.List(path)
		testkit.Refused(t, err, contract.InvalidArgument)
	}
	_, err = v.List("missing")
	testkit.Refused(t, err, contract.NotFound)
}

func TestScanOfAMissingFolderFails(t *testing.T) {
	t.Parallel()
	v := newVolume(t)
	testkit.Must(t, os.Remove(v.at("home")))
	var last error
	for _, last = range v.Scan(t.Context()) {
		continue
	}
	testkit.Refused(t, last, contract.FailedPrecondition)
	for _, last = range (Volume{Dir: v.at("missing")}).Scan(t.Context()) {
		continue
	}
	testkit.Equal(t, "the error without a sandbox", last, providers.ErrNotFound)
}

type closerFunc func()

func (f closerFunc) Close() error {
	f()
	return nil
}

// A writer counts in a small file and then in a large one, so at any moment the first is equal to the second or one ahead.
func TestReadAtOnceShowsOneMoment(t *testing.T) {
	t.Parallel()
	v := newVolume(t)
	var open []*os.File
	for name, size := range map[string]int64{"home/a": 1, "home/b": maxCopyInMemory + 1} {
		testkit.Must(t, v.Change(t.Context(), all(file(name, 0o644, string(make([]byte, size))))))
	}
	paths := []string{"home/a", "home/missing", "home/b"}
	for _, path := range []string{"home/a", "home/b"} {
		counter, err := os.OpenFile(v.at(path), os.O_WRONLY, 0)
		testkit.Must(t, err)
		defer counter.Close()
		open = append(open, counter)
	}
	running := make(chan struct{}, 1)
	v.Pause = func(context.Context, time.Duration) (io.Closer, error) {
		running <- struct{}{}
		return closerFunc(func() { <-running }), nil
	}
	defer wait.Go(t.Context(), func(ctx context.Context) {
		for step := 2; ctx.Err() == nil; step++ {
			running <- struct{}{}
			_, _ = open[step%2].WriteAt([]byte{byte(step / 2)}, 0)
			<-running
		}
	})()
	for range 5 {
		var counts []byte
		testkit.Must(t, v.ReadAtOnce(t.Context(), paths, func(file providers.File, content io.Reader) error {
			var text bytes.Buffer
			size, err := text.ReadFrom(content)
			testkit.Equal(t, "the size", size, file.Size)
			counts = append(counts, text.Bytes()[0])
			return err
		}))
		if len(counts) != 2 || counts[0]-counts[1] > 1 {
			t.Fatalf("the files never held %v at once", counts)
		}
	}
}

// largeTree is 50,000 files of 500 MB.
func largeTree(yield func(providers.FileChange, error) bool) {
	content := strings.Repeat("0123456789", 1000)
	for i := range 1000 {
		yield(dir(fmt.Sprint("workspace/", i), 0o755), nil)
		for j := range 50 {
			if !yield(file(fmt.Sprintf("workspace/%d/file-%d", i, j), 0o644, content), nil) {
				return
			}
		}
	}
}

func BenchmarkFill(b *testing.B) {
	for b.Loop() {
		testkit.Must(b, newVolume(b).Change(b.Context(), largeTree))
	}
}

func BenchmarkScan(b *testing.B) {
	v := newVolume(b)
	testkit.Must(b, v.Change(b.Context(), largeTree))
	for b.Loop() {
		for _, err := range v.Scan(b.Context()) {
			if err != nil {
				b.Fatal(err)
			}
		}
	}
}
