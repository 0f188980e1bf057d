package volume

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Own gives a folder and all that is in it to a uid and gid, as is needed after a copy that lost the owners.
// It takes a folder that has that owner for done, and so changes the folder itself last. The caller must be root.
func Own(ctx context.Context, dir string, owner int) error {
	root, err := Volume{Dir: filepath.Dir(dir)}.open()
	if err != nil {
		return err
	}
	defer root.close()
	top := filepath.Base(dir)
	stat, err := root.stat(top)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && int(stat.Uid) == owner) {
		return nil
	}
	if err == nil {
		err = ownEntries(ctx, root, top, owner)
	}
	if err == nil {
		err = unix.Fchownat(root.fd, top, owner, owner, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil {
		return &fs.PathError{Op: "change the owner of", Path: dir, Err: err}
	}
	return nil
}

// ownEntries returns once the new owners are on the disk.
func ownEntries(ctx context.Context, root folder, top string, owner int) error {
	at := cursor{root: root}
	defer at.close()
	buffer := make([]byte, namesBuffer)
	changed := false
	for pending := []string{top}; len(pending) > 0 && ctx.Err() == nil; {
		dir, err := at.enter(pending[len(pending)-1])
		pending = pending[:len(pending)-1]
		if err != nil {
			return err
		}
		names, err := dir.names(buffer, math.MaxInt) // No folder may keep a sandbox from waking.
		if err != nil {
			return err
		}
		for _, name := range names {
			stat, err := dir.stat(name)
			if err == nil && int(stat.Uid) != owner {
				changed, err = true, unix.Fchownat(dir.fd, name, owner, owner, unix.AT_SYMLINK_NOFOLLOW)
			}
			if err != nil {
				return err
			}
			if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				pending = append(pending, dir.pathOf(name))
			}
		}
	}
	if !changed || ctx.Err() != nil {
		return ctx.Err()
	}
	return syncAll(root.fd)
}
