package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// imageFile names, in a sandbox's directory, the image that it runs on.
	imageFile = "image"
	// imageIdle is how long a host keeps an image that no sandbox uses.
	imageIdle = time.Hour
)

// imageStore is the part of a [Provider] that keeps unpacked images in the data directory. Only "local" claims it.
type imageStore struct {
	dataDir string
	// owner is the uid and gid of an image's files, or 0 if they can stay the worker's own.
	owner int
}

func (s imageStore) dir() string { return filepath.Join(s.dataDir, "images") }

// pathOf returns an image's directory. Its name has the owner, since workers that share a data directory may differ in that.
// The suffix sets it apart from directories that were unpacked without syncing, which a power loss may have damaged.
// Those are never used for a new sandbox, and are deleted like any image once they are idle.
func (s imageStore) pathOf(digest string) string {
	return filepath.Join(s.dir(), fmt.Sprintf("%s-%d-synced", strings.TrimPrefix(digest, "sha256:"), s.owner))
}

// LoadImage implements [providers.ImageLoader]. An image gets its name only once all of it is on the disk.
func (s imageStore) LoadImage(ctx context.Context, digest string, tarball io.Reader) error {
	err := s.load(ctx, s.pathOf(contract.ImageDigest(digest)), tarball)
	if atomicfile.IsDiskFull(err) {
		return contract.DiskFull(diskName(s.dataDir))
	}
	return err
}

// load unpacks an image unless it is there already. The time of its lock file records when it was last used.
func (s imageStore) load(ctx context.Context, dir string, tarball io.Reader) error {
	if err := os.MkdirAll(s.dir(), 0o700); err != nil {
		return err
	}
	lock, err := flock.Acquire(dir + ".lock")
	for errors.Is(err, flock.ErrLocked) && wait.Sleep(ctx, 20*time.Millisecond) == nil {
		lock, err = flock.Acquire(dir + ".lock")
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := s.unpack(dir, tarball); err != nil {
			return errors.Join(err, supervisor.RemoveTree(dir+".draft"))
		}
	}
	return os.Chtimes(dir+".lock", time.Now(), time.Now())
}

func (s imageStore) unpack(dir string, tarball io.Reader) error {
	draft := dir + ".draft"
	if err := supervisor.RemoveTree(draft); err != nil {
		return err
	}
	if err := os.Mkdir(draft, 0o755); err != nil {
		return err
	}
	if err := os.Chmod(draft, 0o755); err != nil { // The spare uid must enter it, whatever the umask.
		return err
	}
	root, err := os.OpenRoot(draft)
	if err != nil {
		return err
	}
	defer root.Close()
	plain, err := archive.Decompress(tarball)
	if err != nil {
		return err
	}
	defer plain.Close()
	options := archive.Options{MaxBytes: contract.MaxImageBytes, Owner: s.owner, SkipSpecial: true, Disk: diskName(s.dataDir)}
	if err := archive.Unpack(plain, root, options); err != nil {
		return err
	}
	if err := os.Rename(draft, dir); err != nil {
		return err
	}
	if err := atomicfile.SyncPath(s.dir()); err != nil {
		return err
	}
	return atomicfile.SyncPath(s.dataDir)
}

// remove renames an image, and syncs that, before it deletes any file.
// After a crash, a partly deleted image can then never be taken for a whole one.
func (s imageStore) remove(dir string) error {
	draft := dir + ".draft"
	if err := supervisor.RemoveTree(draft); err != nil {
		return err
	}
	if err := os.Rename(dir, draft); err != nil {
		return err
	}
	if err := atomicfile.SyncPath(s.dir()); err != nil {
		return err
	}
	return supervisor.RemoveTree(draft)
}

// removeIdle deletes the images that no sandbox has used for a while. The next create loads one again.
func (s imageStore) removeIdle(sandboxesDir string) {
	images, _ := os.ReadDir(s.dir())
	sandboxes, err := os.ReadDir(sandboxesDir)
	if len(images) == 0 || err != nil {
		return
	}
	for _, sandbox := range sandboxes {
		if dir, err := os.ReadFile(filepath.Join(sandboxesDir, sandbox.Name(), imageFile)); err == nil {
			_ = os.Chtimes(filepath.Join(s.dir(), filepath.Base(string(dir))+".lock"), time.Now(), time.Now())
		}
	}
	for _, entry := range images {
		dir, isLock := strings.CutSuffix(filepath.Join(s.dir(), entry.Name()), ".lock")
		if !isLock {
			continue
		}
		if lock, err := flock.Acquire(dir + ".lock"); err == nil {
			if info, err := lock.Stat(); err == nil && time.Since(info.ModTime()) > imageIdle {
				_ = s.remove(dir) // The next sweep tries again.
			}
			lock.Close()
		}
	}
}
