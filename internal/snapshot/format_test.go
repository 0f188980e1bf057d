package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

// fixture is the keyring, the records and the blobs of a mesh. Its timeline "fork" shares a snapshot of fixtureFiles
// with "env", which has been deleted. The file never changes. A new format gets a new file.
type fixture struct {
	Keyring        []byte
	Records, Blobs map[string][]byte
}

// fixtureFiles has something for each kind of node and of entry.
func fixtureFiles(t *testing.T) *sandbox {
	box := newSandbox(t)
	for i := range 150 {
		box.write(fmt.Sprint("workspace/many/", i), fmt.Sprint(i%3))
	}
	var long strings.Builder
	for i := range 4000 {
		fmt.Fprintf(&long, "%60d\n", i/4)
	}
	box.write("workspace/long", long.String()+string(zeros[:])+string(zeros[:])+"end")
	box.write("home/\xff", string(sqliteHeader))
	box.write("home/empty", "")
	testkit.Must(t, errors.Join(os.Link(box.path("home/\xff"), box.path("workspace/same")), os.Symlink("long", box.path("workspace/link"))))
	testkit.Must(t, filepath.WalkDir(box.dir, func(path string, entry fs.DirEntry, err error) error {
		if entry.Type() != fs.ModeSymlink {
			err = os.Chmod(path, 0o750)
		}
		at := unix.NsecToTimespec(1_700_000_000_123_456_789)
		return errors.Join(err, unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW))
	}))
	return box
}

func TestTheStoredFormatStillOpens(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("testdata/format-1.json")
	var stored fixture
	testkit.Must(t, errors.Join(err, json.Unmarshal(text, &stored)))
	w, box := newWorld(t), fixtureFiles(t)
	box.restate = func(file *providers.File) {
		if file.Mode.Type() == fs.ModeSymlink {
			file.Mode |= fs.ModePerm // As on Linux.
		}
	}
	registry, err := kv.OpenBucket(w.ctx, w.js, kv.BucketConfig{Name: "stored", Replicas: 1})
	testkit.Must(t, err)
	testkit.Must(t, registry.Put(w.ctx, "keyring", stored.Keyring, 0))
	w.keyring, err = kv.OpenKeyring(w.ctx, registry, strings.Repeat("k", kv.MinKeyLength))
	testkit.Must(t, err)
	w.blobs.data = stored.Blobs
	store := w.process()
	for key, value := range stored.Records {
		testkit.Must(t, store.bucket.Put(w.ctx, key, value, 0))
	}

	fork := store.Of(tenant, "fork")
	testkit.Must(t, errors.Join(store.Of(tenant, "env").Delete(w.ctx), fork.Check(w.ctx)))
	id := w.ids(fork)[0]
	testkit.Equal(t, "the snapshot of the same files, when they are cut and hashed today", w.take(fork, box).ID, id)
	testkit.Equal(t, "files", w.restored(fork, id).describe(), box.describe())
	w.mustBeEmptyAfterDeleting("fork")
}
