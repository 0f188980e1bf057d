package atomicfile_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

func newFolder(t *testing.T) *os.Root {
	folder, err := atomicfile.OpenFolder(filepath.Join(t.TempDir(), "made", "on the way"))
	testkit.Must(t, err)
	t.Cleanup(func() { folder.Close() })
	return folder
}

func TestContentSurvivesAnyPatternOfHoles(t *testing.T) {
	folder, random := newFolder(t), rand.New(rand.NewPCG(1, 2))
	for round := range 40 {
		var content []byte
		var pieces []io.Reader
		for range random.IntN(8) {
			piece := bytes.Repeat([]byte{byte(random.IntN(2))}, []int{1, 4095, 4096, 4097, 40000}[random.IntN(5)])
			content, pieces = append(content, piece...), append(pieces, bytes.NewReader(piece))
		}
		testkit.Must(t, atomicfile.Write(folder, "f", io.MultiReader(pieces...), atomicfile.Attributes{Mode: 0o600}))
		got, err := folder.ReadFile("f")
		testkit.Must(t, err)
		if !bytes.Equal(got, content) {
			t.Fatalf("round %d: wrote %d bytes, and read %d that differ", round, len(content), len(got))
		}
	}
}

func TestFailedWriteLeavesOnlyTheOldFile(t *testing.T) {
	folder, broken := newFolder(t), errors.New("broken")
	testkit.Must(t, folder.WriteFile("f", []byte("old"), 0o600))
	err := atomicfile.Write(folder, "f", io.MultiReader(strings.NewReader("new"), iotest.ErrReader(broken)), atomicfile.Attributes{})
	if !errors.Is(err, broken) {
		t.Fatalf("got %v", err)
	}
	content, err := folder.ReadFile("f")
	testkit.Must(t, err)
	testkit.Equal(t, "content", string(content), "old")
	entries, err := os.ReadDir(folder.Name())
	testkit.Must(t, err)
	testkit.Equal(t, "entries", len(entries), 1)
}
