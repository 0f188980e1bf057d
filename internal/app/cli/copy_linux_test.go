package cli

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestDownloadToAFullDiskKeepsTheOldFile(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	source, disk := t.TempDir(), sandboxtest.SmallDisk(t, 1)
	large, old := bytes.Repeat([]byte("x"), 2<<20), filepath.Join(disk, "f")
	testkit.Must(t, os.WriteFile(filepath.Join(source, "f"), large, 0o600))
	testkit.Must(t, os.WriteFile(old, []byte("old"), 0o600))
	packed := archive.Pipe(func(w io.Writer) error { return packFolder(w, source) })
	defer packed.Close()

	for _, err := range []error{
		saveFile(old, contract.FileInfo{Mode: 0o600}, bytes.NewReader(large)),
		saveFolder("folder", disk, contract.FileInfo{Folder: true}, packed),
	} {
		if refusal := testkit.Refused(t, err, contract.ResourceExhausted); !strings.Contains(refusal.Message, "disk at "+disk) {
			t.Errorf("the disk is not named: %v", err)
		}
	}
	content, err := os.ReadFile(old)
	testkit.Must(t, err)
	testkit.Equal(t, "content", string(content), "old")
	entries, err := os.ReadDir(disk)
	testkit.Must(t, err)
	testkit.Equal(t, "entries", len(entries), 1)
	testkit.Must(t, saveFile(old, contract.FileInfo{Mode: 0o600}, bytes.NewReader(large[:900<<10])))
}
