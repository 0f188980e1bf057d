package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/sandbox/volume"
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
	if err := s.own(ctx, dir); err != nil {
		return err
	}
	return markUsed(dir)
}

func markUsed(dir string) error { return os.Chtimes(dir+".lock", time.Now(), time.Now()) }

// own gives an image its owner, which a copy of the data directory may have lost.
func (s imageStore) own(ctx context.Context, dir string) error {
	if s.owner == 0 {
		return nil
	}
	return volume.Own(ctx, dir, s.owner)
}

// usedBy returns the directory of the image on which a sandbox last ran, or "". The data directory may have moved since.
func (s imageStore) usedBy(sandbox supervisor.Sandbox) (string, error) {
	noted, err := os.ReadFile(filepath.Join(string(sandbox), imageFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return filepath.Join(s.dir(), filepath.Base(string(noted))), err
}

// forWake returns the directory of a sandbox's image: the one that a create would use, or else the one that it had before.
// They differ if the worker's user or spare id has changed.
func (s imageStore) forWake(ctx context.Context, sandbox supervisor.Sandbox, preferred string) (string, error) {
	earlier, err := s.usedBy(sandbox)
	if err != nil || preferred == "" {
		return "", err
	}
	for _, dir := range []string{preferred, earlier} {
		if _, err := os.Stat(dir); err == nil {
			_ = markUsed(dir) // An image that has no lock file is never removed.
			return dir, s.own(ctx, dir)
		}
	}
	return "", contract.Errorf(contract.FailedPrecondition,
		"the sandbox's image is missing from %s; put it back, or move the environment with agentmesh env move", s.dir())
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
	if s.owner != 0 {
		if err := os.Chown(draft, s.owner, s.owner); err != nil {
			return err
		}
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
func (s imageStore) removeIdle(sandboxes supervisor.Dir) {
	images, _ := os.ReadDir(s.dir())
	if len(images) == 0 {
		return
	}
	awake, _ := sandboxes.Awake()
	for _, sandbox := range awake {
		if dir, err := s.usedBy(sandbox); err == nil && dir != "" {
			_ = markUsed(dir) // Without the mark, the sandbox is still found below.
		}
	}
	for _, entry := range images {
		dir, isLock := strings.CutSuffix(filepath.Join(s.dir(), entry.Name()), ".lock")
		if _, err := os.Stat(dir); !isLock || err != nil {
			continue
		}
		if lock, err := flock.Acquire(dir + ".lock"); err == nil {
			if info, err := lock.Stat(); err == nil && time.Since(info.ModTime()) > imageIdle && !s.isNeeded(dir, sandboxes) {
				_ = s.remove(dir) // The next sweep tries again.
			}
			lock.Close()
		}
	}
}

// isNeeded reports whether any sandbox may have an image. It notes one that does in the image's lock file,
// and so looks through the stopped sandboxes again only when that one is gone.
func (s imageStore) isNeeded(dir string, sandboxes supervisor.Dir) bool {
	mayUse := func(sandbox supervisor.Sandbox) bool {
		used, err := s.usedBy(sandbox)
		return err != nil || used == dir
	}
	if noted, _ := os.ReadFile(dir + ".lock"); len(noted) > 0 {
		if mayUse(supervisor.Sandbox(filepath.Join(string(sandboxes), string(noted)))) {
			return true
		}
	}
	all, err := sandboxes.All()
	user := slices.IndexFunc(all, mayUse)
	if user >= 0 {
		_ = os.WriteFile(dir+".lock", []byte(filepath.Base(string(all[user]))), 0o600) // It only saves a search.
	}
	return user >= 0 || err != nil
}
