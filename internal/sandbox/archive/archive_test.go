package archive_test

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func tarball(t testing.TB, headers ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		testkit.Must(t, w.WriteHeader(&header))
		_, err := w.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		testkit.Must(t, err)
	}
	testkit.Must(t, w.Close())
	return out.Bytes()
}

// unpack unpacks into a folder that has a neighbour, and fails the test if that or their parent changes.
func unpack(t *testing.T, content []byte, options archive.Options) (*os.Root, error) {
	parent := t.TempDir()
	neighbour := filepath.Join(parent, "neighbour")
	testkit.Must(t, os.WriteFile(neighbour, []byte("kept"), 0o600))
	testkit.Must(t, os.Mkdir(filepath.Join(parent, "in"), 0o700))
	before, err := os.Stat(neighbour)
	testkit.Must(t, err)
	folder, err := os.OpenRoot(filepath.Join(parent, "in"))
	testkit.Must(t, err)
	t.Cleanup(func() {
		defer folder.Close()
		testkit.Must(t, supervisor.RemoveTree(folder.Name()))
	})
	problem := archive.Unpack(bytes.NewReader(content), folder, options)
	after, err := os.Stat(neighbour)
	entries, _ := os.ReadDir(parent)
	if err != nil || len(entries) != 2 || after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) ||
		after.Sys().(*syscall.Stat_t).Nlink != 1 {
		t.Fatalf("the archive reached outside its folder: %v, %v", entries, err)
	}
	return folder, problem
}

func symlink(name, target string) tar.Header {
	return tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeSymlink}
}

func hardLink(name, target string) tar.Header {
	return tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeLink}
}

var refused = map[string][]tar.Header{
	"a name that climbs":           {{Name: "a/../../neighbour"}},
	"a file through a link":        {symlink("up", ".."), {Name: "up/neighbour"}},
	"a folder through a link":      {symlink("up", ".."), {Name: "up/new/", Typeflag: tar.TypeDir}},
	"a hard link that climbs":      {hardLink("l", "../neighbour")},
	"a hard link through a link":   {symlink("up", ".."), hardLink("l", "up/neighbour")},
	"a link that a link leads out": {symlink("here", "."), symlink("here/up", ".."), {Name: "up/new"}},
	"a hard link to a folder":      {hardLink("l", "/")},
	"a hard link to nothing":       {hardLink("l", "absent")},
	"a pipe":                       {{Name: "p", Typeflag: tar.TypeFifo}},
}

func TestHardLinkThatCannotBeMadeLosesNoFile(t *testing.T) {
	for target, refusal := range map[string]bool{"f": false, "absent": true} {
		folder, err := unpack(t, tarball(t, tar.Header{Name: "f", Size: 3, Mode: 0o600}, hardLink("f", target)), archive.Options{})
		testkit.Equal(t, "refused", err != nil, refusal)
		content, err := folder.ReadFile("f")
		testkit.Must(t, err)
		testkit.Equal(t, "bytes", len(content), 3)
	}
}

func TestHardLinkToItselfByAnotherPathLosesNoFile(t *testing.T) {
	packed := tarball(t, tar.Header{Name: "f", Size: 3, Mode: 0o600}, symlink("here", "."), hardLink("f", "here/f"))
	folder, err := unpack(t, packed, archive.Options{})
	testkit.Must(t, err)
	content, err := folder.ReadFile("f")
	testkit.Must(t, err)
	testkit.Equal(t, "bytes", len(content), 3)
}

func TestUnpackRefuses(t *testing.T) {
	for name, headers := range refused {
		t.Run(name, func(t *testing.T) {
			_, err := unpack(t, tarball(t, headers...), archive.Options{})
			testkit.Refused(t, err, contract.InvalidArgument)
		})
	}
	whole := tarball(t, tar.Header{Name: "f", Size: 4096})
	_, err := unpack(t, whole[:1000], archive.Options{})
	testkit.Refused(t, err, contract.InvalidArgument)
	_, err = unpack(t, whole, archive.Options{MaxBytes: 4096})
	testkit.Refused(t, err, contract.TooLarge)
}

func TestFileReplacesALinkAndLosesSetID(t *testing.T) {
	folder, err := unpack(t, tarball(t, symlink("f", "../neighbour"), tar.Header{Name: "/f", Mode: 0o4755, Size: 1}), archive.Options{})
	testkit.Must(t, err)
	info, err := folder.Lstat("f")
	testkit.Must(t, err)
	testkit.Equal(t, "mode", info.Mode(), 0o755)
}

func TestPackKeepsWhatUnpackMade(t *testing.T) {
	at, long := time.Unix(1e9, 0), "d/"+strings.Repeat("é", 120)
	want := []tar.Header{
		{Name: "d", Typeflag: tar.TypeDir, Mode: 0o500, ModTime: at},
		{Name: long, Typeflag: tar.TypeReg, Mode: 0o640, Size: 3, ModTime: at},
		hardLink("hard", long), symlink("soft", "/nowhere"),
	}
	folder, err := unpack(t, tarball(t, want...), archive.Options{})
	testkit.Must(t, err)
	var packed bytes.Buffer
	testkit.Must(t, archive.Pack(&packed, folder))
	var got []tar.Header
	for header, err := range archive.Entries(tar.NewReader(&packed)) {
		testkit.Must(t, err)
		kept := tar.Header{Name: header.Name, Typeflag: header.Typeflag, Linkname: header.Linkname, Size: header.Size}
		if header.Linkname == "" {
			kept.Mode, kept.ModTime = header.Mode, header.ModTime
		}
		got = append(got, kept)
	}
	testkit.Equal(t, "entries", got, want)
}

// isClash reports whether an entry met something in its way, such as a file or a dangling link where it needs a directory.
func isClash(err error) bool {
	expected := []syscall.Errno{syscall.ENOTDIR, syscall.ENOTEMPTY, syscall.EEXIST, syscall.ELOOP, syscall.ENOENT}
	return slices.ContainsFunc(expected, func(errno syscall.Errno) bool {
		return strings.HasSuffix(err.Error(), errno.Error())
	})
}

func FuzzUnpackStaysInside(f *testing.F) {
	f.Add([]byte{0, 0, 3, 1, 4, 0})
	f.Add([]byte{2, 0, 0, 0, 0, 5, 2, 0, 0})
	kinds := []byte{tar.TypeSymlink, tar.TypeReg, tar.TypeDir, tar.TypeLink}
	names := []string{"a", "b", "a/b", "..", "a/neighbour", "../neighbour", ".", "b/a/new", "/", "a/.."}
	f.Fuzz(func(t *testing.T, choices []byte) {
		var headers []tar.Header
		for c := range slices.Chunk(choices[:min(30, len(choices)/3*3)], 3) {
			name := strings.TrimSuffix(names[int(c[1])%len(names)], "/") + "/."
			headers = append(headers, tar.Header{
				Typeflag: kinds[int(c[0])%len(kinds)], Name: name, Linkname: names[int(c[2])%len(names)], Mode: 0o777,
			})
		}
		_, err := unpack(t, tarball(t, headers...), archive.Options{})
		switch {
		case err == nil:
		case isClash(err):
			testkit.Refused(t, err, contract.FailedPrecondition)
		default:
			testkit.Refused(t, err, contract.InvalidArgument)
		}
	})
}
