package archive

import (
	"archive/tar"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

// directory is a folder that an unpacking has changed. One that the archive lists stays writable until the end.
type directory struct {
	// listed is false for a folder that is only the parent of entries. It is synced, and its other fields are unset.
	listed bool
	mode   fs.FileMode
	time   time.Time
	// modeOnFailure is the mode that it had before or, if it is new, the archive's.
	modeOnFailure fs.FileMode
}

const (
	ownerBits fs.FileMode = 0o700
	// dirBits are the bits of a folder's mode that an archive carries.
	dirBits = fs.ModePerm | fs.ModeSticky
)

// ensureDir creates an entry's parent and the folders above it, if they are missing.
func (u *unpacker) ensureDir(at location) error {
	if u.dirs[at] != nil {
		return nil
	}
	_, err := at.folder.Stat(at.name)
	if errors.Is(err, fs.ErrNotExist) && at.name != "." {
		if err := u.ensureDir(at.parent()); err != nil {
			return err
		}
		err = u.mkdir(at, 0o755)
	}
	if err != nil {
		return err
	}
	u.dirs[at] = &directory{}
	return nil
}

func (u *unpacker) mkdir(at location, mode fs.FileMode) error {
	if err := at.folder.Mkdir(at.name, mode); err != nil {
		return err
	}
	return u.own(at)
}

func (u *unpacker) addDir(at location, header *tar.Header) error {
	mode := header.FileInfo().Mode() & dirBits
	dir := &directory{listed: true, mode: mode, time: header.ModTime, modeOnFailure: mode}
	existing, err := at.folder.Lstat(at.name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = u.mkdir(at, mode.Perm()|ownerBits)
	case err != nil:
	case existing.IsDir():
		dir.modeOnFailure = existing.Mode()
		err = at.folder.Chmod(at.name, existing.Mode()|ownerBits)
	default:
		err = at.folder.Remove(at.name) // A link is replaced, and not followed.
		if err == nil {
			err = u.mkdir(at, mode.Perm()|ownerBits)
		}
	}
	if err != nil {
		return err
	}
	u.dirs[at] = dir
	return nil
}

// deepestFirst lists the changed folders with each one before its parent, whose final mode may deny access to it.
func (u *unpacker) deepestFirst() []location {
	length := func(at location) int {
		if at.name == "." {
			return 0
		}
		return len(at.name)
	}
	return slices.SortedFunc(maps.Keys(u.dirs), func(a, b location) int { return cmp.Compare(length(b), length(a)) })
}

// finishDirs gives the folders their modes and times, which filling them would have undone, and syncs them.
func (u *unpacker) finishDirs() error {
	var syncs errgroup.Group
	syncs.SetLimit(concurrentSyncs)
	for _, at := range u.deepestFirst() {
		if err := u.finishDir(at, &syncs); err != nil {
			_ = syncs.Wait() // The first error is the one to report.
			return u.explain(at, err)
		}
	}
	return syncs.Wait()
}

func (u *unpacker) finishDir(at location, syncs *errgroup.Group) error {
	dir := u.dirs[at]
	stat := at.folder.Lstat
	if !dir.listed {
		stat = at.folder.Stat // A parent that the archive does not list may be a link to a folder.
	}
	if info, err := stat(at.name); err != nil || !info.IsDir() {
		return nil //nolint:nilerr // A later entry, or another program, has replaced it.
	}
	file, err := atomicfile.OpenDir(at.folder, at.name)
	if err != nil {
		return err
	}
	if dir.listed {
		err = at.folder.Chtimes(at.name, dir.time, dir.time)
		if err == nil {
			err = file.Chmod(dir.mode)
		}
	}
	if err != nil {
		file.Close()
		return err
	}
	syncs.Go(func() error {
		defer file.Close()
		return u.explain(at, atomicfile.SyncOpenDir(file))
	})
	return nil
}

// restoreDirs takes back, after a failure, the permissions that were added to fill the folders.
func (u *unpacker) restoreDirs() {
	for _, at := range u.deepestFirst() {
		if info, err := at.folder.Lstat(at.name); err == nil && info.IsDir() && u.dirs[at].listed {
			_ = at.folder.Chmod(at.name, u.dirs[at].modeOnFailure) // The failure itself is the error to report.
		}
	}
}
