//go:build linux

package shellvolume_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/shellvolume"
)

const awkwardTree = `mkdir -p .vendor .local/state .config workspace; echo daemon >.vendor/log; echo settings >.config/x; cd workspace
	for name in "$(printf 'new\nline')" "$(printf '\377\376')" "it's \"\$(touch hacked)\"" -rf 'back\slash\n' 'é *' "$(printf %0255d 1)"; do
		mkdir -- "$name"; printf %s "$name" >"./$name/$name"; ln -s -- "$name" "./$name/link"
	done
	mkdir -p locked/inner cache/module sticky; echo secret >locked/inner/file; echo a >cache/module/a; : >empty; mkfifo pipe
	ln locked/inner/file second-name; ln ../.config/x from-home; ln -s /nowhere dangling; ln -s ../.config out
	truncate -s 33M sparse; echo end >>sparse; mv sparse "$(printf '\377\376')"
	touch -d @-1.25 empty; touch -h -d @1500000000.000000001 dangling
	chmod 1777 sticky; chmod 555 cache/module cache; chmod 000 locked/inner/file locked/inner locked`

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// copyAll returns the changes that make an empty sandbox equal to another.
func copyAll(from *box, files map[string]providers.File) (changes []providers.FileChange, contents map[string]string) {
	paths := slices.Sorted(maps.Keys(files))
	contents = from.read(false, paths...)
	firstNames := map[uint64]string{}
	for _, path := range paths {
		change := providers.FileChange{File: files[path]}
		if change.Mode.IsRegular() {
			if change.LinkTo = firstNames[change.Inode]; change.LinkTo == "" {
				change.Content, firstNames[change.Inode] = strings.NewReader(contents[path]), path
			}
		}
		changes = append(changes, change)
	}
	return changes, contents
}

func TestFilesComeBackAsTheyWere(t *testing.T) {
	t.Parallel()
	from, to := newBox(t, withTransfers), newBox(t)
	from.sh(awkwardTree)
	testkit.Must(t, from.change(file("workspace/large", noise(700<<10))))
	files := from.scan()
	testkit.Equal(t, "a second scan", lasting(from.scan()), lasting(files))
	for path, want := range map[string]bool{
		"workspace/locked/inner/file": true, "workspace/\xff\xfe/link": true, "home": true, "workspace": true,
		"workspace/pipe": false, "home/workspace": false, "home/.vendor": false,
		"home/.local/state/agentmesh": false, "workspace/out/x": false,
	} {
		_, scanned := files[path]
		testkit.Equal(t, path+" is scanned", scanned, want)
	}
	testkit.Equal(t, "a time before 1970", files["workspace/empty"].ModTime, time.Unix(-2, 750_000_000))

	changes, contents := copyAll(from, files)
	testkit.Equal(t, "a locked file", contents["workspace/locked/inner/file"], "secret\n")
	testkit.Equal(t, "a large file", contents["workspace/large"], noise(700<<10))
	testkit.Equal(t, "a file that is read in parts", len(contents["workspace/\xff\xfe/sparse"]), 33<<20+len("end\n"))
	testkit.Equal(t, "a name with a newline", contents["workspace/new\nline/new\nline"], "new\nline")
	testkit.Equal(t, "reads that must be skipped",
		from.read(false, "workspace/out/x", "workspace/gone", "home/.vendor/log"), map[string]string{})
	testkit.Must(t, to.change(changes...))
	testkit.Equal(t, "the copy", lasting(to.scan()), lasting(files))
	testkit.Equal(t, "its contents", to.read(false, slices.Collect(maps.Keys(files))...), contents)
	testkit.Equal(t, "a locked file, at once", to.read(true, "workspace/locked/inner/file", "workspace/gone"),
		map[string]string{"workspace/locked/inner/file": "secret\n"})
	testkit.Equal(t, "modes on the disk", to.sh("stat -c %a workspace/locked workspace/second-name workspace/cache"), "0\n0\n555\n")
	var status syscall.Stat_t
	testkit.Must(t, syscall.Stat(filepath.Join(to.home, "workspace/\xff\xfe/sparse"), &status))
	testkit.Equal(t, "the holes are holes", status.Blocks < 1024, true)
	testkit.Equal(t, "what stays staged", to.sh("find .local/state/agentmesh -size +4k; find . -name hacked 2>/dev/null || true"), "")

	listed, err := to.ListFiles(to.ctx, to.instance, "locked/inner")
	testkit.Must(t, err)
	testkit.Equal(t, "a list", len(listed) == 1 && listed[0].Path == "workspace/locked/inner/file" && listed[0].Mode == 0, true)
	for path, code := range map[string]contract.Code{
		"gone": contract.NotFound, "empty": contract.InvalidArgument, "out": contract.InvalidArgument, "..": contract.InvalidArgument,
	} {
		_, err = to.ListFiles(to.ctx, to.instance, path)
		testkit.Equal(t, "the field for "+path, testkit.Refused(t, err, code).Field, "path")
	}

	// None of these changes names the locked folders on its way.
	kept := providers.FileChange{File: providers.File{Path: "workspace/cache/module/a", Mode: 0o400, ModTime: someTime}}
	testkit.Must(t, to.change(removal("home/.local"), removal("workspace/locked/inner"), removal("workspace/gone/too"),
		file("workspace/sticky", "was a folder"), folder("workspace/out"), file("workspace/out/x", "was a link"),
		file("workspace/locked/new", "new"), kept))
	testkit.Equal(t, "after more changes", to.sh(`cd workspace; cat sticky out/x ../.config/x; stat -c %a locked cache/module/a second-name
		chmod 700 locked; ls locked ../.local/state/agentmesh`),
		"was a folderwas a linksettings\n0\n400\n0\n../.local/state/agentmesh:\nvolume\n\nlocked:\nnew\n")
}

func TestSmallWorkTakesFewCommands(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.scan()
	count := func(work func()) int64 {
		before := b.commands.Load()
		work()
		return b.commands.Load() - before
	}
	testkit.Equal(t, "a change", count(func() { testkit.Must(t, b.change(folder("workspace/a"), file("workspace/a/b", "c"))) }), 1)
	testkit.Equal(t, "a scan", count(func() { b.scan() }), 1)
	testkit.Equal(t, "a read", count(func() { b.read(false, "workspace/a/b") }), 2)
}

func TestFailedChangesLeaveNoTrace(t *testing.T) {
	t.Parallel()
	b := newBox(t, withTransfers)
	testkit.Must(t, b.change(file("workspace/kept", "old")))
	before, damaged := b.scan(), errors.New("a chunk is damaged")
	staged := []providers.FileChange{removal("workspace/kept"), file("workspace/large", strings.Repeat("x", 9<<20))}
	testkit.Equal(t, "the error", errors.Is(b.ChangeFiles(b.ctx, b.instance, inOrder(staged, damaged)), damaged), true)
	short := file("workspace/short", "abc")
	short.Size++
	for _, bad := range []providers.FileChange{
		short, file("workspace/../.vendor/x", ""), file("/workspace/x", ""), file("home/workspace/x", ""),
	} {
		if b.change(removal("workspace/kept"), bad) == nil {
			t.Errorf("a change of %s is taken", bad.Path)
		}
	}
	testkit.Equal(t, "the files", b.scan(), before)
	testkit.Equal(t, "what stays staged", b.sh("find .local/state/agentmesh -size +4k"), "")
}

func TestFileThatShrinksEndsEarly(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.sh("mkdir workspace; cd workspace; echo a >a; truncate -s 40M shrinks vanishes; echo grown >z")
	sizes := map[string]int64{}
	paths := []string{"workspace/a", "workspace/shrinks", "workspace/vanishes", "workspace/z"}
	testkit.Must(t, b.ReadFiles(b.ctx, b.instance, paths, false, func(file providers.File, content io.Reader) (err error) {
		if file.Path == "workspace/a" {
			b.sh("cd workspace; truncate -s 5 shrinks; rm vanishes; echo more >>z")
		}
		sizes[file.Path], err = io.Copy(io.Discard, content)
		return err
	}))
	testkit.Equal(t, "bytes read", sizes, map[string]int64{paths[0]: 2, paths[1]: 5, paths[2]: 0, paths[3]: 11})
}

func TestWorkspaceThatIsTheHome(t *testing.T) {
	t.Parallel()
	b := newBox(t, func(config *shellvolume.Config) { config.Workspace = "" })
	testkit.Must(t, b.change(folder("home"), folder("home/.ssh"), file("home/.ssh/key", "k"),
		folder("workspace"), file("workspace/.gitignore", "")))
	testkit.Equal(t, "the scan", slices.Sorted(maps.Keys(b.scan())),
		[]string{"home", "home/.local", "home/.local/state", "home/.ssh", "home/.ssh/key", "workspace", "workspace/.gitignore"})
	testkit.Refused(t, b.change(file("home/.npmrc", "one"), file("workspace/.npmrc", "another")), contract.FailedPrecondition)
}

func TestTemplatesFilesFailNothing(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can make another user's files")
	}
	t.Parallel()
	b := newBox(t)
	b.sh("mkdir workspace")
	for _, name := range []string{"toolchain/bin", "private/key", "workspace/built/output"} {
		testkit.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(b.home, name)), 0o755))
		testkit.Must(t, os.WriteFile(filepath.Join(b.home, name), []byte("root's"), 0o644))
	}
	testkit.Must(t, os.Chmod(filepath.Join(b.home, "private"), 0o700))
	files := b.scan()
	testkit.Equal(t, "the scan", slices.Sorted(maps.Keys(files)),
		[]string{"home", "home/.local", "home/.local/state", "home/toolchain", "workspace", "workspace/built", "workspace/built/output"})
	changes, _ := copyAll(b, files)
	testkit.Must(t, b.change(changes...))
	testkit.Must(t, b.change(removal("home/toolchain"), folder("home/private"), file("home/private/x", ""),
		folder("home/toolchain/lib"), file("home/toolchain/lib/x", ""), file("home/mine", "mine")))
	testkit.Equal(t, "the files", b.sh("cat toolchain/bin mine"), "root'smine")
	testkit.Refused(t, b.change(file("workspace/built/output", "other")), contract.FailedPrecondition)

	// No snapshot has these two, so they must outlast the removal of the user's own folders around them.
	b.sh("mkdir tool workspace/data")
	testkit.Must(t, os.WriteFile(filepath.Join(b.home, "tool/bin"), nil, 0o644))
	testkit.Must(t, os.WriteFile(filepath.Join(b.home, "workspace/data/key"), nil, 0o600))
	testkit.Refused(t, b.change(removal("home/tool"), removal("workspace/data")), contract.FailedPrecondition)
	testkit.Equal(t, "what is left", b.sh("echo tool/* workspace/data/*"), "tool/bin workspace/data/key\n")
}

func TestMissingProgramIsNamed(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.sh("mkdir bin; ln -s /usr/bin/* bin; rm bin/gzip")
	b.path = filepath.Join(b.home, "bin")
	_, err := b.ListFiles(b.ctx, b.instance, "")
	testkit.Contains(t, "the refusal", testkit.Refused(t, err, contract.ProviderFailed).Message, "lacks gzip")
}

func TestWhatCannotBeReadWholeIsNeverPassedOver(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.sh("mkdir -p workspace; truncate -s 34M workspace/big")
	err := b.ReadFiles(b.ctx, b.instance, []string{"workspace/big"}, false, func(_ providers.File, content io.Reader) error {
		b.sh("truncate -s 34M workspace/new; mv workspace/new workspace/big")
		_, err := io.Copy(io.Discard, content)
		return err
	})
	testkit.Contains(t, "reading a file that is replaced meanwhile", fmt.Sprint(err), "replaced")

	deep := strings.Repeat("/"+strings.Repeat("d", 200), 20)
	testkit.Refused(t, b.change(folder("workspace"+deep)), contract.TooLarge)
	b.sh("cd workspace; mkdir -p ." + deep)
	for _, problem := range b.ScanFiles(b.ctx, b.instance) {
		err = problem
	}
	testkit.Refused(t, err, contract.TooLarge)
}
