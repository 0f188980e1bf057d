package limits

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func createFile(t *testing.T, path string) *os.File {
	file, err := os.Create(path)
	testkit.Must(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func TestOpenFilesFindWhatNoDirectoryShows(t *testing.T) {
	t.Parallel()
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
	testkit.Must(t, err)
	defer unix.Close(fd)
	testkit.Must(t, unix.Fallocate(fd, 0, 0, 4*MB))
	deleted := createFile(t, filepath.Join(t.TempDir(), "deleted"))
	testkit.Must(t, unix.Fallocate(int(deleted.Fd()), 0, 0, 2*MB))
	testkit.Must(t, os.Remove(deleted.Name()))

	open := NewOpenFiles()
	open.Add(os.Getpid())
	testkit.Equal(t, "the process's files in memory", open.Add(os.Getpid()), 4*MB)
	testkit.Equal(t, "files in memory that two processes hold", total(open.InMemory), 4*MB)
	used, err := Count(t.Context(), []string{t.TempDir()}, open)
	testkit.Must(t, err)
	testkit.Equal(t, "megabytes of disk", used/MB, 2)
}

func TestRecoverFreesOnlyWhatWasNeverWritten(t *testing.T) {
	t.Parallel()
	dir, since := t.TempDir(), time.Now()
	want := make([]byte, 8*MB)
	copy(want[3*MB:], "in the middle")
	for _, name := range []string{"closed", "open"} {
		file := createFile(t, filepath.Join(dir, name))
		testkit.Must(t, unix.Fallocate(int(file.Fd()), 0, 0, 8*MB))
		_, err := file.WriteAt([]byte("in the middle"), 3*MB)
		testkit.Must(t, err)
		if name == "closed" {
			testkit.Must(t, file.Close())
		}
		testkit.Must(t, os.Chtimes(file.Name(), time.Time{}, time.Unix(1000, 0)))
	}

	NewDisk(Limits{DiskMB: 1}, []string{dir}).Recover(t.Context(), OpenFiles{}, since)
	for name, freed := range map[string]bool{"closed": true, "open": false} {
		var stat unix.Stat_t
		testkit.Must(t, unix.Stat(filepath.Join(dir, name), &stat))
		testkit.Equal(t, "the "+name+" file was freed", stat.Blocks*blockBytes < 8*MB, freed)
		testkit.Equal(t, "its time", stat.Mtim.Sec, 1000)
		got, err := os.ReadFile(filepath.Join(dir, name))
		testkit.Must(t, err)
		testkit.Equal(t, "the "+name+" file is the same", bytes.Equal(got, want), true)
	}
}

func TestSpaceThatOthersFreeDoesNotHideGrowth(t *testing.T) {
	t.Parallel()
	own, neighbours := t.TempDir(), filepath.Join(t.TempDir(), "old")
	testkit.Must(t, os.WriteFile(neighbours, make([]byte, 3*MB), 0o600))
	disk := NewDisk(Limits{DiskMB: 2}, []string{own})
	disk.Check(t.Context(), NewOpenFiles())
	disk.nextCount = time.Now().Add(time.Hour)

	testkit.Must(t, os.WriteFile(filepath.Join(own, "new"), make([]byte, 3*MB), 0o600))
	testkit.Must(t, os.Remove(neighbours))
	disk.Wrote(3 * MB)
	_, passed := disk.Check(t.Context(), NewOpenFiles())
	testkit.Equal(t, "the limit is passed", passed, true)
}
