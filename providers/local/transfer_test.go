package local_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// mustPrint returns the output of a script that must succeed.
func mustPrint(t *testing.T, b box, script string) string {
	t.Helper()
	command := providers.Command{Script: "set -e; " + script, Timeout: contract.ToMillis(testkit.Timeout)}
	reply, err := b.Exec(testkit.Context(t), b.id, command)
	testkit.Must(t, err)
	if reply.ExitCode != 0 {
		t.Fatalf("%s: %s", script, reply.Stderr)
	}
	return reply.Stdout
}

func TestUnpackWhoseWorkerDiesKeepsTheOldFile(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		mustPrint(t, b, "mkdir d; echo old > d/big; chmod 500 d")
		var half bytes.Buffer
		out := tar.NewWriter(&half)
		testkit.Must(t, out.WriteHeader(&tar.Header{Name: "d", Typeflag: tar.TypeDir, Mode: 0o755}))
		testkit.Must(t, out.WriteHeader(&tar.Header{Name: "d/big", Mode: 0o644, Size: 8 << 20}))
		// This is more than a socket holds, so the supervisor is in the middle of the file when the stream breaks.
		half.WriteString(strings.Repeat("x", 4<<20))
		content := io.MultiReader(&half, iotest.ErrReader(errors.New("killed")))
		if b.UploadFile(testkit.Context(t), b.id, contract.Upload{Path: ".", Unpack: true}, content) == nil {
			t.Fatal("the upload succeeded")
		}
		testkit.Eventually(t, "the folder is as it was", func() bool {
			return mustPrint(t, b, "ls -ld d | cut -c-10; ls -A d; head -c 9 d/big") == "dr-x------\nbig\nold\n"
		})
	})
}

func TestWriteReplacesAFileWhole(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, b box) {
		mustPrint(t, b, "echo old > f; chmod 750 f; ln f reader; ln -s f link; ln -s made dangling")
		for _, path := range []string{"link", "dangling"} {
			testkit.Must(t, b.WriteFile(testkit.Context(t), b.id, path, []byte("new\n")))
		}
		// The other name of the old file shows that its bytes were never overwritten.
		got := mustPrint(t, b, "cat f made reader; ls -l f | cut -c-10; test -L link; test -L dangling; ls -A")
		testkit.Equal(t, "the workspace", got, "new\nnew\nold\n-rwxr-x---\ndangling\nf\nlink\nmade\nreader\n")
	})
}

func TestForkOfTheFirstReleasesCheckpointKeepsALinkedConfigurationAndModes(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, fork box) {
		var content bytes.Buffer
		out := tar.NewWriter(&content)
		for _, header := range []tar.Header{
			{Name: "workspace/d/", Typeflag: tar.TypeDir}, {Name: "workspace/d/f"},
			{Name: "workspace/sticky/", Typeflag: tar.TypeDir, Mode: 0o1777},
			{Name: "home/.config/git", Typeflag: tar.TypeSymlink, Linkname: "../dot/git"},
			{Name: "home/dot/git/", Typeflag: tar.TypeDir, Mode: 0o755},
		} {
			testkit.Must(t, out.WriteHeader(&header))
		}
		testkit.Must(t, out.Close())
		testkit.Must(t, fork.Restore(testkit.Context(t), fork.id, &content))
		got := mustPrint(t, fork, "readlink ~/.config/git; ls ~/dot/git; ls -ld d sticky | cut -c-10; chmod 700 d; ls -l d/f | cut -c-10")
		testkit.Equal(t, "the fork", got, "../dot/git\nd---------\ndrwxrwxrwt\n----------\n")
	})
}

func TestForkOfTheFirstReleasesCheckpointGetsItsLinksAndTheDefaults(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, fork box) {
		var content bytes.Buffer
		out := tar.NewWriter(&content)
		for _, file := range [][2]string{{"workspace/x", "work\n"}, {"home/x", "home\n"}} {
			testkit.Must(t, out.WriteHeader(&tar.Header{Name: file[0], Mode: 0o644, Size: int64(len(file[1]))}))
			_, err := io.WriteString(out, file[1])
			testkit.Must(t, err)
		}
		testkit.Must(t, out.WriteHeader(&tar.Header{Name: "home/y", Typeflag: tar.TypeLink, Linkname: "workspace/x", Mode: 0o644}))
		testkit.Must(t, out.Close())
		testkit.Must(t, fork.Restore(testkit.Context(t), fork.id, &content))
		testkit.Equal(t, "the fork", mustPrint(t, fork, "cat ~/y; head -n 1 ~/.config/git/config"), "work\n[user]\n")
	})
}
