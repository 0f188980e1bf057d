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
	// exactFile is in the directory of an exact sandbox.
	exactFile = "exact"
	// imageIdle is how long a host keeps an image that no sandbox uses.
	imageIdle = time.Hour
)

// imageDir has the owner in its name, since workers that share a directory may differ in that.
// The suffix sets it apart from directories that were unpacked without syncing, which a power loss may have damaged.
// Those are never used for a new sandbox, and are deleted like any image once they are idle.
func (p *Provider) imageDir(digest string) string {
	return filepath.Join(p.images, fmt.Sprintf("%s-%d-synced", strings.TrimPrefix(digest, "sha256:"), p.imageOwner()))
}

// imageOwner is 0 if the files can stay the worker's own.
func (p *Provider) imageOwner() int {
	if os.Geteuid() != 0 || p.confinement == nil {
		return 0
	}
	return p.confinement.SpareID
}

// LoadImage implements [providers.ImageLoader], which only "local" claims. An image gets its name only once all of it is on the disk.
func (p *Provider) LoadImage(ctx context.Context, digest string, tarball io.Reader) error {
	err := p.loadImage(ctx, p.imageDir(contract.ImageDigest(digest)), tarball)
	if atomicfile.IsDiskFull(err) {
		return contract.DiskFull(p.diskName())
	}
	return err
}

func (p *Provider) loadImage(ctx context.Context, dir string, tarball io.Reader) error {
	if err := os.MkdirAll(p.images, 0o700); err != nil {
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
		if err := p.unpackImage(dir, tarball); err != nil {
			return errors.Join(err, supervisor.RemoveTree(dir+".draft"))
		}
	}
	return os.Chtimes(dir+".lock", time.Now(), time.Now())
}

func (p *Provider) unpackImage(dir string, tarball io.Reader) error {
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
	options := archive.Options{MaxBytes: contract.MaxImageBytes, Owner: p.imageOwner(), SkipSpecial: true, Disk: p.diskName()}
	if err := archive.Unpack(plain, root, options); err != nil {
		return err
	}
	if err := os.Rename(draft, dir); err != nil {
		return err
	}
	if err := atomicfile.SyncPath(p.images); err != nil {
		return err
	}
	return atomicfile.SyncPath(p.dir)
}

// removeImage takes the image's name away for good before it deletes any file, so that half an image never passes for a whole one.
func (p *Provider) removeImage(dir string) error {
	draft := dir + ".draft"
	if err := supervisor.RemoveTree(draft); err != nil {
		return err
	}
	if err := os.Rename(dir, draft); err != nil {
		return err
	}
	if err := atomicfile.SyncPath(p.images); err != nil {
		return err
	}
	return supervisor.RemoveTree(draft)
}

// removeIdleImages deletes the images that no sandbox has used for a while. The next create loads one again.
func (p *Provider) removeIdleImages() {
	images, _ := os.ReadDir(p.images)
	sandboxes, err := os.ReadDir(p.sandboxes)
	if len(images) == 0 || err != nil {
		return
	}
	for _, sandbox := range sandboxes {
		if dir, err := os.ReadFile(filepath.Join(p.sandboxes, sandbox.Name(), imageFile)); err == nil {
			_ = os.Chtimes(filepath.Join(p.images, filepath.Base(string(dir))+".lock"), time.Now(), time.Now())
		}
	}
	for _, entry := range images {
		dir, isLock := strings.CutSuffix(filepath.Join(p.images, entry.Name()), ".lock")
		if !isLock {
			continue
		}
		if lock, err := flock.Acquire(dir + ".lock"); err == nil {
			if info, err := lock.Stat(); err == nil && time.Since(info.ModTime()) > imageIdle {
				_ = p.removeImage(dir) // The next sweep tries again.
			}
			lock.Close()
		}
	}
}
