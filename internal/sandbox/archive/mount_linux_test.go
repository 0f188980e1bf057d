package archive_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestPackerLeavesOutOnlyReadOnlyMounts(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	dir := t.TempDir()
	for _, name := range []string{"own", "writable", "shared"} {
		testkit.Must(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name, "f"), []byte("x"), 0o600))
	}
	for name, attributes := range map[string]uint64{"writable": 0, "shared": unix.MOUNT_ATTR_RDONLY} {
		path := filepath.Join(dir, name)
		testkit.Must(t, unix.Mount(path, path, "", unix.MS_BIND, ""))
		t.Cleanup(func() { testkit.Must(t, unix.Unmount(path, unix.MNT_DETACH)) })
		testkit.Must(t, unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_set: attributes}))
	}
	var packed bytes.Buffer
	packer := archive.NewPacker(&packed)
	packer.SkipShared = true
	testkit.Must(t, packer.AddPath(dir, ""))
	testkit.Must(t, packer.Close())
	folder, err := unpack(t, packed.Bytes(), archive.Options{})
	testkit.Must(t, err)
	testkit.Equal(t, "files", survey(t, folder), map[string]int{"own/f": 1, "writable/f": 1})
}
