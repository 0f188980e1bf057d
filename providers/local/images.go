package local

import (
	"cmp"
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
	"github.com/agentmesh/agentmesh/internal/archive"
	"github.com/agentmesh/agentmesh/internal/confine"
	"github.com/agentmesh/agentmesh/internal/flock"
	"github.com/agentmesh/agentmesh/internal/supervisor"
	"github.com/agentmesh/agentmesh/internal/wait"
	"github.com/agentmesh/agentmesh/providers"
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
func (p *Provider) imageDir(digest string) string {
	return filepath.Join(p.images, fmt.Sprintf("%s-%d", strings.TrimPrefix(digest, "sha256:"), p.imageOwner()))
}

// imageOwner is 0 if the files can stay the worker's own.
func (p *Provider) imageOwner() int {
	if os.Geteuid() != 0 || p.confinement == nil {
		return 0
	}
	return p.confinement.SpareID
}

// LoadImage implements [providers.ImageLoader], which only "local" claims.
func (p *Provider) LoadImage(ctx context.Context, digest string, tarball io.Reader) error {
	dir := p.imageDir(contract.ImageDigest(digest))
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
	if err := cmp.Or(supervisor.RemoveTree(draft), os.Mkdir(draft, 0o755), os.Chmod(draft, 0o755)); err != nil {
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
	if err := archive.Unpack(plain, root, archive.Options{MaxBytes: contract.MaxImageBytes, Owner: p.imageOwner(), SkipSpecial: true}); err != nil {
		return err
	}
	return os.Rename(draft, dir)
}

// confine returns a sandbox's confinement, and notes in its directory what that depends on.
func (p *Provider) confine(spec providers.Spec) (*confine.Config, error) {
	if p.confinement == nil || spec.Input.Workspace.Image == "" {
		return p.confinement, nil
	}
	confinement, dir := *p.confinement, string(p.sandbox(spec.Token))
	confinement.Image = p.imageDir(contract.ImageDigest(spec.Input.Workspace.Image))
	err := cmp.Or(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, imageFile), []byte(confinement.Image), 0o600))
	if spec.Exact != nil {
		confinement.Mounts, confinement.DiskMB = nil, spec.Exact.DiskMB
		err = cmp.Or(err, os.WriteFile(filepath.Join(dir, exactFile), nil, 0o600))
	}
	return &confinement, err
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
				// Renamed first, so that half an image never passes for a whole one. The next sweep tries again.
				_, _, _ = supervisor.RemoveTree(dir+".draft"), os.Rename(dir, dir+".draft"), supervisor.RemoveTree(dir+".draft")
			}
			lock.Close()
		}
	}
}
