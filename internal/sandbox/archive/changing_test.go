package archive_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// changingWriter receives an archive, and changes the folder once it has been given some bytes.
type changingWriter struct {
	archive bytes.Buffer
	change  func()
}

func (m *changingWriter) Write(data []byte) (int, error) {
	if m.archive.Len() > 100_000 && m.change != nil {
		m.change()
		m.change = nil
	}
	return m.archive.Write(data)
}

func pack(t *testing.T, out io.Writer, dir string) error {
	folder, err := os.OpenRoot(dir)
	testkit.Must(t, err)
	defer folder.Close()
	return archive.Pack(out, folder)
}

// survey returns the size of each file, and fails unless it holds only the letter x.
func survey(t *testing.T, folder *os.Root) map[string]int {
	sizes := map[string]int{}
	testkit.Must(t, fs.WalkDir(folder.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := folder.ReadFile(name)
		sizes[name] = len(content)
		testkit.Equal(t, "other bytes in "+name, len(content)-bytes.Count(content, []byte("x")), 0)
		return err
	}))
	return sizes
}

func TestPackTakesFilesThatChange(t *testing.T) {
	const size = 1 << 20
	fill := func(name string, n int) error { return os.WriteFile(name, bytes.Repeat([]byte("x"), n), 0o600) }
	for name, c := range map[string]struct {
		change func(a, b string) error
		want   map[string]int
	}{
		"grows":    {func(a, _ string) error { return fill(a, 2*size) }, map[string]int{"a": size, "b": 1}},
		"vanishes": {func(_, b string) error { return os.Remove(b) }, map[string]int{"a": size}},
		"becomes a pipe": {func(_, b string) error {
			testkit.Must(t, os.Remove(b))
			return syscall.Mkfifo(b, 0o600)
		}, map[string]int{"a": size}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			a, b := filepath.Join(dir, "a"), filepath.Join(dir, "b")
			testkit.Must(t, fill(a, size))
			testkit.Must(t, fill(b, 1))
			out := &changingWriter{change: func() { testkit.Must(t, c.change(a, b)) }}
			testkit.Must(t, pack(t, out, dir))
			folder, err := unpack(t, out.archive.Bytes(), archive.Options{})
			testkit.Must(t, err)
			testkit.Equal(t, "files", survey(t, folder), c.want)
		})
	}
}

func TestPackRefusesAFileThatShrinks(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "a")
	testkit.Must(t, os.WriteFile(file, make([]byte, 1<<20), 0o600))
	out := &changingWriter{change: func() { testkit.Must(t, os.Truncate(file, 0)) }}
	testkit.Refused(t, pack(t, out, dir), contract.FailedPrecondition)
}

func TestArchiveCutAnywhereLeavesWholeFiles(t *testing.T) {
	const oldSize, newSize = 3, 700
	headers := []tar.Header{{Name: "d", Typeflag: tar.TypeDir, Mode: 0o755}}
	for i := range 3 {
		headers = append(headers, tar.Header{Name: fmt.Sprint("d/", i), Mode: 0o600, Size: newSize})
	}
	whole := tarball(t, headers...)
	for cut := 0; cut <= len(whole); cut += 256 {
		folder, err := unpack(t, nil, archive.Options{})
		testkit.Must(t, err)
		testkit.Must(t, folder.Mkdir("d", 0o700))
		for _, header := range headers[1:] {
			testkit.Must(t, folder.WriteFile(header.Name, make([]byte, oldSize), 0o600))
		}
		testkit.Must(t, folder.Chmod("d", 0o500))
		failed := archive.Unpack(bytes.NewReader(whole[:cut]), folder, archive.Options{}) != nil
		entries, err := os.ReadDir(filepath.Join(folder.Name(), "d"))
		testkit.Must(t, err)
		testkit.Equal(t, "entries", len(entries), len(headers)-1)
		for _, entry := range entries {
			if info, err := entry.Info(); err != nil || (info.Size() != oldSize && info.Size() != newSize) {
				t.Fatalf("cut at %d: %v, %v", cut, info, err)
			}
		}
		if info, err := folder.Stat("d"); err != nil || (failed && info.Mode().Perm() != 0o500) {
			t.Fatalf("cut at %d: the folder is %v, %v", cut, info, err)
		}
	}
}

func TestLaterEntryReplacesAnEarlierOne(t *testing.T) {
	dir := tar.Header{Name: "a", Typeflag: tar.TypeDir, Mode: 0o700}
	kinds := map[fs.FileMode]tar.Header{0: {Name: "a", Mode: 0o600}, fs.ModeDir: dir, fs.ModeSymlink: symlink("a", "nowhere")}
	for _, first := range kinds {
		for want, last := range kinds {
			folder, err := unpack(t, tarball(t, first, last), archive.Options{})
			testkit.Must(t, err)
			info, err := folder.Lstat("a")
			testkit.Must(t, err)
			testkit.Equal(t, fmt.Sprintf("%c over %c", last.Typeflag, first.Typeflag), info.Mode().Type(), want)
		}
	}
}

func TestPipeTurnsAPanicIntoAnError(t *testing.T) {
	pipe := archive.Pipe(func(io.Writer) error { panic("a fault") })
	defer pipe.Close()
	if _, err := io.ReadAll(pipe); err == nil || !strings.Contains(err.Error(), "a fault") {
		t.Errorf("got %v", err)
	}
}

func BenchmarkUnpackSmallFiles(b *testing.B) {
	var headers []tar.Header
	for i := range 10_000 {
		headers = append(headers, tar.Header{Name: fmt.Sprintf("a/b/%d/%d", i/10, i), Mode: 0o644, Size: 2048})
	}
	content := tarball(b, headers...)
	for b.Loop() {
		folder, err := os.OpenRoot(b.TempDir())
		testkit.Must(b, err)
		testkit.Must(b, archive.Unpack(bytes.NewReader(content), folder, archive.Options{}))
		folder.Close()
	}
}
